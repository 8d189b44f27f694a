"""Meta-DT's batched agent against a plain one, which the tests also hold it to.

The plain agent shares only the weights with the real one. It plays one episode at a time and
recomputes its whole window at every step, as the original does.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import hrleval
from hrleval import checkpoints
from hrleval.agents.meta_dt import MetaDt
from hrleval.envs.meta import CheetahVel, PointRobot
from hrleval.envs.meta.family import Family
from hrleval.envs.views import SingleEnv
from hrleval.evaluation.settings import Evaluation
from hrleval.nn.devices import torch_threads
from hrleval.protocols import Episode
from hrleval.settings import to_config

FAMILIES = (PointRobot(), CheetahVel(test_tasks=100))
"""100 episodes each."""

Played = dict[str, Tensor]
"""An episode's `states`, one more than its `actions` and `rewards`."""


class PlainMetaDt:
    """Meta-DT, written straight from a checkpoint's weights. Actions lie within ±`bound`."""

    def __init__(self, checkpoint: Path, bound: float) -> None:
        stored = checkpoints.read_header(checkpoint).architecture
        self._world, self._shape = stored["world"], stored["transformer"]
        self._weights, self._bound = checkpoints.read_tensors(checkpoint), bound
        self.target = stored["targets"]["training"]
        with torch.device("meta"):
            self._gru = nn.GRU(3 * self._world["embedding"], self._world["hidden"])
        gates = {
            f"{kind}_{theirs}_l0": self._weights[f"world.encoder.from_{ours}.{kind}"]
            for kind in ("weight", "bias")
            for theirs, ours in (("ih", "input"), ("hh", "hidden"))
        }
        self._gru.load_state_dict(gates, assign=True)

    @torch.inference_mode()
    def play(self, env: SingleEnv, episode: Episode, prompt: Tensor | None = None) -> Played:
        """Play one episode, after the tokens of `prompt` if there is one."""
        steps, window = self._shape["steps"], self._shape["window"]
        states = torch.zeros(steps + 1, self._shape["states"])
        actions, rewards = torch.zeros(steps, self._shape["actions"]), torch.zeros(steps, 1)
        to_go = torch.full((steps + 1, 1), self.target)
        contexts = torch.zeros(steps, self._shape["context"])
        played = {"states": states, "actions": actions, "rewards": rewards}
        states[0] = torch.tensor(env.reset(seed=episode.seed, options=dict(episode.options))[0])
        for t in range(steps):
            contexts[t] = self._context(played, t)
            seen = torch.arange(max(t + 1 - window, 0), t + 1)
            embedded = self._linear(
                "transformer.state", self._scaled("transformer.scaler", states[seen])
            )
            joined = torch.cat([embedded, contexts[seen]], 1)
            tokens = self._tokens("history", seen, to_go[seen], joined, actions[seen])
            tokens = self._norm("transformer.history_norm", tokens)
            output = self._body(tokens if prompt is None else torch.cat([prompt, tokens]))
            actions[t] = self._bound * self._linear("transformer.head", output[-2]).tanh()
            state, reward, *_ = env.step(actions[t].numpy())
            states[t + 1], rewards[t], to_go[t + 1] = torch.tensor(state), reward, to_go[t] - reward
        return played

    @torch.inference_mode()
    def prompt(self, played: Played) -> Tensor:
        """The tokens of the stretch on which the world model's errors add up to the most."""
        steps, length = self._shape["steps"], self._shape["prompt_steps"]
        errors = [self._error(played, t) for t in range(steps)]
        starts = range(self._world["horizon"], steps - length + 1)
        times = max(starts, key=lambda j: sum(errors[j : j + length])) + torch.arange(length)
        to_go = torch.stack([played["rewards"][t:].sum(0) for t in times.tolist()])
        states = self._scaled("transformer.scaler", played["states"][times])
        return self._tokens("prompt", times, to_go, states, played["actions"][times])

    def _context(self, played: Played, t: int) -> Tensor:
        """The task vector at step `t`, from the transitions before it."""
        horizon, parts = self._world["horizon"], []
        for name, scaler in (("action", 1), ("state", 0), ("reward", 2)):
            recent = played[f"{name}s"][max(t - horizon, 0) : t]
            padded = nn.functional.pad(recent, (0, 0, horizon - len(recent), 0))
            scaled = self._scaled(f"world.scalers.{scaler}", padded)
            parts.append(self._linear(f"world.encoder.{name}", scaled).relu())
        return self._linear("world.encoder.head", self._gru(torch.cat(parts, 1))[0][-1])

    def _error(self, played: Played, t: int) -> float:
        """The world model's absolute error on step `t`, in raw units."""

        def embed(name: str, scaler: int, raw: Tensor) -> Tensor:
            scaled = self._scaled(f"world.scalers.{scaler}", raw)
            return self._linear(f"world.decoder.{name}", scaled).relu()

        parts = [embed("state", 0, played["states"][t]), embed("action", 1, played["actions"][t])]
        truth, scaler = played["states"][t + 1], "world.scalers.0"
        if self._world["predicts"] == "reward":
            parts.append(embed("state", 0, truth))
            truth, scaler = played["rewards"][t], "world.scalers.2"
        hidden = self._linear("world.decoder.first", torch.cat([*parts, self._context(played, t)]))
        hidden = self._linear("world.decoder.second", hidden.relu())
        guess = self._linear("world.decoder.head", hidden.relu()) * self._weights[f"{scaler}.std"]
        return float((guess + self._weights[f"{scaler}.mean"] - truth).abs().sum())

    def _tokens(
        self, kind: str, times: Tensor, to_go: Tensor, states: Tensor, actions: Tensor
    ) -> Tensor:
        inputs = {
            "returns": to_go / self._shape["return_scale"],
            "state": states,
            "action": actions / self._bound,
        }
        when = self._weights[f"transformer.{kind}.time"][times]
        tokens = [self._linear(f"transformer.{kind}.{k}", x) + when for k, x in inputs.items()]
        return torch.stack(tokens, 1).flatten(0, 1)

    def _body(self, x: Tensor) -> Tensor:
        """The transformer's blocks, on tokens of (length, width)."""
        future = torch.ones(len(x), len(x), dtype=torch.bool).triu(1)
        for i in range(self._shape["blocks"]):
            block = f"transformer.blocks.{i}"
            normed = self._norm(f"{block}.before_attention", x)
            key, value = self._linear(f"{block}.key_value", normed).chunk(2, 1)
            scores = self._linear(f"{block}.query", normed) @ key.T / x.shape[1] ** 0.5
            attention = scores.masked_fill(future, -torch.inf).softmax(1)
            x = x + self._linear(f"{block}.mix", attention @ value)
            inner = self._linear(f"{block}.up", self._norm(f"{block}.before_mlp", x)).relu()
            x = x + self._linear(f"{block}.down", inner)
        return self._norm("transformer.final_norm", x)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return nn.functional.linear(x, *self._pair(name))

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return nn.functional.layer_norm(x, x.shape[-1:], *self._pair(name))

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    def _scaled(self, name: str, x: Tensor) -> Tensor:
        return (x - self._weights[f"{name}.mean"]) / self._weights[f"{name}.std"]


