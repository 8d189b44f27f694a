"""The acting half of each SB3 policy, put together from the names of its weights."""

from functools import partial
from typing import Any

import torch
from gymnasium import Space, spaces
from torch import Tensor
from torch.nn import functional

from hrleval.agents.layers import ACTIVATIONS, Layer, Lstm, Weights, chain, flatten
from hrleval.agents.rebuilt import RebuiltPolicy
from hrleval.agents.sb3.archive import Archive
from hrleval.agents.stages import is_image
from hrleval.nn.networks import linear

SAC_LOG_STD_RANGE = (-20, 2)

_EXTRACTORS = ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
_NOT_FOR_ACTING = (
    "actor_target.",
    "critic.",
    "critic_target.",
    "features_extractor.",
    "lstm_critic.",
    "mlp_extractor.value_net.",
    "q_net_target.",
    "quantile_net_target.",
    "value_net.",
    "vf_features_extractor.",
)


def rebuild(archive: Archive, device: str, num_slots: int) -> RebuiltPolicy:
    """The archive's policy. Any weight that has no known part in it is a reason to refuse."""
    builder = _Builder(archive, device, num_slots)
    policy: RebuiltPolicy = getattr(builder, archive.family)()
    for name in builder.weights.unused:
        if not name.startswith(_NOT_FOR_ACTING):
            raise archive.refusal(f"its policy has the unknown weight '{name}'")
    return policy


