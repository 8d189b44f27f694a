"""`manifest.json`: what was run, on what, and how it ended."""

import dataclasses
import hashlib
import json
import platform
import re
import shutil
import subprocess
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from hrleval.errors import UserError
from hrleval.io.files import read_json, sha256, write_json
from hrleval.io.secrets import without_secrets
from hrleval.settings import Settings, describe_invalid, settings

FORMAT_VERSION = 2
"""Format 2 only adds keys, so a manifest of format 1 is read as it is, with their defaults."""
NAME = "manifest.json"

Status = Literal["running", "complete", "incomplete", "interrupted", "failed"]

_PACKAGES = ("hrleval", "torch", "numpy", "gymnasium", "mujoco-core")
_KINDS: dict[str, Any] = {"agent": dict, "env": dict, "metrics": dict}
_KINDS |= {"train_seed": int | None, "train_step": int | None}
"""The entries of a config that reports read without rebuilding the settings."""
_STARTS_PROGRAMS = re.compile(
    r"^(local|worktree)\t.*(filter\.|promisor|partialclone)", re.MULTILINE
)


@cache
def installed_versions(*more: str) -> dict[str, str]:
    """Return the versions of Python, of the core packages and of `more`, if they are installed."""
    found = {"python": platform.python_version()}
    for package in (*_PACKAGES, *more):
        if installed := next(iter(metadata.distributions(name=package)), None):
            found[package] = installed.version
    return found


@cache
def _commit() -> str | None:
    return _git("rev-parse", "HEAD")


@cache
def _is_dirty() -> bool | None:
    """The repository may have come with a download, so no program that it names is started."""
    if _STARTS_PROGRAMS.search(_git("config", "--list", "--name-only", "--show-scope") or ""):
        return None
    quiet = ("--no-optional-locks", "-c", "core.fsmonitor=")
    changes = _git(*quiet, "status", "--porcelain", "--untracked-files=no", "--ignore-submodules")
    return None if changes is None else bool(changes)


def _git(*arguments: str) -> str | None:
    if shutil.which("git") is None:
        return None
    git = subprocess.run(["git", *arguments], capture_output=True, text=True, errors="replace")
    return git.stdout.strip() if git.returncode == 0 else None


@settings
class Source(Settings):
    """A file of the user's that a run depended on: a module, or a file that a setting names."""

    path: str
    """Where it was."""
    sha256: str
    """The hash of its content."""
    part: str | None = None
    """The config key of the part that uses it, such as `env`, if that is known."""


