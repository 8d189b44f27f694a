"""The zip that `model.save` writes: what its `data` says, and its weights."""

import base64
import io
import json
import pickle
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from gymnasium import Space, spaces

from hrleval.agents.sb3.reading import class_name, to_space
from hrleval.errors import UserError
from hrleval.io.files import check_size, require_file
from hrleval.io.pickles import check_archive, load_inert, reading, to_array

if TYPE_CHECKING:
    from torch import Tensor

MEGABYTE_LIMITS = {"data": 256, "policy.pth": 2048}
"""The members that are read, and how large each may be once unpacked."""

Family = Literal["actor_critic", "sac", "td3", "dqn", "qrdqn", "ars"]

_FAMILIES: dict[str, Family] = {
    "stable_baselines3.common.policies": "actor_critic",
    "sb3_contrib.common.recurrent.policies": "actor_critic",
    "stable_baselines3.sac.policies": "sac",
    "sb3_contrib.tqc.policies": "sac",
    "stable_baselines3.td3.policies": "td3",
    "stable_baselines3.dqn.policies": "dqn",
    "sb3_contrib.qrdqn.policies": "qrdqn",
    "sb3_contrib.ars.policies": "ars",
}
_TENSORFLOW_MEMBER = "parameter_list"


def recognises(path: Path) -> bool:
    """Whether this is a zip saved by Stable-Baselines, from its list of members alone."""
    try:
        with zipfile.ZipFile(path.expanduser()) as archive:
            members = set(archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False
    return "data" in members and not members.isdisjoint({"policy.pth", _TENSORFLOW_MEMBER})


class Archive:
    """A saved model. Only `weights` loads torch."""

    def __init__(self, path: Path) -> None:
        # SB3's own `load` takes the name without its suffix.
        suffixed = Path(f"{path}.zip").expanduser()
        self.path = require_file(suffixed if suffixed.is_file() and not path.is_file() else path)
        if self.path.suffix == ".pkl" and not zipfile.is_zipfile(self.path):
            raise self.refusal("it is a .pkl, as TensorFlow-era Stable Baselines saved its agents")
        if not zipfile.is_zipfile(self.path):
            raise UserError(
                f"checkpoint '{self.path}' is damaged or of another kind: it is not a whole zip. "
                "Copy it again, or leave out agent= to go by what the file holds"
            )
        with reading(self.path, "checkpoint"):
            self.data: dict[str, Any] = json.loads(self._member("data"))
            self.policy_class = class_name(self._pickled("policy_class"))
            self.family = self._family()
            self.policy_kwargs: dict[str, Any] = dict(self.data.get("policy_kwargs") or {})
            self.observation_space = to_space(load_inert(self._pickled("observation_space")))
            self.action_space = to_space(load_inert(self._pickled("action_space")))
            self.steps = int(self.data["num_timesteps"])
        seed = self.data.get("seed")
        self.seed = seed if isinstance(seed, int) and seed >= 0 else None

    def refusal(self, reason: str) -> UserError:
        return UserError(
            f"cannot rebuild '{self.path}' faithfully: {reason}. "
            "Export the policy, or wrap it in a function, for agent=external"
        )

    def weights(self) -> dict[str, "Tensor"]:
        import torch

        what = f"'policy.pth' in '{self.path}'"
        limit = MEGABYTE_LIMITS["policy.pth"]
        with reading(self.path, "checkpoint"):
            content = self._member("policy.pth")
            if content.startswith(b"PK"):
                check_archive(what, zipfile.ZipFile(io.BytesIO(content)).infolist(), limit)
            try:
                tensors = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
            except pickle.UnpicklingError as error:
                raise UserError(f"{what} holds more than weights, so it is not loaded") from error
            check_size(what, sum(4 * tensor.numel() for tensor in tensors.values()), limit)
            return {name: tensor.float() for name, tensor in tensors.items()}

    def has_weights_of(self, other: Path) -> bool:
        """Whether that zip holds this very policy, by the checksums that zips keep."""
        try:
            with zipfile.ZipFile(self.path) as ours, zipfile.ZipFile(other) as theirs:
                return ours.getinfo("policy.pth").CRC == theirs.getinfo("policy.pth").CRC
        except (OSError, KeyError, zipfile.BadZipFile):
            return False

    def was_normalised(self) -> bool | None:
        """What the last observations of training say about `VecNormalize`; `None` if nothing."""
        trained = bool(self.data.get("_last_obs"))
        has_original = bool(self.data.get("_last_original_obs"))
        if self.family in ("actor_critic", "ars"):
            return has_original if has_original or trained else None
        if not (trained and has_original):
            return None
        # Off-policy algorithms keep an "original" observation with or without a normaliser.
        with reading(self.path, "checkpoint"):
            seen, raw = (load_inert(self._pickled(k)) for k in ("_last_obs", "_last_original_obs"))
            return _looks_normalised(self.observation_space, seen, raw) or None

    def _member(self, name: str) -> bytes:
        with zipfile.ZipFile(self.path) as archive:
            members = archive.namelist()
            if _TENSORFLOW_MEMBER in members:
                raise self.refusal("it was saved by TensorFlow-era Stable Baselines")
            if missing := [member for member in MEGABYTE_LIMITS if member not in members]:
                raise UserError(
                    f"checkpoint '{self.path}' has no '{missing[0]}' at its top level; "
                    "give the zip as SB3's model.save wrote it"
                )
            entry = archive.getinfo(name)
            check_archive(f"'{name}' in '{self.path}'", [entry], MEGABYTE_LIMITS[name])
            with archive.open(name) as member:
                return member.read(entry.file_size)

    def _pickled(self, key: str) -> bytes:
        return base64.b64decode(self.data[key][":serialized:"])

    def _family(self) -> Family:
        module = self.data["policy_class"]["__module__"]
        if module not in _FAMILIES:
            raise self.refusal(f"its policy is {module}.{self.policy_class}")
        return _FAMILIES[module]


def _looks_normalised(space: Space[Any], seen: Any, raw: Any) -> bool:
    """Whether the policy saw another type than the environment gave, or values out of bounds."""
    if isinstance(space, spaces.Dict):
        return any(_looks_normalised(part, seen[key], raw[key]) for key, part in space.items())
    if not isinstance(space, spaces.Box):
        return False
    seen, raw = to_array(seen), to_array(raw)
    if seen.dtype != raw.dtype or seen.shape != raw.shape:
        return seen.dtype != raw.dtype
    seen_fits, raw_fits = (np.all((space.low <= x) & (x <= space.high)) for x in (seen, raw))
    return bool(raw_fits and not seen_fits)
