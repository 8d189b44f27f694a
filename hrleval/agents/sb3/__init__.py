"""Stable-Baselines3 and RL Zoo agents, rebuilt from their weights without SB3 or its pickles."""

import dataclasses
import re
from pathlib import Path
from typing import Any, Literal, Self

from hrleval.agents.sb3.archive import Archive, recognises
from hrleval.agents.sb3.training_inputs import (
    Normalizer,
    find_normalizer,
    refuse_lost_wrapper,
    saw_contact_forces,
)
from hrleval.agents.sb3.zoo import Frames, Wrapper, WrapperEntry, ZooRun, parse_wrappers
from hrleval.io.console import note
from hrleval.protocols import Agent, AgentContext, AgentSettings, EnvSettings, Provenance
from hrleval.settings import settings

__all__ = ["Sb3", "recognises"]

_SAMPLED_BY_RL_ZOO = re.compile(r"^(ALE/|MiniGrid-|BabyAI-)|(NoFrameskip|Deterministic)-v\d$")
_WITH_CONTACT_FORCES = ("Ant-v4", "Humanoid-v4", "HumanoidStandup-v4")
"""Current ids whose observations fit an agent that was trained on a retired one."""


@settings
class Sb3(AgentSettings):
    """A zip saved by SB3 or sb3-contrib. A setting left at `None` comes from the files near it."""

    batch_independent = True
    usual_env = "gym"

    checkpoint: Path
    """The zip that `model.save` wrote."""
    deterministic: bool | None = None
    """Whether to take the likeliest action, or to sample as the algorithm's `predict` does.

    By default it samples on Atari and MiniGrid, as RL Zoo does, and nowhere else.
    """
    normalizer: Literal["none"] | Path | None = None
    """The file saved by `VecNormalize`, or `none` to leave observations as they are."""
    frame_stack: Frames | None = None
    """The `n_stack` of the `VecFrameStack` that the agent was trained with."""
    wrappers: tuple[WrapperEntry, ...] | None = None
    """The agent's other training wrappers, innermost first, as RL Zoo's `env_wrapper` has them."""
    contact_forces: bool | None = None
    """Whether an Ant or Humanoid agent was trained with contact forces. If not, it gets zeros."""

    def provenance(self, env_name: str) -> Provenance:
        archive, run, normalizer = self._read()
        statistics = {"normalizer": normalizer.path} if normalizer else {}
        env_wrappers: dict[str, Any] = {}
        for wrapper in self._wrappers(run):
            if wrapper.name == "AtariWrapper":
                env_wrappers.setdefault("atari", wrapper.arguments)
        env_id = env_name or run.env or ""
        if env_id.endswith(("-v2", "-v3")):
            seen = self.contact_forces
            if seen is None:
                seen = saw_contact_forces(env_id, archive, normalizer)
            if seen is not None:
                env_wrappers["contact_forces"] = {"seen": seen}
        return Provenance(
            method=run.algo,
            train_seed=archive.seed if run.seed is None else run.seed,
            train_step=archive.steps,
            files={"checkpoint": archive.path, **run.files, **statistics},
            env_id=run.env,
            env_kwargs=run.env_kwargs,
            env_wrappers=env_wrappers,
            learner=archive.learner,
            reward_terms=run.reward_terms(),
        )

    def for_env(self, env: EnvSettings) -> Self:
        env_name = env.name
        archive, run, normalizer = self._read()
        deterministic, forces = self.deterministic, self.contact_forces
        if deterministic is None:
            is_atari = any(wrapper.name == "AtariWrapper" for wrapper in self._wrappers(run))
            deterministic = not (is_atari or _SAMPLED_BY_RL_ZOO.search(env_name))
        if self.deterministic is None and not deterministic:
            note(f"sampling actions, as RL Zoo does on {env_name}; see agent.deterministic")
        may_be_older = forces is None and env_name in _WITH_CONTACT_FORCES and run.env != env_name
        if may_be_older and saw_contact_forces(env_name, archive, normalizer) is False:
            note("the agent was trained with zeros for its contact forces, so it gets zeros")
            forces = False
        resolved = dataclasses.replace(self, deterministic=deterministic, contact_forces=forces)
        # The temporary files of a model in memory last as long as the settings that first had them.
        object.__setattr__(resolved, "_origin", self)
        return resolved

    def build(self, context: AgentContext) -> Agent:
        from hrleval.agents.sb3.agent import build

        archive, run, normalizer = self._read()
        wrappers = self._wrappers(run)
        if self.normalizer is None and normalizer is None and not run.files:
            refuse_lost_wrapper(archive, context.observation_space, context.env_name)
        if self.contact_forces is False:
            wrappers.insert(0, Wrapper("ZeroContactForces", {}))
        return build(archive, wrappers, normalizer, context, self.deterministic is not False)

    def _read(self) -> tuple[Archive, ZooRun, Normalizer | None]:
        archive = Archive(self.checkpoint)
        run = ZooRun.beside(archive.path)
        if self.normalizer is None:
            return archive, run, find_normalizer(archive, run)
        return archive, run, None if self.normalizer == "none" else Normalizer.read(self.normalizer)

    def _wrappers(self, run: ZooRun) -> list[Wrapper]:
        frames = self.frame_stack or run.frame_stack
        stack = [{"VecFrameStack": {"n_stack": frames}}] if frames else []
        return parse_wrappers([*(run.wrappers if self.wrappers is None else self.wrappers), *stack])
