"""The running agents: one around a function or file, and one around the user's own `Agent`."""

import copy
import inspect
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from hrleval.agents import stages
from hrleval.agents.external import models, sources
from hrleval.agents.external.actions import Decoder, as_array, by_name, with_rows
from hrleval.agents.external.loading import load_policy
from hrleval.agents.external.memory import ChangeDetector, FirstLoad, Memory
from hrleval.agents.external.models import Model
from hrleval.agents.external.stateful import StatefulRunner, trial_observations, unlike_observations
from hrleval.agents.libraries.files import read_statistics
from hrleval.errors import UserError
from hrleval.io.console import note
from hrleval.protocols import Agent, AgentContext, Columns, Episode
from hrleval.protocols.agents import NeedsOneSlot
from hrleval.protocols.gradients import Differentiable, DifferentiablePolicy, PolicyOutput
from hrleval.trees import Array, Tree, leaves, take, tree_map

if TYPE_CHECKING:
    from hrleval.agents.external import External

T = TypeVar("T")

_MIXING_TRIALS = 8
_CLOSELY_WATCHED_STEPS = 2
"""In these each call is watched alone, since a second call may undo what the first one changed."""


def build(settings: "External", context: AgentContext) -> Agent:
    """Load the policy that `settings` name, and wrap it as an agent."""
    if context.isolated and context.num_slots > 1:
        raise NeedsOneSlot("the policy's episodes are to be kept apart")
    policy, takes_mode = load_policy(settings, context)
    sample = not settings.deterministic and not takes_mode
    decoder = Decoder(context, sample, settings.clip, bool(settings.rescale))
    if isinstance(policy, Agent):
        return CheckedAgent(policy, decoder, settings, context)
    if settings.revision != 2 and not context.isolated:
        return FunctionAgent(models.seeded_by_call(policy), decoder, settings, context)
    return WatchedAgent(policy, decoder, settings, context)


def _normalizer(settings: "External", context: AgentContext) -> stages.Pipeline | None:
    """What applies `agent.normalizer`, to the whole observation or to the entries that it names."""
    if not isinstance(settings.normalizer, Path):
        return None
    space, statistics = context.observation_space, read_statistics(settings.normalizer)
    parts = stages.entries(space)
    if not statistics:
        return None
    if None in parts:  # Brax also keeps statistics of what only its critic sees.
        fitting = [part for part in statistics.values() if part.mean.shape == space.shape]
        statistics = {None: fitting[0]} if len(fitting) == 1 else statistics
    if not all(key in parts and parts[key].shape == m.mean.shape for key, m in statistics.items()):
        shapes = ", ".join(f"{key or ''}{part.mean.shape}" for key, part in statistics.items())
        raise UserError(
            f"normalizer '{settings.normalizer}' has statistics of shape {shapes}, but "
            f"{context.env_name} gives {stages.describe(space)}"
        )
    pipeline = stages.Pipeline(space)
    pipeline.append_by_key({key: stages.Normalize(part) for key, part in statistics.items()})
    return pipeline


