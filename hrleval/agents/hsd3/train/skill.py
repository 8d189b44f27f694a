"""The first stage of training: a skill learns to reach random goals on an empty floor."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import MappingProxyType

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import flatdim
from torch import Tensor

from hrleval.agents.hsd3.config import Hsd3Training, SkillTraining
from hrleval.agents.hsd3.goal_space import viewed
from hrleval.agents.hsd3.hierarchy import Hierarchy, Interface, Wiring
from hrleval.agents.hsd3.subsets import feature_ids
from hrleval.agents.hsd3.train import inputs
from hrleval.nn.networks import Architecture, Network
from hrleval.protocols import EnvBatch, Episode, Reduction, Step
from hrleval.protocols.training import TrainingJob
from hrleval.settings import to_config
from hrleval.streams import Streams
from hrleval.training import learner
from hrleval.training.replay import Sample
from hrleval.training.sac import SacLearner
from hrleval.trees import Array, Tree, put, take, zeros_for

REACHED_WITHIN = 0.1
"""The original's test of success: distance to the goal in normalised units."""

Reward = Callable[[Array, Array, Array, Array], Array]
"""Rewards (slots,) from the subsets, the errors before and after a step, and the actions.

Errors are (slots, steered features), in normalised units.
"""


def pretrain_skill(
    wiring: Wiring, sizes: Mapping[str, int], config: Hsd3Training, job: TrainingJob, path: Path
) -> None:
    """Train the skill, and save it to `path` at every report.

    `sizes` has the size of each part of the observation.
    """
    stage, floor = config.skill, job.env
    if hasattr(floor, "task"):
        floor = dataclasses.replace(floor, task="flat")  # type: ignore[type-var]
    with closing(floor.build(job.env_context(stage.sac.num_envs))) as world:
        task = GoalReaching if stage.reward == "dense" else ChainedGoals
        env = task(viewed(world, wiring.goal_space), wiring.interface, stage)
        sac = _learner(env, wiring, sizes[wiring.goal_space.robot_key], config, job)
        reports = learner.train(
            sac, env, job, "skill", steps=stage.sac.steps, reports=config.reports
        )
        for step, figures in reports:
            job.log("skill", step, figures)
            Hierarchy(wiring, {"skill": sac.actor}).save(
                path,
                env=floor.name,
                train_seed=job.train_seed,
                train_step=step,
                training={"skill": to_config(stage)},
            )


def _learner(
    env: EnvBatch, wiring: Wiring, robot_size: int, config: Hsd3Training, job: TrainingJob
) -> SacLearner:
    profile, actions = inputs.profile_for(wiring.goal_space, robot_size), flatdim(env.action_space)
    is_scaled = config.skill.networks == "scaled"
    selection = inputs.skill_selection(wiring.interface, profile, robot_size) if is_scaled else None
    architecture = Architecture(
        inputs=flatdim(env.observation_space),
        hidden=config.skill.hidden,
        outputs=2 * actions,
        skip=not is_scaled,
        selection=selection,
    )
    orders = inputs.mirror_orders(wiring.interface, profile, robot_size, actions)
    augment = partial(mirror_half, *orders) if orders and is_scaled else None
    with learner.seeded_weights(job.train_seed, "skill") as generator:
        return SacLearner(Network(architecture), config.skill.sac, generator, job.device, augment)


def mirror_half(input_order: Array, action_order: Array, batch: Sample) -> Sample:
    """Swap left and right in the first half of a batch, by the orders of `mirror_orders`."""

    def mirror(values: Tensor, order: Array) -> Tensor:
        half = len(values) // 2
        return torch.cat([values[:half, order], values[half:]])

    return batch._replace(
        observation=mirror(batch.observation, input_order),
        next_observation=mirror(batch.next_observation, input_order),
        action=mirror(batch.action, action_order),
    )


