"""The settings that choose suites, and the cases that they come to."""

import difflib
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, reduce
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from hrleval.envs.suites.files import read_episode_list, read_poses
from hrleval.envs.suites.suite import (
    Options,
    Suite,
    crossed,
    interleaved,
    numbered,
    spread,
    weather_of,
)
from hrleval.errors import UserError, unknown
from hrleval.protocols import Case, EnvSettings
from hrleval.settings import Count, settings

MAX_CASES = 200_000

_RESERVED = {"episode", "seed", "return", "length", "outcome", "success", "error", "suite"}
_CHOICES = ("suite", "episodes_per_suite", "subset", "weathers", "group_by")


def _listed(value: Any) -> Any:
    values = [value] if isinstance(value, str | int | float | Path | Mapping) else value
    return values and [str(item) if isinstance(item, Path) else item for item in values]


OneOrMore = BeforeValidator(_listed)
Names = Annotated[tuple[str, ...], Field(min_length=1), OneOrMore]
Weathers = Annotated[tuple[int | float | str, ...], Field(min_length=1), OneOrMore]
Choices = Annotated[tuple[str | dict[str, Any], ...], Field(min_length=1), OneOrMore]


def named(kind: str, name: object, known: Iterable[str]) -> str:
    """Return the entry of `known` that equals `name` but for case, or raise a `UserError`."""
    spellings = {each.casefold(): each for each in known}
    if (folded := str(name).casefold()) not in spellings:
        nearest = difflib.get_close_matches(folded, spellings, n=1)
        if nearest:
            raise UserError(f"unknown {kind} '{name}'; did you mean '{spellings[nearest[0]]}'?")
        raise unknown(kind, str(name), spellings.values())
    return spellings[folded]


@settings
class SuiteSettings(EnvSettings):
    """An environment that plays suites. A subclass adds its `catalogue`, `aliases`, `checked`."""

    suite: Choices | None = None
    """A suite's name or alias, a file of episodes, a product of options, or a list."""
    episodes_per_suite: Count | None = None
    """The most episodes to play of each suite; `subset` says which."""
    subset: Literal["balanced", "first"] = "balanced"
    """Whether `episodes_per_suite` is spread over weathers and routes, or takes a suite's first.

    `first` is DI-drive's choice: every route in the first weather, then in the second, and so on.
    """
    weathers: Weathers | None = None
    """The weathers to play each route in, in place of each suite's own."""
    group_by: Names | None = None
    """Options by which results are broken down, besides the suite; by default the weather."""

    def catalogue(self) -> Iterable[Suite]:
        """The suites that have a name."""
        return ()

    def aliases(self) -> Mapping[str, Sequence[str]]:
        """Names for lists of suites from the catalogue."""
        return {}

    def checked(self, options: Options) -> Options:
        """An episode's reset options, with defaults filled in and names spelt properly.

        They may come from a user's file or `weathers`, so raise `UserError` for a wrong one.
        """
        return options

    def cases(self) -> Sequence[Case]:
        return self._cases

    @property
    def groups(self) -> tuple[str, ...]:
        labels = {label for case in self.cases() for label in case.labels}
        for label in self.group_by or ():
            if label not in labels:
                raise unknown("option to group by", label, labels)
        wanted = ("suite", *(self.group_by or ("weather", *self._axes)))
        return tuple(label for label in dict.fromkeys(wanted) if label in labels)

    def identity(self) -> dict[str, Any]:
        """Suites count by their episodes, whatever they were called and wherever a file lies."""
        identity = {key: value for key, value in super().identity().items() if key not in _CHOICES}
        if not self._cases:
            return identity
        listing = json.dumps([(c.key, c.options) for c in self._cases], sort_keys=True, default=str)
        return identity | {"suite": hashlib.sha256(listing.encode()).hexdigest()}

    @cached_property
    def suites(self) -> list[Suite]:
        """The suites that `suite` chooses, each once."""
        chosen: dict[str, Suite] = {}
        for suite in (suite for choice in self.suite or () for suite in self._lookup(choice)):
            if chosen.setdefault(suite.name, suite) != suite:
                raise UserError(f"two different suites are called '{suite.name}'; rename one")
        if not chosen and (self.weathers or self.episodes_per_suite):
            raise UserError("env.weathers and env.episodes_per_suite need an env.suite")
        return list(chosen.values())

    @cached_property
    def _cases(self) -> list[Case]:
        return interleaved(self._cases_of(s)[: self.episodes_per_suite] for s in self.suites)

    @property
    def _axes(self) -> list[str]:
        products = (choice for choice in self.suite or () if isinstance(choice, dict))
        return [name for each in products for name in each if isinstance(each[name], list)]

    def _lookup(self, choice: str | Options) -> list[Suite]:
        if not isinstance(choice, str):
            return [_product(choice)]
        catalogue, aliases = {suite.name: suite for suite in self.catalogue()}, self.aliases()
        if (path := Path(choice)).suffix.lower() == ".txt":
            return [Suite(path.stem, routes=path)]
        if path.suffix or "/" in choice or not catalogue:
            return read_episode_list(path)
        name = named("suite", choice, [*catalogue, *aliases])
        return [catalogue[member] for member in aliases.get(name, [name])]

    def _cases_of(self, suite: Suite) -> list[Case]:
        cases = {}  # By key, as two spellings of a weather may turn out to be one.
        first = self.episodes_per_suite if self.subset == "first" else None
        for number, varying in _episodes(suite, self.weathers or suite.weathers, first):
            if taken := sorted(_RESERVED & varying.keys()):
                cause = f"'{taken[0]}' is a column of the results, so it cannot be an option"
                raise UserError(f"suite '{suite.name}': {cause}")
            try:
                options = self.checked({**suite.fields, **varying})
            except UserError as error:
                raise UserError(f"suite '{suite.name}', route {number}: {error}") from None
            labels = {name: _label(options.get(name, varying[name])) for name in varying}
            key = f"{suite.name}/{number}/{labels.get('weather', '')}"
            cases[key] = Case(options, {"suite": suite.name, "route": number} | labels, key)
        return list(cases.values())


