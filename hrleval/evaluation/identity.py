"""Decides whether two runs are the same evaluation: to resume one, to rank scores, to pool rows.

A run is what decides its rows: its settings, the agent's files, the user's code, the files that are
handed to that code, and the simulator's version. The first two are known before the job starts, so
their hash, the fingerprint, can name its folder. The rest is recorded by `sources` as the job runs.
`format_1` keeps the fingerprint the same when hrleval gains a setting.
"""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

from hrleval import checkpoints
from hrleval.errors import UserError
from hrleval.evaluation import format_1, sources
from hrleval.evaluation import manifest as manifests
from hrleval.evaluation.manifest import Manifest, describe_files, fingerprint, installed_versions
from hrleval.evaluation.settings import LABELS, NOT_EVALUATED, Evaluation
from hrleval.io.console import warn
from hrleval.io.secrets import MARK, hidden_keys, private_digest, remember_secrets, without_secrets
from hrleval.protocols import AgentSettings, Case, EnvSettings, Provenance
from hrleval.protocols.training import Trainable
from hrleval.settings import Settings, to_config
from hrleval.trees import leaves

E = TypeVar("E", bound=Evaluation)

NOT_THE_TEST = frozenset(
    {"agent", "labels", "trajectories", "observer", "observers", *LABELS, *NOT_EVALUATED}
)
"""Settings that may differ between scores that are ranked together."""

_WHERE_PLAYED = ("workers", "servers")
_MOST_NAMED = 5


# Describing a job.


def describe(
    evaluation: Evaluation,
    provenance: Provenance,
    names: Mapping[str, str],
    overrides: Sequence[str] = (),
    sweep: str | None = None,
) -> Manifest:
    """Return the manifest of a resolved evaluation that has not started."""
    files = describe_files(provenance.files)
    header = _header_of(provenance.files.get("checkpoint"))
    manifest = Manifest(
        command="evaluate",
        **_config_and_hashes(evaluation, files),
        training=dict(header.training) if header else {},
        learner=provenance.learner,
        reward_terms=None if provenance.reward_terms is None else dict(provenance.reward_terms),
        selected_on_test=_is_selected_on_test(evaluation, header.selected_on if header else ()),
        overrides=tuple(overrides),
        sweep=sweep,
        names={**names, "env": evaluation.env.name},
        files=files,
        inputs=_environment_files(evaluation),
        details=dict(provenance.details),
        labels=_label_kinds(evaluation.env.cases()),
        groups=evaluation.env.groups,
        planned=evaluation.planned,
        versions=installed_versions(*sources.WARP if evaluation.physics == "warp" else ()),
    )
    return sources.with_sources(manifest)


def describe_stress(manifest: Manifest, stress: Settings) -> Manifest:
    """Return the manifest of a stress test, from that of the evaluation which it perturbs."""
    config = to_config(stress)
    own = {
        "stress": format_1.without_later_defaults(config, type(stress), format_1.FIELDS["stress"])
    }
    unkeyed = manifest.unkeyed_fingerprint
    return dataclasses.replace(
        manifest,
        command="stress",
        config=manifest.config | {"stress": config},
        fingerprint=fingerprint(own | {"evaluation": manifest.fingerprint}),
        unkeyed_fingerprint=unkeyed and fingerprint(own | {"evaluation": unkeyed}),
    )


def describe_training(
    agent: AgentSettings, env: EnvSettings, train_seed: int, physics: str = "cpu"
) -> Manifest:
    """Return the manifest of a training run that has not started."""
    config = to_config({"agent": agent, "env": env, "train_seed": train_seed})
    if physics != "cpu":  # Left out otherwise, so that runs from before the setting still resume.
        config["physics"] = physics
    read = {key: path for key, path in vars(agent).items() if isinstance(path, Path)}
    manifest = Manifest(
        command="train",
        config=config,
        **_hashes(format_1.without_later_defaults(config), config),
        files=describe_files(read),
    )
    return sources.with_sources(manifest)


