"""The causal transformer. A step is three tokens: its return-to-go, state and action."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hrleval.agents.meta_dt.config import Depth
from hrleval.agents.meta_dt.world_model import Scaler
from hrleval.errors import UserError
from hrleval.settings import Count, Index, Positive, Settings, settings


@settings
class TransformerShape(Settings):
    """The transformer's sizes, as the settings under `agent.training.transformer` explain them."""

    states: Count
    actions: Count
    context: Count
    steps: Count
    """The length of an episode."""
    window: Count
    prompt_steps: Index
    embedding: Count
    width: Count
    blocks: Depth
    return_scale: Positive

    def __post_init__(self) -> None:
        if max(self.window, self.prompt_steps) > self.steps:
            raise UserError(
                f"window and prompt_steps cannot exceed an episode's {self.steps} steps"
            )


class Stretch(NamedTuple):
    """Stretches of episodes, each field (rows, length, entries).

    Actions are in [-1, 1], and the other values are raw.
    """

    returns: Tensor
    states: Tensor
    actions: Tensor
    times: Tensor
    """The step within the episode: one entry, or one for each of the three tokens."""


class Embedding(nn.Module):
    """Turns each step into three tokens, and adds a learnt embedding of its time to them."""

    def __init__(self, states: int, shape: TransformerShape) -> None:
        super().__init__()
        self.time = nn.Parameter(torch.randn(shape.steps, shape.width) * 0.02)
        self.returns = nn.Linear(1, shape.width)
        self.state = nn.Linear(states, shape.width)
        self.action = nn.Linear(shape.actions, shape.width)
        self._return_scale = shape.return_scale

    def forward(self, steps: Stretch) -> Tensor:
        """The tokens (rows, 3 * length, width), in the order return-to-go, state, action."""
        returns = self.returns(steps.returns / self._return_scale)
        tokens = torch.stack([returns, self.state(steps.states), self.action(steps.actions)], 2)
        return (tokens + nn.functional.embedding(steps.times, self.time)).flatten(1, 2)


class Block(nn.Module):
    """A GPT-2 block with one head and ReLU.

    Keys and values are computed apart from the rest, so that an agent can keep them between steps.
    """

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.mix = nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self._dropout = dropout

    def pairs(self, tokens: Tensor) -> Tensor:
        """Each token's key and value side by side, as (rows, tokens, 2 * width)."""
        return self.key_value(self.before_attention(tokens))

    def forward(self, tokens: Tensor, pairs: Tensor, visible: Tensor | None) -> Tensor:
        """Let tokens (rows, tokens, width) attend to the keys and values in `pairs`.

        `visible` (tokens, pairs) says what each token may attend to, and `None` allows everything.
        """
        chance = self._dropout if self.training else 0.0
        query, (key, value) = self.query(self.before_attention(tokens)), pairs.chunk(2, -1)
        attended = nn.functional.scaled_dot_product_attention(
            query[:, None], key[:, None], value[:, None], visible, chance
        )
        tokens = tokens + nn.functional.dropout(self.mix(attended[:, 0]), chance)
        inner = self.up(self.before_mlp(tokens)).relu_()
        return tokens + nn.functional.dropout(self.down(inner), chance)


def causal(tokens: Tensor, pairs: Tensor) -> Tensor:
    """The causal mask (tokens, pairs), for tokens that are the last of those behind the pairs."""
    asking, known = tokens.shape[1], pairs.shape[1]
    return torch.ones(asking, known, dtype=torch.bool, device=tokens.device).tril(known - asking)


class Transformer(nn.Module):
    """Predicts actions from a window of steps, their task vectors, and perhaps a prompt."""

    def __init__(self, shape: TransformerShape, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape = shape
        self.scaler = Scaler(shape.states)
        self.state = nn.Linear(shape.states, shape.embedding)
        self.history = Embedding(shape.embedding + shape.context, shape)
        self.history_norm = nn.LayerNorm(shape.width)
        self.prompt = Embedding(shape.states, shape)
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(Block(shape.width, dropout) for _ in range(shape.blocks))
        self.final_norm = nn.LayerNorm(shape.width)
        self.head = nn.Linear(shape.width, shape.actions)

    def history_tokens(self, steps: Stretch, context: Tensor) -> Tensor:
        """The tokens of the present episode. `context` has each step's task vector."""
        states = torch.cat([self.state(self.scaler(steps.states)), context], -1)
        return self.history_norm(self.history(steps._replace(states=states)))

    def prompt_tokens(self, steps: Stretch) -> Tensor:
        """The tokens of a prompt, which has no task vectors."""
        return self.prompt(steps._replace(states=self.scaler(steps.states)))

    def output(self, state_tokens: Tensor) -> Tensor:
        """The action before its tanh, as (..., actions), from the top block's state tokens."""
        return self.head(self.final_norm(state_tokens))

    def forward(self, history: Stretch, context: Tensor, prompt: Stretch | None = None) -> Tensor:
        """The action before its tanh at every step of the history, as (rows, length, actions)."""
        tokens = self.history_tokens(history, context)
        states = slice(1 - tokens.shape[1], None, 3)
        if prompt is not None:
            tokens = torch.cat([self.prompt_tokens(prompt), tokens], 1)
        tokens = self.dropout(tokens)
        visible = causal(tokens, tokens)
        *lower, top = self.layers
        for block in lower:
            tokens = block(tokens, block.pairs(tokens), visible)
        return self.output(top(tokens[:, states], top.pairs(tokens), visible[states]))

    @property
    def layers(self) -> list[Block]:
        """The blocks as a typed list, from the bottom up."""
        return [block for block in self.blocks if isinstance(block, Block)]
