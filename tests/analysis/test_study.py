import numpy as np
import pytest
from scipy import stats

from hrleval.analysis.report.page import settings_table
from hrleval.analysis.report.panels import RobustnessPanel
from hrleval.analysis.report.panels.across_tasks import AcrossTasksPanel
from hrleval.analysis.statistics.comparisons import compare
from hrleval.analysis.statistics.learning import learning_curve
from hrleval.analysis.statistics.robustness import curves
from hrleval.analysis.study.factors import factors_of
from hrleval.analysis.study.runs import join_shards
from hrleval.analysis.study.selection import filtered, with_outside_data
from hrleval.errors import UserError
from tests.analysis.synthetic import drawn_by, run, study_of

HARD = np.random.default_rng(0).normal(0, 5, 20)
HARD -= HARD.mean()
WOBBLE = np.tile([1.0, -1.0], 10)


def keys_of(*results):
    return factors_of([result.manifest for result in results])[1]


def claims(study):
    return [one.claim for one in compare(study).comparisons]


def trained(scores, train_seed, step=None, **settings):
    path = f"{settings.get('labels')}/{train_seed}/{step}.zip"
    settings.setdefault("method", "ppo")
    return run(scores, train_seed=train_seed, train_step=step, checkpoint=path, **settings)


def test_how_a_run_was_played_and_paths_that_follow_labels_are_not_factors():
    assert keys_of(trained(HARD, 1, num_envs=1, name="a"), trained(HARD, 2, seed=5)) == []


def test_the_users_own_labels_name_contenders():
    runs = [trained(HARD + seed, seed, labels={"lr": lr}) for lr in (0.1, 1) for seed in range(2)]
    found = [(group.contender, len(group.runs)) for group in study_of(runs).groups]
    assert found == [("lr=0.1", 2), ("lr=1", 2)]


def test_checkpoints_without_labels_are_told_apart_by_path_or_else_by_content():
    a, b = run(HARD, checkpoint="runs/a.zip"), run(HARD + 1, checkpoint="runs/b.zip")
    names = [group.contender for group in study_of([a, b]).groups]
    assert names == ["checkpoint=a.zip", "checkpoint=b.zip"]
    assert keys_of(a, run(HARD, checkpoint="runs/a.zip", content="retrained")) == ["agent.sha256"]
    assert keys_of(a, run(HARD, checkpoint="moved/a.zip", content="runs/a.zip")) == []


def test_a_methods_interval_is_over_training_runs_whatever_else_is_repeated():
    flat = np.zeros(20)
    runs = [trained(flat + score, seed, 100) for seed, score in enumerate([1, 2, 6])]
    earlier = [trained(HARD - 50, seed, 10) for seed in range(3)]
    more_seeds = trained(flat + 1, 0, 100, seeds=range(20, 40))
    [group] = study_of([*runs, *earlier, runs[1], more_seeds]).groups
    expected = stats.ttest_1samp([1, 2, 6], 0).confidence_interval()
    assert group.estimate[:4] == pytest.approx((3, *expected, 3))
    assert group.basis == "two-way t, 3 training runs"
    assert [len(scores) for scores in group.runs.values()] == [40, 20, 20]


def test_one_checkpoint_under_several_labels_is_one_run():
    study = study_of(
        [run(HARD, train_seed=seed, checkpoint="a.zip", method="ppo") for seed in range(3)]
    )
    assert study.groups[0].basis == "Student t, 20 episodes"
    assert "counts once" in study.notes[0]


def test_the_best_checkpoint_is_scored_on_episodes_that_it_was_not_chosen_on():
    rng = np.random.default_rng(0)
    equal = [trained(rng.normal(size=20), seed, step) for seed in range(20) for step in range(10)]
    [group] = study_of(equal, checkpoint="best").groups
    assert group.estimate.low < 0 < group.estimate.high
    assert np.mean([entry.result.summary["return_mean"] for entry in group.chosen]) > 0.15
    peaked = [trained(HARD + score, 0, step) for step, score in enumerate([1, 9, 3])]
    assert study_of(peaked, checkpoint="best").groups[0].chosen[0].step == 1


def test_pairing_goes_by_seed_and_finds_what_the_episodes_own_spread_would_hide():
    better = run((HARD + 1 + WOBBLE)[::-1], agent="a", seeds=range(19, -1, -1))
    [paired] = compare(study_of([better, run(HARD, agent="b")])).comparisons
    [apart] = compare(study_of([better, run(HARD, agent="b", seeds=range(50, 70))])).comparisons
    assert (paired.claim, paired.basis) == ("a is better than b on Hopper", "paired t, 20 episodes")
    assert apart.verdict == "cannot tell"
    assert "unpaired" in apart.basis
    assert "more episodes" in apart.remarks[0]


def test_a_tie_on_every_episode_is_not_shown_as_certainty():
    verdicts = compare(study_of([run([500] * 20, agent=name) for name in "ab"]))
    [tie] = verdicts.comparisons
    assert tie.verdict == "cannot tell"
    assert tie.evidence == "0 (paired t, 20 episodes); they tied every time"
    assert "its checkpoint, not its method" in verdicts.note


