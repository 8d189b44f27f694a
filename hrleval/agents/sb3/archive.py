"""The zip that `model.save` writes: what its `data` says, its weights and its optimiser's state."""

import base64
import io
import json
import pickle
import pickletools
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from gymnasium import Space, spaces

from hrleval.errors import UserError
from hrleval.io.files import check_size, require_file
from hrleval.io.pickles import StandIn, check_archive, load_inert, reading, to_array
from hrleval.trees import Array, Tree

if TYPE_CHECKING:
    from torch import Tensor

_OPTIMIZERS = ("policy.optimizer.pth", "actor.optimizer.pth")

MEGABYTE_LIMITS = {"data": 256, "policy.pth": 2048, **dict.fromkeys(_OPTIMIZERS, 4096)}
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
_ON_POLICY = {"clip_range": "ppo", "cg_max_steps": "trpo", "normalize_advantage": "a2c"}
"""The algorithms that share a policy class, each by a setting that no later one has."""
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
    """A saved model. Torch is imported only to read its tensors."""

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
            self.policy_class = _class_name(self._pickled("policy_class"))
            self.family = self._family()
            self.policy_kwargs: dict[str, Any] = dict(self.data.get("policy_kwargs") or {})
            self.observation_space = _to_space(load_inert(self._pickled("observation_space")))
            self.action_space = _to_space(load_inert(self._pickled("action_space")))
            self.steps = int(self.data["num_timesteps"])
        seed = self.data.get("seed")
        self.seed = seed if isinstance(seed, int) and seed >= 0 else None

    @property
    def learner(self) -> str | None:
        """The algorithm, which SB3 does not save by name, but which the saved settings show."""
        data = self.data
        if self.family == "actor_critic":
            return next((name for key, name in _ON_POLICY.items() if key in data), None)
        if self.family == "sac" and "top_quantiles_to_drop_per_net" in data:
            return "tqc"
        # SB3's DDPG is its TD3 with these two settings fixed.
        is_ddpg = data.get("policy_delay") == 1 and data.get("target_noise_clip") == 0
        return "ddpg" if is_ddpg else self.family

    def refusal(self, reason: str) -> UserError:
        """The error for a model that cannot be rebuilt, with the way out."""
        return UserError(
            f"cannot rebuild '{self.path}' faithfully: {reason}. "
            "Export the policy, or wrap it in a function, for agent=external"
        )

    def weights(self) -> dict[str, "Tensor"]:
        """The policy's state dictionary, as float32 on the CPU."""
        what = f"'policy.pth' in '{self.path}'"
        limit = MEGABYTE_LIMITS["policy.pth"]
        with reading(self.path, "checkpoint"):
            try:
                tensors = self._load_tensors("policy.pth")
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

    def last_observations(self) -> tuple[Tree | None, Tree | None]:
        """SB3's `_last_obs` and `_last_original_obs`, each (envs, *shape) or `None` if absent."""

        def read(key: str) -> Tree | None:
            if not self.data.get(key):
                return None
            saved = load_inert(self._pickled(key))
            if isinstance(saved, dict):
                return {name: to_array(part) for name, part in saved.items()}
            return to_array(saved)

        with reading(self.path, "checkpoint"):
            return read("_last_obs"), read("_last_original_obs")

    def squared_gradients(self) -> list[Array]:
        """Adam's or RMSprop's mean squared gradient of each trained parameter, in their order.

        The list is empty if the optimiser took no step, or its state is not plain tensors.
        """
        with zipfile.ZipFile(self.path) as archive:
            member = next((name for name in _OPTIMIZERS if name in archive.namelist()), None)
        if member is None:
            return []
        with reading(self.path, "checkpoint"):
            try:
                states = self._load_tensors(member).get("state", {}).values()
            except pickle.UnpicklingError:
                return []
            means = [state.get("exp_avg_sq", state.get("square_avg")) for state in states]
            tensors = [mean for mean in means if mean is not None]
            size = sum(4 * tensor.numel() for tensor in tensors)
            check_size(f"'{member}' in '{self.path}'", size, MEGABYTE_LIMITS[member])
            return [tensor.float().numpy() for tensor in tensors]

    def _load_tensors(self, member: str) -> Any:
        import torch

        content = self._member(member)
        if content.startswith(b"PK"):
            entries = zipfile.ZipFile(io.BytesIO(content)).infolist()
            check_archive(f"'{member}' in '{self.path}'", entries, MEGABYTE_LIMITS[member])
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)

    def _member(self, name: str) -> bytes:
        with zipfile.ZipFile(self.path) as archive:
            members = archive.namelist()
            if _TENSORFLOW_MEMBER in members:
                raise self.refusal("it was saved by TensorFlow-era Stable Baselines")
            if missing := [member for member in ("data", "policy.pth") if member not in members]:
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


def _class_name(pickled: bytes) -> str:
    """The name of a class, whether it was pickled by reference or whole."""
    texts = (argument for _, argument, _ in pickletools.genops(pickled) if type(argument) is str)
    words = (word for text in texts for word in text.split())
    return next((w for w in words if w[0].isupper() and w != "ABCMeta"), "unnamed")


def _to_space(saved: StandIn) -> Space[Any]:
    """The Gymnasium space for a stand-in for one of gym's or Gymnasium's."""
    state = saved.state
    match saved.name:
        case "Box":
            low = to_array(state["low"])
            return spaces.Box(low, to_array(state["high"]), dtype=low.dtype.type)
        case "Discrete":
            return spaces.Discrete(int(to_array(state["n"])))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(to_array(state["nvec"]))
        case "MultiBinary":
            sizes = state["n"] if isinstance(state["n"], list | tuple) else [state["n"]]
            return spaces.MultiBinary([int(n) for size in sizes for n in to_array(size).flat])
        case "Dict":
            # As pairs, which keep their order: the policy concatenates its inputs in it.
            return spaces.Dict([(key, _to_space(part)) for key, part in state["spaces"].items()])
    raise TypeError(f"its space {saved.name} is not one of Gymnasium's that SB3 supports")
