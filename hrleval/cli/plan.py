"""From one command line to its jobs, each a command line that would run it alone."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from hrleval.agents.recognise import recognise, usual_env
from hrleval.cli.arguments import for_hydra, key_of, rewrite
from hrleval.cli.hydra_adapter import HydraSession, quote
from hrleval.errors import UserError
from hrleval.evaluation.settings import LABELS
from hrleval.io.console import note
from hrleval.settings import choices as choices_of
from hrleval.workflows import MAX_JOBS
from hrleval.workflows.checkpoint_sets import LabelledFile, env_id_of, find_checkpoints

_WITHOUT_PARTS = ("report", "reproduce", "diagnose", "list")
_GYM_KEYS = {"env.id", "env.make", "env.kwargs"}
"""Settings that only `env=gym` has, and which therefore choose it."""


@dataclass(frozen=True)
class SweepPlan:
    """The jobs of one command line."""

    jobs: list[list[str]]
    """The overrides of each job."""
    swept: list[str]
    """The keys that were given several values."""
    shared: DictConfig
    """The config that all jobs have in common, with the command, the launcher and the folder."""
    overrides: list[str]
    """The overrides from which `shared` was composed."""


def plan_jobs(hydra: HydraSession, overrides: Sequence[str], with_files: bool = True) -> SweepPlan:
    """List the jobs that a command line asks for. Without `with_files`, `checkpoints` is skipped.

    An experiment's file may hold a sweep of its own, so each of several is planned separately.
    """
    others = [override for override in overrides if key_of(override) != "experiment"]
    chosen = [override for override in overrides if key_of(override) == "experiment"]
    experiments = _values(hydra, chosen[-1]) if chosen else []
    if len(experiments) < 2:
        return _plan_experiment(hydra, [*experiments, *others], with_files)
    plans = [_plan_experiment(hydra, [each, *others], with_files) for each in experiments]
    for plan in plans[1:]:
        check_same_launch(plans[0].shared, plan.shared)
    jobs = [job for plan in plans for job in plan.jobs]
    swept = list(dict.fromkeys(["experiment", *(key for plan in plans for key in plan.swept)]))
    _check_size(jobs, swept)
    return SweepPlan(jobs, swept, plans[0].shared, plans[0].overrides)


def check_same_launch(one: DictConfig, other: DictConfig) -> None:
    """Refuse two configs of one sweep that differ in what a sweep has only one of."""
    theirs = _launch_settings(other)
    for (name, way_out), value in _launch_settings(one).items():
        if value != theirs[name, way_out]:
            raise UserError(
                f"the swept files differ in their {name}, but a sweep has only one; "
                f"choose it with {way_out}, or run them one at a time"
            )


def _launch_settings(config: DictConfig) -> dict[tuple[str, str], Any]:
    """Return the settings that hold for a whole sweep, by their name and the way to set them."""
    hydra: Any = OmegaConf.to_container(config.hydra)  # Unresolved, as `${now:...}` moves on.
    return {
        ("command", "command=NAME"): config._target_,
        ("launcher", "hydra/launcher=NAME and its hydra.launcher keys"): hydra["launcher"],
        ("sweeper", "hydra/sweeper=basic"): hydra["sweeper"].get("_target_"),
        ("folder", "hydra.sweep.dir=DIR"): hydra["sweep"]["dir"].replace(
            "${hydra.run.dir}", hydra["run"]["dir"]
        ),
    }


def _plan_experiment(hydra: HydraSession, overrides: list[str], with_files: bool) -> SweepPlan:
    """Cross every swept value with every other, and with each file of `checkpoints`."""
    shared = hydra.shared_config(overrides)
    # An experiment's sweep comes first, so that the command line can replace its values.
    given = [*_experiment_sweep(shared), *overrides]
    latest = {key_of(override): override for override in given if not for_hydra([override])}
    latest.pop("checkpoints", None)
    _check_nesting(latest)
    choices = {key: _values(hydra, override) for key, override in latest.items()}
    swept = [key for key, values in choices.items() if len(values) > 1]
    if (seeds := shared.get("episode_seeds")) is not None:
        choices |= _listed_seeds(seeds, choices)
    checkpoints = shared.get("checkpoints") if with_files else None
    files: list[list[str]] = [[]]
    if checkpoints is not None:
        files = _overrides_of_files(find_checkpoints(checkpoints), latest, shared)
        swept.append("agent.checkpoint")

    crossed = itertools.product(files, itertools.product(*choices.values()))
    jobs = [[*values, *file] for file, values in itertools.islice(crossed, MAX_JOBS + 1)]
    _check_size(jobs, swept)
    if "agent" in swept and checkpoints is None:
        jobs = list(map(_plain_baseline, jobs))
    agents = (choice.removeprefix("agent=") for choice in choices.get("agent", ()))
    leading = next((name for name in agents if name != "random"), "")
    jobs = [[*_implied(hydra, job, leading), *job] for job in jobs]
    return SweepPlan(jobs, swept, shared, overrides)


def _experiment_sweep(shared: DictConfig) -> list[str]:
    """Return the overrides that an experiment file lists under `hydra.sweeper.params`."""
    params = shared.hydra.sweeper.get("params") or {}
    overrides = [rewrite(f"{key}={values}") for key, values in params.items()]
    for override in overrides:
        if for_hydra([override]) or key_of(override) in ("experiment", "checkpoints"):
            raise UserError(
                f"hydra.sweeper.params cannot set {key_of(override)}; set it outside the sweep"
            )
    return overrides


def _check_size(jobs: Sequence[Sequence[str]], swept: Sequence[str]) -> None:
    if len(jobs) > MAX_JOBS:
        raise UserError(f"the sweep over {', '.join(swept)} has more than {MAX_JOBS:,} jobs")


def _check_nesting(overrides: Mapping[str, str]) -> None:
    """Given both `scale.mass=3` and `scale.mass.torso=2`, Hydra would silently drop one."""
    for outer, inner in itertools.permutations(overrides, 2):
        is_parameter = re.search(r"\.(scale|set)\.", outer) and "={" not in overrides[outer]
        if is_parameter and inner.startswith(f"{outer}."):
            raise UserError(
                f"{outer} and {inner} need a perturbation each: add +perturbation@also.a=dynamics"
            )


def _listed_seeds(seeds: Sequence[int], choices: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Keep `episodes` and `seed` from being ignored beside a list of seeds.

    A list on the command line replaces them. Of a list in an experiment file, `episodes` takes the
    first few, and the override that does so is returned.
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


def _values(hydra: HydraSession, override: str) -> list[str]:
    """Return an override for each of its values."""
    overrides = list(itertools.islice(hydra.expand(override), MAX_JOBS + 1))
    if not overrides:
        raise UserError(f"'{override}' has no values")
    return overrides


def _overrides_of_files(
    files: Sequence[LabelledFile], given: Mapping[str, str], shared: DictConfig
) -> list[list[str]]:
    """Return each file's overrides. Its `env` label chooses the environment, if nothing else does.

    Otherwise it stays a label, as in a study that tests agents away from where they were trained.
    """
    env = shared.get("env") or {}
    is_chosen = bool(given.keys() & {"env", "experiment"})
    takes_id = "id" in env and not (env.get("id") or env.get("make"))
    is_open = not given.keys() & {"env.id", "env.make"} and (takes_id or not is_chosen)
    overrides, unused = [], set[str]()
    for path, labels in files:
        name, choice = str(labels.get("env", "")), []
        if is_open and (env_id := env_id_of(name)):
            choice = [f"++env.id={_literal(env_id)}"]
        elif not is_chosen and is_open and name in choices_of("env"):
            choice = [f"env={name}"]
        elif name:
            unused.add(name)
        others = {key: value for key, value in labels.items() if not (choice and key == "env")}
        overrides.append([*choice, *_file_overrides(LabelledFile(path, others), given)])
    if unused:
        reason = "it is neither a Gymnasium id nor a choice of env" if is_open else "env is set"
        note(f"'{min(unused)}' in checkpoints= is a label, and chooses no environment: {reason}")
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


def _implied(hydra: HydraSession, job: Sequence[str], leading: str) -> Iterator[str]:
    """Yield the choices of agent and environment that a job's other settings imply.

    An experiment makes its own choices. A sweep's `leading` agent decides the environment for all
    of its jobs, so that they can be compared.
    """
    given = {key_of(override): override for override in job}
    if "experiment" in given or given.get("command", "").partition("=")[2] in _WITHOUT_PARTS:
        return
    settings = {".".join(key.split(".")[:2]) for key in given}  # `env.kwargs.a` is `env.kwargs`.
    agent = given.get("agent", "").partition("=")[2]
    if not agent:
        path = hydra.value_of(given["agent.checkpoint"]) if "agent.checkpoint" in given else None
        if "agent.policy" in settings:
            agent = "external"
        elif path is not None:
            agent = recognise(Path(str(path)))
        if agent:
            yield f"agent={agent}"
    env = "gym" if settings & _GYM_KEYS else usual_env(leading or agent)
    if "env" not in given and env != "walker":
        yield f"env={env}"
