"""Gives each episode its own state of a policy that was written for one episode.

There is only ever one policy object. A `ChangeDetector` notices which of its variables a call
changes. `Memory` swaps each slot's values of those in before the slot's call, and out after it.
Weights do not change, so they are never copied for a slot.
"""

import itertools
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch

from hrleval.agents.external import variables
from hrleval.agents.external.discovery import Reachable
from hrleval.agents.external.variables import Generator, Variable
from hrleval.protocols import Episode
from hrleval.streams import hash_text
from hrleval.trees import Array, Tree

T = TypeVar("T")
State: TypeAlias = dict[Variable, Any]
"""One episode's values of the variables that the policy changes."""

_COST_PER_CALL = 2_000
"""How many references' worth of variables are compared around every call."""
_ISOLATED_COST_PER_CALL = 100_000
_FIRST_CALLS = 4
_GENERATOR_INTERVAL = 64
"""Reading the global generators is slow, so after the first calls it is done only this often."""
_SUSPECT_CALLS = 256
"""How many first calls those are, where the policy's code mentions random numbers."""
_NETWORK_TRIALS = 2
"""A network is slow to load and hardly ever a memory, so it is tried on only so many calls."""


class ChangeDetector:
    """Notices which variables a policy changes, at a cost of microseconds for each call.

    Small variables are compared around every call. Weights and other large ones are compared
    around the first few calls and then ever more rarely.
    """

    def __init__(self, policy: Any, isolated: bool = False) -> None:
        self.reachable = Reachable(policy)
        self.changing: list[Variable] = []
        """The variables that make up an episode's state, as far as is known."""
        self.samples = False
        """Whether the policy was seen to draw random numbers."""
        self._global_generators = variables.global_generators()
        everything = [*self._global_generators, *self.reachable.variables]
        self._numbers = {variable: number for number, variable in enumerate(everything)}
        self._budget = _ISOLATED_COST_PER_CALL if isolated else _COST_PER_CALL
        self._calls = 0
        self._due: list[Variable] = []
        self._accepted: set[Variable] = set()
        self._before_scratch: dict[Any, Any] = {}
        self._restless: set[Variable] = set()
        self.add(filter(_holds_iterator, self.reachable.variables))

    def add(self, found: Iterable[Variable]) -> None:
        """Count these variables as state from now on, and go on watching the rest."""
        self.changing = list(dict.fromkeys([*self.changing, *found]))
        self._idle_generators = [g for g in self._global_generators if g not in self.changing]
        self._containers: list[Variable] = []
        self._small: list[Variable] = []
        self._large: list[Variable] = []
        self._views: list[Iterable[Any]] = []
        room, changing = self._budget, set(self.changing)
        for variable in self.reachable.variables:
            if variable in changing:
                continue
            if variable.cost > room or variable.is_weight:
                self._large.append(variable)
                continue
            room -= variable.cost
            if variable in self._restless or (view := _live_view(variable)) is None:
                self._small.append(variable)
            else:
                self._containers.append(variable)
                self._views.append(view)
        self._references = self._read_views()

    def add_generators(self, always: bool) -> None:
        """Count as state the generators that the policy may draw from only now and then."""
        own = filter(_is_random, self.reachable.variables)
        may_use_global = always or self.reachable.mentions_randomness
        self.add([*own, *(self._global_generators if may_use_global else ())])

    def before_call(self) -> None:
        """Accept the changes that others, such as the environment, made since the last call."""
        self._calls += 1
        calls = self._calls
        is_power_of_two = calls & (calls - 1) == 0
        large = self._large if calls <= _FIRST_CALLS or is_power_of_two else []
        self._due = self._small + large
        changed = self._changed()
        if calls > _FIRST_CALLS:
            # A large variable that nobody else has written to was changed by an unwatched call.
            theirs = self._accepted
            changed = [v for v in changed if v in theirs or v.is_weight or v not in large]
        if changed:
            self._accept(changed)
            self._due = self._small + large
        first_calls = _SUSPECT_CALLS if self.reachable.mentions_randomness else 4 * _FIRST_CALLS
        if calls <= first_calls or calls % _GENERATOR_INTERVAL == 0:
            for generator in self._idle_generators:
                generator.mark()
            self._due = [*self._due, *self._idle_generators]

    def after_call(self) -> bool:
        """Return whether the call changed variables that were not yet known to be state."""
        found: list[Variable] = []
        scratch: list[Variable] = []
        for variable in self._changed():
            (scratch if variable.is_scratch() else found).append(variable)
        if scratch:
            self._before_scratch = {v: v.initial for v in scratch} | self._before_scratch
            self._accept(scratch)
        if found:
            self.samples |= any(map(_is_random, found))
            self.add(found)
        return bool(found)

    def around(self, call: Callable[[], Any]) -> bool:
        """Make a call, and return whether it changed variables not yet known to be state."""
        self.before_call()
        try:
            call()
        finally:
            found = self.after_call()
        return found

    def restore(self) -> None:
        """Put the policy back as it was found."""
        for variable in self.changing:
            variable.load(variable.initial)

    def close(self) -> None:
        """Undo the changes that were harmless while playing, or made in unwatched calls."""
        for variable in self._large:
            if not (variable in self._accepted or variable.is_weight) and variable.changed():
                variable.load(variable.initial)
        for variable, value in self._before_scratch.items():
            variable.undo_scratch(value)

    @contextmanager
    def borrowing(self) -> Iterator[None]:
        """Allow episodes' states to be loaded, and leave the policy and generators as they were."""
        for generator in self._global_generators:
            if generator in self.changing:
                generator.mark()
        try:
            yield
        finally:
            self.restore()

    def first_value(self, variable: Variable, seed: int) -> Any:
        """Return the value of `variable` at the start of the episode with this seed."""
        return variable.first_value(hash_text(f"policy {self._numbers[variable]} {seed}"))

    def _accept(self, changed: list[Variable]) -> None:
        for variable in changed:
            variable.mark()
        if self._restless.issuperset(changed):
            return
        # What changes again is compared alone, so that it does not spoil the joint comparison.
        self._restless |= self._accepted.intersection(changed)
        self._accepted.update(changed)
        self.add(())

    def _changed(self) -> list[Variable]:
        changed = [variable for variable in self._due if variable.changed()]
        try:  # Lists compare their items by identity first, which is very fast.
            may_differ = self._read_views() != self._references
        except Exception:  # Two arrays were compared, so one has replaced the other.
            may_differ = True
        if may_differ:
            changed += [variable for variable in self._containers if variable.changed()]
        return changed

    def _read_views(self) -> list[Any]:
        """All references in the plain containers, so that one comparison covers them all."""
        return list(itertools.chain.from_iterable(self._views))


