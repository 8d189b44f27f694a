"""What the libraries' files say of an agent's learner and reward."""

import pytest

from hrleval.agents.libraries import LibraryCheckpoint

ENV = """
rewards:
  speed: {func: "mdp:speed", params: {}, weight: 1.5}
  torque:
    params: {joint_ids: !!python/object/apply:builtins.slice [null, null, null]}
    weight: -2.5e-07
  contacts: null
  limits: {weight: 0.0}
"""


@pytest.mark.parametrize(
    ("library", "name", "learner"),
    [
        ("rsl_rl", "rsl_rl_2_mlp", "ppo"),
        ("rsl_rl", "rsl_rl_6_sac", "sac"),
        ("skrl", "skrl_1_sac", "sac"),
        ("skrl", "skrl_2_ppo", "ppo"),
        ("brax", "brax_sac", "sac"),
        ("cleanrl", "cleanrl_dqn", "dqn"),
        ("cleanrl", "cleanrl_ppo_continuous_action", "ppo"),
    ],
)
def test_the_files_name_the_learner(copied, library, name, learner):
    agent = LibraryCheckpoint(library=library, checkpoint=copied(name).checkpoint)
    assert agent.provenance("").learner == learner


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        (ENV, {"speed": "1.5", "torque": "-2.5e-07"}),
        ("rewards: {a: {weight: -1e-5}, b: {weight: '2'}, c: true}", {"a": "-1e-05", "b": "2"}),
        ("rew_scale_alive: 1.0", None),
        ("- 1", None),
        ("a: !b 1", None),
    ],
)
def test_the_active_reward_terms_come_from_the_environments_config(copied, text, terms):
    case = copied("rsl_rl_6_mlp")
    (case.folder / "params/env.yaml").write_text(text)
    agent = LibraryCheckpoint(library="rsl_rl", checkpoint=case.checkpoint)
    assert agent.provenance("").reward_terms == terms
