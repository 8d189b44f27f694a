"""Finds the settings in which runs really differ, from their manifests alone."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path, PurePath
from typing import Any, TypeAlias, TypeVar

from hrleval.checkpoints import was_shipped
from hrleval.evaluation.identity import agent_content, comparable_configs
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.settings import NOT_EVALUATED
from hrleval.trees import leaves

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

Flat: TypeAlias = dict[str, Any]
"""Settings by dotted key. A part's own key holds its short name: `{"agent": "hsd3"}`."""

TRAINING = ("train_seed", "train_step")
SAMPLING = (
    *("episodes", "seed", "episode_seeds", "precision"),
    *("metric", "metrics", "observer", "observers", "trajectories"),
)
"""Settings that choose which episodes are played and what is kept of them, but change none."""
HASH = "agent.sha256"
"""Stands for the content of all of the agent's files, or for a live policy's identity."""
_LIVE = "agent.policy.live"
"""Only a policy that was handed over as a Python object has this."""

_TIMINGS = ("start", "duration", "every")
_ORDER = ("agent", "method", "labels", "env", "perturbation", "also")


def settings_of(manifests: Sequence[Manifest]) -> list[Flat]:
    """Each run's settings as hashable values. Without a `method` label, the agent's name serves."""
    return list(map(_flattened, manifests, comparable_configs(manifests)))


def _flattened(manifest: Manifest, config: dict[str, Any]) -> Flat:
    flat: Flat = {"perturbation": "none"}
    for key, value in leaves(config):
        if key.endswith("._target_"):
            part = key.removesuffix("._target_")
            flat[part] = manifest.names.get(part, str(value).rpartition(".")[2])
        elif key == "env.suite" and value and all(isinstance(name, str) for name in value):
            flat[key] = ",".join(value)
        elif value is not None:
            flat[key] = _hashable(value)
    flat |= {part: manifest.names.get(part, flat.get(part, part)) for part in ("agent", "env")}
    flat.setdefault("method", flat["agent"])
    if content := agent_content(manifest):
        flat[HASH] = content
    return flat


def factors_of(
    manifests: Sequence[Manifest], group_by: Sequence[str] = ()
) -> tuple[list[Flat], list[str]]:
    """Each run's settings, and the keys of those that make the runs evaluate different things.

    Different weights count as one contender only if a `method` label says so. Grouping by
    `agent` or `method` says so too. Paths that add nothing to the labels are left out of the
    settings, unless they are named in `group_by`.
    """
    runs = settings_of(manifests)
    # Without a method, a seed or a step does not say that two files have anything in common.
    labelled = [is_labelled(m) or not {"agent", "method"}.isdisjoint(group_by) for m in manifests]
    trainings = [values(run, TRAINING) if labelled[i] else () for i, run in enumerate(runs)]
    own_labels = {key for run in runs for key in run if root(key) == "labels"}
    method_keys = ["agent", "method", "env", *own_labels]
    method_keys += _add_differing_training(runs, manifests, method_keys)
    for method in grouped(range(len(runs)), lambda i: values(runs[i], method_keys)).values():
        checkpoints = list(grouped(method, trainings.__getitem__).values())
        _forget_implied_arguments([[runs[i] for i in same] for same in checkpoints], group_by)
        for same in checkpoints:
            _forget_implied_paths([runs[i] for i in same], [manifests[i] for i in same], group_by)

    ignored = (*NOT_EVALUATED, *SAMPLING, *TRAINING)
    keys = [key for key in differing(runs) if key != HASH and root(key) not in ignored]
    keys = [key for key in keys if key != "env.group_by" and not _follows_its_part(key, runs)]
    # The shipped agents of two releases are no runs of one method, whatever their labels say.
    trusted = [
        is_so and not _plays_default(m) for is_so, m in zip(labelled, manifests, strict=True)
    ]
    if _has_unnamed_weights(runs, trusted, keys):
        keys.append(HASH)
    return runs, keys


