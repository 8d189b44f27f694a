"""The second stage of training: a high level learns the task through the frozen skill.

HSD-3 learns which subset to choose at each decision. HSD-Bandit holds one subset for a whole
episode, which a bandit draws, and SD is the case of a bandit with a single arm.
"""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn
from torch.distributions import Categorical, Normal

from hrleval.agents.hsd3.config import BanditSettings, HighLevelTraining
from hrleval.agents.hsd3.hierarchy import Hierarchy, Interface, Wiring, fixed_choice
from hrleval.agents.hsd3.steering import DecisionBatch, SteeredBatch
from hrleval.agents.hsd3.train import inputs
from hrleval.agents.hsd3.train.shaping import ShapedBatch
from hrleval.agents.hsd3.train.subset_sac import SubsetSac
from hrleval.agents.vectors import unbounded
from hrleval.checkpoints import Header
from hrleval.nn.networks import LOG_STD_RANGE, Architecture, Network, restore
from hrleval.protocols import EnvBatch, Episode, Step
from hrleval.protocols.training import TrainingJob
from hrleval.settings import to_config
from hrleval.streams import Streams
from hrleval.training import learner
from hrleval.training.ppo import ActorCritic, Ppo
from hrleval.training.validation import BestCheckpoint
from hrleval.trees import Array, Tree

if TYPE_CHECKING:
    from hrleval.agents.hsd3 import Hsd3

_OWN_HEAD_WEIGHT = 0.3
"""A subset's goal is a shared head plus this much of its own, so all learn from every step."""


def train_high_level(
    settings: "Hsd3",
    skill: Hierarchy,
    skill_header: Header | None,
    sizes: Mapping[str, int],
    job: TrainingJob,
    path: Path,
) -> None:
    """Train a high level over `skill`, and keep the best agent so far in `path`.

    `skill_header` is `None` for a skill from the original code. `sizes` has the size of each part
    of the observation.
    """
    config, wiring = settings.training, skill.wiring
    stage = config.high_level
    trunk = _trunk(wiring, sizes, stage)
    schedule = stage.ppo if stage.learner == "ppo" else stage.sac
    robot_steps_per_step = wiring.interval if stage.learner == "ppo" else 1
    start = _skill_steps(skill_header) if skill_header and config.count_skill_steps else 0
    labels: dict[str, Any] = {"env": job.env.name, "train_seed": job.train_seed}
    skill_training = skill_header.training if skill_header else {}
    labels["training"] = skill_training | {"high_level": to_config(stage)}

    bandit = Bandit(len(wiring.subsets), stage.bandit)
    student, policy = _learner(trunk, wiring, settings, job)
    # These checkpoints are the job's own, and whatever code they name has been allowed already.
    best = BestCheckpoint(
        type(settings)(), job, path, episodes=stage.validation_episodes, trust=True
    )
    keep = {"best": best, "bandit": bandit.state}
    with closing(job.env.build(job.env_context(schedule.num_envs))) as world:
        env = _task(world, skill, stage, job.device)
        env = env if settings.chooses else BanditBatch(env, bandit)
        for steps, figures in learner.train(
            student, env, job, "high_level", steps=schedule.steps, reports=config.reports, keep=keep
        ):
            choice = {"subset": fixed_choice(trunk.inputs, bandit.merits())}
            agent = Hierarchy(wiring, skill.networks | choice | policy.acting_networks())
            step = start + steps * robot_steps_per_step
            save = partial(agent.save, method=settings.method, train_step=step, **labels)
            job.log("high_level", step, figures | best.offer(save, step))


def _task(world: EnvBatch, skill: Hierarchy, stage: HighLevelTraining, device: str) -> EnvBatch:
    """The task as the learner meets it. SAC learns from every step, and PPO from decisions."""
    steered = SteeredBatch(ShapedBatch(world, stage, skill.wiring.goal_space), skill, device)
    if stage.learner == "sac":
        return steered

    def squash_goal(action: Array) -> Array:
        return np.column_stack([action[:, 0], np.tanh(action[:, 1:])])

    return DecisionBatch(steered, steered.action_space, squash_goal)


def _learner(
    trunk: Architecture, wiring: Wiring, settings: "Hsd3", job: TrainingJob
) -> tuple[learner.Learner, "SubsetSac | HighLevelPolicy"]:
    """The learner, and the object whose `acting_networks` go into checkpoints."""
    stage, chooses = settings.training.high_level, settings.chooses
    with learner.seeded_weights(job.train_seed, "high level") as generator:
        if stage.learner == "ppo":
            policy = HighLevelPolicy(trunk, wiring.interface, stage.initial_log_std, chooses)
            return Ppo(policy, stage.ppo, generator, job.device), policy
        mask = wiring.interface.goal_mask
        sac = SubsetSac(trunk, mask, wiring.interval, chooses, stage.sac, generator, job.device)
        return sac, sac


