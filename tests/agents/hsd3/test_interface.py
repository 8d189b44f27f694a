import numpy as np
import pytest

from hrleval import UserError
from hrleval.agents.hsd3 import goal_space, subsets
from hrleval.agents.hsd3.hierarchy import Interface
from hrleval.agents.hsd3.original import read_sidecar

WALKER = goal_space.walker()
FIRST = np.zeros(1, int)


def test_goals_and_their_updates_match_the_original(recorded, space_of, reference):
    for case in recorded["interface"]:
        sidecar = read_sidecar(reference(f"hsd3/{case['robot']}/checkpoint-lo_abs.json"))
        interface = Interface(
            space_of[case["robot"]],
            subsets.from_scores(sidecar.scores, eps=1),
            sidecar.task_map,
            case["delta_actions"],
            case["mask_feats"],
        )
        subset = np.array([case["subset"]])
        features = np.array(case["goal_features"])[:, interface.ids]
        target = interface.target(subset, np.array([case["raw_goal"]]), features[:1])

        assert interface.goal_mask[subset][0].tolist() == case["goal_mask"]
        assert interface.task[subset][0].tolist() == case["task"]
        remaining = interface.remaining(subset, target, features)
        np.testing.assert_allclose(remaining, case["desired_goal"], atol=1e-5)


def test_a_place_is_absolute_and_a_displacement_is_relative():
    interface = Interface(WALKER, ["0,1"], {0: 0, 1: 1})
    target = interface.target(FIRST, np.array([[1.0, 0.5]]), np.array([[1.2, 10.0]]))
    remaining = interface.remaining(FIRST, target, np.array([[1.3, 11.0]]))
    np.testing.assert_allclose(remaining, [[1.5 - 1.3, 1.5 - 1.0]], atol=1e-6)


def test_a_wholly_masked_subset_aims_at_the_centre_of_its_range():
    interface = Interface(WALKER, ["0"], {0: 0}, mask_feats="0")
    target = interface.target(FIRST, np.array([[0.9]]), np.array([[1.0]]))
    np.testing.assert_allclose(target, [[1.225]], atol=1e-6)


def test_a_subset_that_the_skill_was_not_trained_on_is_refused():
    with pytest.raises(UserError, match=r"steers features \[0, 1\], not \[2\]"):
        Interface(WALKER, ["0", "2"], {0: 0, 1: 1})
