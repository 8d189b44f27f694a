"""Files in the layout of the original HSD-3 code, with random weights."""

import torch


def network(name, inputs, heads, trunk=1, width=8):
    """A D2RL trunk of four layers, and its heads."""
    shapes = {f"{trunk}.layers.{i}": (width, inputs + width * bool(i)) for i in range(4)}
    shapes |= {f"{trunk + 1}.{head}": (size, width) for head, size in heads.items()}
    generator = torch.Generator().manual_seed(inputs)
    return {
        f"{name}.{layer}.{part}": 0.2 * torch.randn(size, generator=generator)
        for layer, shape in shapes.items()
        for part, size in {"weight": shape, "bias": shape[:1]}.items()
    }


def gaussian(name, inputs, size, trunk=1):
    return network(name, inputs, {"mu": size, "log_std": size}, trunk)


def mean_action(weights, name, inputs, trunk=1):
    """The original's deterministic forward pass."""

    def layer(key, x):
        return weights[f"{name}.{key}.weight"] @ x + weights[f"{name}.{key}.bias"]

    inputs = torch.as_tensor(inputs, dtype=torch.float32)
    hidden = layer(f"{trunk}.layers.0", inputs).relu()
    for i in (1, 2, 3):
        hidden = layer(f"{trunk}.layers.{i}", torch.cat([hidden, inputs])).relu()
    return layer(f"{trunk + 1}.mu", hidden).tanh().numpy()
