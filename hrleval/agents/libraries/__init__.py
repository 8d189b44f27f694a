"""Checkpoints of rsl_rl, skrl, Brax and CleanRL, rebuilt from their weights without the library.

Each library has a module that reads its names into an `Actor`, which is plain data. The settings
here fill in what the files leave unsaid, and `agent.build` makes the network.
"""

from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

from hrleval.agents.libraries import files
from hrleval.agents.libraries.actor import Actor, activation_named
from hrleval.agents.libraries.files import Library, library_of
from hrleval.agents.libraries.rewards import reward_terms
from hrleval.errors import UserError
from hrleval.io import orbax
from hrleval.io.console import note, warn
from hrleval.io.files import require_file
from hrleval.protocols import Agent, AgentContext, AgentSettings, EnvSettings, Provenance
from hrleval.settings import settings

__all__ = ["LibraryCheckpoint", "library_of"]

_STATISTICS_SUFFIX = ".normalizer.npz"


@settings
class LibraryCheckpoint(AgentSettings):
    """A checkpoint of rsl_rl, skrl, Brax or CleanRL. A setting left at `None` is read from it."""

    batch_independent = True
    usual_env = "gym"

    library: Library
    """The library that saved the checkpoint. Choosing `agent=NAME` sets it."""
    checkpoint: Path
    """The file that training saved or, for Brax, the Orbax folder of one step."""
    deterministic: bool = True
    """Whether to take the mean or likeliest action, rather than sample from the policy."""
    config: Literal["none"] | Path | None = None
    """The trainer's config, or `none` to ignore it. By default it is the one by the checkpoint."""
    activation: str | None = None
    """The function after each hidden layer, such as `elu`, `relu`, `tanh` or `swish`."""
    output: Literal["linear", "tanh"] | None = None
    """The function after the last layer of an skrl network that was written in Python."""
    normalizer: Literal["none", "own"] | Path | None = None
    """A file of observation statistics, `own` for those in the checkpoint, or `none`."""
    observation_keys: tuple[str, ...] | None = None
    """The entries of a dict observation that the policy reads, in the order in which they join."""
    rescale: bool | None = None
    """Whether the policy acts in [-1, 1], to be scaled to the bounds of the actions. It must be set
    where those bounds are others, for a policy whose files end in a bare tanh."""
    clip: bool | None = None
    """Whether continuous actions are clipped to their bounds. By default they are clipped only as
    the library or its config does."""

    def __post_init__(self) -> None:
        if self.activation is not None:
            activation_named(self.activation)

    def provenance(self, env_name: str) -> Provenance:
        actor, read = self._read()
        terms = reward_terms(read.get("config"))
        return replace(self._completed(actor, read).provenance, files=read, reward_terms=terms)

    def for_env(self, env: EnvSettings) -> Self:
        actor, read = self._read()
        said = {activation_named(name) for name in actor.activations or ()}
        if self.activation and said - {activation_named(self.activation)}:
            warn(
                f"agent.activation={self.activation} overrules the files' {', '.join(sorted(said))}"
            )
        elif self.library == "cleanrl" and said and not self.activation and "config" not in read:
            note(f"using {min(said)}, as the CleanRL script of its name does; see agent.activation")
        # Brax keeps statistics that it may not have used, so there the setting is an answer.
        is_normalised = actor.statistics and not actor.normalizer_question
        if is_normalised and self.normalizer not in (None, "own"):
            warn(
                f"agent.normalizer={self.normalizer} replaces the statistics that "
                f"'{self.checkpoint}' was trained with, so it may score far too low"
            )
        is_unbounded = (
            actor.actions == "continuous" and actor.span is None and actor.clip == "never"
        )
        if is_unbounded and "config" not in read and self.clip is None and self.output != "tanh":
            note("no config says that actions were clipped, so they are not; see agent.clip")
        return self

    def build(self, context: AgentContext) -> Agent:
        from hrleval.agents.libraries.agent import build

        return build(self._completed(*self._read()), self, context)

    def _read(self) -> tuple[Actor, dict[str, Path]]:
        """What the files say, and every file that counts as the agent's, by role."""
        path = files.require_checkpoint(self.checkpoint)
        read = orbax.files_of(path) if path.is_dir() else {"checkpoint": path}
        if isinstance(self.config, Path):
            read["config"] = require_file(self.config, "config")
        elif self.config is None and (beside := files.config_beside(self.library, path)):
            read["config"] = beside
        actor = files.read_actor(self.library, path, read.get("config"))

        named_after_it = path.with_name(path.name + _STATISTICS_SUFFIX)
        if isinstance(self.normalizer, Path):
            read |= files.statistics_files(self.normalizer)
        elif self.normalizer is None and not actor.statistics and named_after_it.is_file():
            read["normalizer"] = named_after_it
        return actor, read

    def _completed(self, actor: Actor, read: dict[str, Path]) -> Actor:
        """The actor with the settings applied. All that is still unsaid is asked for at once."""
        names = [self.activation] * len(actor.hidden) if self.activation else actor.activations
        questions = []
        if names is None:
            usual = actor.usual_activation
            hint = f"which is {usual} unless you changed it" if usual else "such as elu or relu"
            questions.append(f"its activation: agent.activation=NAME, {hint}")
        if actor.output is None and actor.actions == "continuous" and self.output is None:
            questions.append("what follows its last layer: agent.output=linear or tanh")
        if actor.normalizer_question and self.normalizer is None and "normalizer" not in read:
            questions.append(actor.normalizer_question)
        if questions:
            raise self._unsaid(questions, read)

        if self.library == "brax":  # Flax's `gelu` is the approximation by tanh.
            names = [name + "_tanh" if name.lower() == "gelu" else name for name in names or ()]
        actor = replace(actor, activations=[activation_named(name) for name in names or ()])
        if actor.output is None and self.output:
            is_bare_tanh = self.output == "tanh" and actor.gain == 1
            actor = replace(actor, output=self.output, is_unscaled=is_bare_tanh)
        elif self.output not in (None, "tanh" if actor.span else actor.output):
            raise UserError(f"agent.output={self.output} is not how '{self.checkpoint}' ends")

        if "normalizer" in read:
            statistics = files.read_statistics(read["normalizer"], **actor.normalizer_options)
            actor = replace(actor, statistics=statistics)
        elif self.normalizer == "none":
            actor = replace(actor, statistics={})
        elif self.normalizer == "own" and not actor.statistics:
            raise UserError(
                f"'{self.checkpoint}' uses no statistics of its own; see agent.normalizer"
            )
        return replace(actor, observation_keys=self.observation_keys or actor.observation_keys)

    def _unsaid(self, questions: list[str], read: dict[str, Path]) -> UserError:
        source = f"'{self.checkpoint}'" + (f" with '{read['config']}'" if "config" in read else "")
        lines = [f"the {self.library} checkpoint {source} does not say"]
        lines += [f"  - {question}" for question in questions]
        if self.library == "cleanrl":
            lines.append(
                "Set that or, in a sweep over several libraries, write a cleanrl.yaml beside it "
                "with `activation: NAME` or `normalize_observations: false`"
            )
        elif "config" not in read:
            lines.append("Set that, or give its trainer's config with agent.config=FILE")
        return UserError("\n".join(lines))