class Memory:
    """Each slot's state. Its `call` is for use inside `ChangeDetector.borrowing`."""

    def __init__(
        self, watch: ChangeDetector, num_slots: int, reset: Callable[[], Any] | None
    ) -> None:
        self.watch = watch
        self.states: list[State | None] = [None] * num_slots
        """`None` for a slot whose episode has not yet called the policy."""
        self._seeds = np.zeros(num_slots, np.uint64)
        self._reset = reset

    def forget(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Start new episodes in these slots."""
        self._seeds[slots] = [episode.seed for episode in episodes]
        for slot in slots.tolist():
            self.states[slot] = None

    def call(self, slot: int, function: Callable[[], T]) -> T:
        """Call `function` with the policy in this slot's state, and keep the state that results."""
        watch, state = self.watch, self.states[slot]
        loaded = dict(state or {})
        for variable in watch.changing:
            if variable not in loaded:
                loaded[variable] = watch.first_value(variable, int(self._seeds[slot]))
            variable.load(loaded[variable])
        watch.before_call()
        try:
            if state is None and self._reset is not None:
                self._reset()
            return function()
        finally:
            watch.after_call()
            self.states[slot] = saved = {variable: variable.save() for variable in watch.changing}
            watch.samples = watch.samples or any(
                variable.drew(value, saved[variable]) for variable, value in loaded.items()
            )


class FirstLoad:
    """Tells a policy that loads something on its first call from one that remembers that call.

    It is a load if the call only fills in what was `None`, with the same contents on each of the
    `unlike` observations, if the policy acts alike before and after, and if calls on `usual`
    observations then change nothing. `run` makes one call, and returns its output.
    """

    def __init__(self, policy: Any, run: Callable[[Tree], Array]) -> None:
        self._policy, self._run = policy, run
        self._first = ChangeDetector(policy)
        self._is_network = False
        self._loaded_data: list[Variable] = []

    def is_all_that_changes(self, unlike: Sequence[Tree], usual: Sequence[Tree]) -> bool:
        """If so, the policy is left loaded. Otherwise it is left as it was."""
        is_constant = self._loads_alike(unlike) and self._loading_changes_nothing(usual)
        for variable in self._first.changing:
            if not is_constant or isinstance(variable, Generator):
                variable.load(variable.initial)
            elif not self._is_network:
                self._loaded_data.append(variable)
        return is_constant

    def close(self) -> None:
        """Unload plain data. Should it be a memory after all, the audit's replays then show it."""
        for variable in self._loaded_data:
            variable.load(variable.initial)

    def _loads_alike(self, observations: Sequence[Tree]) -> bool:
        watch, contents = self._first, []
        for observation in observations:
            watch.restore()
            with suppress(Exception):  # It may refuse a made-up observation, once it has loaded.
                watch.around(partial(self._run, observation))
            # Building a network draws its first weights, which the loaded ones then replace.
            changed = [v for v in watch.changing if not isinstance(v, Generator)]
            added = [v.additions() if isinstance(v, variables.Named) else None for v in changed]
            if None in added:
                return False
            loaded, known = Reachable(added), watch.reachable.objects
            contents.append(_contents(loaded, known))
            if contents[-1] != contents[0]:
                return False
            new = (thing for key, thing in loaded.objects.items() if key not in known)
            self._is_network = any(isinstance(thing, torch.nn.Module) for thing in new)
            if self._is_network and len(contents) == _NETWORK_TRIALS:
                break
        return True

    def _loading_changes_nothing(self, observations: Sequence[Tree]) -> bool:
        outputs: list[Array] = []

        def call(observation: Tree) -> None:
            outputs.append(self._run(observation))

        with suppress(Exception):  # A real fault is raised again when the policy plays.
            self._first.restore()
            self._first.around(partial(call, observations[0]))
            later = ChangeDetector(self._policy)
            try:
                changes = any(later.around(partial(call, each)) for each in observations)
            finally:
                later.restore()
            return not changes and np.array_equal(outputs[0], outputs[1])
        return False


def _contents(reachable: Reachable, known: Container[int]) -> list[Any]:
    """All the numbers and text that were reached, and which of the `known` objects."""
    contents: list[Any] = [key for key in reachable.objects if key in known]
    attributes = [v.initial for v in reachable.variables if isinstance(v, variables.Attributes)]
    for thing in [*reachable.objects.values(), *attributes]:
        if isinstance(thing, torch.Tensor):
            contents.append(hash(thing.double().numpy(force=True).tobytes()))
        elif isinstance(thing, np.ndarray) or type(thing).__module__.startswith("jax"):
            contents.append(hash(np.asarray(thing).tobytes()) if hasattr(thing, "shape") else None)
        elif isinstance(thing, dict | list | tuple | set | deque):
            parts = thing.values() if isinstance(thing, dict) else thing
            contents += [part for part in parts if isinstance(part, variables.SCALARS)]
    return contents


@contextmanager
def seeded_globally() -> Iterator[None]:
    """Seed the global generators for a while, so that a policy is made alike every time."""
    generators = variables.global_generators()
    for generator in generators:
        generator.mark()
        generator.load(generator.first_value(0))
    try:
        yield
    finally:
        for generator in generators:
            generator.load(generator.initial)


def _live_view(variable: Variable) -> Iterable[Any] | None:
    """Something that always iterates over the variable's present references, if there is one."""
    if isinstance(variable, variables.Dictionary | variables.ClassAttributes):
        return variable.entries.values()
    return variable.items if isinstance(variable, variables.Items) else None


def _references(variable: Variable) -> Iterable[Any]:
    if isinstance(variable, variables.Named):
        return list(variable.initial.values())
    return variable.initial if isinstance(variable, variables.Items) else ()


def _holds_iterator(variable: Variable) -> bool:
    return any(map(variables.is_copyable_iterator, _references(variable)))


def _is_random(variable: Variable) -> bool:
    return isinstance(variable, Generator) or any(map(variables.is_jax_key, _references(variable)))