class FunctionAgent(Agent):
    """Feeds a model the batches that it takes, and turns its outputs into actions."""

    def __init__(
        self, model: Model, decoder: Decoder, settings: "External", context: AgentContext
    ) -> None:
        if model.batch_size and settings.batch_size not in (None, model.batch_size):
            raise UserError(f"the file takes batches of {model.batch_size}; drop agent.batch_size")
        self._model = model
        self._batched = model.batched and settings.batched
        self._batch_size = model.batch_size or settings.batch_size
        self._decoder, self._settings, self._context = decoder, settings, context
        self._output_name: Any = None
        self._has_worked = self._rows_checked = False
        self._normalize = _normalizer(settings, context)
        if self._normalize:
            self.observation_scale = self._normalize.scale(context.observation_space)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        self._decoder.streams.reset(slots, episodes)

    def act(self, slots: Array, observation: Tree) -> Array:
        return self._decoder(slots, self._in_batches(self._run, len(slots), observation))

    def differentiable_policy(self) -> DifferentiablePolicy:
        """Return the policy as a torch function, if it is one and takes batches of any size."""
        on_tensors = self._model.differentiable
        if on_tensors is None:
            raise UserError("it is not a torch module or file, so it has no gradients")
        if not self._batched or self._batch_size:
            raise UserError("it takes only one size of batch; export it with an open batch size")
        return DifferentiablePolicy(self._with_gradients, on_tensors.device)

    def _with_gradients(self, slots: Array, observation: Tree) -> PolicyOutput:
        assert self._model.differentiable is not None
        if self._normalize:
            observation = self._normalize.peek(slots, observation)
        given = tree_map(lambda part: part.clone(), observation)  # The policy may write into it.
        named = by_name(self._model.differentiable.with_gradients(given), self._model.out_keys)
        if self._output_name is None:
            self._choose_output(named, len(slots))
        return self._decoder.before_choosing(named[self._output_name])

    def _in_batches(
        self, run: Callable[[Tree, Array], Array], count: int, observation: Tree
    ) -> Array:
        """The outputs for `count` observations, from as many calls of `run` as it takes."""
        padded = count + -count % self._model.row_multiple
        size = (self._batch_size or padded) if self._batched else 1
        # Padding repeats the last row, since zeros need not be a valid observation.
        batches = np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size)
        outputs = [run(observation, rows) for rows in batches]
        if count > 1 and size > 1 and not self._rows_checked:
            # Episodes that all start alike show nothing, so the check waits until they differ.
            self._rows_checked = self._settings.revision != 2 or _differ(observation, batches[0])
            if self._rows_checked:
                _refuse_mixed_rows(run, observation, batches[0])
        return np.concatenate(outputs)[:count]

    def _run(self, observation: Tree, rows: Array) -> Array:
        """Call the model once on these rows, and return the chosen output with a row for each."""
        given = take(observation, rows)  # A copy, which the policy may write into.
        if self._normalize:
            given = self._normalize(rows, given)
        try:
            outputs = self._model.run(given if self._batched else take(given, 0))
        except SystemExit as error:
            raise sources.exited(error) from error
        except Exception as error:
            if self._has_worked:
                raise
            raise self._misfit(error) from error
        self._has_worked = True
        named = by_name(outputs, self._model.out_keys)
        if self._output_name is None:
            self._choose_output(named, len(rows) if self._batched else None)
        output = as_array(named[self._output_name])
        return with_rows(len(rows), output) if self._batched else output[None]

    def _choose_output(self, outputs: Any, rows: int | None) -> None:
        self._output_name = self._decoder.find(outputs, self._settings.output, rows, first=True)

    def _misfit(self, error: Exception) -> UserError:
        """A policy that fails at once has nearly always been given the wrong kind of input."""
        place = traceback.extract_tb(error.__traceback__)[-1]
        return _FirstCallFailed(
            f"the policy failed on {self._context.env_name}'s observations of shape "
            f"{models.observation_shapes(self._context)}"
            f"{stages.named_terms(self._context.observation_space)}: {models.last_line(error)} "
            f"({Path(place.filename).name}:{place.lineno})\n"
            "It may need agent.batched=false (one observation at a time), agent.inputs=tensors "
            "or agent.batch_size=N"
        )


class _FirstCallFailed(UserError):
    """The policy raised an error before it had ever worked."""


class _HasState(Exception):
    """A call changed the policy or drew random numbers. It has been undone."""


def _differ(observation: Tree, rows: Array) -> bool:
    return any((part != part[:1]).any() for _, part in leaves(take(observation, rows)))


def _refuse_mixed_rows(run: Callable[[Tree, Array], Array], observation: Tree, rows: Array) -> None:
    """A function of one observation may run on a batch, and take its norm over all rows."""

    def first_output(rows: Array) -> Array:
        return run(observation, rows)[0].astype(float)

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


