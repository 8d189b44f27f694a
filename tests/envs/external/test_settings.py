import json
import sys

import gymnasium
import pandas as pd
import pytest

from hrleval import UserError
from hrleval.envs.bipedal.batch import BipedalBatch
from hrleval.envs.external import Gym
from hrleval.envs.external.batch import GymBatch
from hrleval.envs.external.retired import RETIRED
from hrleval.protocols import Provenance
from hrleval.settings import from_config, to_config
from tests.envs.external.toy_envs import MODULE, Walk, context, rows


def round_trip(env):
    return from_config(json.loads(json.dumps(to_config(env))))


def test_a_module_in_the_current_folder_runs_in_workers(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_envs.py").write_text(
        f"import gymnasium\nfrom {MODULE} import Walk\nclass Mine(Walk): ...\n"
        "gymnasium.register('Mine-v0', 'my_envs:Mine', max_episode_steps=9)"
    )
    code, _, error = cli(
        "agent=random env=gym env.id=my_envs:Mine-v0 env.kwargs.length=4 env.workers=2 episodes=3 "
        "logger=none hydra.run.dir=run"
    )
    assert code == 0, error
    assert pd.read_csv(tmp_path / "run/episodes.csv")["return"].tolist() == [4, 4, 4]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "Hoper-v5"}, "did you mean 'Hopper-v5'"),
        ({"id": "Hopper"}, "did you mean 'Hopper-v5'"),
        ({"id": "no_such_module:Mine-v0"}, "cannot import 'no_such_module'"),
        ({"id": f"{MODULE}:Wakl-v0"}, "did you mean 'Walk-v0'"),
        ({}, "env.id must be set"),
        ({"make": dict}, "gave a dict, not one gymnasium.Env"),
        ({"id": "Treasure-v1"}, "^unknown environment 'Treasure-v1'; .*MODULE:Treasure-v1$"),
        ({"id": "CartPole-v7"}, "did you mean 'CartPole-v1'"),
        ({"make": lambda: Walk}, "not a function or class that makes it"),
        ({"make": sys.exit}, r"cannot make the environment: .*sys\.exit"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        rows(Gym(**settings))


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Hopper-v5"])
def test_the_native_path_is_taken_unless_it_is_turned_off(env_id):
    assert not isinstance(Gym(id=env_id).build(context(1)), GymBatch)
    assert isinstance(Gym(id=env_id, native=False).build(context(1)), GymBatch)
    assert Gym(id=env_id).min_envs_per_thread
    assert not Gym(id=env_id, native=False).min_envs_per_thread
    native, general = (rows(Gym(id=env_id, native=n, workers=0), range(3)) for n in (True, False))
    pd.testing.assert_frame_equal(native[general.columns], general, rtol=1e-5)


def test_our_own_ids_get_their_batch():
    env = Gym(id="hrleval/WalkerHurdles-v0", kwargs={"goal_features": True})
    batch = env.build(context(1))
    assert isinstance(batch, BipedalBatch)
    assert env.name == "WalkerHurdles"
    assert "goal_features" in batch.observation_space.spaces


def test_a_function_is_recorded_by_name_and_found_again():
    env = Gym(make=Walk, kwargs={"on": (1, 2)})
    assert to_config(env)["make"] == f"{MODULE}:Walk"
    assert round_trip(env) == env
    assert rows(round_trip(env), [0], max_steps=9)["return"].tolist() == [1]


def test_the_checkpoints_environment_fills_what_was_left_open():
    trained = Provenance(
        env_id="Ant-v3",
        env_kwargs={"healthy_z_range": (0.1, 2), "healthy_reward": 2, "render_mode": "human"},
    )
    env = Gym(kwargs={"healthy_reward": 3}).for_agent(trained)
    assert env.id == "Ant-v3"
    assert env.kwargs == {
        "contact_forces": True,
        "healthy_z_range": [0.1, 2],
        "healthy_reward": 3,
    }
    assert round_trip(env) == env == env.for_agent(trained)
    assert env.build(context(1)).observation_space.shape == (111,)
    assert Gym(id="CartPole-v1").for_agent(trained) == Gym(id="CartPole-v1")


def test_training_keywords_go_to_the_environment_of_training_and_no_other(caplog):
    trained = Provenance(env_id="Pendulum-v0", env_kwargs={"g": 3})
    assert Gym(id="Pendulum-v1", kwargs={"g": 5}).for_agent(trained).kwargs == {"g": 5}
    assert Gym(id="Pendulum-v1").for_agent(trained).kwargs == {"g": 3}
    assert not caplog.text
    assert Gym(id="Acrobot-v1").for_agent(trained).kwargs == {}
    assert "trained with {'g': 3}" in caplog.text


def test_a_well_known_package_is_imported_for_its_ids_or_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "panda_gym", None)
    with pytest.raises(UserError, match="pip install panda-gym"):
        rows(Gym(id="PandaJuggle-v3"))
    (tmp_path / "panda_gym.py").write_text(
        f"import gymnasium\ngymnasium.register('PandaJuggle-v3', '{MODULE}:Walk')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    del sys.modules["panda_gym"]
    assert rows(Gym(id="PandaJuggle-v3"), [2], max_steps=9)["return"].tolist() == [3]


def test_every_retired_id_has_a_registered_successor():
    assert set(RETIRED.values()) <= gymnasium.registry.keys()


@pytest.mark.parametrize(
    ("trained", "message"),
    [
        ({"env_id": "payload:Mine-v0"}, "imports a module"),
        (
            {"env_id": "hrleval/WalkerHurdles-v0", "env_kwargs": {"_target_": "payload.x"}},
            "_target_",
        ),
        ({"env_id": "CartPole-v1", "env_wrappers": {"mystery": {}}}, "unknown training wrapper"),
        ({"env_id": "Pong-v4", "env_wrappers": {"atari": {"noop": 3}}}, "did you mean 'noop_max'"),
    ],
)
def test_a_checkpoint_chooses_no_code_and_nothing_of_it_is_dropped(trained, message):
    with pytest.raises(UserError, match=message):
        Gym().for_agent(Provenance(**trained))