class GoalReaching(EnvBatch):
    """The skill's training task, in which each episode is one random goal.

    The robot is not reset between goals, unless it fell or has had `goals_per_reset` of them. The
    observation is the skill's input.
    """

    metrics: Mapping[str, Reduction] = MappingProxyType({"reached": "max", "fell_over": "last"})

    def __init__(self, world: EnvBatch, interface: Interface, config: SkillTraining) -> None:
        self._world, self._interface, self._config = world, interface, config
        self._reward: Reward = DenseReward(interface, config.top_speed / world.fps)
        self.num_slots, self.fps, self.action_space = world.num_slots, world.fps, world.action_space
        self.max_steps = config.goal_steps
        num_slots = self.num_slots
        self._streams = Streams("goals", num_slots)
        self._observation = zeros_for(world.observation_space, num_slots)
        self._subset = np.zeros(num_slots, np.int64)
        self._target = np.zeros((num_slots, len(interface.ids)))
        self._steps_left = np.zeros(num_slots, np.int64)
        self._goals_left = np.zeros(num_slots, np.int64)
        self._cruise_draw_in, self._cruises = (
            np.zeros(num_slots, np.int64),
            np.zeros(num_slots, bool),
        )
        self._forward = np.flatnonzero(np.isin(interface.ids, inputs.forward(interface.space)))
        self._travelling = np.flatnonzero(interface.task[:, self._forward])
        """The subsets that steer the robot forwards."""
        size = self._skill_input(np.arange(1)).shape[1]
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float32)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        """Draw a new goal for each slot, and reset the robots that have no goals left."""
        restarting = np.flatnonzero(self._goals_left[slots] == 0).tolist()
        if restarting:
            fresh = self._world.reset(slots[restarting], [episodes[i] for i in restarting])
            put(self._observation, slots[restarting], fresh)
            self._goals_left[slots[restarting]] = self._config.goals_per_reset
        self._goals_left[slots] -= 1
        self._streams.reset(slots, episodes)
        self._draw_goals(slots)
        return self._skill_input(slots)

    def step(self, slots: Array, action: Array) -> Step:
        """Step the robots. A fall terminates the episode, and a goal out of time truncates it."""
        before = self._error(slots)
        step = self._world.step(slots, action)
        put(self._observation, slots, step.observation)
        error = self._error(slots)
        self._steps_left[slots] -= 1
        over = step.terminated if step.truncated is None else step.terminated | step.truncated
        self._goals_left[[*slots[over], *step.errors]] = 0
        reward = self._reward(self._subset[slots], before, error, action)
        reached = (np.linalg.norm(error, axis=1) < REACHED_WITHIN) & ~step.terminated
        return Step(
            self._skill_input(slots),
            reward=np.where(step.terminated, -1.0, reward),
            terminated=step.terminated,
            truncated=over | (self._steps_left[slots] == 0),
            info={"reached": reached, "fell_over": step.terminated},
            errors=step.errors,
        )

    def _draw_goals(self, slots: Array) -> None:
        """Draw each slot's subset, goal and duration. A cruising robot is sent far forwards."""
        interface, config = self._interface, self._config
        spell, choice, shorten, length = self._streams.uniform(slots, (4,)).T
        goal = 2 * self._streams.uniform(slots, (interface.goal_size,)) - 1
        subset = _pick(np.arange(len(interface.subsets)), choice)
        steps = np.where(
            shorten < config.short_share, _between(config.short_steps, length), config.goal_steps
        )
        if (cruising := self._cruising(slots, spell)).any():
            subset[cruising] = _pick(self._travelling, choice[cruising])
            steps[cruising] = _between(config.cruise_steps, length[cruising])
            far_half = 0.75 + goal[cruising, self._forward[0]] / 4
            goal[cruising, self._forward[0]] = far_half

        features = interface.features(take(self._observation, slots))
        self._subset[slots], self._steps_left[slots] = subset, steps
        self._target[slots] = interface.target(subset, goal, features)
        self._cruise_draw_in[slots] -= steps

    def _cruising(self, slots: Array, draw: Array) -> Array:
        """Which slots are cruising. `draw` decides anew for those that have had `spell_steps`."""
        over = self._cruise_draw_in[slots] <= 0
        share = self._config.cruise_share if len(self._travelling) else 0
        self._cruises[slots[over]] = draw[over] < share
        self._cruise_draw_in[slots[over]] = self._config.spell_steps
        return self._cruises[slots]

    def _error(self, slots: Array) -> Array:
        """The remaining displacement in normalised units."""
        interface = self._interface
        features = self._observation[interface.space.key][slots][:, interface.ids]
        remaining = interface.remaining(self._subset[slots], self._target[slots], features)
        return remaining * interface.space.psi[interface.ids]

    def _skill_input(self, slots: Array) -> Array:
        observation = take(self._observation, slots)
        return self._interface.skill_input(self._subset[slots], self._target[slots], observation)


