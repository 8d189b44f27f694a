"""Our checkpoint: one safetensors file whose metadata says how to rebuild and label the agent."""

import json
import zipfile
from abc import ABC
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import gymnasium
import pydantic
import safetensors

from hrleval.errors import UserError
from hrleval.io.files import check_size, require_file, write_whole
from hrleval.io.pickles import check_archive, reading
from hrleval.protocols import AgentSettings, Provenance
from hrleval.settings import Index, Settings, choice_name, chosen, describe_invalid, settings

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1
SUFFIX = ".safetensors"
MAX_HEADER_MEGABYTES = 16
MAX_TORCH_MEGABYTES = 2048
PRETRAINED = Path(__file__).parent / "pretrained"


@settings
class Header(Settings):
    """What a checkpoint says of itself. It is stored as JSON under the metadata key `hrleval`."""

    format: int = FORMAT_VERSION
    method: str
    """Which agent reads this file."""
    env: str
    """The environment that it was trained on."""
    train_seed: Index
    """The seed of the training run."""
    train_step: Index
    """Environment steps of training, all stages together."""
    architecture: dict[str, Any]
    """Networks and preprocessing, in the method's own terms."""
    training: dict[str, Any]
    """The settings that it was trained with."""
    selected_on: tuple[str, ...] = ()
    """Short hashes of the suite routes on which it was chosen as the best, if it was."""


def by_name(given: Any) -> Any:
    """Turn the name of a shipped checkpoint into its path, unless a file of the user's has it."""
    named = {path.stem: path for path in all_shipped()}
    return named[str(given)] if str(given) in named and not Path(given).exists() else given


Checkpoint = Annotated[Path | None, pydantic.BeforeValidator(by_name)]
"""A file, or the name of a shipped one as `command=list` shows it."""


@settings
class Checkpointed(AgentSettings, ABC):
    """The base of the settings of a method that plays one of hrleval's checkpoints."""

    method: ClassVar[str]

    checkpoint: Checkpoint = None
    """A file, or a shipped checkpoint's name; by default the one shipped for the environment."""

    def checkpoint_for(self, env_name: str) -> Path:
        """The file to play on this environment: the user's, or else the shipped one."""
        if self.checkpoint is None:
            return shipped(self.method, env_name)
        return require_file(self.checkpoint)

    def provenance(self, env_name: str) -> Provenance:
        """The checkpoint, with the labels in its header."""
        return provenance(self.method, {"checkpoint": self.checkpoint_for(env_name)})


def all_shipped() -> list[Path]:
    """Every checkpoint that comes with the package."""
    return sorted(PRETRAINED.glob(f"*{SUFFIX}"))


def was_shipped(recorded: Path) -> bool:
    """Whether a recorded path leads into the checkpoints of any installation of hrleval."""
    return recorded.parts[-3:-1] == PRETRAINED.parts[-2:]


def shipped(method: str, env_name: str, *shortcuts: str) -> Path:
    """The checkpoint that comes with the package for this method and environment.

    If there is none, the error gives the command that trains one, with `shortcuts` at its end.
    """
    path = PRETRAINED / f"{method}-{env_name}{SUFFIX}"
    if not path.is_file():
        command = ["hrleval command=train", f"agent={method}", _choice_of(env_name), *shortcuts]
        raise UserError(
            f"no {method} checkpoint ships for {env_name or 'this environment'}; "
            f"give agent.checkpoint=PATH, or train one:\n  {' '.join(command)}"
        )
    return path


def _choice_of(env_name: str) -> str:
    """The overrides that choose the environment of this name."""
    own = gymnasium.registry.get(f"hrleval/{env_name}-v0")
    if own is None:
        return f"env=gym env.id={env_name}" if env_name in gymnasium.registry else "env=..."
    choice = choice_name("env", own.kwargs)
    overrides = [f"env={choice}"]
    if "robot" in own.kwargs and own.kwargs["robot"] != chosen("env", choice).robot:
        overrides.append(f"env.robot={own.kwargs['robot']}")
    if "task" in own.kwargs:
        overrides.append(f"env.task={own.kwargs['task']}")
    return " ".join(overrides)


