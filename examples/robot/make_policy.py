"""Writes `policy.onnx`, a trot for the example robot. It is a formula, and was not trained.

Diagonal legs take turns. Each swings in proportion to the speed that is asked for, corrected by
the speed that is missing, and the legs on the lower side of the trunk push harder.
"""

from pathlib import Path

import torch
from torch import Tensor, nn


class Trot(nn.Module):
    """Maps the observations (n, 14) of `pup.yaml` to actions (n, 12)."""

    def forward(self, observation: Tensor) -> Tensor:
        """Return the roll, hip and knee of each leg in turn."""
        forward, leftward, _, _, _, spin, lean_x, lean_y, _, *command, sine, cosine = (
            observation.split(1, dim=1)
        )
        front, left = torch.tensor([1.0, 1, -1, -1]), torch.tensor([1.0, -1, 1, -1])
        turn = front * left
        lift, stride = torch.relu(turn * sine), turn * cosine

        x = command[0] + 0.5 * (command[0] - forward)
        y = command[1] + 0.5 * (command[1] - leftward)
        yaw = command[2] + 0.5 * (command[2] - 4 * spin)
        bend = 1.0 * lift - 1.0 * (front * lean_x + left * lean_y)
        roll = -1.6 * stride * (y + 0.15 * front * yaw)
        hip = bend + 1.6 * stride * (x - 0.08 * left * yaw)
        return torch.stack([roll, hip, -2 * bend], dim=2).flatten(1)


if __name__ == "__main__":
    torch.onnx.export(
        Trot().eval(),
        (torch.zeros(2, 14),),
        Path(__file__).with_name("policy.onnx"),
        input_names=["observation"],
        output_names=["action"],
        dynamic_axes={"observation": {0: "batch"}, "action": {0: "batch"}},
        dynamo=False,
    )
