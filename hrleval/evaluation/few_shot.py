"""Plays few-shot rounds, by running the loop once for each round.

A round carries the seeds of those before it. Any of those that were not asked for are played again
without giving a row, so a resumed run, a shard, a video or a single replay gives the same row as
the whole run.
"""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from hrleval.evaluation.observers import Row
from hrleval.protocols import Episode, Observer, Transition
from hrleval.protocols.families import ROUND, Adaptive, Round
from hrleval.trees import take

Play: TypeAlias = Callable[[Iterable[Episode], Sequence[Observer]], Iterator[list[Row]]]


def linked(episodes: Iterable[Episode]) -> Iterator[Round]:
    """Turn a whole list of episodes with the label `round` into rounds that know their past."""
    seeds: tuple[int, ...] = ()
    for e in episodes:
        earlier = seeds[: e.labels[ROUND]]
        seeds = (*earlier, e.seed)
        yield Round(e.index, e.seed, e.options, e.parameters, e.labels, earlier=earlier)


def relinked(episode: Episode, listed: Callable[[], Iterable[Episode]]) -> Episode:
    """Return the round in the whole list that an episode rebuilt from its row stands for."""
    if isinstance(episode, Round) or ROUND not in episode.labels:
        return episode
    return next(each for each in listed() if each.index == episode.index)


def rows(
    play: Play, agent: Adaptive, episodes: Iterable[Episode], extra: Sequence[Observer], width: int
) -> Iterator[list[Row]]:
    """Yield rows as `play(episodes, extra)` does, but play each round after those before it.

    The episodes are taken in blocks of `width`, the number of slots.
    """
    waiting, memories = iter(episodes), _Memories(agent)
    while block := list(itertools.islice(waiting, width)):
        if not isinstance(block[0], Round):
            yield from play(itertools.chain(block, waiting), extra)
            return
        wanted = [episode for episode in block if isinstance(episode, Round)]
        unseen = memories.missing_for(wanted)
        for number in range(1 + max(len(episode.earlier) for episode in wanted)):
            for _ in play(memories.given_to(unseen, number), [memories]):
                pass
            yield from play(memories.given_to(wanted, number), [memories, *extra])


class _Memories(Observer):
    """Holds what the agent kept of each round that has been played, or `None` if it failed."""

    def __init__(self, agent: Adaptive) -> None:
        self._agent = agent
        self._kept: dict[Hashable, Any] = {}

    def missing_for(self, wanted: Sequence[Round]) -> list[Round]:
        """Return the earlier rounds that must be played first, and forget unneeded ones."""
        needed = {_key(before): before for episode in wanted for before in _before(episode)}
        self._kept = {key: kept for key, kept in self._kept.items() if key in needed}
        covered = {*self._kept, *map(_key, wanted)}
        return [before for key, before in needed.items() if key not in covered]

    def given_to(self, episodes: Sequence[Round], number: int) -> Iterator[Round]:
        """Yield those of the episodes that are round `number`, with their memories filled in."""
        for episode in episodes:
            if len(episode.earlier) == number:
                kept = (self._kept[_key(before)] for before in _before(episode))
                yield dataclasses.replace(episode, memories=tuple(m for m in kept if m is not None))

    def watch(self, transition: Transition) -> None:
        for row in np.flatnonzero(transition.done).tolist():
            episode, slot = transition.episodes[row], int(transition.slots[row])
            assert isinstance(episode, Round)
            last, failed = take(transition.next_observation, row), slot in transition.errors
            self._kept[_key(episode)] = None if failed else self._agent.memory(slot, last)


def _before(episode: Round) -> Iterator[Round]:
    for number, seed in enumerate(episode.earlier):
        yield dataclasses.replace(episode, seed=seed, earlier=episode.earlier[:number])


def _key(episode: Round) -> Hashable:
    """Identify a round. Parameters count, as a stress test plays a seed at several strengths."""
    return episode.earlier, episode.seed, tuple(episode.parameters.items())