def _label(option: Any) -> Any:
    return option if isinstance(option, str | int | float) else json.dumps(option, default=str)


def _episodes(
    suite: Suite, weathers: Sequence[Any], first: int | None
) -> list[tuple[int, Options]]:
    """Each episode's route number and own options, in the order of play.

    With `first`, they are only that many from the start of the suite, listed weather by weather.
    """
    rows = read_poses(suite.routes) if isinstance(suite.routes, Path) else suite.routes
    episodes = numbered(rows)
    if weathers:
        routes, weathers = list(dict(episodes).items()), list(dict.fromkeys(weathers))
        _check_size(suite.name, len(routes) * len(weathers))
        by_weather = ((route, weather) for weather in weathers for route in routes)
        pairs = by_weather if first else crossed(routes, weathers)
        episodes = [(number, {**route, "weather": weather}) for (number, route), weather in pairs]
        if not first:
            return episodes
    _check_size(suite.name, len(episodes))
    episodes = episodes[:first]
    return [episodes[position] for position in spread([weather_of(row) for _, row in episodes])]


def _product(written: Options) -> Suite:
    """From `{name: windy, gravity: -10, wind: [5, 10]}`: a list is an axis, the rest is fixed."""
    name = str(written.get("name", "product"))
    axes = {key: values for key, values in written.items() if isinstance(values, list)}
    fields = {key: value for key, value in written.items() if key not in (*axes, "name")}
    for key in (key for key, values in axes.items() if not values):
        raise UserError(f"suite '{name}' has no values for '{key}'")
    weathers = axes.pop("weather", [])

    def times(routes: list[Options], key: str) -> list[Options]:
        _check_size(name, len(routes) * len(axes[key]))
        return [{**route, key: value} for route, value in crossed(routes, axes[key])]

    nothing: list[Options] = [{}]
    return Suite(name, fields, reduce(times, axes, nothing), weathers)


def _check_size(name: str, size: int) -> None:
    if not 0 < size <= MAX_CASES:
        raise UserError(f"suite '{name}' has {size:,} episodes; it may have 1 to {MAX_CASES:,}")
