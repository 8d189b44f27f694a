import pytest

from hrleval.agents.multipolar import Multipolar
from hrleval.commands.transfer import Transfer
from hrleval.envs.external import Gym
from hrleval.loggers import NoLogger


def study(ranges, **agent):
    return Transfer(agent=Multipolar(**agent), env=Gym(), logger=NoLogger(), ranges=ranges)


def test_a_narrow_range_is_drawn_from_and_not_cut_to_zero():
    drawn = [instance["tau"] for instance in study({"tau": (0.001, 0.005)}).drawn_instances()]
    assert 0.001 <= min(drawn) < max(drawn) <= 0.005
    assert len(set(drawn)) > 15


@pytest.mark.parametrize(
    ("ends", "agent", "cause"),
    [((2, 1), {}, "low,high"), ((1, 2), {"checkpoint": "a"}, "leave out agent.checkpoint")],
)
def test_mistakes_are_refused_before_any_source_is_trained(ends, agent, cause):
    with pytest.raises(ValueError, match=cause):
        study({"length": ends}, **agent)