class ChainedGoals(GoalReaching):
    """The original's task: a goal that is reached or out of time gives way to the next at once.

    An episode lasts until the robot is reset, so values run on from one goal into the next.
    """

    metrics: Mapping[str, Reduction] = MappingProxyType({"reached": "sum", "fell_over": "last"})

    def __init__(self, world: EnvBatch, interface: Interface, config: SkillTraining) -> None:
        super().__init__(world, interface, config)
        self._reward = partial(distance_reward, config.control_cost)
        self.max_steps = config.goal_steps * config.goals_per_reset

    def step(self, slots: Array, action: Array) -> Step:
        """Step the robots, and draw the next goal wherever one has ended."""
        step = super().step(slots, action)
        ended = step.info["reached"] | step.truncated
        was_last = self._goals_left[slots] == 0
        if len(renewed := slots[ended & ~was_last]):
            self._goals_left[renewed] -= 1
            self._draw_goals(renewed)
        return replace(step, observation=self._skill_input(slots), truncated=ended & was_last)


def distance_reward(cost: float, _: Array, before: Array, after: Array, action: Array) -> Array:
    """The original's reward: the fall in distance to the goal, less the cost of the action."""
    gained = np.linalg.norm(before, axis=1) - np.linalg.norm(after, axis=1)
    return gained - cost * np.square(action).sum(axis=1)


def _pick(choices: Array, uniform: Array) -> Array:
    return choices[(uniform * len(choices)).astype(np.int64)]


def _between(ends: tuple[int, int], uniform: Array) -> Array:
    return _pick(np.arange(ends[0], ends[1] + 1), uniform)


class DenseReward:
    """Pays for each group of the subset being near its goal, and for speed on displacements.

    Its tables have a row for each steered feature or each subset, and a column for each group.
    """

    _TRAVEL_WEIGHT = 2.0

    def __init__(self, interface: Interface, top_stride: float) -> None:
        members = [subset.split(",") for subset in interface.subsets]
        groups = sorted(set().union(*members))
        in_group = [np.isin(interface.ids, feature_ids(group)) for group in groups]
        self._in_group = np.array(in_group, float).T
        delta = np.array([interface.space.features[i].delta for i in interface.ids])
        self._travels = delta @ self._in_group > 0
        weights = np.array([np.isin(groups, subset) for subset in members], float)
        weights *= np.where(self._travels, self._TRAVEL_WEIGHT, 1.0)
        self._weights = weights / weights.sum(axis=1, keepdims=True)
        # One step at top speed, in normalised units. Other features pay nothing for speed.
        self._stride = np.where(delta, top_stride * interface.space.psi[interface.ids], np.inf)

    def __call__(self, subset: Array, before: Array, after: Array, action: Array) -> Array:
        """The reward of each slot, from the arguments that `Reward` describes."""
        error = self._per_group(after)
        speed = self._per_group(before / self._stride) - self._per_group(after / self._stride)
        holding = 0.5 * np.exp(-error / 0.15) + 0.5 * (1 - np.minimum(error, 1.5))
        travelling = np.clip(speed, -1, 1) + np.exp(-8 * error)
        pay = (np.where(self._travels, travelling, holding) * self._weights[subset]).sum(axis=1)
        return 0.3 * (0.3 + pay - 0.01 * np.square(action).sum(axis=1))

    def _per_group(self, per_feature: Array) -> Array:
        return np.sqrt(np.square(per_feature) @ self._in_group)