class _Builder:
    """Builds the `RebuiltPolicy` of an archive. Each `Family` has a method of its own name."""

    def __init__(self, archive: Archive, device: str, num_slots: int) -> None:
        self._archive, self._options = archive, archive.policy_kwargs
        self._named("features_extractor_class", "stable_baselines3.common", _EXTRACTORS)
        activation = self._named("activation_fn", "torch.nn", tuple(ACTIVATIONS))
        default = "Tanh" if archive.family == "actor_critic" else "ReLU"
        self._activation = ACTIVATIONS[activation or default]
        self.weights, self._num_slots = Weights(archive.weights(), device), num_slots

    def actor_critic(self) -> RebuiltPolicy:
        weights = self.weights
        own = "pi_features_extractor"
        # SB3 before 1.8 could share its first layers with the critic.
        shared, rest = (weights.numbered(f"mlp_extractor.{n}_net") for n in ("shared", "policy"))
        return RebuiltPolicy(
            features=self._features(own if weights.has(own) else "features_extractor"),
            recurrent=self._lstm() if weights.has("lstm_actor") else None,
            hidden=self._hidden(shared + rest),
            head=weights.linear("action_net"),
            squashed=bool(self._options.get("squash_output")),
            **(self._noise("log_std") if weights.has("log_std") else {}),
        )

    def sac(self) -> RebuiltPolicy:
        weights = self.weights
        if weights.has("actor.mu.0"):
            bound = self._options.get("clip_mean", 2.0)
            head = chain([weights.linear("actor.mu.0"), lambda mean: mean.clamp(-bound, bound)])
        else:
            head = weights.linear("actor.mu")
        return RebuiltPolicy(
            features=self._features("actor.features_extractor"),
            hidden=self._hidden(weights.numbered("actor.latent_pi")),
            head=head,
            squashed=True,
            **self._noise("actor.log_std"),
        )

    def td3(self) -> RebuiltPolicy:
        *hidden, last = self.weights.numbered("actor.mu")
        features = self._features("actor.features_extractor")
        return RebuiltPolicy(
            features, self._hidden(hidden), self.weights.linear(last), squashed=True
        )

    def dqn(self) -> RebuiltPolicy:
        *hidden, last = self.weights.numbered("q_net.q_net")
        features = self._features("q_net.features_extractor")
        return RebuiltPolicy(features, self._hidden(hidden), self.weights.linear(last))

    def qrdqn(self) -> RebuiltPolicy:
        *hidden, last = self.weights.numbered("quantile_net.quantile_net")
        actions = spaces.flatdim(self._archive.action_space)
        # An action's value is the mean of its quantiles, which is linear in their weights.
        weight, bias = (
            self.weights.take(f"{last}.{name}").unflatten(0, (-1, actions)).mean(dim=0)
            for name in ("weight", "bias")
        )
        features = self._features("quantile_net.features_extractor")
        return RebuiltPolicy(features, self._hidden(hidden), linear(weight, bias))

    def ars(self) -> RebuiltPolicy:
        *hidden, last = self.weights.numbered("action_net") or ["action_net"]
        is_linear = self._archive.policy_class == "ARSLinearPolicy"
        return RebuiltPolicy(
            features=self._features("features_extractor"),
            hidden=self._hidden(hidden),
            head=self.weights.linear(last),
            squashed=bool(self._options.get("squash_output", not is_linear)),
        )

    def _named(self, option: str, package: str, known: tuple[str, ...]) -> str | None:
        """The name of the class in a policy argument, which the zip holds as printed text."""
        if option not in self._options:
            return None
        path = str(self._options[option]).removeprefix("<class '").removesuffix("'>")
        name = path.rpartition(".")[2]
        if not path.startswith(f"{package}.") or name not in known:
            raise self._archive.refusal(f"its {option} is {path}")
        return name

    def _features(self, module: str) -> Layer:
        normalize_images = self._options.get("normalize_images", True)
        return _extractor(self.weights, module, self._archive.observation_space, normalize_images)

    def _hidden(self, modules: list[str]) -> Layer:
        return self.weights.hidden_layers(modules, self._activation)

    def _lstm(self) -> Lstm:
        for key, value in (self._options.get("lstm_kwargs") or {}).items():
            if value and key not in ("bias", "dropout"):
                raise self._archive.refusal(f"its LSTM has {key}={value}")
        return Lstm(self.weights, "lstm_actor", self._num_slots)

    def _noise(self, name: str) -> dict[str, Any]:
        """The policy's field for a log standard deviation: a layer, a vector or gSDE's matrix."""
        if self.weights.has(f"{name}.weight"):
            low, high = SAC_LOG_STD_RANGE
            clamp = partial(torch.clamp, min=low, max=high)
            return {"log_std": chain([self.weights.linear(name), clamp])}
        log_std = self.weights.take(name)
        if log_std.ndim == 1:
            return {"log_std": lambda latent: log_std.expand(len(latent), -1)}
        if self._options.get("use_expln"):
            return {"sde_std": torch.where(log_std > 0, log_std.log1p() + 1, log_std.exp())}
        return {"sde_std": log_std.exp()}


def _extractor(weights: Weights, module: str, space: Space[Any], normalize_images: bool) -> Layer:
    """`FlattenExtractor`, `NatureCNN` or `CombinedExtractor`, whichever the weights show."""
    if isinstance(space, spaces.Dict):
        parts = {
            key: _extractor(weights, f"{module}.extractors.{key}", part, normalize_images)
            for key, part in space.items()
        }
        return lambda inputs: torch.cat([part(inputs[key]) for key, part in parts.items()], dim=1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = [space.n] if isinstance(space, spaces.Discrete) else space.nvec.flat
        return partial(_one_hot, [int(size) for size in sizes])
    scale: Layer = (lambda x: x / 255.0) if normalize_images and is_image(space) else Tensor.float
    if not weights.has(f"{module}.cnn"):
        return chain([scale, flatten])
    convolutions = weights.nature_cnn([f"{module}.cnn.{i}" for i in (0, 2, 4)], torch.relu_)
    return chain([scale, convolutions, weights.linear(f"{module}.linear.0"), torch.relu_])


def _one_hot(sizes: list[int], values: Tensor) -> Tensor:
    columns = flatten(values).long().unbind(dim=1)
    return torch.cat(list(map(functional.one_hot, columns, sizes)), dim=1).float()