def _trunk(wiring: Wiring, sizes: Mapping[str, int], stage: HighLevelTraining) -> Architecture:
    """The architecture that the high level's networks share, but for their number of outputs."""
    space = wiring.goal_space
    size = sum(sizes.values()) - sizes[space.key] + 1
    if stage.networks == "d2rl":
        return Architecture(inputs=size, hidden=stage.hidden, outputs=1, skip=True)
    profile = inputs.profile_for(space, sizes[space.robot_key])
    selection = inputs.high_level_selection(space, profile, sizes)
    return Architecture(
        inputs=size, hidden=stage.hidden, outputs=1, activation="elu", selection=selection
    )


def _skill_steps(header: Header) -> int:
    """The steps that trained a file's skill, without those of a high level in the same file."""
    if "high_level" not in header.training:
        return header.train_step
    return int(header.training.get("skill", {}).get("sac", {}).get("steps", 0))


class Bandit:
    """Chooses arms by upper confidence bounds on recent returns, mixed with uniform draws.

    `state` is plain data, for the snapshot.
    """

    def __init__(self, arms: int, config: BanditSettings) -> None:
        self._arms, self._config = arms, config
        self.state: dict[str, Any] = {"drawn": 0, "best_return": 0.0, "arms": [], "returns": []}

    def credit(self, arms: Array, returns: Array) -> None:
        """Record the returns of finished episodes, and the arm that each was played with."""
        state, window = self.state, self._config.window
        state["best_return"] = float(returns.max(initial=state["best_return"]))
        state["arms"] = (state["arms"] + arms.tolist())[-window:]
        state["returns"] = (state["returns"] + returns.tolist())[-window:]

    def draw(self, explore: Array, pick: Array) -> Array:
        """Draw an arm for each entry of `explore` and `pick`, which are uniform in [0, 1).

        `explore` decides whether the draw is uniform, and `pick` chooses among the candidates. The
        very first draws take each arm once.
        """
        sums, counts = self._totals()
        played = np.maximum(counts, 1)
        bounds = sums / played + self.state["best_return"] / np.sqrt(played)
        bounds[counts == 0] = np.inf
        best = np.flatnonzero(bounds == bounds.max())
        greedy, uniform = best[(pick * len(best)).astype(int)], (pick * self._arms).astype(int)
        arms = np.where(explore < self._config.explore, uniform, greedy)
        turn = self.state["drawn"] + np.arange(len(arms))
        self.state["drawn"] += len(arms)
        return np.where(turn < self._arms, turn, arms)

    def merits(self) -> Array:
        """Each arm's mean return, shrunk if it had few episodes. Evaluation plays the highest."""
        sums, counts = self._totals()
        return sums / (counts + 1)

    def _totals(self) -> tuple[Array, Array]:
        """Each arm's sum of returns and number of episodes, within the window."""
        arms = np.array(self.state["arms"], np.int64)
        sums = np.bincount(arms, self.state["returns"], self._arms)
        return sums, np.bincount(arms, minlength=self._arms)


class BanditBatch(EnvBatch):
    """Draws an arm for each episode, appends it to observations, and credits it with the return."""

    def __init__(self, env: EnvBatch, bandit: Bandit) -> None:
        self._env, self._bandit = env, bandit
        self.num_slots, self.max_steps, self.metrics = env.num_slots, env.max_steps, env.metrics
        self.observation_space = unbounded(flatdim(env.observation_space) + 1)
        self.action_space, self.fps = env.action_space, env.fps
        self._streams = Streams("bandit", env.num_slots)
        self._arm, self._return = np.full(env.num_slots, -1), np.zeros(env.num_slots)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        """Credit the episodes that have just ended in these slots, and draw their next arms."""
        ended = slots[(self._arm[slots] >= 0) & np.isfinite(self._return[slots])]
        self._bandit.credit(self._arm[ended], self._return[ended])
        self._streams.reset(slots, episodes)
        self._arm[slots] = self._bandit.draw(*self._streams.uniform(slots, (2,)).T)
        self._return[slots] = 0
        return self._with_arm(slots, self._env.reset(slots, episodes))

    def step(self, slots: Array, action: Array) -> Step:
        """Step the task, and add up its own reward without the shaping."""
        step = self._env.step(slots, action)
        self._return[slots] += step.info["task_return"]
        self._return[list(step.errors)] = np.nan  # An episode that fails says nothing of its arm.
        return replace(step, observation=self._with_arm(slots, step.observation))

    def _with_arm(self, slots: Array, observation: Array) -> Array:
        return np.concatenate([observation, self._arm[slots, None]], axis=1, dtype=np.float32)


