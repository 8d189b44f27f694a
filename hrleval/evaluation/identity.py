"""Decides whether two runs are the same evaluation."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

from hrleval.evaluation.manifest import Manifest, describe_files, fingerprint, installed_versions
from hrleval.evaluation.settings import NOT_EVALUATED, Evaluation
from hrleval.protocols import Case, Provenance
from hrleval.protocols.training import Trainable
from hrleval.settings import to_config


def describe(
    evaluation: Evaluation,
    provenance: Provenance,
    names: Mapping[str, str],
    overrides: Sequence[str] = (),
    sweep: str | None = None,
) -> Manifest:
    """The manifest of a resolved evaluation that has not started."""
    fields = dataclasses.fields(Evaluation)
    config = {field.name: to_config(getattr(evaluation, field.name)) for field in fields}
    if isinstance(evaluation.agent, Trainable):
        config["agent"].pop("training", None)  # The checkpoint says how it was really trained.
    files = describe_files(provenance.files)
    # An agent's files count by their content, wherever they lie.
    identity = {key: value for key, value in config.items() if key not in NOT_EVALUATED}
    identity["agent"] = {key: value for key, value in config["agent"].items() if key not in files}
    identity["env"] = evaluation.env.identity()
    identity["files"] = {role: file["sha256"] for role, file in files.items()}
    return Manifest(
        command="evaluate",
        config=config,
        fingerprint=fingerprint(identity),
        overrides=tuple(overrides),
        sweep=sweep,
        names={**names, "env": evaluation.env.name},
        files=files,
        details=dict(provenance.details),
        labels=_label_kinds(evaluation.env.cases()),
        groups=evaluation.env.groups,
        planned=evaluation.planned,
        versions=installed_versions(*["jax", "mujoco-mjx"] * (evaluation.physics == "mjx")),
    )


def _label_kinds(cases: Sequence[Case]) -> dict[str, Literal["text", "number"]]:
    labels = [label for case in cases for label in case.labels.items()]
    text = {name for name, value in labels if isinstance(value, str)}
    return {name: "text" if name in text else "number" for name, _ in labels}
