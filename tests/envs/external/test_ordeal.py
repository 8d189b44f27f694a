"""Every fault at once, over a long run that is itself killed again and again."""

import itertools
import multiprocessing
import signal
from pathlib import Path

import numpy as np
import pytest

import hrleval
from hrleval.agents.random import Random
from hrleval.evaluation.episodes import seeded_episodes
from hrleval.evaluation.folder import Result
from hrleval.evaluation.summary import scored
from hrleval.perturbations.delays import ActionDelay
from tests.envs.external.flaky import Flaky, is_gone, noted, run_command_line, wait_for

pytestmark = pytest.mark.slow

EPISODES, SLOTS, RETRIES = 1100, 6, 3
FAULTS = {"raise": 40, "abnormal": 20, "infinite": 20, "die": 5, "hang": 4, "cursed": 3}
KILLS = ["SIGKILL", "SIGINT", "SIGKILL", "SIGTERM", "SIGKILL"]
EXIT_CODES = {"SIGKILL": -signal.SIGKILL, "SIGINT": 130, "SIGTERM": 130}


def drawn_faults():
    """At most two to an episode, in its reset or its first steps; the kills are far apart."""
    seeds = [episode.seed for episode in itertools.islice(seeded_episodes(0), EPISODES)]
    random = np.random.default_rng(0)
    kinds = [kind for kind, count in FAULTS.items() for _ in range(count)]
    victims = random.choice(seeds[::7] * 2, len(kinds), replace=False)
    struck = [*zip(victims, kinds, strict=True), *zip(seeds[150::200], KILLS, strict=True)]
    return [f"{seed} {random.integers(3)} {kind}" for seed, kind in struck]


def test_a_run_that_suffers_every_fault_and_five_kills_ends_as_an_undisturbed_one(tmp_path):
    faults, calm, stormy, out = drawn_faults(), *(tmp_path / name for name in "abc")
    calm.mkdir()
    stormy.mkdir()
    cursed = tuple(fault for fault in faults if fault.endswith("cursed"))
    undisturbed = hrleval.evaluate(
        Random(),
        Flaky(folder=str(calm), faults=cursed, workers=0),
        perturbation=ActionDelay(steps=1),
        episodes=EPISODES,
        retries=RETRIES,
        folder=tmp_path / "undisturbed",
    )
    arguments = [
        f"--config-dir={Path(__file__).parents[2] / 'conf'}",
        *f"agent=random env=flaky episodes={EPISODES} num_envs={SLOTS} retries={RETRIES}".split(),
        *["perturbation=action_delay", "perturbation.steps=1", "step_timeout=1", "logger=none"],
        *[f"env.folder='{stormy}'", f"env.faults={faults}", f"hydra.run.dir='{out}'"],
        "resume=true",
    ]
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["hrleval.cli.app", "hrleval.evaluation.runner"])

    def run():
        job = processes.Process(target=run_command_line, args=(arguments,))
        job.start()
        job.join()
        wait_for(lambda: all(map(is_gone, noted(stormy, "processes"))))
        return job.exitcode, set(scored(Result.load(out).episodes)["seed"])

    kept = set()
    for kill in KILLS:
        code, recorded = run()
        finished = set(noted(stormy, "finished"))
        (stormy / "finished").unlink()
        assert code == EXIT_CODES[kill]
        assert kept < recorded
        assert not finished & kept
        assert len(finished - recorded) < SLOTS  # Those whose last step was on its way.
        kept = recorded

    assert run()[0] == 1
    assert (out / "episodes.csv").read_bytes() == (undisturbed.folder / "episodes.csv").read_bytes()
    assert len(list(stormy.glob("struck-*"))) == len(faults) - len(cursed)
    summary = Result.load(out).summary
    assert (summary["episodes"], summary["errors"], summary["complete"]) == (1097, 3, False)
