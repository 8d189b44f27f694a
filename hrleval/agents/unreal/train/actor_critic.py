"""UNREAL's learner: all actors step together, and every rollout makes one update."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hrleval.agents.unreal.agent import InputBuilder, resampled
from hrleval.agents.unreal.config import UnrealTraining
from hrleval.agents.unreal.networks import REWARD_FRAMES, UnrealNetwork
from hrleval.agents.unreal.train import losses
from hrleval.agents.unreal.train.history import ActorHistory, ActorSteps, Unrolled
from hrleval.nn.devices import torch_seeded
from hrleval.protocols import Episode, Transition
from hrleval.training.learner import Learner, anneal
from hrleval.trees import Array, Tree

_DECODER_DECAY = 2e-4

_RMS_DECAY, _RMS_EPSILON = 0.99, 0.1


class UnrealLearner(Learner):
    """Trains `network` in place. Every slot must be live in every step."""

    def __init__(
        self,
        network: UnrealNetwork,
        config: UnrealTraining,
        classes: Sequence[str],
        generator: torch.Generator,
        device: str = "cpu",
    ) -> None:
        super().__init__()
        self._network = network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self._config, self._generator, self._device = config, generator, device
        adam, weights = config.optimiser == "adam", network.parameters()
        self._optimiser = torch.optim.Adam(weights, fused=True) if adam else RmsProp(weights)
        self._class_weights = self._tensor([config.class_weights.get(c, 1.0) for c in classes])
        self._inputs = InputBuilder(network.architecture, config.num_envs)
        self._history = ActorHistory(config.replay_size // config.num_envs, generator)
        self._state = torch.zeros(config.num_envs, network.state_size, device=device)
        self._first_state = self._state.clone()
        """The actors' states when the rollout began."""
        self._masks: list[Array] = []

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Empty these actors' memories."""
        self._inputs.reset(slots)
        self._state[self._tensor(slots)] = 0

    @torch.no_grad()
    def act(self, slots: Array, observation: Tree) -> Array:
        """Sample an action's index for each actor."""
        self._acted_on = image, context = self._read_inputs(slots, observation)
        with self._autocast():
            self._state = self._network.advance(self._network.encode(image), context, self._state)
        chances = self._network.logits_and_value(self._state)[0].softmax(dim=1).cpu()
        return torch.multinomial(chances, 1, generator=self._generator)[:, 0].numpy()

    def observe(self, slots: Array, action: Array, reward: Array) -> None:
        """Remember the action and its reward, which are inputs of the next step."""
        self._inputs.observe(slots, action, reward)

    def learn(self, transition: Transition, progress: float) -> None:
        """Store the step. At a rollout's end, update on it and on the auxiliary tasks' replay."""
        self._remember(transition)
        config = self._config
        if self._history.added % config.rollout:
            return
        if config.standardise and not self._network.image_shift.any():
            self._network.standardise(self._history.latest(config.rollout).image.flatten(0, 1))
        self._network.train()
        with self._autocast(), self._seeded_dropout():
            terms = self._on_policy(progress) | self._from_replay()
        self._network.eval()
        self._optimiser.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        nn.utils.clip_grad_norm_(self._network.parameters(), config.max_gradient_norm)
        anneal(self._optimiser, config.learning_rate, 0, progress)
        self._optimiser.step()
        self.losses = {f"{name}_loss": term.detach() for name, term in terms.items()}
        self._first_state, self._masks = self._state.clone(), []

    def parts(self) -> dict[str, Any]:
        """The network, its optimiser and the generator. The replay is large and soon refilled."""
        return {"network": self._network, "optimiser": self._optimiser, "draws": self._generator}

    def _remember(self, transition: Transition) -> None:
        image, context = self._acted_on
        next_image, next_context = self._read_inputs(transition.slots, transition.next_observation)
        step = ActorSteps(
            image=image,
            context=context,
            action=self._tensor(transition.action),
            reward=self._tensor(self._inputs.scaled_reward(transition.reward)),
            next_image=next_image,
            next_context=next_context,
            length=self._tensor(transition.length),
            terminated=self._tensor(transition.terminated),
            done=self._tensor(transition.done),
            failed=self._tensor(transition.failed),
        )
        self._history.add(step)
        if self._config.segmentation != "none":
            side = self._config.image_size
            self._masks.append(resampled(transition.info["mask"], side, side))

    def _on_policy(self, progress: float) -> dict[str, Tensor]:
        """The losses of the rollout that has just been played, by name."""
        config = self._config
        run = Unrolled(self._network, self._history.latest(config.rollout), self._first_state)
        logits, value = map(run.learnable, self._network.logits_and_value(run.states))
        target = run.returns(run.steps.reward, self._value, config.discount)
        entropy_weight = config.entropy_weight * (1 - (1 - config.final_entropy_weight) * progress)
        terms = losses.actor_critic(logits, value, run.steps.action, target, entropy_weight)
        if self._masks and not run.steps.failed.all():
            terms["segmentation"] = self._segmentation(run)
        return terms

    def _segmentation(self, run: Unrolled) -> Tensor:
        """The segmentation loss on some of the rollout's frames, plus the decoder's decay."""
        network, config = self._network, self._config
        order = torch.randperm(len(run.states), generator=self._generator)
        rows = order[~run.steps.failed.flatten().cpu()[order]][: config.segmentation_frames]
        logits = network.class_logits(
            network.decoder_features(run.features[rows], run.states[rows])
        )
        mask = self._tensor(np.concatenate(self._masks)[rows.numpy()])
        kernels = [weight for weight in network.decoder.parameters() if weight.ndim > 1]
        decay = 0.5 * _DECODER_DECAY * sum(kernel.square().sum() for kernel in kernels)
        return config.segmentation_weight * (
            losses.segmentation(logits, mask, self._class_weights) + decay
        )

    def _from_replay(self) -> dict[str, Tensor]:
        """The auxiliary tasks' losses, by name. Each begins once the replay has what it needs."""
        config, network, terms = self._config, self._network, {}
        has_runs = self._history.added >= config.replay_steps
        if config.pixel_control and has_runs:
            terms["pixel_control"] = self._pixel_control(self._replayed())
        if config.value_replay and has_runs:
            run = self._replayed()
            target = run.returns(run.steps.reward, self._value, config.discount)
            value = run.learnable(self._value(run.states))
            terms["value_replay"] = config.value_replay_weight * losses.value_replay(value, target)
        if not config.reward_prediction:
            return terms
        if drawn := self._history.reward_samples(config.reward_samples):
            frames, reward = drawn
            features = network.encode(frames.flatten(0, 1)).unflatten(0, (-1, REWARD_FRAMES))
            loss = losses.reward_prediction(network.reward_logits(features), reward)
            terms["reward_prediction"] = config.reward_prediction_weight * loss
        return terms

    def _pixel_control(self, run: Unrolled) -> Tensor:
        config, steps = self._config, run.steps
        # Before the target: autocast keeps a weight's first cast, even one that has no gradient.
        q = run.learnable(self._q(run.states))
        change = losses.pixel_change(steps.image, steps.next_image)
        target = run.returns(change, lambda s: self._q(s).amax(1), config.pixel_control_discount)
        return losses.pixel_control(q, steps.action, target, config.pixel_control_weight)

    def _replayed(self) -> Unrolled:
        config = self._config
        return Unrolled(self._network, self._history.runs(config.replay_runs, config.replay_steps))

    def _value(self, states: Tensor) -> Tensor:
        return self._network.logits_and_value(states)[1]

    def _q(self, states: Tensor) -> Tensor:
        return self._network.control_q(self._network.control_features(states))

    def _read_inputs(self, slots: Array, observation: Tree) -> tuple[Tensor, Tensor]:
        image, context = self._inputs.read(slots, observation)
        return self._tensor(image), self._tensor(context)

    def _tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self._device)

    def _seeded_dropout(self) -> AbstractContextManager[object]:
        """Dropout draws from torch's global generator, so each update seeds that from ours."""
        if not self._config.dropout:
            return nullcontext()
        return torch_seeded(int(torch.randint(2**62, (), generator=self._generator)))

    def _autocast(self) -> torch.autocast:
        kind = torch.device(self._device).type
        return torch.autocast(kind, torch.bfloat16, enabled=self._config.bfloat16)


class RmsProp(torch.optim.Optimizer):
    """The original's RMSProp.

    Unlike torch's, its mean square starts at 1, and its epsilon is under the square root.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__(parameters, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every weight that has a gradient."""
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state["mean_square"] = torch.ones_like(weight)
                mean_square = state["mean_square"].lerp_(weight.grad.square(), 1 - _RMS_DECAY)
                scale = (mean_square + _RMS_EPSILON).sqrt()
                weight.addcdiv_(weight.grad, scale, value=-group["lr"])