def play_plainly(agent: MetaDt, family: Family) -> tuple[list[Played], float]:
    """Play an evaluation's episodes, and return them with the seconds that they took.

    Each round is prompted by the best earlier round of its task.
    """
    played: list[Played] = []
    with closing(SingleEnv(**to_config(family))) as env, torch_threads(1):
        space: Any = env.action_space
        plain = PlainMetaDt(agent.checkpoint_for(family.name), float(space.high[0]))
        began = time.perf_counter()
        for episode in Evaluation(agent=agent, env=family).episode_list():
            earlier = played[len(played) - episode.labels.get("round", 0) :]
            best = max(earlier, key=lambda each: float(each["rewards"].sum()), default=None)
            played.append(plain.play(env, episode, None if best is None else plain.prompt(best)))
        return played, time.perf_counter() - began


def timers(family: Family) -> Mapping[str, Callable[[], float]]:
    """A timer for each agent. It returns the steps per second of the shipped checkpoint's loop."""

    def plain() -> float:
        played, seconds = play_plainly(MetaDt(), family)
        return sum(len(each["rewards"]) for each in played) / seconds

    def batched() -> float:
        result = hrleval.evaluate(MetaDt(), family, device="cpu", progress=False)
        return result.summary["steps_per_second"]

    return {"plain": plain, "batched": batched}
