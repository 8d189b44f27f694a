"""The content of `diagnosis.json`, and its findings in sentences and tables."""

import math
import statistics
from collections import Counter
from pathlib import Path
from typing import Literal, TypeAlias

import pydantic

from hrleval.analysis.tables import Table, cell_text, counted, number_text
from hrleval.errors import UserError
from hrleval.evaluation.intervals import Estimate
from hrleval.io.files import read_json
from hrleval.settings import Count, Index, Positive, Settings, describe_invalid, settings

NAME = "diagnosis.json"
CLIPS = "diagnosis"
"""The folder, within a run's, of the clips."""
ALL_TOGETHER = "all together"

Level: TypeAlias = Literal["high", "low", "cannot tell"]
Remedy: TypeAlias = Literal["removing the perturbation", "other actions"]

_MOST_ENDINGS = 5


def clip_name(episode: int | str) -> str:
    """Return the file name of an episode's clip."""
    return f"episode-{episode}.mp4"


@settings
class Figure(Settings):
    """A mean or a share, with its 95% interval."""

    value: float
    low: float
    high: float
    n: Count
    """The number of episodes behind it."""
    is_share: bool
    trials: Count | None = None
    """For a share of something that an episode has several of, their number."""

    @staticmethod
    def of(estimate: Estimate) -> "Figure | None":
        """Return an estimate as a figure, or `None` if there were too few episodes for one."""
        value, low, high, n, method, trials = estimate
        if not math.isfinite(high - low):
            return None
        return Figure(
            value=value, low=low, high=high, n=n, is_share=method == "Wilson", trials=trials
        )

    @property
    def estimate(self) -> Estimate:
        """The figure as tables take it."""
        method = "Wilson" if self.is_share else "Student t"
        return Estimate(self.value, self.low, self.high, self.n, method, self.trials)

    def __str__(self) -> str:
        if self.is_share:
            return f"{self.value:.0%} [{100 * self.low:.0f}, {100 * self.high:.0f}]"
        return cell_text(self.estimate)


@settings
class Detour(Settings):
    """An action that is held in place of the agent's for a while."""

    action: tuple[float, ...]
    """Its entries, flat."""
    weight: float
    """Its share in what is executed. The rest is the agent's own action."""
    steps: Count
    """How long it is held."""


@settings
class Rescue(Settings):
    """The latest change that was found to save an episode."""

    step: Index
    """The point of no return: the number of steps that were played before the change."""
    by: Remedy
    detour: Detour | None
    """The other actions, if it was those."""
    length: Count
    """The length to which the saved episode was played."""
    ending: str
    """How the saved episode ended. `time_limit` also stands for the end of the horizon."""
    failed_later: Index
    """The number of new tries from the steps just after `step`. All of them failed."""


@settings
class FailedEpisode(Settings):
    """One failure, with its rescue if any was found."""

    episode: Index
    seed: Index
    length: Count
    ending: str
    rescue: Rescue | None

    @property
    def warning(self) -> int | None:
        """The number of steps from the point of no return to the end of the episode."""
        return self.length - self.rescue.step if self.rescue else None


@settings
class Cause(Settings):
    """What comes of playing the same episodes without one perturbation."""

    key: str
    """Its config key, or `all together`."""
    name: str
    cures: Figure | None
    """The share of failed episodes that no longer fail."""
    breaks: Figure | None
    """The share of the other episodes that now do."""
    gain: Figure | None
    """The change in the return."""
    is_cause: bool
    """Whether it cures significantly more episodes than it breaks."""

    @property
    def label(self) -> str:
        """Its name with its key."""
        return f"{self.name} ({self.key})" if self.name else self.key


@settings
class Levels(Settings):
    """The evidence on each level of a hierarchical agent."""

    level: Level
    """The level at fault."""
    gain: Figure | None = None
    """The change in the return that the best rule for other decisions makes on new episodes."""
    margin: float = 0.0
    """The gain that counts as clear."""
    usual_return: float = 0.0
    """The mean return of those episodes without the rule."""
    changed: Literal["options", "goals"] = "options"
    """What that rule changes."""
    tries: Index = 0
    """The number of other decisions from which it was learned."""
    missed: Figure | None = None
    """The share of reachable goals that the low level misses."""

    def finding(self) -> str:
        """Return the verdict and its evidence, in words."""
        verdicts = {
            "high": "The high level leaves some of the return on the table.",
            "low": "The low level is the limit, as far as this search can tell.",
            "cannot tell": "It cannot tell which level is at fault, if either.",
        }
        return f"{verdicts[self.level]} {self._on_decisions()} {self._on_goals()}"

    def _on_decisions(self) -> str:
        if self.gain is None:
            return "No other decisions could be tried."
        change = f"{self.gain} on {counted(self.gain.n, 'new episode')}"
        change += f", from {number_text(self.usual_return)}"
        if self.gain.low > self.margin:
            said = f"Other {self.changed} under the same low level raise the return by {change}."
            if self.level == "low":
                said += " The high level leaves that much, which may only make up for the low one."
            elif self.missed is None:
                said += " They may only avoid a fault of the low level."
            return said
        return (
            f"Other decisions do not clearly do better: the best rule learned from {self.tries:,} "
            f"of them changes the return by {change}. A clear gain is over {self.margin:.2g}."
        )

    def _on_goals(self) -> str:
        if self.missed is None:
            return (
                "The low level could not be tested alone, which takes the tap high.goal, the "
                "diagnostics goal and achieved, and goals that ask it to move."
            )
        goals = counted(self.missed.trials or self.missed.n, "goal")
        return f"Alone, the low level misses {self.missed} of {goals} known to be reachable."


