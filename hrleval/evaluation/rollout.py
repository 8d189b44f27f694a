"""The one loop. Evaluation, training, videos and searches all consume its transitions."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from hrleval.protocols import Agent, EnvBatch, Episode, Perturbation, Step, Transition
from hrleval.protocols.envs import LockstepBatch
from hrleval.trees import Array, Namespace, Tree, take, with_rows

__all__ = ["Rollout", "Schedule", "Transition", "rollout"]


def rollout(
    env: EnvBatch,
    agent: Agent,
    episodes: Iterable[Episode],
    max_steps: int,
    perturbations: Sequence[Perturbation] = (),
    retries: int = 0,
) -> Iterator[Transition]:
    """Play every episode to its end, giving each free slot the next one.

    A transition is yielded before its finished slots are reset, so that the consumer can still
    ask the environment, agent and perturbations about them. An episode that fails starts over in
    its slot, up to `retries` times. A `LockstepBatch` cannot reset one slot alone, so it plays the
    episodes in waves, with no retries.
    """
    schedules: Iterable[Schedule] = (
        _waves(env, episodes) if isinstance(env, LockstepBatch) else [Schedule(episodes, retries)]
    )
    for schedule in schedules:
        first = schedule.take(env.num_slots)
        slots = np.arange(len(first))
        state = Rollout(agent, perturbations, max_steps, schedule, slots, first, env.xp)
        while state.episodes:
            if state.starting:
                state.start(env.reset(*state.prepare_reset()))
            action = state.act()
            transition = state.complete(env.step(state.slots, action))
            yield transition
            state.advance(transition)


def _waves(env: LockstepBatch, episodes: Iterable[Episode]) -> Iterator["Schedule"]:
    """Split the episodes, in order, into groups in which each has a slot and a simulator."""
    wave: dict[int, Episode] = {}
    for episode in episodes:
        simulator = episode.index % env.size
        if simulator in wave or len(wave) == env.num_slots:
            yield Schedule(wave.values(), retries=0)
            wave = {}
        wave[simulator] = episode
    yield Schedule(wave.values(), retries=0)


class Schedule:
    """The episodes that are still to be played, and the attempts that those in play have used."""

    def __init__(self, episodes: Iterable[Episode], retries: int) -> None:
        self._waiting, self._retries = iter(episodes), retries
        self._failures: dict[int, int] = {}

    def take(self, count: int) -> list[Episode]:
        """Return the next `count` episodes, or as many as are left."""
        return list(itertools.islice(self._waiting, count))

    def refill(self, slots: Array) -> list[Episode]:
        """Return new episodes for as many of these finished slots as there are episodes left."""
        if self._failures:
            for slot in slots.tolist():
                self._failures.pop(slot, None)
        return self.take(len(slots))

    def retry(self, errors: dict[int, str], bystanders: Collection[int]) -> set[int]:
        """Return the failed slots that get another attempt, and add the count to the other causes.

        Bystanders only went down with another slot's fault, so they use up no attempt.
        """
        retried = errors.keys() & bystanders
        for slot in errors.keys() - retried:
            attempts = self._failures[slot] = self._failures.get(slot, 0) + 1
            if attempts <= self._retries:
                retried.add(slot)
            elif attempts > 1:
                errors[slot] += f", after {attempts} attempts"
        return retried


class Rollout:
    """Slots that step together, and all that the loop does on either side of the environment.

    It never calls the environment, so the caller decides whether to wait for it. Observations,
    actions and rewards pass through the perturbations in their order. They are arrays of the
    namespace `xp`, so on Warp they can stay on the GPU; all that steers the loop is in NumPy.
    """

    def __init__(
        self,
        agent: Agent,
        perturbations: Sequence[Perturbation],
        max_steps: int,
        schedule: Schedule,
        slots: Array,
        episodes: list[Episode],
        xp: Namespace = np,
    ) -> None:
        self._agent, self._perturbations, self._xp = agent, perturbations, xp
        self._max_steps, self._schedule = max_steps, schedule
        self.slots, self.episodes = slots, episodes
        self.starting = list(range(len(slots)))
        """The rows whose episodes need a reset before the next step."""
        self._length = np.zeros(len(slots), np.int64)
        self._observation: Tree = None

    def prepare_reset(self) -> tuple[Array, list[Episode]]:
        """Reset the perturbations and the agent, and return the arguments of `EnvBatch.reset`."""
        slots, episodes = self.slots[self.starting], [self.episodes[row] for row in self.starting]
        for perturbation in self._perturbations:
            perturbation.reset(slots, episodes)
        self._agent.reset(slots, episodes)
        return slots, episodes

    def start(self, observation: Tree) -> None:
        """Take the first observations of the episodes that were reset."""
        rows, self.starting = np.array(self.starting), []
        observation = self._perturb_observation(self.slots[rows], observation)
        if self._observation is not None:
            observation = with_rows(self._observation, rows, observation, self._xp)
        self._observation = observation

    def act(self) -> Array:
        """Do the first half of a step: return the actions (n, ...) for `EnvBatch.step`."""
        slots = self.slots
        self._errors: dict[int, str] = {}
        action = self._finite(self._agent.act(slots, self._observation), "action")
        for perturbation in self._perturbations:
            action = perturbation.action(slots, action)
        self._action = action
        return action

    def complete(self, step: Step) -> Transition:
        """Do the second half: turn the environment's answer into a transition; tell the agent."""
        slots, errors = self.slots, self._errors
        errors.update(step.errors)
        self._length = self._length + 1
        done = step.terminated | (self._length >= self._max_steps)
        if step.truncated is not None:
            done |= step.truncated
        reward = self._finite(step.reward, "reward")
        seen = self._perturb_observation(slots, step.observation)
        transition = Transition(
            slots, self.episodes, self._length, self._observation, self._action, reward, seen,
            step.terminated, done, step.info, errors, (), step.flags,
        )  # fmt: skip
        if errors:
            _void_failed_steps(self._xp, transition)
            transition.retried = self._schedule.retry(errors, step.bystanders)

        perturbed_reward = transition.reward
        for perturbation in self._perturbations:
            perturbed_reward = perturbation.reward(slots, perturbed_reward, transition.done)
        self._agent.observe(slots, self._action, perturbed_reward)
        return transition

    def advance(self, transition: Transition) -> None:
        """Give each finished slot its next episode, and drop those for which none is left."""
        self._observation = transition.next_observation
        if not np.count_nonzero(transition.done):
            return
        ended = transition.done.nonzero()[0]
        if transition.retried:
            ended = ended[~np.isin(self.slots[ended], list(transition.retried))]
        fresh = self._schedule.refill(self.slots[ended])
        self.episodes = list(self.episodes)  # The transition keeps the old list.
        for row, episode in zip(ended.tolist(), fresh, strict=False):
            self.episodes[row] = episode
        self._length = np.where(transition.done, 0, self._length)

        if len(fresh) < len(ended):
            live = np.ones(len(self.slots), bool)
            live[ended[len(fresh) :]] = False
            self.slots, self._length = self.slots[live], self._length[live]
            self.episodes = list(itertools.compress(self.episodes, live.tolist()))
            self._observation = take(self._observation, self._xp.asarray(live.nonzero()[0]))
        self.starting = (self._length == 0).nonzero()[0].tolist()

    def _perturb_observation(self, slots: Array, observation: Tree) -> Tree:
        for perturbation in self._perturbations:
            observation = perturbation.observation(slots, observation)
        return observation

    def _finite(self, values: Array, name: str) -> Array:
        """Return `values` with zeros for NaN and infinity, and fail the episodes that had any."""
        if self._xp is not np:  # The environment checks them, as looking here would mean waiting.
            return self._xp.asarray(values)
        finite = np.isfinite(values)
        if np.count_nonzero(finite) == finite.size:  # This is several times as fast as `all`.
            return values
        for slot in self.slots[~finite.reshape(len(self.slots), -1).all(axis=1)].tolist():
            self._errors.setdefault(slot, f"non-finite {name}")
        return np.where(finite, values, 0)


def _void_failed_steps(xp: Namespace, transition: Transition) -> None:
    """End the failed rows' episodes, and discard what the simulator gave for them."""
    failed = transition.failed
    transition.reward = xp.where(failed, 0, transition.reward)
    transition.terminated = transition.terminated & ~failed
    transition.done = transition.done | failed
    rows = failed.nonzero()[0]
    unmoved = take(transition.observation, xp.asarray(rows))
    transition.next_observation = with_rows(transition.next_observation, rows, unmoved, xp)
