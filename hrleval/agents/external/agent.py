"""The running agents: one around a function, one around the user's own `Agent`."""

import dataclasses
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hrleval.agents.external import External, models, sources
from hrleval.agents.external.actions import Decoder, select
from hrleval.agents.external.models import Model
from hrleval.errors import UserError
from hrleval.protocols import Agent, AgentContext, Columns, Episode
from hrleval.trees import Array, Tree, take

_MIXING_TRIALS = 8


def build(settings: External, context: AgentContext) -> Agent:
    offered: dict[str, Any] = vars(context) | {
        "context": context,
        "deterministic": settings.deterministic,
    }
    if settings.checkpoint is not None:
        offered["checkpoint"] = settings.checkpoint.expanduser()
    if settings.policy is None:
        decoder = Decoder(context, not settings.deterministic, settings.clip)
        model = models.from_file(offered["checkpoint"], context)
        return FunctionAgent(model, decoder, settings, context)

    policy, asked = sources.make(settings.policy, offered)
    if "checkpoint" in offered.keys() - asked:
        raise UserError("agent.checkpoint would be ignored: the policy has no such parameter")
    sample = not settings.deterministic and "deterministic" not in asked
    decoder = Decoder(context, sample, settings.clip)
    if isinstance(policy, Agent):
        return CheckedAgent(policy, decoder, settings)
    if callable(getattr(policy, "reset", None)):
        raise UserError(
            f"the policy, a {type(policy).__name__}, has a reset method that would never be "
            "called. To keep a memory, subclass hrleval.protocols.Agent; if it has none, name a "
            "function that calls it"
        )
    device = None if isinstance(settings.policy, sources.Live) else context.device
    return FunctionAgent(
        models.from_callable(policy, settings.inputs, device), decoder, settings, context
    )


class FunctionAgent(Agent):
    """Has no memory, and feeds its model the batches that it takes."""

    def __init__(
        self, model: Model, decoder: Decoder, settings: External, context: AgentContext
    ) -> None:
        if model.batch_size and settings.batch_size not in (None, model.batch_size):
            raise UserError(f"the file takes batches of {model.batch_size}; drop agent.batch_size")
        self._model = dataclasses.replace(
            model,
            batched=model.batched and settings.batched,
            batch_size=model.batch_size or settings.batch_size,
        )
        self._decoder, self._output, self._context = decoder, settings.output, context
        self._has_worked = self._rows_checked = False

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        self._decoder.streams.reset(slots, episodes)

    def act(self, slots: Array, observation: Tree) -> Array:
        count = len(slots)
        if not self._model.batched:
            own = take(observation, np.arange(count))  # A copy, which the policy may write into.
            return self._decoder(slots, np.stack([self._run(take(own, i)) for i in range(count)]))
        size = self._model.batch_size or count + -count % self._model.row_multiple
        # Padding repeats the last row, since zeros need not be a valid observation.
        batches = np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size)
        outputs = [_with_rows(size, self._run(take(observation, rows))) for rows in batches]
        if count > 1 and size > 1 and not self._rows_checked:
            self._refuse_mixed_rows(observation, batches[0])
        return self._decoder(slots, np.concatenate(outputs)[:count])

    def _refuse_mixed_rows(self, observation: Tree, rows: Array) -> None:
        """A function of one observation may run on a batch, and take its norm over all rows."""
        self._rows_checked = True

        def first_output(rows: Array) -> Array:
            return self._run(take(observation, rows))[0].astype(float)

        among_others, among_copies = first_output(rows), first_output(0 * rows)
        if np.allclose(among_others, among_copies, rtol=1e-3, atol=1e-4, equal_nan=True):
            return
        # A policy that samples differs too, but not in the same way each time.
        if all(
            np.array_equal(first_output(rows), among_others)
            and np.array_equal(first_output(0 * rows), among_copies)
            for _ in range(_MIXING_TRIALS)
        ):
            raise UserError(
                "the policy's action for one episode depends on the others in its batch; if it is "
                "a function of one observation, set agent.batched=false"
            )

    def _run(self, observation: Tree) -> Array:
        try:
            outputs = self._model.run(observation)
        except Exception as error:
            if self._has_worked:
                raise
            raise self._misfit(error) from error
        self._has_worked = True
        return select(outputs, self._output)

    def _misfit(self, error: Exception) -> UserError:
        """A policy that fails at once has nearly always been given the wrong kind of input."""
        place = traceback.extract_tb(error.__traceback__)[-1]
        return UserError(
            f"the policy failed on {self._context.env_name}'s observations of shape "
            f"{models.observation_shapes(self._context)}: {models.last_line(error)} "
            f"({Path(place.filename).name}:{place.lineno})\n"
            "It may need agent.batched=false (one observation at a time), agent.inputs=tensors "
            "or agent.batch_size=N"
        )


class CheckedAgent(Agent):
    """The user's own agent, with its actions checked as a function's are."""

    def __init__(self, agent: Agent, decoder: Decoder, settings: External) -> None:
        self._agent, self._decoder, self._output = agent, decoder, settings.output
        self.options, self.observation_scale = agent.options, agent.observation_scale
        self.features, self.relative_features = agent.features, agent.relative_features
        self.angular_features, self.taps = agent.angular_features, agent.taps
        self.taps.clear()  # A live agent would keep an earlier evaluation's interventions.

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        self._decoder.streams.reset(slots, episodes)
        self._agent.reset(slots, episodes)

    def act(self, slots: Array, observation: Tree) -> Array:
        output = select(self._agent.act(slots, observation), self._output)
        return self._decoder(slots, _with_rows(len(slots), output))

    def observe(self, slots: Array, action: Array, reward: Array) -> None:
        self._agent.observe(slots, action, reward)

    def diagnostics(self, slots: Array) -> Columns:
        return self._agent.diagnostics(slots)


def _with_rows(count: int, output: Array) -> Array:
    if output.shape[:1] != (count,):
        raise UserError(
            f"the policy returned shape {output.shape} for {count} observations, not a row for "
            "each; if it is a function of one observation, set agent.batched=false"
        )
    return output
