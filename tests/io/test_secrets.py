import json
from pathlib import Path

import gymnasium
import pandas as pd
import pytest

import hrleval
from hrleval import UserError
from hrleval.envs.external import Gym
from hrleval.io import secrets
from hrleval.io.console import note, warn
from hrleval.io.secrets import remember_secrets, without_secrets

PIN = "7391"


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(secrets, "_remembered", set())
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)


class Locked(gymnasium.Wrapper):
    def __init__(self, refuses=False, **login):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.refuses, self.login = refuses, login

    def reset(self, *, seed=None, options=None):
        if self.refuses and seed == 5:
            raise ConnectionError(f"{next(iter(self.login.values()))} was refused")
        return super().reset(seed=seed)


def run(folder=None, **login):
    env = Gym(make=f"{__name__}:Locked", kwargs=login, workers=0)
    return hrleval.evaluate("random", env, episodes=2, folder=folder, resume=bool(folder))


@pytest.mark.parametrize("name", ["password", "pin", "api_key", "door_pin"])
@pytest.mark.parametrize("value", [PIN, int(PIN)])
def test_every_pin_gets_the_same_mark(name, value):
    assert without_secrets({name: value}) == {name: "<hidden>"}
    assert without_secrets([f"env.kwargs.{name}={value}"]) == [f"env.kwargs.{name}=<hidden>"]


def test_numbers_that_are_no_secrets_stay():
    plain = {"gpio_pin": 4, "spin": 1000, "eos_token": 50256, "seed": 7391, "name": "run 7391"}
    assert without_secrets(plain | {"pin": 7391}) == plain | {"pin": "<hidden>"}


@pytest.mark.parametrize("name", ["key", "openai_key", "auth", "db_pass", "pwd", "API_KEYS"])
def test_under_a_vague_name_the_value_decides(name, monkeypatch):
    key = "sk-FAKE0123456789abc"
    assert without_secrets({name: [key]}) == {name: ["<hidden>"]}
    assert without_secrets([f"env.kwargs.{name}={key}"]) == [f"env.kwargs.{name}=<hidden>"]
    for value in ("robot0_eef_pos", "achieved_goal_10", "/runs/3fa85f645717b3fc", 123456789012):
        plain = [{name: value}, f"{name}={value}"]
        assert without_secrets(plain) == plain
    monkeypatch.setenv(f"SIM_{name.upper()}", key)
    assert without_secrets(f"{key} was refused") == "<hidden> was refused"


def test_an_error_that_quotes_its_request_loses_the_key():
    message = "401 for https://127.0.0.1/v1?key={0}&n=1 with 'Bearer {0}'"
    assert without_secrets(message.format("FAKE0123456789abc")) == message.format("<hidden>")


def test_notices_are_cleaned_of_the_secrets_of_any_job(capsys):
    remember_secrets({"kwargs": {"pin": int(PIN), "url": "https://me:open-sesame@127.0.0.1"}})
    note(f"{PIN} is wrong, unlike 1{PIN}")
    warn("open-sesame is wrong")
    expected = f"note: <hidden> is wrong, unlike 1{PIN}\nwarning: <hidden> is wrong\n"
    assert capsys.readouterr().err == expected


def test_a_pin_that_an_error_repeats_reaches_no_file_and_no_output(cli):
    env = f"env=gym env.make={__name__}:Locked env.workers=0 env.kwargs={{refuses:true,pin:{PIN}}}"
    code, *said = cli(f"agent=random {env} episode_seeds=[5,6] logger=none hydra.run.dir=run")
    assert code == 1
    assert "<hidden> was refused" in pd.read_csv("run/episodes.csv")["error"][0]
    manifest = json.loads(Path("run/manifest.json").read_text())
    assert PIN not in "".join([*said, str(manifest["config"]), *manifest["overrides"]])


def test_nobody_without_the_users_key_can_try_out_a_pin(tmp_path, monkeypatch):
    mine = run(tmp_path / "run", pin=PIN).manifest
    saved = (tmp_path / "run/manifest.json").read_text()
    monkeypatch.setenv("HOME", str(tmp_path / "stranger"))
    right_guess = run(pin=PIN).manifest
    assert mine.fingerprint in saved
    assert right_guess.fingerprint not in saved
    assert right_guess.secrets_digest not in saved
    assert right_guess.unkeyed_fingerprint not in saved
    assert (tmp_path / "stranger/.local/state/hrleval/key").stat().st_mode & 0o077 == 0


def test_a_run_resumes_with_its_own_secret_and_no_other(tmp_path):
    assert run(tmp_path, pin=PIN).episodes.equals(run(tmp_path, pin=PIN).episodes)
    with pytest.raises(UserError, match=r"the secret in env\.kwargs\.pin is another") as refusal:
        run(tmp_path, pin="1111")
    assert "1111" not in str(refusal.value).replace(str(tmp_path), "")


def test_a_sweep_over_a_secret_has_a_row_for_each_value(cli):
    env = f"env=gym env.make={__name__}:Locked env.workers=0 env.kwargs.token=first,second"
    assert cli(f"agent=random {env} episodes=2 logger=none hydra.sweep.dir=sweep -m")[0] == 0
    assert len(pd.read_csv("sweep/report/tables/checkpoints.csv")) == 2
