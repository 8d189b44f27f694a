import pandas as pd
import pytest
import torch

from hrleval import checkpoints
from hrleval.training.curves import Curves
from hrleval.training.learner import TrainingSnapshot

T = "agent.training"
TRAIN = (
    f"command=train agent=multipolar logger=none threads=1 {T}.reports=4 {T}.validation_episodes=2 "
    f"{T}.ppo.steps=256 {T}.ppo.horizon=4 {T}.sac.steps=40 {T}.sac.warmup=8 {T}.sac.batch_size=8"
)


def test_a_snapshot_restores_every_kind_of_part(tmp_path):
    def parts(seed):
        generator = torch.Generator().manual_seed(seed)
        layer = torch.nn.Linear(1, 1).requires_grad_(False)
        layer.weight.fill_(seed)
        return {"layer": layer, "draws": generator, "t": torch.tensor(seed), "n": {"steps": seed}}

    first, second = parts(1), parts(2)
    TrainingSnapshot(tmp_path / "stage.pt", first).save()
    TrainingSnapshot(tmp_path / "stage.pt", second).restore()
    assert (second["layer"].weight.item(), second["t"].item(), second["n"]) == (1, 1, {"steps": 1})
    assert torch.rand(1, generator=second["draws"]) == torch.rand(1, generator=first["draws"])


@pytest.mark.parametrize(("env", "steps"), [("CartPole-v1", 256), ("Pendulum-v1", 40)])
def test_training_goes_on_from_its_last_report(cli, tmp_path, monkeypatch, env, steps):
    line, logged, log = f"{TRAIN} env.id={env} hydra.run.dir=run", [], Curves.log

    def dying_at_the_third(self, stage, step, figures):
        log(self, stage, step, figures)
        logged.append(step)
        if len(logged) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Curves, "log", dying_at_the_third)
    assert cli(line)[0] == 130
    assert cli(line)[0] == 1
    assert cli(f"{line} resume=true")[0] == cli(f"{line} resume=true")[0] == 0
    assert logged == [steps * quarter // 4 for quarter in (1, 2, 3, 3, 4)]
    curves = pd.read_csv(tmp_path / "run/curves.csv")
    assert not curves.duplicated(["env_steps", "name"]).any()
    assert checkpoints.read_header(tmp_path / "run/latest.safetensors").train_step == steps
    assert not (tmp_path / "run/snapshots").exists()
