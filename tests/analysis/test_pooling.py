"""Which runs count as one contender."""

import numpy as np
import pandas as pd
import pytest
import torch

import hrleval
from hrleval.analysis.statistics.comparisons import compare
from tests.analysis.synthetic import run, study_of, with_manifest

NOISE = np.random.default_rng(0).normal(size=(6, 20))


def contenders(runs, **settings):
    return {group.contender: len(group.runs) for group in study_of(runs, **settings).groups}


@pytest.mark.parametrize("labels", [[(1, 900), (1, 50)], [(1, 900), (2, 900)]])
def test_files_pool_only_under_a_method_label(labels):
    def runs(**method):
        files = zip(("strong", "weak"), (100, 0), labels, NOISE, strict=False)
        return [
            run(noise + mean, checkpoint=f"{name}.zip", train_seed=seed, train_step=step, **method)
            for name, mean, (seed, step), noise in files
        ]

    study = study_of(runs())
    [verdict] = compare(study).comparisons
    assert verdict.claim == "checkpoint=strong.zip is better than checkpoint=weak.zip on Hopper"
    assert "method=NAME" in study.notes[0]
    assert list(contenders(runs(method="mine"))) == ["mine"]
    assert contenders(runs(), group_by="agent") == {"ppo": len(dict(labels))}


def test_other_weights_at_one_path_are_not_one_robustness_curve():
    runs = [run(NOISE[i], checkpoint="a.zip", content=i, noise=i) for i in range(2)]
    assert len(contenders(runs)) == 2


def test_the_sum_and_the_maximum_of_an_entry_are_not_pooled():
    runs = [
        run(NOISE[0], columns={"x": x}, metric="x", metrics={"x": how})
        for how, x in {"sum": 9.0, "max": 1.0}.items()
    ]
    assert [group.estimate.value for group in study_of(runs).groups] == [1, 9]


def test_checkpoints_that_record_other_training_are_other_contenders():
    def trained(rate, seed):
        result = run(NOISE[seed], method="sac", train_seed=seed, checkpoint=f"{seed}.safetensors")
        return with_manifest(result, training={"rate": rate, "data": f"sets/{seed}"}, overrides=())

    runs = [trained(rate, seed) for seed, rate in enumerate([0.1, 0.1, 0.5, 0.5])]
    assert contenders(runs) == {"training.rate=0.1": 2, "training.rate=0.5": 2}
    assert contenders([with_manifest(r, overrides=("method=sac",)) for r in runs]) == {"sac": 4}


def test_a_policys_argument_that_follows_the_seed_does_not_split_its_method():
    def with_policy(seed, gain):
        result = run(NOISE[seed] + gain, method="m", train_seed=seed, checkpoint="policy.py")
        result.manifest.config["agent"]["policy"] = {"weights": f"w{seed}.npy", "gain": gain}
        return result

    runs = [with_policy(seed, gain) for seed in range(3) for gain in (1, 2)]
    assert contenders(runs) == {"policy.gain=1": 3, "policy.gain=2": 3}


def test_live_modules_are_one_method_if_labelled_so(cli, tmp_path):
    def evaluated(seed, **given):
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            module = torch.nn.Linear(3, 1)
        return hrleval.evaluate(module, "Pendulum-v1", episodes=4, max_steps=5, **given)

    for seed in range(3):
        evaluated(seed, method="mine", train_seed=seed, folder=tmp_path / "runs" / str(seed))
    code, out, errors = cli("command=report runs=runs")
    assert code == 0, errors
    ranking = pd.read_csv(tmp_path / "runs/report/tables/ranking.csv")
    assert ranking[["contender", "return n"]].to_numpy().tolist() == [["mine", 3]]
    assert "Verdicts" not in out
    assert len(contenders([evaluated(seed, train_seed=seed) for seed in range(2)])) == 2


def test_a_verdict_says_how_the_two_were_not_trained_alike():
    def remarks(ours, theirs):
        runs = [
            with_manifest(run(NOISE[i] - 9 * i, agent=f"a{i}", train_step=steps), training=training)
            for i, (steps, training) in enumerate([ours, theirs])
        ]
        return compare(study_of(runs)).comparisons[0].remarks

    shaped = {"skill": {"sac": {"steps": 4000}}, "top": {"speed_reward": 0.2, "ppo": {"steps": 1}}}
    plain = {"fall_penalty": 0, "sac": {"steps": 1}}
    assert remarks((9000, shaped), (300, plain)) == [
        "unequal training budgets: 9,000 against 300 steps",
        "different training rewards: speed_reward=0.2 against the task's own",
        "different learners: ppo against sac",
        "unequal pre-training of a skill: 4,000 steps against none",
    ]
    assert remarks((1000, plain), (1024, plain)) == remarks((None, {}), (300, shaped)) == []


def test_a_verdict_names_only_the_reward_terms_in_which_two_users_files_differ():
    def remarks(names, *records):
        runs = [
            with_manifest(run(NOISE[i] - 9 * i, agent=names[i]), **record)
            for i, record in enumerate(records)
        ]
        return compare(study_of(runs)).comparisons[0].remarks

    base = {"speed": "1", "torque": "-0.1"}
    changed = base | {"torque": "-0.2"}
    many = base | dict.fromkeys("abcdef", "1")
    assert remarks("ab", {"reward_terms": base}, {"reward_terms": changed}) == [
        "different training rewards: torque=-0.1 against torque=-0.2"
    ]
    assert remarks("ab", {"reward_terms": many}, {"reward_terms": base}) == [
        "different training rewards: a=1 b=1 c=1 d=1 and 2 more against no such term"
    ]
    assert remarks("ab", {"reward_terms": base}, {}) == []
    learners = {"learner": "ppo"}, {"learner": "sac"}
    assert remarks("ab", *learners) == ["different learners: ppo against sac"]
    assert remarks(["ppo", "sac"], *learners) == []


def test_every_training_run_of_a_contender_counts_in_the_remarks():
    trained = {"a": [("sac", "1")] * 3, "b": [("sac", "1"), ("ddpg", "9"), ("ddpg", "9")]}
    runs = [
        with_manifest(
            run(NOISE[seed] - 9 * (name == "b"), method=name, train_seed=seed),
            learner=learner,
            reward_terms={"speed": speed},
        )
        for name, own in trained.items()
        for seed, (learner, speed) in enumerate(own)
    ]
    assert compare(study_of(runs)).comparisons[0].remarks == [
        "different training rewards: speed=1 against speed=1 or 9",
        "different learners: sac against ddpg or sac",
    ]
