import numpy as np
import pytest
from scipy import stats

import hrleval
from hrleval.errors import UserError
from hrleval.perturbations import Dynamics
from hrleval.settings import from_config, to_config
from tests.perturbations.bench import play, play_one
from tests.toys import Constant, Countdown


def test_nested_names_reach_the_environment_dotted():
    played = play_one(Dynamics(scale={"mass": {"torso": 2}}, set={"gravity": 3}))
    assert played.dynamics == {"xmass.torso": 2, "gravity": 3}
    assert not any("mass" in column for column in played.row)


def test_ranges_are_drawn_uniformly_and_become_columns():
    episodes = play(Dynamics(scale={"mass": [2, 4]}), seeds=range(1, 81), slots=32)
    drawn = [played.row["perturbation.scale.mass"] for played in episodes]
    assert drawn == [played.dynamics["xmass"] for played in episodes]
    assert stats.kstest(drawn, stats.uniform(2, 2).cdf).pvalue > 0.01


def test_naming_another_parameter_leaves_a_draw_as_it_was():
    alone = play_one(Dynamics(scale={"mass": [2, 4]})).dynamics
    both = play_one(Dynamics(scale={"friction": [2, 4], "mass": [2, 4]})).dynamics
    assert alone["xmass"] == both["xmass"] != both["xfriction"]


def test_an_episode_can_fix_a_drawn_parameter_or_name_a_new_one():
    own = [{"perturbation.scale.mass": 7}, {"perturbation.set.length": 3}]
    fixed, drawn = play(Dynamics(scale={"mass": [2, 4]}), seeds=(5, 6), parameters=own)
    assert fixed.bits() == play_one(Dynamics(scale={"mass": 7})).bits()
    assert drawn.dynamics == {"xmass": drawn.row["perturbation.scale.mass"], "length": 3}


def test_several_dynamics_add_up():
    played = play_one(
        Dynamics(scale={"mass": 2, "friction": 5}, set={"gravity": 1}),
        Dynamics(scale={"mass": 3}),
        Dynamics(set={"gravity": 4}),
    )
    assert played.dynamics == {"xmass": 6, "xfriction": 5, "gravity": 4}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"scale": 2}, "name the parameter too"),
        ({"scale": {"mass": "heavy"}}, "mass=heavy is neither a number nor a range"),
        ({"scale": {"mass": [2, 1]}}, "neither a number nor a range"),
        ({"scale": {"mass": [1, 2, 3]}}, "neither a number nor a range"),
        ({"set": {"length": False}}, "neither a number nor a range"),
        ({"scale": {"mass": [-1, 1]}}, "scale.mass=-1: it takes a number from 0"),
        ({"set": {"length": np.inf}}, "finite"),
        ({"scale": {"mass": 2}, "set": {"mass": 2}}, "both scaled and set"),
    ],
)
def test_bad_values_are_refused_by_name(config, message):
    with pytest.raises(UserError, match=message):
        from_config(to_config(Dynamics()) | config)


def test_an_environment_without_parameters_is_refused_even_at_scale_one():
    with pytest.raises(UserError, match="no physical parameters"):
        hrleval.evaluate(Constant(), Countdown(), perturbation=Dynamics(scale={"mass": 1}))


def test_dynamics_that_name_no_parameter_are_refused(cli):
    code, _, error = cli("agent=random env.id=CartPole-v1 perturbation=dynamics logger=none")
    assert code != 0
    assert "names no parameter" in error
