"""Each panel, checked on the pixels of its card."""

from dataclasses import replace

import numpy as np
import pytest

from hrleval import UserError
from hrleval.evaluation.session import open_session
from hrleval.evaluation.settings import Evaluation
from hrleval.viewer.colours import class_colours
from hrleval.viewer.compositor import PANELS, Compositor, arrange, inside
from hrleval.viewer.drawing import (
    AMBER,
    BLUE,
    CARD,
    GREEN,
    GROUND,
    INK,
    TRACK,
    Box,
    Pen,
    number,
)
from tests.evaluation.hall import SIDE, Hall, HallBatch, Walker, mask_at

HIERARCHY = ("option", "decided", "goal", "achieved")


def film(agent=None, seeds=(0,), **looks):
    """For each step, the whole frame, and the inside of each panel's card by its name."""
    job = Evaluation(agent=agent or Walker(), env=Hall(), episode_seeds=seeds, num_envs=1)
    names, steps = {kind: name for name, kind in PANELS.items()}, []
    with open_session(job) as session:
        compositor = Compositor(session.env, session.agent, "title", **looks)
        for _ in session.rows(job.episode_list(), [compositor]):
            frame, cards = compositor.frame(), compositor.cards.items()
            parts = {names[type(panel)]: cut(frame, inside(card)) for panel, card in cards}
            steps.append(parts | {"frame": frame})
    return steps


@pytest.fixture(scope="module")
def steps():
    return film()


def cut(pixels, box):
    return pixels[box.top : box.bottom, box.left : box.right]


def where(pixels, *colours):
    return np.any([(pixels == colour).all(axis=2) for colour in colours], axis=0)


def cells(card, side):
    """The colour in the middle of each cell of the square picture in a card."""
    picture = cut(card, Box(0, 0, card.shape[1], card.shape[0]).fitted(1))
    middles = ((np.arange(side) + 0.5) * len(picture) / side).astype(int)
    return picture[np.ix_(middles, middles)]


def bars(card):
    """From the top, each track's filled share and whether that is amber."""
    track = where(card, TRACK, BLUE, AMBER)
    lines = np.flatnonzero(track.sum(axis=1) > 40)
    middles = [int(band.mean()) for band in np.split(lines, np.flatnonzero(np.diff(lines) > 1) + 1)]
    filled, amber = where(card, BLUE, AMBER), where(card, AMBER)
    shares = [filled[y].sum() / track[y].sum() for y in middles]
    return shares, [bool(amber[y].any()) for y in middles]


def test_panels_follow_the_signals_on_offer(steps):
    plain = {"frame", "scene", "input", "pixel_change", "true_mask", "classes", "map", "return"}
    assert set(film(Walker(offers=()), scene=False)[0]) == plain - {"scene"}
    assert set(film(Walker(offers=HIERARCHY))[0]) == plain | {"options", "goals"}
    assert set(steps[0]) == {"frame", *PANELS} - {"options", "goals"}


@pytest.mark.parametrize("name", PANELS)
def test_any_panel_can_be_shown_alone(name):
    first, *_ = film(Walker(route=(0, 1), offers=(*Walker().offers, *HIERARCHY)), panels=[name])
    assert set(first) == {"frame", name}
    assert len(np.unique(first[name][::3, ::3, 0])) > 1


def test_a_panel_without_its_signal_is_refused_if_asked_for():
    with pytest.raises(UserError, match="'pixel_control' needs 'pixel_control'"):
        film(Walker(offers=("value",)), panels=["value", "pixel_control"])


def test_a_step_without_a_signal_leaves_its_card_blank(monkeypatch):
    step = HallBatch.step

    def forgetful(self, slots, action):
        result = step(self, slots, action)
        return replace(result, info={}) if action[0] == 1 else result

    monkeypatch.setattr(HallBatch, "step", forgetful)
    blank = [where(step["true_mask"], CARD).all() for step in film()]
    assert blank == [False, False, True, False]


def test_cards_stay_in_the_frame_and_apart():
    kinds = list(PANELS.values())
    for start in range(len(kinds)):
        for end in range(start + 1, len(kinds) + 1):
            panels = [kind.__new__(kind) for kind in kinds[start:end]]
            cards, covered = arrange(panels, 4 / 3), np.zeros((720, 1280), np.uint8)
            for card in cards.values():
                cut(covered, card)[:] += 1
            assert len(cards) == len(panels)
            assert covered.max() == 1
            assert covered.sum() == sum(card.width * card.height for card in cards.values())


def test_input_and_both_masks_show_the_frame_that_was_acted_on(steps):
    colours = class_colours(HallBatch.classes)
    for i, step in enumerate(steps):
        true = mask_at(i)
        predicted = np.where((true == 2) & (np.arange(SIDE) == 0)[:, None], 1, true)
        np.testing.assert_array_equal(where(cells(step["input"], SIDE), (255, 0, 0)), true == 2)
        np.testing.assert_array_equal(cells(step["true_mask"], SIDE), colours[true])
        np.testing.assert_array_equal(cells(step["predicted_mask"], SIDE), colours[predicted])


