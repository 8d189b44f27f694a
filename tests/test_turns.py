import threading

import pytest

from hrleval import turns


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(turns, "perf_counter", lambda: now[0])
    return now


def step(clock, turn, python, physics):
    """Whether the lane comes back from its physics with the turn."""
    clock[0] += python
    with turns.aside():
        assert not turn.locked()
        clock[0] += physics
    return turn.locked()


def test_a_lane_takes_turns_only_while_most_of_its_time_has_gone_on_physics(clock):
    with turns.taking_turns(turn := threading.Lock()):
        assert [step(clock, turn, 2, physics) for physics in (5, 0, 0, 9)] == [1, 1, 0, 1]


def test_a_lane_that_fails_gives_up_its_turn_for_good(clock):
    turn = threading.Lock()
    with pytest.raises(ZeroDivisionError), turns.taking_turns(turn):
        _ = step(clock, turn, 1, 5) / 0
    assert not turn.locked()
    assert not step(clock, turn, 1, 5)
