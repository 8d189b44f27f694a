import base64
import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from stable_baselines3 import PPO

from hrleval import UserError
from hrleval.agents.sb3 import Sb3, archive, recognises
from hrleval.protocols import Provenance
from tests.agents.sb3.models import build, make, normalised, saved, vec, zoo_run


@pytest.fixture
def run(tmp_path):
    args = {"env_kwargs": {"size": (2, 3)}}
    return zoo_run(make(PPO, normalised(vec())), tmp_path / "Noise-v0_1", args, normalize=True)


def rewrite(path, members):
    with zipfile.ZipFile(path) as old:
        contents = {name: old.read(name) for name in old.namelist()} | members
    with zipfile.ZipFile(path, "w") as new:
        for name, content in contents.items():
            new.writestr(name, content)


def torch_saved(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def test_provenance_is_what_the_zoo_files_state(run):
    record = run.with_suffix("")
    assert Sb3(checkpoint=run).provenance("") == Provenance(
        method="ppo",
        train_seed=11,
        train_step=0,
        env_id="Noise-v0",
        env_kwargs={"size": [2, 3]},
        learner="ppo",
        reward_terms={},
        files={
            "checkpoint": run,
            "args": record / "args.yml",
            "config": record / "config.yml",
            "normalizer": record / "vecnormalize.pkl",
        },
    )


def test_a_bare_zip_states_no_method_or_environment(tmp_path):
    path = saved(make(PPO, vec()), tmp_path)
    expected = Provenance(train_seed=3, train_step=0, files={"checkpoint": path}, learner="ppo")
    assert Sb3(checkpoint=path).provenance("") == expected
    assert Sb3(checkpoint=tmp_path / "model").provenance("") == expected


def test_the_hubs_flat_layout_is_read(run):
    record = run.with_suffix("")
    (record / "vecnormalize.pkl").rename(record / "vec_normalize.pkl")
    provenance = Sb3(checkpoint=run.rename(record / "ppo-Noise-v0.zip")).provenance("")
    assert (provenance.env_id, provenance.files["normalizer"].stem) == ("Noise-v0", "vec_normalize")


def test_a_zoo_runs_snapshots_share_its_record(run):
    best = shutil.copy(run, run.with_name("best_model.zip"))
    assert Sb3(checkpoint=best, normalizer="none").provenance("").env_id == "Noise-v0"


def test_only_stable_baselines_zips_are_recognised(run, tmp_path):
    torch.save({}, tmp_path / "torch.zip")
    assert recognises(run)
    others = [
        tmp_path / "torch.zip",
        tmp_path,
        tmp_path / "absent",
        run.with_suffix("") / "args.yml",
    ]
    assert not any(map(recognises, others))


class Payload:
    """Unpickling this creates a file."""

    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


@pytest.mark.parametrize("place", ["policy_class", "observation_space", "weights", "statistics"])
def test_no_pickle_is_run(run, tmp_path, place):
    payload = Payload(tmp_path / "marker")
    if place == "weights":
        rewrite(run, {"policy.pth": torch_saved({"weight": payload})})
    elif place == "statistics":
        (run.with_suffix("") / "vecnormalize.pkl").write_bytes(pickle.dumps(payload))
    else:
        data = json.loads(zipfile.ZipFile(run).read("data"))
        data[place][":serialized:"] = base64.b64encode(pickle.dumps(payload)).decode()
        data[place]["__module__"] = "pathlib"
        rewrite(run, {"data": json.dumps(data)})
    with pytest.raises(UserError):
        build(run)
    assert not payload.marker.exists()


def test_no_yaml_tag_or_python_text_is_run(run, tmp_path):
    marker, config = tmp_path / "marker", run.with_suffix("") / "config.yml"
    call = f"!!python/object/apply:builtins.open ['{marker}', w]"
    config.write_text(f"callback: {call}\nnormalize: open('{marker}', 'w')\n")
    build(run)
    config.write_text(f"env_kwargs: {{file: {call}}}\n")
    with pytest.raises(UserError, match=r"'env_kwargs' in .* holds a Python object"):
        build(run)
    assert not marker.exists()


def test_tensorflow_era_agents_are_refused_by_name(run, tmp_path):
    (tmp_path / "old.pkl").write_bytes(pickle.dumps(({}, [])))
    rewrite(run, {"parameter_list": "[]"})
    for path in (tmp_path / "old.pkl", run):
        with pytest.raises(UserError, match="TensorFlow-era"):
            Sb3(checkpoint=path).provenance("")


@pytest.mark.parametrize(
    "name",
    ["Noise-v0.zip", "Noise-v0/vecnormalize.pkl", "Noise-v0/args.yml", "Noise-v0/config.yml"],
)
def test_a_file_cut_short_is_named(run, name):
    path = run.parent / name
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(UserError, match=path.name):
        build(run)


def test_weights_that_do_not_fit_each_other_are_refused_before_the_first_step(run):
    weights = torch.load(io.BytesIO(zipfile.ZipFile(run).read("policy.pth")))
    rewrite(run, {"policy.pth": torch_saved(weights | {"action_net.weight": torch.zeros(3, 2)})})
    with pytest.raises(UserError, match="is damaged"):
        build(run)


def test_members_past_the_limits_are_refused(run, monkeypatch):
    monkeypatch.setitem(archive.MEGABYTE_LIMITS, "policy.pth", 1)
    for content in (bytes(3 * 2**20), torch_saved({"view": torch.zeros(1).expand(3 * 2**18)})):
        rewrite(run, {"policy.pth": content})
        with pytest.raises(UserError, match="holds 3 MB; the limit is 1 MB"):
            build(run)


def test_yaml_aliases_cannot_make_an_endless_value(run):
    (run.with_suffix("") / "config.yml").write_text("env_wrapper: &loop [*loop]\n")
    with pytest.raises(UserError, match="'env_wrapper' in"):
        build(run)
