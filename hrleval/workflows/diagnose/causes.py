"""Which perturbation is to blame: plays the same episodes again without each one.

In a chaotic task any change gives an episode another chance, so even a harmless perturbation
"cures" some failures when it is removed. It then breaks as many episodes that had not failed. A
cause is therefore one whose removal cures significantly more episodes than it breaks.
"""

import dataclasses
from collections.abc import Callable, Collection, Sequence

from scipy import special

from hrleval.analysis.diagnosis import ALL_TOGETHER, Cause, Figure
from hrleval.evaluation.intervals import CONFIDENCE, mean_interval, rate_interval
from hrleval.evaluation.observers import Row
from hrleval.evaluation.parallel import open_rollouts
from hrleval.evaluation.session import without_notices
from hrleval.evaluation.settings import Evaluation
from hrleval.perturbations import Unperturbed
from hrleval.protocols import Episode
from hrleval.settings import choice_name, to_config
from hrleval.workflows.diagnose.judge import Judge


def acting_perturbations(evaluation: Evaluation) -> list[str]:
    """Return the config keys of the run's perturbations, without `perturbation=none`."""
    parts = evaluation.perturbations()
    return [key for key, part in parts.items() if not isinstance(part, Unperturbed)]


def find_causes(
    evaluation: Evaluation,
    episodes: Sequence[Episode],
    judge: Judge,
    count_steps: Callable[[int], object],
) -> list[Cause]:
    """Remove each perturbation in turn, and then all, from episodes that failed or did not."""
    keys, parts = acting_perturbations(evaluation), evaluation.perturbations()
    removals = {key: [key] for key in keys} | ({ALL_TOGETHER: keys} if len(keys) > 1 else {})
    usual = _play_without((), evaluation, episodes, count_steps)
    causes = []
    for key, removed in removals.items():
        changed = _play_without(removed, evaluation, episodes, count_steps)
        pairs = [(usual[index], changed[index]) for index in sorted(usual.keys() & changed.keys())]
        of_failed = [not judge.fails(now) for was, now in pairs if judge.fails(was)]
        of_others = [judge.fails(now) for was, now in pairs if not judge.fails(was)]
        cured, broken = sum(of_failed), sum(of_others)
        # McNemar's exact test, with Bonferroni's correction for the number of removals.
        chance = special.bdtr(broken, cured + broken, 0.5) if cured else 1.0
        gains = [now["return"] - was["return"] for was, now in pairs]
        cause = Cause(
            key=key,
            name=choice_name("perturbation", to_config(parts[key])) if key in parts else "",
            cures=Figure.of(rate_interval(cured, len(of_failed))),
            breaks=Figure.of(rate_interval(broken, len(of_others))),
            gain=Figure.of(mean_interval(gains)),
            is_cause=bool(chance * len(removals) < 1 - CONFIDENCE),
        )
        causes.append(cause)
    return causes


def _play_without(
    removed: Collection[str],
    evaluation: Evaluation,
    episodes: Sequence[Episode],
    count_steps: Callable[[int], object],
) -> dict[int, Row]:
    """Return the scored rows by episode. What remains keeps its key, and so its random draws."""
    rest = dataclasses.replace(
        evaluation,
        perturbation=None if "perturbation" in removed else evaluation.perturbation,
        also={name: p for name, p in evaluation.also.items() if f"also.{name}" not in removed},
    )
    found: dict[int, Row] = {}
    with without_notices(), open_rollouts(rest) as rollouts:
        for rows in rollouts.rows(episodes):
            count_steps(sum(row["length"] for row in rows))
            found |= {row["episode"]: row for row in rows if row["outcome"] != "error"}
    return found