def _config_and_hashes(evaluation: Evaluation, files: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of the manifest that follow from an evaluation's settings."""
    fields = dataclasses.fields(Evaluation)
    config = {field.name: to_config(getattr(evaluation, field.name)) for field in fields}
    if isinstance(evaluation.agent, Trainable):
        config["agent"].pop("training", None)  # The checkpoint says how it was really trained.
    identity = {key: value for key, value in config.items() if key not in NOT_EVALUATED}
    # An agent's files count by their content, wherever they lie.
    identity["agent"] = {key: value for key, value in config["agent"].items() if key not in files}
    identity["files"] = {role: file["sha256"] for role, file in files.items()}
    identity["env"] = evaluation.env.identity()
    for key, file in _environment_files(evaluation).items():
        identity["env"][key.removeprefix("env.")] = file.sha256
    identity = format_1.without_later_defaults(identity, Evaluation, format_1.FIELDS["evaluate"])
    return {"config": config, **_hashes(identity, config)}


def _environment_files(evaluation: Evaluation) -> dict[str, manifests.Source]:
    """Return the record of each file that the environment reads, as `env.ROLE`."""
    files = describe_files(evaluation.env.files(evaluation.trust))
    return {f"env.{role}": manifests.Source(**file, part="env") for role, file in files.items()}


def _hashes(identity: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Return the manifest's hashes. None that is saved can be used to try out a secret."""
    remember_secrets(config)
    # A suite's options are in the config, and only their hash is in the identity.
    decisive = {key: value for key, value in config.items() if key not in NOT_EVALUATED}
    shown = dict(leaves(without_secrets(decisive)))
    hidden = {key: value for key, value in leaves(decisive) if value != shown[key]}
    if not hidden:
        return {"fingerprint": fingerprint(identity)}
    return {
        "fingerprint": private_digest(identity),
        "unkeyed_fingerprint": fingerprint(identity),
        "secrets_digest": private_digest(hidden),
    }


def _header_of(checkpoint: Path | None) -> checkpoints.Header | None:
    if checkpoint and checkpoints.is_safetensors(checkpoint):
        with suppress(UserError):  # It may be anybody's weights, which a policy loads itself.
            return checkpoints.read_header(checkpoint)
    return None


def routes_of(env: EnvSettings, episodes: int | None = None) -> tuple[str, ...]:
    """Return a short hash of each suite route among an environment's first `episodes`.

    A route counts by its reset options, whatever its suite is called. Other cases have no hash.
    """
    routes = [case for case in env.cases()[:episodes] if case.key]
    texts = (json.dumps(case.options, sort_keys=True, default=str) for case in routes)
    return tuple(fingerprint({"route": without_secrets([text])})[:10] for text in texts)


def _is_selected_on_test(evaluation: Evaluation, selected_on: Sequence[str]) -> bool:
    """Whether an agent is chosen, or was, on routes that are also those of a test.

    Validation has seeds of its own, but a suite keeps its routes under any seed.
    """
    if evaluation.purpose == "validation":
        return bool(routes_of(evaluation.env, 1))
    if not selected_on or set(selected_on).isdisjoint(routes_of(evaluation.env, evaluation.total)):
        return False
    warn(
        "the checkpoint was selected on routes of this test, so its score is too high; "
        "evaluate it on another suite"
    )
    return True


def _label_kinds(cases: Sequence[Case]) -> dict[str, Literal["text", "number"]]:
    labels = [label for case in cases for label in case.labels.items()]
    text = {name for name, value in labels if isinstance(value, str)}
    return {name: "text" if name in text else "number" for name, _ in labels}


# Resuming.


def continued(
    asked: Evaluation, job: E, manifest: Manifest, folder: Path, stress: Settings | None = None
) -> tuple[E, Manifest, Path]:
    """Return the job, manifest and folder with which to resume. Usually they are the given ones.

    `job` is the resolved form of `asked`, and `stress` the settings of a stress test. Resolving
    fills in some settings that format 1 lacked, such as a retired environment's old robot. A run
    that began without them goes on without them, so that its rows are all of one kind.
    """
    old_job = format_1.as_resolved_then(asked, job)
    if old_job != job and not (manifest.sweep and folder.exists()):
        files = format_1.without_later_files(manifest.files)
        old = dataclasses.replace(manifest, files=files, **_config_and_hashes(old_job, files))
        old = describe_stress(old, stress) if stress else old
        old_folder = find_folder(_renamed(folder, manifest, old.fingerprint), old)
        if (old_folder / manifests.NAME).exists():
            stored = Manifest.read(old_folder)
            is_same = stored.fingerprint in (old.fingerprint, old.unkeyed_fingerprint)
            if is_same and 1 in (stored.format, stored.first_format):
                changes = "; ".join(_changed_settings(stored, manifest))
                warn(
                    f"'{old_folder}' keeps the defaults that it began with, though they have been "
                    f"corrected since ({changes}); use a new folder to get the corrected ones"
                )
                # Only now, since asking for the name may make a user's environment once more.
                old = dataclasses.replace(old, names=old.names | {"env": old_job.env.name})
                return old_job, old, old_folder
    return job, manifest, find_folder(folder, manifest)


def find_folder(usual: Path, manifest: Manifest) -> Path:
    """Return a sweep job's folder: `usual`, unless the job was begun under another name.

    Format 1 named it by a plain hash of its secrets, and training's name depends on paths.
    """
    if manifest.sweep and manifest.command == "train" and not usual.exists():
        for folder in sorted(usual.parent.glob(_renamed(usual, manifest, "*").name)):
            with suppress(UserError):
                if _is_same_training(Manifest.read(folder), manifest):
                    return folder
    if manifest.unkeyed_fingerprint and not usual.exists():
        old_folder = _renamed(usual, manifest, manifest.unkeyed_fingerprint)
        if old_folder.is_dir():
            return old_folder
    return usual


def _renamed(folder: Path, manifest: Manifest, other_fingerprint: str) -> Path:
    """Return what a job's folder would be under another fingerprint. Only a sweep names by it."""
    if not manifest.sweep:
        return folder
    return folder.with_name(folder.name.replace(manifest.fingerprint[:10], other_fingerprint[:10]))


def require_same(stored: Manifest, now: Manifest, folder: Path) -> None:
    """Refuse to go on with the run that is stored in `folder`, unless it is the job at hand."""
    changes = differences(stored, now)
    if changes:
        more = f"; and {len(changes) - _MOST_NAMED} more" if len(changes) > _MOST_NAMED else ""
        raise UserError(
            f"'{folder}' holds a run with other settings or files: "
            f"{'; '.join(changes[:_MOST_NAMED])}{more}. Undo that, or use another folder"
        )


def differences(stored: Manifest, now: Manifest) -> list[str]:
    """Describe each change that keeps the job at hand from adding rows to a stored run."""
    if stored.command != now.command:
        return [f"it was made by command={stored.command}"]
    changes = [*_changed_files(stored, now), *changed_sources(stored, now)]
    is_same = stored.fingerprint in (now.fingerprint, now.unkeyed_fingerprint)
    is_same = is_same or _is_same_training(stored, now)
    if is_same and stored.config.get("shard") == now.config.get("shard"):
        return changes
    changes = [*_changed_settings(stored, now), *changes]
    if not changes and stored.secrets_digest != now.secrets_digest:
        keys = ", ".join(hidden_keys(stored.config))
        return [f"the secret in {keys} is another, or the run was started by another user"]
    return changes or ["a secret, a path, or the environment's code, suite or skill is another"]


def changed_sources(stored: Manifest, now: Manifest) -> Iterator[str]:
    """Describe each change in the user's code, in the files handed to it, and in the simulator."""
    for name in sources.edited_modules(stored, now):
        what = "a definition in the running script" if name == "__main__" else f"the module {name}"
        yield f"{what} has been edited"
    for key, source in stored.inputs.items():
        if key in now.inputs and now.inputs[key].sha256 != source.sha256:
            yield f"{key} '{now.inputs[key].path}' has other content"
    simulators = sorted({*stored.simulators, *now.simulators} & stored.versions.keys())
    installed = installed_versions(*simulators)
    for name in simulators:
        if stored.versions[name] != installed.get(name):
            yield f"{name} was {stored.versions[name]}, and is now {installed.get(name, 'absent')}"


def _is_same_training(stored: Manifest, now: Manifest) -> bool:
    """Whether two training jobs differ only in where their files lie, as after a reinstall."""
    if {stored.command, now.command} != {"train"} or any(hidden_keys(stored.config)):
        return False
    return not any(_changed_settings(stored, now)) and not any(_changed_files(stored, now))


def _changed_files(stored: Manifest, now: Manifest) -> Iterator[str]:
    # A finished training run lists what it wrote as its checkpoint.
    written = {"checkpoint"} if (stored.command, stored.status) == ("train", "complete") else set()
    for role in sorted({*stored.files, *now.files} - written):
        if role not in now.files:
            yield f"the agent's {role} is no longer found"
        elif stored.files.get(role, {}).get("sha256") != now.files[role]["sha256"]:
            yield f"the agent's {role} '{now.files[role]['path']}' is not the file that was used"


def _changed_settings(stored: Manifest, now: Manifest) -> Iterator[str]:
    was = dict(leaves(format_1.with_later_defaults(stored.config, _root_class(stored))))
    current = dict(leaves(without_secrets(now.config)))
    ignored = {*NOT_EVALUATED, *(f"agent.{role}" for role in now.files)} - {"shard"}
    ignored |= {*hidden_keys(stored.config), *(stored.inputs.keys() & now.inputs.keys())}
    for key in dict.fromkeys([*was, *current]):
        if was.get(key) == current.get(key) or key in ignored or key.endswith(_WHERE_PLAYED):
            continue
        if key == "agent.policy.id" and "agent.policy.live" in current:
            yield "the policy is a Python object, which nothing shows to be the same one"
        else:
            before, after = json.dumps(was.get(key)), json.dumps(current.get(key))
            yield f"{key.removesuffix('._target_')} was {before:.80}, and is now {after:.80}"


def _root_class(manifest: Manifest) -> type | None:
    return None if manifest.command == "train" else Evaluation


# Ranking during training.


def hash_of_test(manifest: Manifest, env: Any) -> str:
    """Return a hash of what a score was measured on. Only scores with the same hash are ranked.

    If `env` is a settings object, a suite counts by its episodes, whatever its file is called.
    """
    test = {key: value for key, value in manifest.config.items() if key not in NOT_THE_TEST}
    if isinstance(env, EnvSettings):  # A function's `code` is another in each process.
        test["env"] = {key: value for key, value in env.identity().items() if key != "code"}
    test = format_1.without_later_defaults(test, Evaluation, format_1.FIELDS["evaluate"])
    return private_digest(test) if manifest.secrets_digest else fingerprint(test)


def environment_sources(manifest: Manifest) -> dict[str, str]:
    """Return the hash or version of all that a run's environment was made of, by name."""
    made_of = _hashes_of_part(manifest, "env")
    for name in sources.simulators_of(manifest):
        if name in manifest.versions:
            made_of[name] = manifest.versions[name]
    return made_of


# Pooling in reports.


def comparable_configs(manifests: Sequence[Manifest]) -> list[dict[str, Any]]:
    """Return a config for each run, such that they differ only where the runs really do.

    Settings that a run is too old to have get their defaults. A live policy loses its id, which
    `agent_content` reports. Different secrets are numbered. Where runs of one part used different
    versions of a module, an input or the simulator, the part gains `code`, which names the version.
    """
    configs = [
        format_1.with_later_defaults(manifest.config, _root_class(manifest))
        for manifest in manifests
    ]
    digests = list(dict.fromkeys(m.secrets_digest for m in manifests if m.secrets_digest))
    for index, manifest in enumerate(manifests):
        # It says which rules hrleval applied to an external policy, not which agent that is.
        configs[index].get("agent", {}).pop("revision", None)
        if _live_id(manifest):
            del configs[index]["agent"]["policy"]["id"]
        if manifest.secrets_digest and len(digests) > 1:
            numbered = f"<hidden #{digests.index(manifest.secrets_digest) + 1}>"
            configs[index] = json.loads(json.dumps(configs[index]).replace(MARK, numbered))
    for part in ("env", "agent", "perturbation"):
        for config, version in zip(configs, _code_versions(manifests, part), strict=True):
            if version and isinstance(config.get(part), dict):
                config[part]["code"] = version
    return configs


def agent_content(manifest: Manifest) -> str | None:
    """Return short text that is the same only for the same files, or the same live object."""
    hashes = [file["sha256"][:8] for _, file in sorted(manifest.files.items())]
    return "+".join(filter(None, [*hashes, _live_id(manifest)])) or None


def evaluation_keys(manifests: Sequence[Manifest]) -> list[str]:
    """Return a key for each run, which is the same for the shards of one evaluation."""
    versions = [_code_versions(manifests, part) for part in ("env", "agent", "perturbation")]
    return [
        str([manifest.fingerprint, *own])
        for manifest, *own in zip(manifests, *versions, strict=True)
    ]


def _live_id(manifest: Manifest) -> str | None:
    policy = manifest.config.get("agent", {}).get("policy")
    return str(policy["id"]) if isinstance(policy, dict) and {"live", "id"} <= {*policy} else None


def _hashes_of_part(manifest: Manifest, part: str) -> dict[str, str]:
    """Return the hashes of a part's modules by name, and of its inputs by path.

    A module of no known part counts with the environment if the command line made the run. In a
    program of the user's, it is more likely to be the trainer's.
    """
    owners: list[str | None] = [part, "also"] if part == "perturbation" else [part]
    if part == "env" and manifest.overrides:
        owners.append(None)
    named = manifest.modules | {source.path: source for source in manifest.inputs.values()}
    return {name: source.sha256[:8] for name, source in named.items() if source.part in owners}


def _code_versions(manifests: Sequence[Manifest], part: str) -> list[str]:
    """Name each run's version of the sources that differ between runs; empty text if none does."""
    made_of = [
        environment_sources(manifest) if part == "env" else _hashes_of_part(manifest, part)
        for manifest in manifests
    ]
    versions = defaultdict(set)
    for manifest, own in zip(manifests, made_of, strict=True):
        for name, version in own.items():
            versions[manifest.names.get(part), name].add(version)
    texts = []
    for manifest, own in zip(manifests, made_of, strict=True):
        disputed = [
            name for name in sorted(own) if len(versions[manifest.names.get(part), name]) > 1
        ]
        texts.append(",".join(f"{Path(name).name}@{own[name]}" for name in disputed))
    return texts
