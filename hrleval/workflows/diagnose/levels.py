"""Which level of a hierarchical agent is at fault, from the evidence on each."""

from collections.abc import Collection, Iterator

from hrleval.analysis.diagnosis import Figure, Level, Levels
from hrleval.protocols import Agent, Episode
from hrleval.workflows.diagnose.branches import Record, Replayer
from hrleval.workflows.diagnose.decisions import Decisions
from hrleval.workflows.diagnose.high_level import find_improvement
from hrleval.workflows.diagnose.judge import Judge
from hrleval.workflows.diagnose.low_level import missed_goals

_CLEAR_GAIN = 0.1
"""A gain is clear if its whole interval lies above this share of the return's size."""
_MANY_MISSES = 0.25
"""The low level is faulty if the whole interval of its share of missed goals lies above this."""
_MOST_MISSES = 0.5
"""Where other decisions clearly gain, that share must also be above this."""


def has_levels(agent: Agent) -> bool:
    """Whether the agent lets the decisions of a high level be replaced."""
    return bool({"high.option", "high.goal"} & {*agent.taps.offered})


def find_level(
    replayer: Replayer,
    hook: Decisions,
    records: Collection[Record],
    judge: Judge,
    new_episodes: Iterator[Episode],
    effort: float,
    is_solved: bool,
) -> Levels:
    """Examine both levels on these records, whose decisions `hook` has logged.

    A clear gain from other decisions names the high level, unless the low level misses most of its
    goals: the gain then only makes up for it. The low level is not named in a task that `is_solved`
    in every episode.
    """
    logged, hook.logged = hook.logged or {}, None
    episodes = [logged[record] for record in records if record in logged]
    if not episodes:
        return Levels(level="cannot tell")
    decisions = [decision for own in episodes for decision in own]
    found = find_improvement(replayer, hook, decisions, judge, new_episodes, effort)
    missed = missed_goals(replayer, hook, episodes, effort)

    margin = _CLEAR_GAIN * max(abs(found.usual.mean()), found.usual.std()) if found else 0.0
    gains = found is not None and found.gain.low > margin
    level: Level = "high" if gains else "cannot tell"
    is_faulty = missed and missed.low > _MANY_MISSES and (not gains or missed.value > _MOST_MISSES)
    if is_faulty and not is_solved:
        level = "low"
    if found is None:
        return Levels(level=level, missed=missed and Figure.of(missed))
    return Levels(
        level=level,
        gain=Figure.of(found.gain),
        margin=margin,
        usual_return=found.usual.mean(),
        changed="options" if found.changes_options else "goals",
        tries=found.tries,
        missed=missed and Figure.of(missed),
    )
