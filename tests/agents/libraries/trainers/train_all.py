"""Installs the real libraries under FOLDER, and trains every case with them into FOLDER/trained.

Usage: python train_all.py FOLDER

Each release goes into a folder of its own, which only its trainer has on its path. So the tests
read the checkpoints without any of the libraries, and no other torch or MuJoCo is fetched. To renew
the fixtures, copy the cases in FOLDER/trained over those in `tests/fixtures/libraries`.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ALONE = {
    "tensordict": "tensordict==0.15.2 hoptorch",
    "rsl_rl_2": "rsl-rl-lib==2.3.3",
    "rsl_rl_3": "rsl-rl-lib==3.1.3",
    "rsl_rl_4": "rsl-rl-lib==4.0.1",
    "rsl_rl_5": "rsl-rl-lib==5.4.2",
    "rsl_rl_6": "rsl-rl-lib==6.1.0",
    "skrl_1": "skrl==1.4.3",
    "skrl_2": "skrl==2.1.1",
    "brax": "brax==0.14.2 mujoco-mjx==4.2.0",
    "recipes": "torchrl==0.15.0 tianshou==2.1.0 d3rlpy==2.8.1 pettingzoo gym gym-notices",
}
"""These are installed without their dependencies, which would replace torch or Gymnasium."""
WITH_DEPENDENCIES = {
    "small": "GitPython importlib-metadata orjson pyvers",
    # Brax 0.14 calls a function that JAX 0.10 has removed.
    "jax": "jax==0.8.2 flax==0.12.2 jaxopt ml-collections optax orbax-checkpoint trimesh flask",
    "others": "colorama dataclasses-json deepdiff h5py numba overrides scikit-learn sensai-utils "
    "structlog",
}
RUNS = [
    *[("train_rsl_rl.py", f"rsl_rl_{major} tensordict small") for major in range(2, 7)],
    *[("train_skrl.py", f"skrl_{major}") for major in (1, 2)],
    ("train_brax.py", "brax jax"),
    ("train_cleanrl.py", ""),
    ("follow_recipes.py", "recipes tensordict small others"),
]
"""Each script, and the folders on its path."""


def install(folder, name):
    requirements = (ALONE | WITH_DEPENDENCIES)[name]
    done = folder / name / "installed.txt"
    if not (done.exists() and done.read_text() == requirements):
        shutil.rmtree(done.parent, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
        pip += ["--target", done.parent]
        options = ["--no-deps"] if name in ALONE else []
        subprocess.run([*pip, *options, *requirements.split()], check=True)
        done.write_text(requirements)
    return str(done.parent)


def remove_logs(case):
    """Keep the checkpoint that was recorded, what lies beside it by name, and the config."""
    checkpoint = case / json.loads((case / "expected.json").read_text())["checkpoint"]
    for path in [path for path in case.rglob("*") if path.is_file()]:
        is_kept = str(path).startswith(str(checkpoint)) or path.suffix in (".json", ".yaml")
        if not is_kept or path.name == "commit_success.txt":  # That one names this machine's path.
            path.unlink()


def main(folder):
    trained = folder / "trained"
    shutil.rmtree(trained, ignore_errors=True)
    trained.mkdir(parents=True)
    for script, names in RUNS:
        print(f"{script} with {names or 'torch'}", flush=True)
        path = [*(install(folder, name) for name in names.split()), os.environ.get("PYTHONPATH")]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))}
        command = [sys.executable, Path(__file__).with_name(script), trained]
        run = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        if run.returncode:
            sys.exit(run.stdout + run.stderr)
    for expected in trained.glob("*/expected.json"):
        remove_logs(expected.parent)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