def test_a_methods_interval_includes_the_luck_of_its_shared_episodes():
    [group] = study_of([trained(HARD + 1e-6 * seed, seed) for seed in range(3)]).groups
    over_episodes = stats.ttest_1samp(HARD, 0).confidence_interval()
    assert group.estimate[1:3] == pytest.approx(over_episodes, abs=1e-4)


def test_runs_that_never_fail_are_no_certainty():
    runs = [trained(HARD, seed, columns={"success": True}, metric="success") for seed in range(3)]
    wilson = stats.binomtest(60, 60).proportion_ci(method="wilson")
    assert study_of(runs).groups[0].estimate[:3] == pytest.approx((1, *wilson))


def test_checkpoints_of_one_method_can_be_compared_by_path():
    runs = [trained(HARD + seed * (2 + WOBBLE), seed, 10) for seed in range(2)]
    assert claims(study_of(runs)) == []
    assert claims(study_of(runs, group_by="agent.checkpoint")) == [
        "checkpoint=1/10.zip is better than checkpoint=0/10.zip on Hopper"
    ]


def test_environments_are_never_compared_with_each_other():
    runs = [run(HARD, agent="a"), run(HARD + 9, agent="b", env="Ant")]
    assert claims(study_of(runs)) == claims(study_of(runs, group_by="env")) == []


def test_a_baseline_gives_fewer_comparisons_and_a_misspelt_one_is_named():
    runs = [
        run(HARD + i * (2 + WOBBLE), agent=name) for i, name in enumerate(["sac", "ppo", "td3"])
    ]
    assert compare(study_of(runs)).confidence == pytest.approx(1 - 0.05 / 3)
    verdicts = compare(study_of(runs, baseline="ppo"))
    assert verdicts.confidence == pytest.approx(0.975)
    assert [one.verdict for one in verdicts.comparisons] == ["better", "worse"]
    with pytest.raises(UserError, match="did you mean 'ppo'"):
        compare(study_of(runs, baseline="ppo2"))


def test_a_flag_can_be_the_metric_and_lower_can_be_better():
    falls = {"steady": np.arange(20) < 2, "clumsy": np.arange(20) < 15}
    runs = [run(HARD, agent=n, columns={"fell": f}, metric="fell") for n, f in falls.items()]
    study = study_of(runs, higher_is_better=False)
    assert claims(study) == ["steady is better than clumsy on Hopper"]
    assert study.groups[0].basis == "Wilson, 20 episodes"


def test_errors_and_noise_in_each_agents_units_are_flagged():
    noise = {"std": 0.1, "units": "agent"}
    runs = [
        run([*HARD[:-1] + 3, np.nan], agent="a", noise=noise),
        run(HARD, agent="b", noise=noise),
    ]
    [one] = compare(study_of(runs)).comparisons
    assert one.basis == "paired t, 19 episodes"
    assert "ended in an error: 1 against 0" in one.evidence
    assert "own units" in one.remarks[-1]


def test_retained_share_and_its_area_match_a_hand_calculation():
    shares = {None: 1.0, 0.1: 0.8, 0.4: 0.2}
    study = study_of([run((HARD + 20) * share, noise=std) for std, share in shares.items()])
    [curve] = curves(study)
    assert curve.strengths == [0, 0.1, 0.4]
    assert [share.value for share in curve.retained] == pytest.approx([1, 0.8, 0.2])
    assert curve.area.value == pytest.approx((0.1 * 0.9 + 0.3 * 0.5) / 0.4)
    assert curve.mean.value == pytest.approx(20 * 0.6)
    assert claims(study)[0] == "ppo is worse at noise std=0.1 than at unperturbed"


def test_a_scale_is_neutral_at_one_and_negative_scores_need_a_floor(tmp_path):
    scores = {0.5: -600, 1: -200, 2: -1000}
    runs = [run(HARD + score, noise={"scale": {"mass": mass}}) for mass, score in scores.items()]
    assert np.isnan(curves(study_of(runs))[0].area.value)
    (tmp_path / "r.csv").write_text("env,low,high\nHopper,-1200,0\n")
    [curve] = curves(with_outside_data(study_of(runs, references=tmp_path / "r.csv")))
    assert [share.value for share in curve.retained] == pytest.approx([0.6, 1, 0.2])


def test_a_random_agent_in_the_study_is_the_floor_episode_by_episode():
    floor = 3 * HARD - 1200
    leads = {0: 1000 + WOBBLE, 0.5: 250 + HARD}
    runs = [run(floor + lead, noise=std) for std, lead in leads.items()]
    [curve] = curves(study_of([*runs, run(floor, agent="random", noise=0)]))
    share = curve.retained[1]
    assert (curve.floor, share.value) == ("random", pytest.approx(0.25))
    assert stats.ttest_rel(leads[0.5], share.low * leads[0]).pvalue == pytest.approx(0.05)