class WatchedAgent(FunctionAgent):
    """Keeps the episodes of a function or file independent, whatever state it turns out to have.

    The policy is called on whole batches until a call changes it or draws random numbers. Up to
    then every slot was in the policy's first state, so that call is undone, and from then on each
    slot has a state of its own.
    """

    def __init__(
        self, model: Model, decoder: Decoder, settings: "External", context: AgentContext
    ) -> None:
        super().__init__(model, decoder, settings, context)
        self._start_watching()
        reachable = self._watch.reachable
        self._coroutines = {
            id(thing): _position(thing) for thing in reachable.opaque if inspect.isgenerator(thing)
        }
        hides_state = self._coroutines or (reachable.opaque and model.reset is not None)
        self._one_at_a_time = context.isolated or bool(hides_state)
        if self._one_at_a_time and context.num_slots > 1:
            kind = type(reachable.opaque[0]).__name__
            raise NeedsOneSlot(f"the policy holds a {kind}, whose state cannot be copied")
        self._steps = 0
        self._first_load: FirstLoad | None = None
        self._episodes: dict[int, Episode] = {}
        """By slot, for the runner that takes over if the policy loads something on first use."""
        self.samples = self._has_state = self._has_played = self._guards_generators = False
        if model.reset is not None and not self._one_at_a_time:
            with sources.refusing_exit():
                self._watch.around(model.reset)
            self._watch.restore()

    def _start_watching(self) -> None:
        model, settings = self._model, self._settings
        self._watch = ChangeDetector(model.policy, self._context.isolated)
        reachable = self._watch.reachable
        reachable.mentions_randomness |= bool(model.random_operators)
        # A formula returns what its author means, but a network leaves its scaling unsaid.
        is_network = settings.policy is None or reachable.has_network
        is_open = self._decoder.has_other_bounds and settings.rescale is None
        self._check_tanh = is_network and is_open and settings.revision == 2
        if reachable.uses_jax and not self._batch_size:
            self._batch_size = self._context.num_slots  # JAX compiles again for each new size.
        self._fixed_size = model.batch_size or settings.batch_size
        self._runner = StatefulRunner(
            self._run, self._watch, model.reset, self._context.num_slots, self._fixed_size or 1
        )

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        super().reset(slots, episodes)
        if self._one_at_a_time:
            if self._has_played:
                self._load_again()
            self._watch.add_generators(always=True)
            self._has_state = self._has_played = True
        self._runner.forget(slots, episodes)
        if self._first_load is None:
            self._episodes.update(zip(slots.tolist(), episodes, strict=True))

    def close(self) -> None:
        self._watch.close()
        if self._first_load:
            self._first_load.close()

    def _load_again(self) -> None:
        """Make the policy anew, for the sake of state that cannot be saved."""
        self.close()
        earlier = self._watch.reachable.opaque
        self._model, _ = load_policy(self._settings, self._context)
        self._start_watching()
        if self._model.reset is not None:
            return
        for thing in filter(inspect.isgenerator, self._watch.reachable.opaque):
            if thing in earlier and _position(thing) != self._coroutines.get(id(thing)):
                raise UserError(
                    f"the policy advances the generator '{thing.__name__}', which cannot be "
                    "started again for the next episode; give the class or function that makes "
                    "the policy, or give the policy a reset method"
                )

    def act(self, slots: Array, observation: Tree) -> Array:
        outputs = None if self._has_state else self._without_state(len(slots), observation)
        if outputs is None:
            if not self._runner.is_batched and not self._guards_generators:
                self._watch.add_generators(always=False)
                self._guards_generators = True
            with sources.refusing_exit():
                outputs = self._runner(slots, observation)
            if self._watch.samples and not self.samples:
                self._report_sampling()
        return self._decoder(slots, outputs, self.samples)

    def _with_gradients(self, slots: Array, observation: Tree) -> PolicyOutput:
        if not self._has_state and not self._watch.changing:
            with suppress(_HasState):
                return self._watched(super()._with_gradients, slots, observation)
        raise UserError(
            "an attack cannot follow the gradients of a policy that keeps state or samples; "
            "give its training checkpoint, or write an Agent with differentiable_policy"
        )

    def _without_state(self, count: int, observation: Tree) -> Array | None:
        """The outputs of plain batches, or `None` once the policy is seen to have state."""
        if not self._watch.changing:
            try:
                return self._watched_step(count, observation)
            except _HasState:
                if self._only_loads_itself(observation):
                    self._start_watching()
                    self._runner.forget(np.array([*self._episodes]), [*self._episodes.values()])
                    return self._without_state(count, observation)
            except _FirstCallFailed as failure:
                if self._fixed_size or not self._batched or self._batch_size == 1:
                    raise
                self._batch_size = 1  # Traces and recurrent exports often take one row only.
                try:
                    return self._without_state(count, observation)
                except _FirstCallFailed:
                    raise failure from failure.__cause__

        self._has_state = True
        may_batch = self._batched and not self._fixed_size
        sizes = [1, self._context.num_slots] if may_batch else [self._fixed_size or 1]
        self._runner.prepare(observation, sizes, self._model.row_multiple if may_batch else None)
        return None

    def _only_loads_itself(self, observation: Tree) -> bool:
        """A network that is loaded on first use is no state, and must not be loaded per slot."""
        if self._first_load:
            return False
        rows = np.zeros(self._fixed_size or 1, np.int64)
        self._first_load = FirstLoad(self._model.policy, partial(self._run, rows=rows))
        unlike, usual = unlike_observations(observation), trial_observations(observation)[:2]
        return self._first_load.is_all_that_changes(unlike, usual)

    def _watched_step(self, count: int, observation: Tree) -> Array:
        self._steps += 1
        if self._steps > _CLOSELY_WATCHED_STEPS:
            return self._watched(self._in_batches, self._run, count, observation)
        return self._in_batches(partial(self._watched, self._run), count, observation)

    def _watched(self, function: Callable[..., T], *arguments: Any) -> T:
        self._watch.before_call()
        try:
            return function(*arguments)
        finally:
            if self._watch.after_call():
                self._watch.restore()
                raise _HasState

    def _run(self, observation: Tree, rows: Array) -> Array:
        if not self._check_tanh:
            return super()._run(observation, rows)
        with models.recording_tanh() as results:
            output = super()._run(observation, rows)
        # Zeros and ones could have come from anywhere, so they settle nothing.
        is_telling = not np.isin(output, (-1, 0, 1)).all()
        if is_telling and np.isin(output, np.hstack(results)).all():
            raise self._decoder.ambiguous_scale()
        self._check_tanh = not is_telling and len(results) > 1
        return output

    def _choose_output(self, outputs: Any, rows: int | None) -> None:
        if self._settings.revision != 2:  # A stored run that is played again in isolation.
            super()._choose_output(outputs, rows)
            return
        model, choice = self._model, self._settings.output
        names = list(outputs.keys())
        if choice is None and len(names) > len(model.state_outputs) > 0:
            outputs = {name: outputs[name] for name in names if name not in model.state_outputs}
        name = self._decoder.find(outputs, choice, rows, first=False)
        if node := model.unseeded_node(name):
            raise UserError(
                f"the file's output '{name}' is random, through its node {node}, and ONNX Runtime "
                "cannot seed that for each episode. Export the mean action or the logits, in "
                "evaluation mode; to sample, use logits or a torch file, with "
                "agent.deterministic=false"
            )
        if self._check_tanh and model.ends_in_tanh(name, names.index(name)):
            raise self._decoder.ambiguous_scale()
        self._output_name = name

    def _report_sampling(self) -> None:
        self.samples = True
        if not self._settings.deterministic:
            return
        if self._settings.policy is None and self._settings.revision == 2:
            operators = ", ".join(self._model.random_operators) or "torch's generator"
            raise UserError(
                f"the file draws random numbers ({operators}), so its actions are not "
                "deterministic. Set agent.deterministic=false to sample from each episode's seed, "
                "or export the mean action, in evaluation mode"
            )
        note("the policy draws random numbers; each episode's follow from the episode's seed")