def _has_unnamed_weights(
    runs: Sequence[Flat], labelled: Sequence[bool], keys: Sequence[str]
) -> bool:
    """Whether some runs played different weights, although no setting or label says so."""
    agent_keys = [key for key in keys if root(key) in ("agent", "method", "labels", "env")]
    contents = defaultdict(set)
    for run, has_label in zip(runs, labelled, strict=True):
        if not has_label:
            naming = agent_keys
        elif _LIVE not in run:
            naming = [*agent_keys, *TRAINING]
        elif any(label in run for label in TRAINING):
            continue  # An object may get a new id in each evaluation, so its labels are believed.
        else:
            naming = list(keys)
        contents[values(run, naming)].add(run.get(HASH))
    return any(len(own) > 1 for own in contents.values())


def is_labelled(manifest: Manifest) -> bool:
    """Whether the user or the checkpoint has said which method the agent is of."""
    return manifest.config.get("method") is not None


def _plays_default(manifest: Manifest) -> bool:
    """Whether the run played a shipped checkpoint because its settings name none."""
    file = manifest.files.get("checkpoint")
    is_shipped = file is not None and was_shipped(Path(file["path"]))
    return is_shipped and not manifest.config.get("agent", {}).get("checkpoint")


def _add_differing_training(
    runs: Sequence[Flat], manifests: Sequence[Manifest], method_keys: Sequence[str]
) -> list[str]:
    """Add the settings by which checkpoints of one method were trained differently; give the keys.

    Two files that both call themselves `sac`, but had other learning rates, are two contenders.
    A `method` that the user typed overrules this.
    """
    keys = []
    untyped = [
        (run, _training_of(manifest))
        for run, manifest in zip(runs, manifests, strict=True)
        if manifest.training and not any(o.startswith("method=") for o in manifest.overrides)
    ]
    for alike in grouped(untyped, lambda pair: values(pair[0], method_keys)).values():
        trainings = [training for _, training in alike]
        # A setting that an older file does not record is no evidence of a difference.
        varying = [key for key in differing(trainings) if all(key in each for each in trainings)]
        for run, training in alike:
            run |= {key: training[key] for key in varying}
        keys += varying
    return keys


def _training_of(manifest: Manifest) -> Flat:
    """A checkpoint's training settings, without the seeds and paths that differ from run to run."""
    flat = {f"agent.training.{key}": _hashable(value) for key, value in leaves(manifest.training)}
    return {k: v for k, v in flat.items() if "seed" not in k and "/" not in str(v)}


def _forget_implied_arguments(checkpoints: Sequence[Sequence[Flat]], keep: Sequence[str]) -> None:
    """Drop each argument of a Python policy that has its own value in every labelled checkpoint.

    Such an argument, like a path or a seed, only says which of the method's weights to load.
    """
    runs = [run for same in checkpoints for run in same]
    for key in differing(runs):
        if not key.startswith("agent.policy.") or key in keep:
            continue
        given = [{run.get(key) for run in same} for same in checkpoints]
        if all(len(own) == 1 for own in given) and len(set.union(*given)) == len(given):
            for run in runs:
                run.pop(key, None)


def _forget_implied_paths(
    runs: Sequence[Flat], manifests: Sequence[Manifest], keep: Sequence[str]
) -> None:
    """Drop the paths of runs that have the same labels, if they all read the same files."""
    if len({run.get(HASH) for run in runs}) > 1:
        return
    for run, manifest in zip(runs, manifests, strict=True):
        names = {PurePath(file["path"]).name for file in manifest.files.values()}
        roles = {f"agent.{role}" for role in manifest.files}
        for key, value in list(run.items()):
            is_path = key in roles or (isinstance(value, str) and value.rpartition("/")[2] in names)
            if key.startswith("agent.") and is_path and key not in keep:
                del run[key]


