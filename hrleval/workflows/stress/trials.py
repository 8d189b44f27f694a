"""Plays a search's trials through the loop, many strengths to a batch, and keeps every row."""

import dataclasses
from collections.abc import Mapping, Sequence

from hrleval.evaluation.episodes import seeded_episodes
from hrleval.evaluation.journal import Journal
from hrleval.evaluation.session import Session
from hrleval.evaluation.settings import Evaluation
from hrleval.io.console import progress_bar
from hrleval.protocols import Episode
from hrleval.trees import Array
from hrleval.workflows.stress.search import Stage, Trial

_FEWEST_TO_SEARCH = 8


def stage_episodes(evaluation: Evaluation) -> dict[Stage, list[Episode]]:
    """The evaluation's own episodes confirm; a quarter as many others serve the search."""
    fresh = list(evaluation.episode_list())
    taken = {episode.seed for episode in fresh}
    seeds = (e.seed for e in seeded_episodes(evaluation.seed, "validation") if e.seed not in taken)
    few = fresh[: max(_FEWEST_TO_SEARCH, len(fresh) // 4)]
    return {"search": [dataclasses.replace(e, seed=next(seeds)) for e in few], "confirm": fresh}


class Trials:
    """A `search.Play`. Rows that the journal already has are not played again."""

    def __init__(
        self,
        sessions: Mapping[str, Session],
        episodes: Mapping[Stage, Sequence[Episode]],
        neutral: Mapping[str, float],
        metric: str,
        journal: Journal,
    ) -> None:
        self._sessions, self._episodes, self._neutral = sessions, episodes, neutral
        self._metric, self._journal = metric, journal
        self._count = self.batches = 0
        self.rows = journal.rows()

    def __call__(self, trials: Sequence[Trial]) -> list[Array]:
        self.batches += 1
        lists = [self._list(trial) for trial in trials]
        played = set(self.rows["episode"])
        missing = [episode for each in lists for episode in each if episode.index not in played]
        with progress_bar(len(missing), "episode", desc=f"batch {self.batches}") as bar:
            for player, session in self._sessions.items():
                for rows in session.rows(e for e in missing if e.labels["player"] == player):
                    if rows:
                        self._journal.append(rows)
                    bar.update(len(rows))
        self._journal.sort()
        self.rows = self._journal.rows()
        scores = self._scores()
        return [scores[[episode.index for episode in each]] for each in lists]

    def _list(self, trial: Trial) -> list[Episode]:
        parameters = dict(self._neutral)
        labels: dict[str, object] = {
            "batch": self.batches,
            "stage": trial.stage,
            "player": trial.player,
        }
        if trial.key is not None and trial.value is not None:
            parameters[trial.key] = trial.value
        labels |= {"parameter": trial.key, "strength": trial.value}
        first, episodes = self._count, self._episodes[trial.stage]
        self._count += len(episodes)
        return [
            dataclasses.replace(e, index=i, parameters=parameters, labels={**e.labels, **labels})
            for i, e in enumerate(episodes, first)
        ]

    def _scores(self) -> Array:
        """By episode index. An error's row has no score in any column, not even its length."""
        column = self.rows.reindex(columns=[self._metric])[self._metric]
        return column.mask(self.rows["outcome"] == "error").to_numpy(float)
