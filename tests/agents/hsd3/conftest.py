import json

import pytest

from hrleval.agents.hsd3 import goal_space


@pytest.fixture(scope="session")
def recorded(reference):
    """What the original's code gave for goal spaces, subsets and the interface."""
    return json.loads(reference("hsd3/goal_spaces.json").read_text())


@pytest.fixture(scope="session")
def space_of():
    return {"Walker": goal_space.walker(), "HumanoidPC": goal_space.humanoid()}
