"""What a checkpoint says about its policy, in terms that are the same for every library."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from hrleval.agents.normalization import Statistics
from hrleval.errors import UserError, unknown
from hrleval.io.files import check_size
from hrleval.io.pickles import to_array
from hrleval.protocols import Provenance
from hrleval.trees import Array

MAX_MEGABYTES = 2048

Output: TypeAlias = Literal["linear", "tanh", "softsign", "beta"]

_ACTIVATIONS = {
    "celu": "CELU",
    "crelu": "CELU",
    "elu": "ELU",
    "gelu": "GELU",
    "gelutanh": "GELUTanh",
    "identity": "Identity",
    "leakyrelu": "LeakyReLU",
    "lrelu": "LeakyReLU",
    "mish": "Mish",
    "relu": "ReLU",
    "relu6": "ReLU6",
    "selu": "SELU",
    "sigmoid": "Sigmoid",
    "silu": "SiLU",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "swish": "SiLU",
    "tanh": "Tanh",
}
"""The libraries' spellings of each name in `layers.ACTIVATIONS`."""


@dataclass(frozen=True)
class PolicyNoise:
    """Where the standard deviations of a Gaussian policy come from."""

    source: str
    """The name of a vector, or of a linear layer on the last hidden layer."""
    form: Literal["log", "plain", "softplus", "tanh"]
    """What its values are: logarithms, the deviations themselves, or either before a function.

    With `softplus` the deviation is `softplus(value) + 0.001`. With `tanh` its logarithm is
    `tanh(value)`, stretched over `log_range`.
    """
    log_range: tuple[float, float] = (-np.inf, np.inf)
    """The bounds of the logarithm."""


@dataclass(frozen=True, kw_only=True)
class Actor:
    """A policy as plain data: its weights, and the part that each plays. `None` means not said.

    An observation is normalised, then passes the convolutions, the recurrent cells, the hidden
    layers and the head. For continuous actions, the mean is `offset + gain * output(head)`.
    """

    weights: Mapping[str, Array]
    """Under torch's names and in its shapes: `NAME.weight` (outputs, inputs) and `NAME.bias`."""
    hidden: Sequence[str]
    """The hidden linear layers, in order."""
    head: str
    """The last linear layer."""
    activations: Sequence[str] | None
    """The function after each hidden layer. Convolutions use the first."""
    usual_activation: str | None = None
    """Its trainer's own choice, to name in asking for the activation. It is never assumed."""
    convolutions: Sequence[str] = ()
    """The three layers of DQN's network for a stack of Atari frames."""
    recurrent: str | None = None
    """An `nn.LSTM` or an `nn.GRU`."""
    layer_norms: Sequence[str] = ()
    """The layer normalisation after each activation, if there are any."""

    actions: Literal["continuous", "logits", "values"] | None = "continuous"
    """What the head gives. If it is not said, the environment's actions decide."""
    output: Output | None = "linear"
    """The function on the head. With `beta`, the head holds both parameters of a distribution."""
    gain: float = 1.0
    offset: float = 0.0
    noise: PolicyNoise | None = None
    span: tuple[Any, Any] | None = None
    """The lowest and highest action, if tanh squashes the mean and its noise onto them."""
    is_unscaled: bool = False
    """Whether it acts in [-1, 1], and leaves any scaling to code that the files do not describe."""
    clip_mean: bool = False
    """Whether the mean is clipped to the environment's bounds, before any noise."""
    clip: Literal["always", "samples", "never"] = "never"
    """Which actions are clipped to those bounds in the end."""
    limit: float | None = None
    """The magnitude to which its trainer clipped actions, whatever the environment's bounds."""

    statistics: Statistics = field(default_factory=dict)
    """The normaliser that the checkpoint holds."""
    normalizer_question: str | None = None
    """Why, and how, the user must say whether and by what observations were normalised."""
    normalizer_options: Mapping[str, float] = field(default_factory=dict)
    """Its trainer's `epsilon` and `clip`, for statistics that were saved apart without them."""
    observation_keys: Sequence[str] | None = None
    """The entries of a dict observation that it reads, in order."""

    provenance: Provenance = field(default_factory=Provenance)
    """Its labels, and the environment that it was trained on."""

    @property
    def inputs(self) -> int:
        """The size of the observation or, with convolutions, its number of frames."""
        if self.recurrent:
            return self.weights[f"{self.recurrent}.weight_ih_l0"].shape[1]
        first = [*self.convolutions, *self.hidden, self.head][0]
        return self.weights[f"{first}.weight"].shape[1]

    @property
    def outputs(self) -> int:
        """The number of continuous actions, or of logits."""
        return len(self.weights[f"{self.head}.weight"]) // (2 if self.output == "beta" else 1)

    def check(self, path: Path) -> None:
        """Refuse weights that have no part, do not fit each other, or are not finite."""
        layers = [*self.hidden, self.head]
        parts = {*layers, *self.convolutions, *self.layer_norms, self.recurrent}
        parts |= {self.noise.source} if self.noise else set()
        for name in self.weights:
            if name not in parts and name.rpartition(".")[0] not in parts:
                raise refusal(path, f"its policy has the unknown weight '{name}'")
        for first, second in itertools.pairwise(layers):
            given, taken = (self.weights[f"{name}.weight"].shape for name in (first, second))
            if given[:1] != taken[1:]:
                raise refusal(path, f"its layer '{second}' does not follow '{first}'")
        size = sum(4 * weight.size for weight in self.weights.values())
        check_size(f"the policy in '{path}'", size, MAX_MEGABYTES)
        for name, weight in self.weights.items():
            if not np.isfinite(weight).all():
                raise UserError(f"weight '{name}' in '{path}' is not finite; training diverged")