@settings
class Manifest(Settings):
    """The only record of a run's settings."""

    format: int = FORMAT_VERSION
    first_format: int | None = None
    """The format under which the run began, if it was resumed under a later one."""
    command: str
    """The choice of `command=` that made the run."""
    status: Status = "running"
    """`incomplete` means that every episode was played, but some ended in an error."""
    error: str | None = None
    """Why the run failed."""
    config: dict[str, Any]
    """The resolved settings, from which `settings.from_config` rebuilds the job."""
    fingerprint: str
    """A hash of the settings that decide the rows, and of the agent's files."""
    unkeyed_fingerprint: str | None = dataclasses.field(default=None, repr=False, compare=False)
    """Format 1's fingerprint of a job with secrets. It could give them away, so is never saved."""
    secrets_digest: str | None = None
    """Tells runs with different secrets apart, and says nothing without the user's private key."""
    overrides: tuple[str, ...] = ()
    """The command line that gave them, if one did."""
    sweep: str | None = None
    """The name of the sweep's folder, if the run is part of one."""
    names: dict[str, str] = Field(default_factory=dict)
    """Short names of the parts, by config key: `{"agent": "hsd3", "env": "WalkerHurdles"}`."""
    files: dict[str, dict[str, str]] = Field(default_factory=dict)
    """The `path` and `sha256` of each file that the agent read, by role, such as `checkpoint`."""
    training: dict[str, Any] = Field(default_factory=dict)
    """The settings that the checkpoint says it was trained with."""
    learner: str | None = None
    """The algorithm that another library's files say trained the agent."""
    reward_terms: dict[str, str] | None = None
    """The settings that such files say made its reward in training; empty for the task's own."""
    selected_on_test: bool = False
    """Whether the agent is chosen as the best on suite routes that the run plays."""
    modules: dict[str, Source] = Field(default_factory=dict)
    """The user's modules that the run loaded, by name."""
    inputs: dict[str, Source] = Field(default_factory=dict)
    """The files that settings of the user's code name, by dotted key."""
    simulators: tuple[str, ...] = ()
    """The packages, among `versions`, that the environment is made of."""
    audit: dict[str, Any] | None = None
    """What came of playing some episodes again alone, for a job that runs the user's code."""
    details: dict[str, dict[str, Annotated[list[float], Field(min_length=1)]]] = Field(
        default_factory=dict
    )
    """What the agent's files say that reports show, such as MULTIPOLAR's `source_weights`."""
    labels: dict[str, Literal["text", "number"]] = Field(default_factory=dict)
    """The columns that the environment's cases give the rows."""
    groups: tuple[str, ...] = ()
    """Those by which results are broken down."""
    planned: int = 0
    """The number of episodes that the run set out to play."""
    device: str | None = None
    """The device that `device` resolved to."""
    num_envs: int | None = None
    """The batch size that `num_envs` resolved to."""
    started: str = Field(
        default_factory=lambda: datetime.now(UTC).isoformat(timespec="milliseconds")
    )
    versions: dict[str, str] = Field(default_factory=installed_versions)
    machine: str = Field(default_factory=platform.platform)
    commit: str | None = Field(default_factory=_commit)
    """The commit of the repository that the command was run in."""
    dirty: bool | None = Field(default_factory=_is_dirty)
    """Whether its tracked files differed from that commit."""

    earlier: tuple[dict[str, str | None], ...] = ()
    """The `surroundings` of earlier stretches of a resumed run, where they were other."""

    def __post_init__(self) -> None:
        if any(not {"path", "sha256"} <= file.keys() for file in self.files.values()):
            raise UserError("each of its files needs a path and a sha256")
        for key in _KINDS.keys() & self.config.keys():
            if not isinstance(self.config[key], _KINDS[key]):
                raise UserError(f"config.{key} has the wrong type")

    @property
    def text_columns(self) -> list[str]:
        """The label columns that are read as text, even where they look like numbers."""
        return [name for name, kind in self.labels.items() if kind == "text"]

    def surroundings(self) -> dict[str, str | None]:
        """What may change a result besides the settings and the agent's files."""
        commit = self.commit and self.commit[:12] + " (dirty)" * bool(self.dirty)
        return {**self.versions, "device": self.device, "machine": self.machine, "commit": commit}

    def changes_since(self, before: "Manifest") -> list[str]:
        """Describe each of the `surroundings` that differs from those of an earlier run."""
        now = self.surroundings()
        changed = {name: was for name, was in before.surroundings().items() if was != now.get(name)}
        return [f"{name} was {was}, and is now {now.get(name)}" for name, was in changed.items()]

    def write(self, folder: Path) -> None:
        """Save the manifest in a run folder, with every secret hidden."""
        fields = dataclasses.asdict(self)
        del fields["unkeyed_fingerprint"]
        write_json(folder / NAME, without_secrets(fields))

    @staticmethod
    def read(folder: Path) -> "Manifest":
        """Load the manifest of a run folder, of this format or an earlier one."""
        path = folder / NAME
        fields = read_json(path, "manifest")
        version = fields.get("format")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UserError(f"'{path}' has the newer format {version}; upgrade hrleval")
        try:
            return Manifest(**fields)
        except pydantic.ValidationError as error:
            raise UserError(f"'{path}' is damaged: {describe_invalid(error)}") from error


def fingerprint(identity: Mapping[str, Any]) -> str:
    """Return a short hash of plain data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def describe_files(files: Mapping[str, Path]) -> dict[str, dict[str, str]]:
    """Return the absolute `path` and the `sha256` of each file, by role."""
    return {
        role: {"path": str(path.expanduser().resolve()), "sha256": sha256(path.expanduser())}
        for role, path in files.items()
    }