def save(path: Path, header: Header, tensors: Mapping[str, "Tensor"]) -> None:
    """Write a checkpoint, replacing any earlier one only once the new one is whole."""
    from safetensors.torch import save as serialise

    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    fields = dict(vars(header))
    if not header.selected_on:  # Versions that do not know the field can then read the file.
        del fields["selected_on"]
    write_whole(path, serialise(plain, {"hrleval": json.dumps(fields)}))


def is_safetensors(path: Path) -> bool:
    """Whether a file starts as safetensors do, with a length and then JSON, whatever its name."""
    with require_file(path).open("rb") as file:
        return file.read(10)[8:] == b'{"'


def read_header(path: Path, method: str | None = None) -> Header:
    """Read a checkpoint's header without loading its weights or torch.

    If `method` is given, a checkpoint of any other method is refused.
    """
    try:
        with safetensors.safe_open(require_file(path), "numpy") as file:
            text = (file.metadata() or {}).get("hrleval")
    except safetensors.SafetensorError as error:
        raise UserError(f"checkpoint '{path}' is cut short or not safetensors: {error}") from error
    if text is None:
        raise UserError(f"checkpoint '{path}' was not written by hrleval: it has no header")
    check_size(f"the header of '{path}'", len(text), MAX_HEADER_MEGABYTES)
    try:
        fields = json.loads(text)
        header = Header(**fields) if fields["format"] <= FORMAT_VERSION else None
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise UserError(f"checkpoint '{path}' has a damaged header") from error
    if header is None:
        raise UserError(f"checkpoint '{path}' has the newer format {fields['format']}; upgrade")
    if method not in (None, header.method):
        raise UserError(f"checkpoint '{path}' is for agent={header.method}, not agent={method}")
    return header


def provenance(method: str, files: Mapping[str, Path]) -> Provenance:
    """The labels in the header of `files["checkpoint"]`. Another program's file has none."""
    if not is_safetensors(files["checkpoint"]):
        return Provenance(method, files=files)
    header = read_header(files["checkpoint"], method)
    return Provenance(method, header.train_seed, header.train_step, files)


@contextmanager
def expecting(path: Path, what: str) -> Iterator[None]:
    """Turn any error in this block into a `UserError` saying that `path` is not `what`.

    Use it while building an agent from a file's content, where a missing key or a wrong shape is
    the file's fault.
    """
    try:
        yield
    except (LookupError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        said = str(error).partition("\n")[0]
        said = describe_invalid(error) if isinstance(error, pydantic.ValidationError) else said
        cause = f"it has no {said}" if isinstance(error, KeyError) else said
        raise UserError(f"checkpoint '{path}' is not {what}: {cause}") from error


def read_tensors(path: Path) -> dict[str, "Tensor"]:
    """All of a checkpoint's tensors by name, on the CPU."""
    from safetensors.torch import load_file

    return load_file(require_file(path))


def under(tensors: Mapping[str, "Tensor"], prefix: str) -> dict[str, "Tensor"]:
    """The tensors whose names start with `prefix` and a dot, under the rest of their names."""
    start = f"{prefix}."
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}


def check_torch_file(path: Path) -> None:
    """Refuse a torch archive that would unpack to more than the limit; torch itself has none."""
    if zipfile.is_zipfile(path := require_file(path)):
        with reading(path, "checkpoint"), zipfile.ZipFile(path) as archive:
            check_archive(f"checkpoint '{path}'", archive.infolist(), MAX_TORCH_MEGABYTES)


def read_torch_file(path: Path) -> dict[str, Any]:
    """Load a dictionary that `torch.save` wrote, without running any code from it."""
    import torch

    path = require_file(path)
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged archive or pickle can raise almost anything.
        raise UserError(
            f"checkpoint '{path}' is neither hrleval's nor a whole torch file of plain weights"
        ) from error
    if not isinstance(content, dict):
        raise UserError(f"checkpoint '{path}' holds a {type(content).__name__}, not named weights")
    return content
