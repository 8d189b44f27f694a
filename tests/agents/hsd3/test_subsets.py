import pytest

from hrleval import UserError
from hrleval.agents.hsd3 import Hsd3, goal_space, subsets
from hrleval.agents.hsd3.goal_space import Feature, GoalSpace
from hrleval.agents.hsd3.original import read_sidecar
from hrleval.envs.bipedal import Bipedal

WALKER = goal_space.walker()


def test_specs_give_the_originals_subsets_in_its_order(recorded, space_of):
    for case in recorded["specs"]:
        arguments = case["spec"], space_of[case["robot"]], case["rank_min"], case["rank_max"]
        if case.get("error"):
            with pytest.raises(UserError, match="fewer than rank"):
                subsets.parse(*arguments)
            continue
        found = subsets.parse(*arguments)
        assert found == case["subsets"]
        assert subsets.task_map(found) == {int(k): v for k, v in case["task_map"].items()}


def test_from_lo_gives_the_originals_subsets_in_its_order(recorded, reference):
    for case in recorded["from_lo"]:
        sidecar = read_sidecar(reference(f"hsd3/{case['robot']}/checkpoint-lo_abs.json"))
        bounds = case["rank_min"], case["rank_max"]
        assert subsets.from_scores(sidecar.scores, case["from_lo_eps"], *bounds) == case["subsets"]


def test_rank_counts_groups_not_features():
    assert subsets.parse("4-3#0#1", WALKER, rank_min=2, rank_max=2) == ["3+4,0", "3+4,1", "0,1"]


def test_from_lo_sorts_numbers_by_value_and_ignores_the_total():
    scores = {"10": 1, "2,3": 1, "total": 1, "9": 0.95, "1": 0.5}
    assert subsets.from_scores(scores, eps=0.1) == ["9", "10", "2,3"]


def test_a_group_with_an_unknown_feature_is_dropped_with_a_warning(capsys):
    assert subsets.parse("0#6+7", WALKER) == ["0"]
    assert "[6, 7]" in capsys.readouterr().err


def test_training_refuses_an_unknown_feature_rather_than_drop_its_group():
    with pytest.raises(UserError, match=r"feature 7, but .* 0 to 6"):
        Hsd3(subsets="0#6+7").check_trainable(Bipedal())


@pytest.mark.parametrize("spec", ["0##1", "(", "elbow", "1+"])
def test_a_spec_that_gives_nothing_is_refused(spec):
    with pytest.raises(UserError):
        subsets.parse(spec, WALKER)


def test_too_many_subsets_are_refused_before_they_are_listed():
    space = GoalSpace(features=[Feature(name=f"f{i}", low=0, high=1) for i in range(40)])
    with pytest.raises(UserError, match="1,099,511,627,775 subsets"):
        subsets.parse("all", space)
