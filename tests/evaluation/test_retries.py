"""Faults in the loop, and properties of the scheduler and the journal that must survive them."""

import dataclasses
import itertools
import random
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hrleval.agents.random import Random
from hrleval.evaluation.journal import Journal, MemoryJournal
from hrleval.evaluation.observers import Metrics, Returns, finished_rows
from hrleval.evaluation.parallel import async_rollout
from hrleval.evaluation.rollout import rollout
from hrleval.evaluation.settings import Evaluation
from hrleval.perturbations.delays import ActionDelay
from hrleval.protocols import AgentContext, Episode, PerturbationContext
from hrleval.protocols.envs import AsyncEnvBatch
from hrleval.training.replay import Replay
from tests.toys import ConstantAgent, Countdown, CountdownBatch

EPISODES, RETRIES, CURSED = 14, 2, (0, 9)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
loops = st.sampled_from([rollout, async_rollout])
transient_faults = st.dictionaries(
    st.integers(0, EPISODES - 1).filter(lambda seed: seed not in CURSED),
    st.lists(st.integers(1, 7), max_size=RETRIES),
)


class Crashing(CountdownBatch, AsyncEnvBatch):
    """`faults` lists, by seed, the step at which each attempt fails; its worker goes down with it.

    Workers answer in a random order.
    """

    def __init__(self, slots, faults, workers=1):
        super().__init__(Countdown(), slots)
        self.worker_slots = [
            np.arange(first, slots, workers) for first in range(min(workers, slots))
        ]
        self.starts = Counter()
        self._faults = {seed: list(steps) for seed, steps in faults.items()}
        self._random = random.Random(0)

    def reset(self, slots, episodes):
        assert (np.diff(slots) > 0).all()
        self.starts.update(episode.seed for episode in episodes)
        return super().reset(slots, episodes)

    def step(self, slots, action):
        step = super().step(slots, action)
        guilty = {slot for slot in slots.tolist() if self._strikes(slot)}
        down = {slot % len(self.worker_slots) for slot in guilty}
        lost = {slot: "crash" for slot in slots.tolist() if slot % len(self.worker_slots) in down}
        return dataclasses.replace(step, errors=lost, bystanders=lost.keys() - guilty)

    def begin_reset(self, slots, episodes):
        return lambda: self.reset(slots, episodes)

    def begin_step(self, slots, action):
        return lambda: self.step(slots, action)

    def ready(self, workers):
        return [self._random.choice(sorted(workers))]

    def _strikes(self, slot):
        seed = self._seeds[slot]
        played, due = 1 + seed % 7 - self._left[slot], self._faults.get(seed)
        return bool(due) and due[0] == played and due.pop(0)


def play_into(journal, slots, faults, workers=1, loop=rollout, shard=None):
    """Add the missing episodes, with an agent and a perturbation that both have a memory."""
    env = Crashing(slots, faults | {seed: [1] * (RETRIES + 1) for seed in CURSED}, workers)
    agent = Random().build(AgentContext("", env.observation_space, env.action_space, slots))
    delay = ActionDelay(steps=2).build(PerturbationContext("perturbation", "", env, agent))
    job = Evaluation(agent=Random(), env=Countdown(), episode_seeds=range(EPISODES), shard=shard)
    played = journal.played()
    missing = [
        dataclasses.replace(episode, labels={"town": f'Zürich, "{episode.index % 3}"'})
        for episode in job.episode_list()
        if episode.index not in played
    ]
    transitions = loop(env, agent, missing, 6, [delay], RETRIES)
    for rows in finished_rows(transitions, [Returns(slots), Metrics(env.metrics, slots)]):
        journal.append(rows)
    return journal


@cache
def undisturbed():
    return play_into(MemoryJournal(), 1, {}).rows()


@seeded
@given(st.integers(1, 16), st.integers(1, 4), loops, st.integers(1, 5), transient_faults)
def test_any_batch_size_shard_count_and_failure_pattern_gives_the_same_rows(
    slots, workers, loop, shards, faults
):
    journal = MemoryJournal()
    for shard in range(1, shards + 1):
        play_into(journal, slots, faults, workers, loop, f"{shard}/{shards}")
    assert journal.rows().equals(undisturbed())


@seeded
@given(st.lists(st.tuples(st.integers(1, 8), transient_faults, st.floats(0, 1)), max_size=3))
def test_a_journal_cut_at_any_byte_again_and_again_resumes_to_the_same_file(runs):
    with tempfile.TemporaryDirectory() as folder:
        cut, whole = Path(folder, "cut.csv"), Path(folder, "whole.csv")
        for slots, faults, share in runs:
            play_into(Journal(cut), slots, faults)
            cut.write_bytes(cut.read_bytes()[: round(share * cut.stat().st_size)])
        play_into(Journal(cut), 3, {}).sort()
        play_into(Journal(whole), EPISODES, {}, workers=EPISODES).sort()
        assert cut.read_bytes() == whole.read_bytes()
        assert Journal(cut).rows().equals(undisturbed())


def test_an_episode_is_tried_up_to_the_limit_and_then_tells_the_cause_and_the_attempts(capsys):
    env = Crashing(1, {3: [2, 2, 2, 2], 4: [1, 5]})
    transitions = rollout(env, ConstantAgent(1, (1,)), [Episode(0, 3), Episode(1, 4)], 9, retries=2)
    failed, saved = itertools.chain.from_iterable(finished_rows(transitions, [Returns(1)]))
    assert env.starts == {3: 3, 4: 3}
    assert (failed["outcome"], failed["error"]) == ("error", "crash, after 3 attempts")
    assert saved == {"episode": 1, "seed": 4, "return": 5, "length": 5, "outcome": "terminated"}
    assert capsys.readouterr().err == "note: retries after faults: 4; most often: crash\n"


def test_a_failed_step_gives_a_learner_no_reward_no_ending_and_no_new_state():
    env = Crashing(2, {1: [2]}, workers=2)
    _, last = rollout(env, ConstantAgent(1, (1,)), [Episode(0, 1), Episode(1, 8)], 9)
    assert last.failed.tolist() == [True, False]
    assert last.reward.tolist() == [0, 1]
    assert (last.done.tolist(), last.terminated.tolist()) == ([True, True], [False, True])
    assert last.next_observation.tolist() == [[1], [0]]


def test_a_replay_holds_only_real_steps():
    replay = Replay(capacity=9, n_step=2, discount=0.5, device="cpu")
    episodes = [Episode(0, 6), Episode(1, 0)]
    for transition in rollout(Crashing(1, {6: [3]}), ConstantAgent(1, (1,)), episodes, 9):
        replay.add(transition)
    batch = replay.sample(50, torch.Generator().manual_seed(0))
    drawn = torch.stack([batch.observation[:, 0], batch.reward, batch.next_observation[:, 0]], 1)
    assert drawn.unique(dim=0).tolist() == [[6, 1, 5], [7, 1.5, 5]]


def test_workers_start_with_equal_shares_of_a_list_that_takes_two_suites_in_turn():
    episodes = [Episode(i, 6, labels={"suite": i % 2}) for i in range(8)]
    steps = async_rollout(Crashing(8, {}, workers=2), ConstantAgent(8, (1,)), episodes, 1)
    assert [[e.labels["suite"] for e in step.episodes] for step in steps] == [[0, 1, 0, 1]] * 2