def refusal(path: Path, reason: str) -> UserError:
    """Return the error for a policy that cannot be rebuilt, with the way out."""
    return UserError(
        f"cannot rebuild '{path}' faithfully: {reason}. "
        "Export the policy, or wrap it in a function, for agent=external"
    )


def activation_named(name: str) -> str:
    """Return the key in `layers.ACTIVATIONS` for any library's spelling of an activation."""
    plain = name.lower().replace("_", "")
    if plain not in _ACTIVATIONS:
        raise unknown("activation", name, _ACTIVATIONS)
    return _ACTIVATIONS[plain]


def arrays_of(state: Mapping[str, Any], leave_out: tuple[str, ...] = ()) -> dict[str, Array]:
    """Return a saved state dictionary as arrays, without the names that start with `leave_out`."""
    named = {name.replace("_orig_mod.", ""): value for name, value in state.items()}  # Compiled.
    return {name: to_array(v) for name, v in named.items() if not name.startswith(leave_out)}


def numbered(weights: Mapping[str, Array], prefix: str, start: int = 0, step: int = 2) -> list[str]:
    """Return the layers `PREFIX0`, `PREFIX2`, ..., which in torch alternate with activations."""
    names = (f"{prefix}{position}" for position in itertools.count(start, step))
    return list(itertools.takewhile(lambda name: f"{name}.weight" in weights, names))


def split_head(weights: dict[str, Array], head: str) -> str:
    """Move the second half of a head, a Gaussian's deviations, to a layer; return its name."""
    for part in ("weight", "bias"):
        weights[f"{head}.{part}"], weights[f"noise.{part}"] = np.split(weights[f"{head}.{part}"], 2)
    return "noise"


def check_widths(
    weights: Mapping[str, Array], hidden: Sequence[str], widths: Sequence[int], config: Path | None
) -> None:
    """Refuse a config that describes another network, since its activation may be another too."""
    found = [len(weights[f"{name}.weight"]) for name in hidden]
    fits = len(found) == len(widths) and all(
        w in (n, -1) for n, w in zip(found, widths, strict=True)
    )
    if widths and not fits:
        raise UserError(
            f"config '{config}' describes hidden layers {list(widths)!s:.80}, but the checkpoint "
            f"has {found}; set agent.config to the run's own file, or to none"
        )