def _position(generator: Any) -> Any:
    """How far a Python generator has got."""
    frame = generator.gi_frame
    return frame and (frame.f_lasti, [id(value) for value in frame.f_locals.values()])


class CheckedAgent(Agent):
    """The user's own agent, with its actions checked as a function's are.

    It keeps its slots apart by itself. In an isolated job it has one slot, and is also put back
    in its first state for each episode, with the generators that it can reach seeded.
    """

    def __init__(
        self, agent: Agent, decoder: Decoder, settings: "External", context: AgentContext
    ) -> None:
        self._agent, self._decoder, self._settings = agent, decoder, settings
        self.options, self.observation_scale = agent.options, agent.observation_scale
        self.features, self.relative_features = agent.features, agent.relative_features
        self.angular_features, self.taps = agent.angular_features, agent.taps
        self.option_labels = agent.option_labels
        self.taps.clear()  # A live agent would keep an earlier evaluation's interventions.
        self._output_name: Any = None
        self._normalize = _normalizer(settings, context)
        if self._normalize:
            self.observation_scale = self._normalize.scale(context.observation_space)
        self._memory = None
        if context.isolated:
            self._memory = Memory(ChangeDetector(agent, isolated=True), 1, None)
            self._memory.watch.add_generators(always=True)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        self._decoder.streams.reset(slots, episodes)
        if self._memory is not None:
            self._memory.forget(slots, episodes)
        self._call(lambda: self._agent.reset(slots, episodes))

    def act(self, slots: Array, observation: Tree) -> Array:
        if self._normalize:
            observation = self._normalize(slots, observation)
        action = self._call(lambda: self._act(slots, observation))
        self.samples = self._agent.samples or bool(self._memory and self._memory.watch.samples)
        return action

    def observe(self, slots: Array, action: Array, reward: Array) -> None:
        self._call(lambda: self._agent.observe(slots, action, reward))

    def diagnostics(self, slots: Array) -> Columns:
        if self._memory is None:
            return self._agent.diagnostics(slots)
        return self._call(lambda: copy.deepcopy(self._agent.diagnostics(slots)))

    def differentiable_policy(self) -> DifferentiablePolicy:
        """Return the agent's own, behind the normaliser if there is one."""
        if not isinstance(self._agent, Differentiable):
            raise UserError(f"{type(self._agent).__name__} has no method differentiable_policy")
        own, normalize = self._agent.differentiable_policy(), self._normalize
        if normalize is None:
            return own
        return replace(
            own, forward=lambda slots, raw: own.forward(slots, normalize.peek(slots, raw))
        )

    def _act(self, slots: Array, observation: Tree) -> Array:
        outputs, settings = by_name(self._agent.act(slots, observation)), self._settings
        if self._output_name is None:
            first = settings.revision != 2
            self._output_name = self._decoder.find(outputs, settings.output, len(slots), first)
        return self._decoder(slots, with_rows(len(slots), as_array(outputs[self._output_name])))

    def _call(self, method: Callable[[], T]) -> T:
        try:
            if self._memory is None:
                return method()
            with self._memory.watch.borrowing():
                return self._memory.call(0, method)
        except SystemExit as error:
            raise sources.exited(error) from error
