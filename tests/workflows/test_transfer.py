import pytest

from hrleval.agents.multipolar import Multipolar
from hrleval.commands.transfer import Transfer
from hrleval.envs.external import Gym
from hrleval.loggers import NoLogger
from hrleval.workflows.transfer import StudyRun, scores_of


def study(ranges, **agent):
    return Transfer(agent=Multipolar(**agent), env=Gym(), logger=NoLogger(), ranges=ranges)


def test_a_narrow_range_is_drawn_from_and_not_cut_to_zero():
    drawn = [instance["tau"] for instance in study({"tau": (0.001, 0.005)}).drawn_instances()]
    assert 0.001 <= min(drawn) < max(drawn) <= 0.005
    assert len(set(drawn)) > 15


def test_a_report_counts_only_once_every_run_has_finished_an_episode(tmp_path):
    early = "10,a/episodes,1\n10,a/task_return,-5\n20,a/episodes,3\n20,a/task_return,-1\n"
    late = "10,a/episodes,0\n20,a/episodes,1\n20,a/task_return,-20\n"
    runs = []
    for instance, points in enumerate([early, late]):
        (path := tmp_path / f"{instance}.csv").write_text(f"env_steps,name,value\n{points}")
        runs.append(StudyRun(path, "K = 1", instance))
    assert scores_of(runs).dropna(axis="columns", how="all").to_dict("list") == {20: [-2, -20]}


@pytest.mark.parametrize(
    ("ends", "agent", "cause"),
    [((2, 1), {}, "low,high"), ((1, 2), {"checkpoint": "a"}, "leave out agent.checkpoint")],
)
def test_mistakes_are_refused_before_any_source_is_trained(ends, agent, cause):
    with pytest.raises(ValueError, match=cause):
        study({"length": ends}, **agent)
