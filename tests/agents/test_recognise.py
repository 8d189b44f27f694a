import numpy as np
import pytest
import safetensors.numpy
import torch

from hrleval.agents.recognise import reader_of, recognise, usual_env
from hrleval.errors import UserError

WEIGHT = torch.zeros(2)


@pytest.mark.parametrize(
    ("name", "save", "said"),
    [
        ("actor.pth", lambda p: torch.save({"fc.weight": WEIGHT}, p), "saved by torch.save"),
        ("whole.pt", lambda p: torch.save(torch.nn.Linear(1, 1), p), "saved by torch.save"),
        (
            "old.pkl",
            lambda p: torch.save({"w": WEIGHT}, p, _use_new_zipfile_serialization=False),
            "saved by torch.save",
        ),
        ("a.npz", lambda p: np.savez(p, w=np.zeros(2)), "NumPy.*numpy.load"),
        ("a.safetensors", lambda p: safetensors.numpy.save_file({"w": np.zeros(2)}, p), "safet"),
    ],
)
def test_plain_weights_are_described_with_the_way_to_load_them(tmp_path, name, save, said):
    save(tmp_path / name)
    with pytest.raises(UserError, match=said) as refusal:
        reader_of(tmp_path / name).provenance("Hopper-v5")
    assert "agent.policy._target_" in str(refusal.value)


def test_the_original_hsd3_codes_files_are_still_recognised(tmp_path):
    torch.save({"_model": {"lo.pi.1.layers.0.weight": WEIGHT}}, tmp_path / "checkpoint.pt")
    assert recognise(tmp_path / "checkpoint.pt") == "hsd3"


def test_each_agent_says_where_it_usually_plays():
    agents = ["external", "sb3", "multipolar", "meta_dt", "unreal", "autopilot", "hsd3", ""]
    envs = ["gym", "gym", "gym", "point_robot", "maze", "town", "walker", "walker"]
    assert list(map(usual_env, agents)) == envs
