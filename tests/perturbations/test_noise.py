import numpy as np
import pytest
from gymnasium import spaces

from hrleval.errors import UserError
from hrleval.perturbations import ActionNoise, ObservationBias, ObservationNoise, RewardNoise
from hrleval.perturbations.noise import OpeningNoise
from hrleval.perturbations.reference import measure
from tests.perturbations.bench import REALS, Clock, play, play_one
from tests.toys import Countdown

IMAGE = spaces.Box(0, 255, (8, 8, 3), np.uint8)
MIXED = spaces.Dict(arm=spaces.Dict(joints=REALS, grip=REALS), gear=spaces.Discrete(9), eye=IMAGE)


def added(settings, **options):
    return play_one(settings, **options).seen - play_one(**options).seen


def test_observation_noise_is_independent_and_has_the_stated_spread():
    noise = added(ObservationNoise(std=0.5), length=1000)
    np.testing.assert_allclose(np.cov(noise.T), 0.25 * np.eye(3), atol=0.04)
    assert abs(noise.mean()) < 0.03


def test_opening_noise_reaches_only_the_first_observation():
    brief, lasting = added(OpeningNoise()), added(ObservationNoise())
    assert brief[0].all()
    assert (brief[0] == lasting[0]).all()
    assert not brief[1:].any()


@pytest.mark.parametrize(
    ("entries", "expected"), [(1, [0, 1, 0]), ([0, 2], [1, 0, 1]), ("1-2", [0, 1, 1])]
)
def test_only_chosen_entries_change(entries, expected):
    assert (added(ObservationBias(offset=1, entries=entries)) == expected).all()


def test_keys_choose_parts_of_a_dictionary():
    def first(*entries):
        bias = ObservationBias(offset=1, entries=entries)
        seen = play_one(bias, observation_space=MIXED).seen
        assert (seen["eye"][0] == 1).all()
        return [seen["arm"][key][0].tolist() for key in ("joints", "grip")]

    assert first("arm") == [[2, 2, 2], [2, 2, 2]]
    assert first("arm.grip", "arm.joints.0-1") == [[2, 2, 1], [2, 2, 2]]


@pytest.mark.parametrize(
    ("space", "entries", "message"),
    [
        (REALS, 3, "not within 0-2"),
        (REALS, "2-1", "not within 0-2"),
        (REALS, "speed", "not an index"),
        (MIXED, 0, "write KEY.0"),
        (MIXED, "arm.jionts.1", "did you mean 'arm.joints'"),
        (MIXED, "gear", "use obs_dropout"),
        (spaces.Discrete(9), None, "use obs_dropout"),
    ],
)
def test_entries_that_cannot_be_noised_are_refused(space, entries, message):
    with pytest.raises(UserError, match=message):
        play(ObservationNoise(entries=entries), observation_space=space)


def test_images_stay_valid_and_discrete_entries_stay_clean():
    seen = play_one(ObservationNoise(std=10), observation_space=MIXED).seen
    assert seen["gear"].tolist() == [1, 2, 3, 4, 5]
    assert seen["eye"].dtype == np.uint8
    assert 10 < seen["eye"].max() < 60  # A dark pixel that wrapped round would be bright.
    unit = spaces.Box(0, 1, (8, 8))
    seen = play_one(ObservationNoise(std=1), length=1, observation_space=unit).seen
    assert (seen.min(), seen.max()) == (0, 1)


def test_large_images_get_the_same_noise_alone_and_in_a_crowd():
    large = spaces.Dict(eye=spaces.Box(0, 255, (200, 200, 3), np.uint8), arm=REALS)
    strengths = [{"perturbation.std": std} for std in (9, 0, 0, 0, 5)]
    how = {"seeds": (3, 4, 5, 6, 7), "parameters": strengths, "observation_space": large}
    alone, crowd = (play(ObservationNoise(), slots=slots, **how) for slots in (1, 5))
    assert [np.ptp(each.seen["eye"][0]) > 0 for each in crowd] == [True, False, False, False, True]
    np.testing.assert_equal([each.seen for each in alone], [each.seen for each in crowd])


def test_pixels_are_rounded_not_cut():
    seen = play_one(ObservationBias(offset=-0.3), observation_space=IMAGE).seen
    assert seen[:, 0, 0, 0].tolist() == [1, 2, 3, 4, 5]


def test_agent_units_follow_its_normaliser_or_are_raw():
    bias = ObservationBias(offset=0.5, units="agent")
    assert (added(bias, scale=np.array([1.0, 2.0, 4.0])) == [0.5, 1, 2]).all()
    assert (added(bias) == 0.5).all()


def test_the_reference_is_the_spread_under_random_actions_at_any_batch_size():
    spread = float(f"{np.arange(1, 202).std():.3g}")  # The clock, over 200 steps.
    assert measure(Clock(5)) == measure(Clock(64)) == (spread,) * 3
    scales = measure(Clock(32, observation_space=MIXED))
    assert scales == {"arm.joints": (spread,) * 3, "arm.grip": (spread,) * 3, "eye": (spread,)}
    bias = ObservationBias(offset=1, units="reference")
    assert (added(bias, scale=np.full(3, 7.0)) == spread).all()


def test_the_reference_can_be_written_into_the_settings_or_given():
    recorded = ObservationNoise(units="reference").for_env(Countdown(longest=4))
    countdowns = np.concatenate([np.arange(1, length + 1) for length in (1, 2, 3, 4)])
    assert recorded.reference == pytest.approx((countdowns.std(),), abs=0.005)
    given = ObservationBias(offset=2, units="reference", reference=(1, 0, 3))
    assert (added(given) == [2, 0, 6]).all()
    with pytest.raises(UserError, match="has 2 values for the observation, which has 3"):
        play(ObservationNoise(units="reference", reference=(1, 2)))


def test_action_noise_is_added_inside_the_bounds():
    centred = play_one(ActionNoise(std=0.1), length=500, script=np.zeros_like).executed
    assert centred.std() == pytest.approx(0.1, rel=0.1)
    beyond = play_one(ActionNoise(std=0.1), length=500, script=lambda step: 9).executed
    np.testing.assert_allclose(beyond, np.minimum(1 + centred, 1), atol=1e-6)


def test_action_noise_on_discrete_actions_names_the_alternative():
    with pytest.raises(UserError, match="use action_random"):
        play(ActionNoise(), action_space=spaces.Discrete(3))


def test_reward_noise_reaches_the_agent_but_not_the_return():
    played = play_one(RewardNoise(std=2), length=500)
    assert (played.told - np.arange(1, 501)).std() == pytest.approx(2, rel=0.1)
    assert played.row["return"] == 500 * 501 / 2