@settings
class Diagnosis(Settings):
    """Why the episodes of one run failed."""

    format: Literal[1] = 1
    fingerprint: str
    """That of the run's manifest."""
    failure: str | None
    """What a failed episode does, or `None` if the run does not tell."""
    episodes: Index
    """The number of scored episodes that were looked at."""
    failed: Index
    unrepeated: Index
    """The failures that were left out because they did not repeat when they were played again."""
    altered: Index
    """The diagnosed failures that went otherwise than in the run, as on another physics engine."""
    horizon: Count | None
    """The steps by which a saved episode outlasts its failure; `None` if it is played out."""
    fps: Positive
    forked: bool
    """Whether changed episodes started from saved states, rather than from their seeds."""
    failures: tuple[FailedEpisode, ...]
    causes: tuple[Cause, ...] = ()
    levels: Levels | None = None
    clips: tuple[Index, ...] = ()
    """The episodes that were filmed."""

    @staticmethod
    def read(folder: Path) -> "Diagnosis":
        """Read the diagnosis in a run's folder."""
        try:
            return Diagnosis(**read_json(folder / NAME, "diagnosis"))
        except pydantic.ValidationError as error:
            raise UserError(f"'{folder / NAME}' is damaged: {describe_invalid(error)}") from None

    def typical_rescues(self) -> list[FailedEpisode]:
        """Return the episodes that were saved, those with the most typical warning first."""
        saved = [failed for failed in self.failures if failed.rescue]
        median = statistics.median([failed.warning or 0 for failed in saved] or [0])
        return sorted(saved, key=lambda failed: abs((failed.warning or 0) - median))

    def findings(self) -> dict[str, str]:
        """Return the answer to each question that applies to the run, in words."""
        found = {"Failures": self._on_failures()}
        if self.failures:
            found["Point of no return"] = self._on_rescues()
        if self.causes:
            found["Which cause"] = self._on_causes()
        if self.levels:
            found["Which level"] = self.levels.finding()
        return found

    def tables(self) -> dict[str, Table]:
        """Return the table of the failed episodes, and that of the causes."""
        failed = [
            {"episode": one.episode, "seed": one.seed, "ending": one.ending, "length": one.length}
            | {
                "point of no return": one.rescue.step if one.rescue else None,
                "steps before the end": one.warning,
                "saved by": one.rescue.by if one.rescue else "nothing that was tried",
            }
            for one in self.failures
        ]
        causes = [
            {
                "without": cause.label,
                "failures cured": cause.cures and cause.cures.estimate,
                "other episodes that now fail": cause.breaks and cause.breaks.estimate,
                "change in return": cause.gain and cause.gain.estimate,
                "verdict": "a cause" if cause.is_cause else "cannot tell",
            }
            for cause in self.causes
        ]
        note = "A cause cures significantly more than it breaks. [95% intervals] over episodes."
        return {
            "failures": Table("The failed episodes", failed, ["episode"]),
            "causes": Table("Removing each perturbation", causes, ["without"], note),
        }

    def _on_failures(self) -> str:
        if self.failure is None:
            return (
                "It cannot tell which episodes failed. Set fail_below to the lowest return that "
                'will do, or have the environment report success, or "goal" as info["ending"].'
            )
        said = f"An episode fails if it {self.failure}. {self.failed:,} of {self.episodes:,} did."
        if not self.failed:
            return f"{said} To diagnose low returns, set fail_below."
        counts = Counter(one.ending for one in self.failures).most_common(_MOST_ENDINGS)
        if counts:
            endings = ", ".join(f"{count} {ending}" for ending, count in counts)
            said += f" Diagnosed: {len(self.failures):,} ({endings})."
        if self.unrepeated:
            said += f" {self.unrepeated:,} did not repeat when played again, and are left out."
        if self.altered:
            said += f" {self.altered:,} failed at another step than in the run itself."
        return said

    def _on_rescues(self) -> str:
        warnings: dict[Remedy, list[int]] = {}
        for one in self.failures:
            if one.rescue:
                warnings.setdefault(one.rescue.by, []).append(one.length - one.rescue.step)
        said = []
        for remedy, steps in sorted(warnings.items(), reverse=True):
            median = statistics.median_low(steps)
            spread = f", with a range of {min(steps)} to {max(steps)}" * (len(set(steps)) > 1)
            said.append(
                f"{len(steps)} of {len(self.failures)} are saved by {remedy}, at the latest "
                f"{counted(median, 'step')} ({median / self.fps:.2g} s) before the end in the "
                f"median{spread}."
            )
        if lost := sum(one.rescue is None for one in self.failures):
            said.append(f"For {lost} it cannot tell: nothing that was tried saves them.")
        if warnings and self.horizon:
            said.append(f"Saved means that it lasts {counted(self.horizon, 'step')} longer.")
        return " ".join(said)

    def _on_causes(self) -> str:
        found = [cause for cause in self.causes if cause.is_cause]
        single = [cause for cause in found if cause.key != ALL_TOGETHER]
        if single:
            cures = (f"Removing {c.label} cures {c.cures} of the failures." for c in single)
            return " ".join(cures)
        if found:
            return f"No single removal clearly helps, but removing all cures {found[0].cures}."
        return "It cannot tell: no removal clearly cures more episodes than it breaks."
