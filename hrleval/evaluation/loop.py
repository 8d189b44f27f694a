"""The one loop. Evaluation, training, videos and searches all consume its transitions."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hrleval.protocols import Agent, Columns, EnvBatch, Episode, Perturbation
from hrleval.trees import Array, Tree, take, with_rows


@dataclass(slots=True)
class Transition:
    """One step of every live slot. Arrays have a row for each entry of `slots`."""

    slots: Array
    episodes: Sequence[Episode]
    """The episode of each row."""
    length: Array
    """Steps played in each episode, this one included."""
    observation: Tree
    """As the agent saw it."""
    action: Array
    """As the environment executed it."""
    reward: Array
    """The environment's own."""
    next_observation: Tree
    """As the agent sees it; where `done`, the episode's last."""
    terminated: Array
    done: Array
    """Terminated, truncated or failed."""
    info: Columns
    errors: Mapping[int, str]
    """The cause, by slot, of each episode that failed in this step."""


def play(
    env: EnvBatch,
    agent: Agent,
    episodes: Iterable[Episode],
    max_steps: int,
    perturbations: Sequence[Perturbation] = (),
    retries: int = 0,
) -> Iterator[Transition]:
    """Play every episode to its end, giving each free slot the next one.

    A transition is yielded before its finished slots are reset, so that the consumer can still
    ask the environment, agent and perturbations about them.
    """
    players = _Players(env, agent, perturbations)
    waiting = iter(episodes)
    playing = list(itertools.islice(waiting, env.num_slots))
    if not playing:
        return
    slots = np.arange(len(playing))
    length = np.zeros(len(slots), np.int64)
    observation = players.reset(slots, playing)

    while len(slots):
        length = length + 1
        transition = players.step(slots, playing, length, observation, max_steps)
        yield transition
        observation = transition.next_observation
        if not transition.done.any():
            continue

        finished = np.flatnonzero(transition.done)
        fresh = list(itertools.islice(waiting, len(finished)))
        refilled, idle = finished[: len(fresh)], finished[len(fresh) :]
        if fresh:
            observation = with_rows(observation, refilled, players.reset(slots[refilled], fresh))
            length = np.where(transition.done, 0, length)
            playing = list(playing)
            for row, episode in zip(refilled.tolist(), fresh, strict=True):
                playing[row] = episode
        if len(idle):
            live = np.ones(len(slots), bool)
            live[idle] = False
            slots, length, observation = slots[live], length[live], take(observation, live)
            playing = list(itertools.compress(playing, live.tolist()))


@dataclass(frozen=True)
class _Players:
    """Passes signals between agent and environment, through the perturbations in their order."""

    env: EnvBatch
    agent: Agent
    perturbations: Sequence[Perturbation]

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        for perturbation in self.perturbations:
            perturbation.reset(slots, episodes)
        self.agent.reset(slots, episodes)
        return self._sense(slots, self.env.reset(slots, episodes))

    def step(
        self,
        slots: Array,
        episodes: Sequence[Episode],
        length: Array,
        observation: Tree,
        max_steps: int,
    ) -> Transition:
        errors: dict[int, str] = {}
        action = _finite(self.agent.act(slots, observation), slots, errors, "action")
        for perturbation in self.perturbations:
            action = perturbation.action(slots, action)
        step = self.env.step(slots, action)
        errors.update(step.errors)
        reward = _finite(step.reward, slots, errors, "reward")

        done = step.terminated | (length >= max_steps)
        if step.truncated is not None:
            done |= step.truncated
        if errors:
            done |= np.isin(slots, list(errors))

        felt = reward
        for perturbation in self.perturbations:
            felt = perturbation.reward(slots, felt, done)
        self.agent.observe(slots, action, felt)
        return Transition(
            slots=slots,
            episodes=episodes,
            length=length,
            observation=observation,
            action=action,
            reward=reward,
            next_observation=self._sense(slots, step.observation),
            terminated=step.terminated,
            done=done,
            info=step.info,
            errors=errors,
        )

    def _sense(self, slots: Array, observation: Tree) -> Tree:
        for perturbation in self.perturbations:
            observation = perturbation.observation(slots, observation)
        return observation


def _finite(values: Array, slots: Array, errors: dict[int, str], what: str) -> Array:
    """`values` with zeros for what is not finite; those slots' episodes are entered in `errors`."""
    finite = np.isfinite(values)
    if finite.all():
        return values
    for slot in slots[~finite.reshape(len(slots), -1).all(axis=1)].tolist():
        errors.setdefault(slot, f"non-finite {what}")
    return np.where(finite, values, 0)
