"""Stable-Baselines3 and RL Zoo agents, rebuilt from their weights without SB3 or its pickles."""

from pathlib import Path
from typing import Literal

from hrleval.agents.sb3.archive import Archive, recognises
from hrleval.agents.sb3.normalizer import Normalizer, find_normalizer
from hrleval.agents.sb3.wrappers import Frames, Wrapper, WrapperEntry, parse_wrappers
from hrleval.agents.sb3.zoo import ZooRun
from hrleval.protocols import Agent, AgentContext, AgentSettings, Provenance
from hrleval.settings import settings

__all__ = ["Sb3", "recognises"]


@settings
class Sb3(AgentSettings):
    """A zip saved by SB3 or sb3-contrib. A setting left at `None` comes from the files near it."""

    batch_independent = True

    checkpoint: Path
    """The zip."""
    deterministic: bool = True
    """Take the likeliest action, or sample as the algorithm's `predict` does."""
    normalizer: Literal["none"] | Path | None = None
    """The file saved by `VecNormalize`, or `none` to leave observations as they are."""
    frame_stack: Frames | None = None
    """The `n_stack` of the `VecFrameStack` that it was trained with."""
    wrappers: tuple[WrapperEntry, ...] | None = None
    """Its other training wrappers, innermost first, as RL Zoo's `env_wrapper` lists them."""

    def provenance(self, env_name: str) -> Provenance:
        archive, run, normalizer = self._read()
        statistics = {"normalizer": normalizer.path} if normalizer else {}
        atari = [w.arguments for w in self._wrappers(run) if w.name == "AtariWrapper"]
        return Provenance(
            method=run.algo,
            train_seed=archive.seed if run.seed is None else run.seed,
            train_step=archive.steps,
            files={"checkpoint": archive.path, **run.files, **statistics},
            env_id=run.env,
            env_kwargs=run.env_kwargs,
            env_wrappers={"atari": atari[0]} if atari else {},
        )

    def build(self, context: AgentContext) -> Agent:
        from hrleval.agents.sb3.agent import Sb3Agent

        archive, run, normalizer = self._read()
        return Sb3Agent(archive, self._wrappers(run), normalizer, context, self.deterministic)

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