class HighLevelPolicy(ActorCritic):
    """The high level as PPO trains it: a choice of subset, and a Gaussian goal within it.

    An action is (rows, 1 + goal_size): the subset's index, and then the goal before its tanh. If
    `chooses` is false, the policy does not pick the subset. It reads it from one more entry at the
    end of the observation.
    """

    goal_mask: Tensor

    def __init__(
        self,
        trunk: Architecture,
        interface: Interface,
        initial_log_std: float,
        chooses: bool = True,
    ) -> None:
        super().__init__()
        self._inputs, self._chooses = trunk.inputs, chooses
        self._count, self._size = interface.goal_mask.shape
        self.register_buffer("goal_mask", torch.tensor(interface.goal_mask))
        self.subset = Network(replace(trunk, outputs=self._count))
        self.goal = Network(replace(trunk, outputs=(1 + self._count) * self._size))
        self.critic = Network(replace(trunk, outputs=1 if chooses else self._count))
        self.log_std = nn.Parameter(torch.full((self._size,), initial_log_std))
        for head in (self.subset.head, self.goal.head):  # Start uniform, and at the centre.
            nn.init.zeros_(head.weight)
            nn.init.zeros_(head.bias)

    def sample(self, observation: Tensor, generator: torch.Generator) -> Tensor:
        """Draw a subset, and then a goal from that subset's Gaussian."""
        if self._chooses:
            chances = self.subset(observation).softmax(1).cpu()
            subset = torch.multinomial(chances, 1, generator=generator).to(observation.device)
        else:
            subset = observation[:, -1:].long()
        goal = self._goal(observation, subset[:, 0])
        noise = torch.randn(goal.mean.shape, generator=generator).to(observation.device)
        return torch.cat([subset, goal.mean + goal.stddev * noise], dim=1)

    def score(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of each action and the entropy to reward, both (rows,).

        Only the entries of the goal that the subset steers count, and only the choice of subset
        earns the entropy bonus.
        """
        subset = action[:, 0].long()
        goal_log_probs = self._goal(observation, subset).log_prob(action[:, 1:])
        log_prob = (goal_log_probs * self.goal_mask[subset]).sum(1)
        if not self._chooses:
            return log_prob, torch.zeros_like(log_prob)
        choice = Categorical(logits=self.subset(observation), validate_args=False)
        return choice.log_prob(subset) + log_prob, choice.entropy()

    def value(self, observation: Tensor) -> Tensor:
        """The value of each observation, under the given subset if there is one."""
        values = self.critic(observation[:, : self._inputs])
        return (values if self._chooses else values.gather(1, observation[:, -1:].long()))[:, 0]

    def acting_networks(self) -> dict[str, Network]:
        """The networks in the original's form: a mean and a log std for every subset's goal."""
        state = {name: tensor.clone() for name, tensor in self.goal.state_dict().items()}
        weight, bias = state["head.weight"], state["head.bias"]
        means = self._per_subset(weight.T).flatten(1).T
        state["head.weight"] = torch.cat([means, torch.zeros_like(means)])
        log_std = self.log_std.detach().repeat(self._count)
        state["head.bias"] = torch.cat([self._per_subset(bias[None]).flatten(), log_std])
        folded = replace(self.goal.architecture, outputs=len(state["head.bias"]))
        return {"goal": restore(folded, state)} | ({"subset": self.subset} if self._chooses else {})

    def _goal(self, observation: Tensor, subset: Tensor) -> Normal:
        means = self._per_subset(self.goal(observation[:, : self._inputs]))
        std = self.log_std.clamp(*LOG_STD_RANGE).exp()
        return Normal(means[torch.arange(len(subset)), subset], std, validate_args=False)

    def _per_subset(self, heads: Tensor) -> Tensor:
        """Add the shared head to each subset's own: (rows, outputs) to (rows, subsets, size)."""
        heads = heads.unflatten(1, (1 + self._count, self._size))
        return heads[:, :1] + _OWN_HEAD_WEIGHT * heads[:, 1:]
