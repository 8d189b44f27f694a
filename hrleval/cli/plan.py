"""From one command line to its jobs, each a command line that would run it alone."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

from hrleval.agents.recognise import recognise, usual_env
from hrleval.cli.arguments import key_of, quote
from hrleval.cli.checkpoint_sets import LabelledFile, find_checkpoints
from hrleval.errors import UserError
from hrleval.evaluation.settings import LABELS

MAX_JOBS = 100_000

_WITHOUT_PARTS = ("report", "reproduce", "list")


@dataclass(frozen=True)
class Plan:
    """The overrides of each job."""

    jobs: list[list[str]]
    swept: list[str]
    """The keys that were given several values."""


def plan_jobs(
    overrides: Sequence[str],
    checkpoints: str | None,
    seeds: Sequence[int] | None,
    parser: OverridesParser,
) -> Plan:
    """Cross every swept value with every other, and with each file of `checkpoints`."""
    latest = {key_of(override): override for override in overrides}
    latest.pop("checkpoints", None)
    _check_nesting(latest)
    choices = {key: _values(parser.parse_override(text)) for key, text in latest.items()}
    swept = [key for key, values in choices.items() if len(values) > 1]
    if seeds is not None:
        choices |= _listed_seeds(seeds, choices)
    files: list[list[str]] = [[]]
    if checkpoints is not None:
        files = [_file_overrides(file, latest) for file in find_checkpoints(checkpoints)]
        swept.append("agent.checkpoint")

    crossed = itertools.product(files, itertools.product(*choices.values()))
    jobs = [[*values, *file] for file, values in itertools.islice(crossed, MAX_JOBS + 1)]
    if len(jobs) > MAX_JOBS:
        raise UserError(f"the sweep over {', '.join(swept)} has more than {MAX_JOBS:,} jobs")
    if "agent" in swept and checkpoints is None:
        jobs = list(map(_plain_baseline, jobs))
    agents = (choice.removeprefix("agent=") for choice in choices.get("agent", ()))
    leading = next((name for name in agents if name != "random"), "")
    return Plan([[*_implied(job, leading, parser), *job] for job in jobs], swept)


def _check_nesting(overrides: Mapping[str, str]) -> None:
    """Given both `scale.mass=3` and `scale.mass.torso=2`, Hydra would silently drop one."""
    for outer, inner in itertools.permutations(overrides, 2):
        is_parameter = re.search(r"\.(scale|set)\.", outer) and "={" not in overrides[outer]
        if is_parameter and inner.startswith(f"{outer}."):
            raise UserError(
                f"{outer} and {inner} need a perturbation each: add +perturbation@also.a=dynamics"
            )


def _listed_seeds(seeds: Sequence[int], choices: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Beside a list of seeds, `episodes` and `seed` would be ignored.

    A list on the command line replaces them. Of an experiment's, `episodes` takes the first few.
    """
    typed = [key for key in ("seed", "episodes") if key in choices]
    if not typed or ("episode_seeds" in choices and all(len(choices[k]) == 1 for k in typed)):
        return {}
    count = choices[typed[0]][0].partition("=")[2]
    is_prefix = count.isdecimal() and 0 < int(count) <= len(seeds)
    if typed != ["episodes"] or len(choices["episodes"]) > 1 or not is_prefix:
        raise UserError(
            f"episode_seeds lists {len(seeds)} episodes; for {typed[0]}, set it to null"
        )
    return {"episode_seeds": [f"++episode_seeds={list(seeds[: int(count)])}"]}


def _values(override: Override) -> list[str]:
    """An override for each of its values."""
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if not override.is_discrete_sweep():
        raise UserError(f"cannot sweep over '{override.input_line}'; list its values")
    values = itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1)
    overrides = [f"{override.get_key_element()}={value}" for value in values]
    if not overrides:
        raise UserError(f"'{override.input_line}' has no values")
    return overrides


def _file_overrides(file: LabelledFile, given: Mapping[str, str]) -> list[str]:
    values: dict[str, Any] = {"agent.checkpoint": str(file.path)}
    values |= {key if key in LABELS else f"labels.{key}": v for key, v in file.labels.items()}
    if twice := sorted(set(values) & set(given)):
        raise UserError(f"{twice[0]} comes from checkpoints=, so it cannot be set as well")
    return [f"++{key}={_literal(v) if isinstance(v, str) else v}" for key, v in values.items()]


def _literal(text: str) -> str:
    """A file's name or label is text, even where it looks like `${oc.env:NAME}`."""
    return quote(re.sub(r"(\\*)\$\{", r"\1\1\\${", text))


def _plain_baseline(job: list[str]) -> list[str]:
    """In `agent=sb3,random agent.checkpoint=X`, the agent's settings are not for the baseline."""
    is_baseline = "agent=random" in job
    return [each for each in job if not (is_baseline and key_of(each).startswith("agent."))]


def _implied(job: Sequence[str], leading: str, parser: OverridesParser) -> Iterator[str]:
    """The choices that go without saying. An experiment makes its own.

    A sweep's `leading` agent decides the environment for all, so that they can be compared.
    """
    given = {key_of(override): override for override in job}
    if "experiment" in given or given.get("command", "").partition("=")[2] in _WITHOUT_PARTS:
        return
    agent = given.get("agent", "").partition("=")[2]
    if not agent and "agent.checkpoint" in given:
        path = parser.parse_override(given["agent.checkpoint"]).value()
        if path is not None and (agent := recognise(Path(str(path)))):
            yield f"agent={agent}"
    env = "gym" if "env.id" in given else usual_env(leading or agent)
    if "env" not in given and env != "walker":
        yield f"env={env}"
