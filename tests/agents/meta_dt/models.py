"""Small checkpoints with random weights."""

import numpy as np
import torch

from hrleval.agents.meta_dt.loading import MetaDtModel, TargetReturns
from hrleval.agents.meta_dt.transformer import Transformer, TransformerShape
from hrleval.agents.meta_dt.world_model import WorldModel, WorldShape
from hrleval.training.learner import seeded_weights


def random_model(states=2, actions=2, steps=20, predicts="reward", **sizes):
    both = {"states": states, "actions": actions, "context": 5, "embedding": 7}
    sizes = {"window": 6, "prompt_steps": 3, "width": 32, "blocks": 3} | sizes
    with seeded_weights(0, "test"):
        world = WorldModel(WorldShape(**both, horizon=4, hidden=24, predicts=predicts))
        transformer = Transformer(TransformerShape(**both, **sizes, steps=steps, return_scale=10))
        for embedding in (transformer.history, transformer.prompt):
            torch.nn.init.normal_(embedding.time)  # Large enough for a wrong step to show.
    random = np.random.default_rng(0)
    for scaler in (*world.scalers, transformer.scaler):
        scaler.fit(random.normal(0.1, 0.5, (9, len(scaler.mean))))
    return MetaDtModel(
        world, transformer, TargetReturns(training=-3, best={"goal 0.5000 0.5000": -1.5})
    )


def saved(folder, model=None, **sizes):
    path = folder / "random.safetensors"
    (model or random_model(**sizes)).save(path, env="any", train_seed=0, train_step=0, training={})
    return path