@pytest.mark.parametrize("setting", [lambda x: {"set": {"g": x}}, lambda x: {"start": x}])
def test_an_absolute_value_or_a_timing_of_zero_is_not_unperturbed(setting):
    runs = [run(HARD + 20 + x * (2 + WOBBLE), noise=setting(x)) for x in (0, 10)]
    assert np.isnan(curves(study_of(runs))[0].area.value)
    assert [one.verdict for one in compare(study_of(runs)).comparisons] == ["better"]
    [curve] = curves(study_of([*runs, run(HARD + 40)]))
    assert curve.strengths == [0, 10]
    assert [share.value for share in curve.retained] == pytest.approx([0.5, 1])


def test_the_heat_map_takes_the_two_factors_that_vary_together():
    grid = [run(HARD, noise={"p": p, "steps": steps}) for p in (0, 1) for steps in (0, 1)]
    line = [run(HARD, env="Ant", noise=std) for std in (0, 1, 2)]
    chart = drawn_by(RobustnessPanel(), study_of([*grid, *line]))["heat_map"]
    assert chart.data.columns == ["panel", "perturbation.p", "perturbation.steps", "return"]


def test_learning_curves_interpolate_each_run_and_never_extend_it():
    points = [(0, 0, 0), (0, 20, 20), (1, 0, 2), (1, 10, 4)]
    [group] = study_of([trained(HARD + score, seed, step) for seed, step, score in points]).groups
    curve = learning_curve(group)
    assert [(step, point.n) for step, point in curve.items()] == [(0, 2), (10, 2), (20, 1)]
    assert [point.value for point in curve.values()] == pytest.approx([1, 7, 20])


def test_published_scores_are_ranked_across_tasks_but_one_figure_gets_no_verdict(tmp_path):
    (tmp_path / "paper.csv").write_text("task,TD3\nHopper,5 ± 1\nAnt,50 ± 9\nSwimmer,1\n", "utf-8")
    (tmp_path / "r.csv").write_text("env,random,expert\nHopper,0,10\nAnt,0,100\n")
    scores = {("Hopper", 0): 7, ("Hopper", 1): 9, ("Ant", 0): 10, ("Ant", 1): 80}
    runs = [trained(HARD + x, seed, env=env) for (env, seed), x in scores.items()]
    files = {"scores": tmp_path / "paper.csv", "references": tmp_path / "r.csv"}
    study = with_outside_data(study_of(runs, **files))
    rows = drawn_by(AcrossTasksPanel(), study)["across_tasks"].rows
    iqms = {row["contender"]: row["IQM"].value for row in rows}
    assert iqms == pytest.approx({"ppo": 0.75, "TD3 (paper)": 0.5})
    assert claims(study) == []
    assert "Swimmer" in study.notes[0]


def test_published_runs_are_compared_with_the_unperturbed_condition_only(tmp_path):
    (tmp_path / "paper.csv").write_text("method,seed,score\nTD3,1,90\nTD3,2,91\nTD3,3,92\n")
    runs = [trained(HARD + seed, seed, noise=std) for seed in range(3) for std in (0, 0.1)]
    study = with_outside_data(study_of(runs, scores=tmp_path / "paper.csv"))
    published = [claim for claim in claims(study) if "TD3" in claim]
    assert published == ["TD3 (paper) is better than ppo at std=0"]


def test_shards_are_joined_and_missing_ones_named():
    shards = [run([i, i], seeds=[i, i + 3], shard=f"{i}/3", episodes=6) for i in (1, 2, 3)]
    [whole], notes = join_shards(shards)
    assert (whole.summary["complete"], whole.summary["return_mean"], notes) == (True, 2, [])
    assert "shard" not in settings_table([whole]).rows[0]["command"]
    [part], [note] = join_shards(shards[::2])
    assert (part.summary["episodes"], part.summary["planned"]) == (4, 6)
    assert "2/3" in note


def test_a_filter_keeps_the_listed_values_and_says_what_there_is():
    runs = [run(HARD, noise=std) for std in (0.0, 0.1, 0.2)]
    kept = filtered(runs, {"perturbation": {"std": [0, 0.2]}})
    assert [result.manifest.config["perturbation"]["std"] for result in kept] == [0, 0.2]
    with pytest.raises(UserError, match=r"there are: 0, 0\.1, 0\.2"):
        filtered(runs, {"perturbation": {"std": 0.3}})


def test_pairing_across_physics_back_ends_is_not_called_exact():
    def said(*back_ends):
        runs = [run(HARD + i * WOBBLE, agent=f"a{i}", physics=p) for i, p in enumerate(back_ends)]
        study = study_of(runs, group_by=["agent"])
        return " ".join([*study.notes, compare(study).comparisons[0].evidence])

    assert "pairing is not exact" in said("cpu", "mjx")
    assert "share only their start" in said("cpu", "mjx")
    assert "back ends" not in said("mjx", "mjx")
