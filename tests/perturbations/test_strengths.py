"""What holds for every perturbation."""

import json

import numpy as np
import pytest
import yaml

from hrleval import perturbations
from hrleval.cli.app import CONF
from hrleval.errors import UserError
from hrleval.perturbations import ActionDelay, ActionNoise, Dynamics, ObservationNoise, Strength
from hrleval.settings import from_config, to_config
from tests.perturbations.bench import play, play_one

SEEDS = (9, 3, 14, 6, 11)
TOYS = "--config-dir", str(CONF.parent / "tests/conf")
CASES = {
    "obs_noise": ("std", 0.3, 1.0),
    "opening_noise": ("std", 0.3, 1.0),
    "obs_bias": ("offset", -0.3, 1.0),
    "obs_delay": ("steps", 1, 4),
    "obs_dropout": ("p", 0.3, 0.7),
    "obs_stuck": ("p", 0.5, 1.0),
    "action_noise": ("std", 0.3, 1.0),
    "action_random": ("p", 0.3, 0.7),
    "action_delay": ("steps", 1, 4),
    "action_repeat": ("steps", 1, 4),
    "action_weak": ("loss", 0.3, 1.0),
    "reward_noise": ("std", 0.3, 1.0),
    "reward_delay": ("steps", 1, 4),
    "dynamics": ("scale.mass", 0.5, 2.0),
    "push": ("force", 3.0, 20.0),
}
each_kind = pytest.mark.parametrize("kind", CASES)


def make(kind, value):
    config = yaml.safe_load((CONF / f"perturbation/{kind}.yaml").read_text())
    if kind == "dynamics":
        return from_config(config | {"scale": {"mass": value}})
    timing = {"start": 1, "duration": 2, "every": 4} if kind == "push" else {}
    return from_config(config | timing | {CASES[kind][0]: value})


def wild(step):
    """Beyond the bounds at most steps, and a negative zero at the first."""
    return -0.7 * step * (-1.0) ** step


def bits(*settings, **options):
    return [played.bits() for played in play(*settings, seeds=SEEDS, script=wild, **options)]


def test_every_choice_is_covered_here():
    in_test_levels = {"level_noise", "goal_noise", "option_forbid", "option_force"}
    in_other_files = {"obs_attack", "latency", "payload", "com_shift"}
    choices = {path.stem for path in (CONF / "perturbation").iterdir()}
    assert choices - in_test_levels - in_other_files == {"none", *CASES}


@each_kind
def test_the_neutral_strength_changes_no_bit(kind):
    name, value, _ = CASES[kind]
    assert list(make(kind, value).strengths()) == [name]
    assert bits(make(kind, make(kind, value).strengths()[name].neutral)) == bits()
    assert bits(make(kind, value)) != bits()


@each_kind
def test_the_batch_size_changes_no_bit(kind):
    settings = make(kind, CASES[kind][1])
    assert bits(settings, slots=1) == bits(settings, slots=3) == bits(settings, slots=16)


@each_kind
def test_an_episodes_own_strength_equals_the_same_in_the_config(kind):
    name, weak, strong = CASES[kind]
    neutral = make(kind, weak).strengths()[name].neutral
    values = [weak, neutral, strong, None, neutral]
    own = [{} if value is None else {f"also.a.{name}": float(value)} for value in values]
    mixed = bits(perturbations.Unperturbed(), make(kind, weak), parameters=own)
    for i, value in enumerate(values):
        alone = make(kind, weak if value is None else value)
        assert mixed[i] == bits(perturbations.Unperturbed(), alone)[i]


@each_kind
def test_settings_survive_the_manifest(kind):
    settings = make(kind, CASES[kind][1])
    assert from_config(json.loads(json.dumps(to_config(settings)))) == settings


def test_strengths_tell_their_neutral_value_and_range():
    assert ActionDelay().strengths() == {"steps": Strength(0, 0, 1000, integer=True)}
    assert Dynamics(scale={"mass": {"torso": 2}}, set={"gravity": -3}).strengths() == {
        "scale.mass.torso": Strength(1, 0, np.inf),
        "set.gravity": Strength(None, -np.inf, np.inf),
    }
    assert perturbations.Unperturbed().strengths() == {}


@pytest.mark.parametrize(
    ("settings", "key", "value", "message"),
    [
        (ActionNoise(), "sdt", 1, "did you mean 'std'"),
        (ActionNoise(), "std", -1, "std=-1: it takes a number from 0"),
        (ActionNoise(), "std", np.nan, "std=nan"),
        (ActionDelay(), "steps", 1.5, "a whole number"),
        (Dynamics(), "mass", 2, "did you mean 's.*mass'"),
    ],
)
def test_a_bad_strength_for_an_episode_is_refused(settings, key, value, message):
    with pytest.raises(UserError, match=message):
        play(settings, parameters=[{f"perturbation.{key}": value}])


def test_each_place_has_its_own_stream():
    noise, clean = ObservationNoise(std=1), play_one().seen
    first = play_one(noise).seen - clean
    second = play_one(ObservationNoise(std=0), noise).seen - clean
    assert not np.isclose(first, second).any()
    np.testing.assert_allclose(play_one(noise, noise).seen - clean, first + second, atol=1e-5)
    np.testing.assert_array_equal(play_one(noise, ActionNoise()).seen - clean, first)


def test_two_perturbations_compose_on_the_command_line(cli, tmp_path):
    line = "agent=constant env=countdown logger=none hydra.run.dir=run episode_seeds=[4]"
    line += " perturbation=action_weak +perturbation@also.a=action_delay also.a.steps=2"
    assert cli(line, *TOYS)[0] == 0
    assert json.loads((tmp_path / "run/summary.json").read_text())["return_mean"] == 3 * 0.5


def test_sweeping_over_none_points_to_strength_zero(cli):
    line = "agent=constant env=countdown logger=none perturbation=none,action_noise -m"
    code, _, errors = cli(line, "perturbation.std=0.1", *TOYS)
    assert code == 1
    assert "baseline of a sweep is std=0" in errors
