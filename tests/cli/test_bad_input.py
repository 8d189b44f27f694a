"""Whatever is wrong, for every agent and environment: a line or two, and nothing left behind."""

import dataclasses
import importlib.util
import math
import resource
import shlex
import sys
import zipfile
from pathlib import Path

import pytest

from hrleval import UserError, errors
from hrleval.settings import choices, chosen, from_config, to_config
from tests import samples
from tests.samples import OURS, PLAYS_ON

TOYS = f"--config-dir {Path(__file__).parents[1] / 'conf'} env=countdown agent=constant"
TRAIN = "command=train logger=none"
MISTAKES = {
    "episodes=true": "episodes takes a number, not true",
    "perturbation=dynamics perturbation.scale.mass=0": "mass",
    "agnet=hsd3": "did you mean 'agent'",
    "env=waker": "did you mean 'walker'",
    "hydra/launcher=corse": "did you mean 'cores'",
    "env=humanoid env.task=Limbo": "did you mean 'limbo'",
    "env=vizdoom env.task=room_gol": "did you mean 'room_goal'",
    "env=over_skill env.world.task=stair": "did you mean 'stairs'",
    "env=town env.suite=grid-ful": "did you mean 'grid-full'",
    "env=carla env.suite=FulTown01-v0": "did you mean 'FullTown01-v0'",
    "agent=random env.id=Hoper-v5": "did you mean 'Hopper-v5'",
    "perturbation=push perturbation.body=torsoo": "did you mean 'torso'",
    "perturbation=dynamics perturbation.scale.mass.torsoo=2": "did you mean 'mass.torso'",
    "agent=sb3": "agent.checkpoint must be set",
    "agent=hsd3,random episods=3 -m": "did you mean 'episodes'",
    "perturbation=obs_noise perturbation.std=0,-1 -m": "greater than or equal to 0",
    "_target_=os.system": "is not a command",
    "name=${nope}": "'nope' not found",
    "hydra.run.dir=file/run": "cannot write to 'file/run': Not a directory; choose another",
    "agent.checkpoint=~modles/a.zip": "no such user",
    "-cd mine agent=cut": "cut.yaml",
    "-cd mine agent=bare": "needs a _target_",
}
PAST_LIMITS = {
    "agent=hsd3 agent.checkpoint=bomb.zip": "packed in an unusual way",
    f"{TRAIN} agent=hsd3 agent.training.skill.sac.num_envs={10**9}": "65536",
    f"{TRAIN} agent=sd agent.training.high_level.ppo.horizon={10**9}": "1000000",
    f"{TRAIN} agent=hsd_bandit agent.training.high_level.hidden={[1] * 65}".replace(
        ", ", ","
    ): "64",
    f"{TRAIN} agent=sac agent.training.sac.replay_size={10**12}": "100000000",
    f"{TRAIN} agent=meta_dt agent.training.transformer.width={10**9}": "16384",
    f"{TRAIN} agent=unreal agent.training.hidden={10**9}": "4096",
    f"max_steps={2**63}": "less than 9223372036854775808",
    "episodes=100000001": "100000000",
    "num_envs=65537": "65536",
    "env=point_robot agent=random env.test_tasks=10001": "10,000",
    f"agent.subsets={'#'.join(14 * '0')}": "1 to 10,000",
    "checkpoints=huge.csv": "larger than 20 MB",
    "agent.goal_space=huge.csv": "the limit is 1 MB",
    "agent.checkpoint=bomb.zip env.id=Pendulum-v1": "packed in an unusual way",
    f"{TRAIN} agent=multipolar agent.training.hidden=[1000000000]": "16384",
    f"{TRAIN} agent=multipolar agent.training.sac.replay_size={10**12}": "100000000",
}
DAMAGE = {
    "missing": (None, "does not exist"),
    "empty": (lambda content: b"", "is empty"),
    "cut short": (lambda content: content[: len(content) // 2], "model"),
    "foreign": (lambda content: b"<html>Not found</html>", "model"),
}
SHAPES = {
    "hsd3": ("env=humanoid", "7 'goal_features'", "'goal_features': 12"),
    "sd": ("env=cheetah_dir", "7 'goal_features'", "'observation': 20"),
    "hsd_bandit": ("env=maze", "7 'goal_features'", "'observation': 21168"),
    "sac": ("env=town env.workers=0", "reads 3 numbers", "'observation': 75"),
    "meta_dt": ("env=hopper_params", "observes 2 numbers", "(11,)"),
    "multipolar": ("env=walker", "6 observations", "70 observations"),
    "unreal": ("env=point_robot", "(height, width, 1 to 4)", "(2,)"),
    "sb3": ("env=over_skill", "Box(3,)", "Box(64,)"),
    "external": ("env=gym env.id=CartPole-v1", "('n', 3)", "(4,)"),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return samples.every_checkpoint(tmp_path_factory.mktemp("checkpoints"))


@pytest.fixture
def refused(cli, tmp_path):
    def run(line):
        with samples.little_memory():
            code, output, error = cli(f"{line} threads=1")
        assert (code, output) == (1, "")
        assert error.startswith("error: ")
        assert error.count("\n") <= 2
        assert not list(tmp_path.glob("outputs/*"))
        return error

    return run


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_is_named(refused, tmp_path, line):
    (tmp_path / "mine/agent").mkdir(parents=True)
    for name, text in {
        "file": "",
        "mine/agent/cut.yaml": "a: [",
        "mine/agent/bare.yaml": "a: 1",
    }.items():
        (tmp_path / name).write_text(text)
    assert MISTAKES[line] in refused(line)


@pytest.mark.parametrize("line", PAST_LIMITS)
def test_a_size_past_its_limit_is_refused_in_little_memory(refused, tmp_path, line):
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(2**33)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("data", "{}")
        archive.writestr("policy.pth", "")
    assert PAST_LIMITS[line] in refused(line)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "agent", [agent for agent in PLAYS_ON if agent not in ("sd", "hsd_bandit")]
)
def test_a_damaged_checkpoint_is_named(refused, files, tmp_path, agent, damage):
    (change, message), name = DAMAGE[damage], f"model{files[agent].suffix}"
    if change:
        (tmp_path / name).write_bytes(change(files[agent].read_bytes()))
    assert message in refused(f"agent={agent} {PLAYS_ON[agent]} agent.checkpoint={name}")


@pytest.mark.parametrize("agent", OURS)
def test_a_newer_format_and_another_agents_file_are_named(files, tmp_path, agent):
    for change, message in ({"format": 2}, "newer format 2"), ({"method": "x"}, "is for agent=x"):
        path = samples.with_header(files[agent], tmp_path / "model.safetensors", **change)
        with pytest.raises(UserError, match=message):
            chosen("agent", agent, checkpoint=path).provenance("")


@pytest.mark.parametrize("agent", SHAPES)
def test_an_agent_that_does_not_fit_is_shown_both_shapes(refused, files, agent):
    env, own, given = SHAPES[agent]
    error = refused(f"agent={agent} agent.checkpoint={files[agent]} {env}")
    assert own in error
    assert given in error


@pytest.mark.parametrize("agent", ["hsd3", "sac", "meta_dt", "multipolar", "unreal"])
def test_a_header_that_claims_huge_layers_allocates_nothing(refused, files, tmp_path, agent):
    shape = samples.header_of(files[agent])["architecture"]
    place = next(
        place for place in samples.places(shape) if "hidden" in place and "wiring" not in place
    )
    huge = 2**40 if agent in ("meta_dt", "unreal") else [2**40]
    changed = samples.replaced(shape, place, huge)
    samples.with_header(files[agent], tmp_path / "model.safetensors", architecture=changed)
    assert "checkpoint 'model" in refused(f"agent.checkpoint=model.safetensors {PLAYS_ON[agent]}")


@pytest.mark.parametrize(("layers", "message"), [(10**5, "at most 64"), (10**7, "limit is 16 MB")])
def test_a_header_that_claims_countless_layers_builds_none(
    refused, files, tmp_path, layers, message
):
    shape = samples.header_of(files["sac"])["architecture"]
    shape["network"]["hidden"] = [1] * layers
    samples.with_header(files["sac"], tmp_path / "model.safetensors", architecture=shape)
    assert message in refused(f"agent=sac agent.checkpoint=model.safetensors {PLAYS_ON['sac']}")


def numbers_of(config):
    for place in samples.places(config):
        value = config
        for key in place:
            value = value[key]
        if type(value) in (int, float):
            yield place


@pytest.mark.parametrize(
    ("group", "name"), [(g, name) for g in ("agent", "env", "perturbation") for name in choices(g)]
)
def test_every_number_of_every_part_must_be_a_finite_number(group, name):
    config = to_config(samples.any_choice(group, name))
    assert dataclasses.is_dataclass(from_config(config))
    for place in numbers_of(config):
        for value in (math.nan, math.inf, "many"):
            with pytest.raises(UserError, match=str(place[0])):
                from_config(samples.replaced(config, place, value))


def test_running_out_of_memory_within_the_limits_is_a_message(cli):
    with samples.little_memory():
        code, _, error = cli("agent=unreal num_envs=65536 episodes=65536 threads=1 logger=none")
    assert code == 1
    assert error.startswith("error: out of memory; lower num_envs")


def test_a_full_disk_is_refused_before_the_run(refused):
    with samples.capped(resource.RLIMIT_FSIZE, 100_000):
        assert "cannot write to 'outputs/" in refused("episodes=3")


def test_a_disk_that_fills_up_costs_only_the_rows_that_did_not_fit(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("hrleval.cli.app.require_room", lambda *_: None)
    line = f"{TOYS} logger=none episodes=5000 hydra.run.dir=run"
    with samples.capped(resource.RLIMIT_FSIZE, 100_000):
        code, _, error = cli(line)
    assert code == 1
    assert error.endswith("make room, and go on with resume=true\n")
    assert cli(f"{line} resume=true")[0] == 0
    assert len((tmp_path / "run/episodes.csv").read_text().splitlines()) == 5001


def test_a_missing_extra_is_installed_by_its_checkout_or_its_requirements(monkeypatch, tmp_path):
    def command():
        return shlex.split(str(errors.missing_extra("it", "onnx")).partition("extra: ")[2])

    pip = [sys.executable, "-m", "pip", "install"]
    assert command() == [*pip, "--editable", f"{Path(__file__).resolve().parents[2]}[onnx]"]
    monkeypatch.setattr(errors, "__file__", str(tmp_path / "hrleval/errors.py"))
    listed = ["numpy>=2", "onnx; extra == 'dev'", "onnxruntime>=1.20; extra == 'onnx'"]
    monkeypatch.setattr(errors.metadata, "requires", lambda name: listed)
    assert command() == [*pip, "onnxruntime>=1.20"]
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert command()[:3] == ["uv", "pip", "install"]