def test_the_scene_is_the_environments_picture(steps):
    assert where(steps[1]["scene"], (200, 10, 100)).mean() > 0.95


def test_pixel_change_is_averaged_over_blocks_inside_a_border(steps):
    # Columns 4 to 7 change down to row 14: half of two blocks across, a quarter of the last.
    heat = cells(steps[1]["pixel_change"], 4)
    assert where(heat[:3, :2], INK).all()
    assert where(heat[:, 2:], GROUND).all()
    assert GROUND[2] < heat[3, 0, 2] < heat[0, 0, 2] / 2


def test_pixel_control_keeps_rows_and_columns(steps):
    assert np.argwhere(where(cells(steps[0]["pixel_control"], 4), INK)).tolist() == [[0, 3]]


def test_policy_bars_are_as_long_as_the_chances_and_mark_the_action(steps):
    for step, action in zip(steps, Walker().route, strict=True):
        shares, marked = bars(step["policy"])
        assert shares == pytest.approx([0.6, 0.3, 0.1], abs=0.02)
        assert marked == [i == action for i in range(3)]


def test_reward_prediction_is_set_against_the_reward_of_its_own_step(steps):
    assert bars(steps[1]["reward_prediction"])[0] == [0, 0, 0]
    shares, marked = bars(steps[2]["reward_prediction"])
    assert shares == pytest.approx([0.2, 0.5, 0.3], abs=0.02)
    assert marked == [False, True, False]
    assert bars(steps[3]["reward_prediction"])[1] == [False, False, True]


def test_class_bars_have_the_masks_colours(steps):
    wall, _, door, lamp = class_colours(HallBatch.classes)
    lengths = [where(steps[3]["classes"], c).sum(axis=1).max() for c in (wall, door, lamp)]
    assert lengths[1] / lengths[0] == pytest.approx(14 / 15, abs=0.02)
    assert lengths[2] == 0


def curve(card):
    """The height of the blue line, from 0 to 1, in each column that it crosses."""
    blue = (card[..., 2] > 200) & (card[..., 0] < 100)
    return [1 - np.flatnonzero(column).mean() / len(card) for column in blue.T if column.any()]


def test_a_constant_value_is_a_flat_line_from_the_first_step(steps):
    for step in steps:
        assert curve(step["value"]) == pytest.approx([0.5] * len(curve(step["value"])), abs=0.02)
    assert len(curve(steps[3]["value"])) > len(curve(steps[0]["value"])) > 0


def test_value_rises_upwards_and_runs_to_the_right():
    heights = curve(film(Walker(values=(1, 2, 3, 4)), panels=["scene", "value"])[3]["value"])
    assert heights[0] < 0.2 < 0.4 < heights[len(heights) // 2 - 2] < 0.7 < 0.8 < heights[-1]


def test_the_return_is_shown_with_its_decimals():
    frame = film(panels=["return"])[3]["frame"]
    pen = Pen(60, 34)
    width = pen.text(0, 17, "\N{MINUS SIGN}0.25", INK, 17)
    shown = frame[64:98, 1248 - width : 1248]
    np.testing.assert_array_equal(where(shown, INK), where(pen.pixels()[:, :width], INK))
    assert [number(x) for x in (1, 0.0004, 1234.56, np.nan)] == ["1.00", "0.0004", "1234.6", "n/a"]


def test_the_map_grows_left_and_up_without_losing_its_start():
    card = film(Walker(route=(2, 1)))[3]["map"]
    (start_y, start_x), (y, x) = (np.argwhere(where(card, c)).mean(axis=0) for c in (INK, AMBER))
    assert x < start_x
    assert (start_y - y) / (start_x - x) == pytest.approx(8 / 6, abs=0.05)


def test_options_take_turns_in_their_lanes():
    card = film(Walker(offers=HIERARCHY))[3]["options"]
    past, present = (np.argwhere(where(card, colour)) for colour in (BLUE, AMBER))
    assert (past.max(axis=0) < present.min(axis=0)).all()
    assert len(past) == pytest.approx(len(present), rel=0.15)


def test_a_goal_is_drawn_only_for_the_feature_that_it_steers():
    card = film(Walker(offers=HIERARCHY), panels=["goals"])[3]["goals"]
    steered, free = card[:70, :-130], card[74:144, :-130]
    assert (
        np.argwhere(where(steered, AMBER))[:, 0].max() < np.argwhere(where(steered, BLUE)).min(0)[0]
    )
    assert where(free, BLUE).any()
    assert not where(free, AMBER).any()


def test_only_the_last_frame_of_a_success_says_so(steps):
    assert [where(step["frame"][:60], GREEN).any() for step in steps] == [False] * 3 + [True]


def test_no_history_outlives_its_episode():
    agent = Walker(offers=(*Walker().offers, *HIERARCHY), values=(1, 5, 2))
    both = film(agent, seeds=(0, 2))
    for first, second in zip(both[:4], both[4:], strict=True):
        np.testing.assert_array_equal(first["frame"][60:], second["frame"][60:])