def _hashable(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value


def _follows_its_part(key: str, runs: Sequence[Flat]) -> bool:
    """Whether a setting differs only because another agent, environment or perturbation has it."""
    if key == "method":
        return all(run["method"] == run["agent"] for run in runs)
    part = "env" if root(key) == "labels" else part_of(key)
    if part == key or varies_within(runs, key, [part]):
        return False
    return not is_perturbation(key) or len({run[key] for run in runs if key in run}) == 1


def differing(runs: Sequence[Flat]) -> list[str]:
    """Every key that has more than one value, the agent's first."""
    keys = dict.fromkeys(key for run in runs for key in run)
    found = [key for key in keys if len({run.get(key) for run in runs}) > 1]
    rank = {name: i for i, name in enumerate(_ORDER)}
    return sorted(found, key=lambda key: (rank.get(root(key), len(rank)), key))


def varies_within(runs: Sequence[Flat], key: str, others: Sequence[str]) -> bool:
    """Whether two runs that agree on `others` differ in `key`."""
    alike = {values(run, others) for run in runs}
    return len({values(run, [*others, key]) for run in runs}) > len(alike)


def telling_apart(runs: Sequence[Flat], keys: list[str]) -> list[str]:
    """These keys, then whichever labels and other settings it takes to tell the runs apart."""
    for key in dict.fromkeys([*TRAINING, *differing(runs)]):
        if varies_within(runs, key, keys):
            keys = [*keys, key]
    return keys


def root(key: str) -> str:
    """The first part of a dotted key."""
    return key.partition(".")[0]


def part_of(key: str) -> str:
    """The part that a setting belongs to: `agent`, `env`, `perturbation` or `also.NAME`."""
    return ".".join(key.split(".")[:2]) if root(key) == "also" else root(key)


def is_perturbation(key: str) -> bool:
    """Whether a key belongs to `perturbation` or to one of those under `also`."""
    return root(key) in ("perturbation", "also")


def is_number(value: Any) -> bool:
    """Whether a value is an integer or a float, and not a flag."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def neutral(key: str) -> float | None:
    """Return the value at which a perturbation's setting does nothing, or `None` if it has none."""
    if ".scale." in key:
        return 1.0
    return None if ".set." in key or key.rpartition(".")[2] in _TIMINGS else 0.0


def strengths(run: Flat) -> dict[str, float]:
    """How far each of the perturbations' numbers is from its neutral value, if it has one."""
    return {
        key: abs(value - origin)
        for key, value in run.items()
        if is_perturbation(key) and is_number(value) and (origin := neutral(key)) is not None
    }


def values(run: Flat, keys: Iterable[str]) -> tuple[Any, ...]:
    """A run's value of each key, or `None` where it has none."""
    return tuple(run.get(key) for key in keys)


def ordering(run: Flat, keys: Iterable[str]) -> list[tuple[int, Any]]:
    """Return a run's sort key for these settings: unset first, then numbers by size, then text."""
    return [
        (0, 0) if value in (None, "none") else (1, value) if is_number(value) else (2, str(value))
        for value in values(run, keys)
    ]


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The items by their key, in the order in which the keys first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def value_text(value: Any) -> str:
    """A setting as it would be typed."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.12g}"
    return "" if value is None else str(value)


def short_key(key: str, keys: Iterable[str]) -> str:
    """`std` for `perturbation.std`, unless another of `keys` could be meant."""
    short = key.partition(".")[2] or key
    taken = {name for other in keys if other != key for name in (other, other.partition(".")[2])}
    return key if short in taken else short


def label(run: Flat, keys: Sequence[str]) -> str:
    """Names a run by these settings: `hsd3 std=0.1`. Parts and methods speak for themselves."""
    words = [
        value_text(run[key])
        if key in _ORDER or key == "name"
        else f"{short_key(key, keys)}={value_text(run[key])}"
        for key in keys
        if run.get(key) is not None
    ]
    return " ".join(dict.fromkeys("unperturbed" if word == "none" else word for word in words))
