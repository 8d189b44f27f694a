"""What a job costs besides its steps: starting, sweeping and remembering."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import peers
from benchmarks.timing import RUN, Timer, command_seconds, heading, in_turns, row

_HYDRA_ALONE = """
import hydra
hydra.main(None, version_base="1.3")(lambda config: None)()
"""
# From a small parent, as a child's peak starts at that of the process which forked it.
_PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def table(repeats: int) -> Iterator[str]:
    yield heading("command", "measured")
    starts: dict[str, Timer] = {
        "`--help`": partial(command_seconds, "--help"),
        "a misspelt key": partial(command_seconds, "epsiodes=5", check=False),
        "`agent=hsd3 env=walker -m`, to its first step": _first_step,
        "the same, to its report and W&B run": partial(
            command_seconds, "agent=hsd3", "env=walker", "-m"
        ),
    }
    for name, times in in_turns(starts, repeats, "starts").items():
        yield row(name, f"{median(times):.1f} s")
    with tempfile.TemporaryDirectory() as scratch:
        peers.fresh_model("Hopper-v5").save(path := Path(scratch) / "Hopper.zip")
        yield from _sweep(f"agent.checkpoint={path}", "env.id=Hopper-v5", "logger=none")
    for episodes in (10_000, 100_000):
        seconds, megabytes = _footprint(
            "agent=random", "env.id=CartPole-v1", f"episodes={episodes}"
        )
        yield row(f"{episodes:,} CartPole episodes", f"{seconds:.1f} s, {megabytes:,.0f} MB")


def _first_step() -> float:
    """Episodes of one step are on disk as soon as that step is taken."""
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, str(RUN), "agent=hsd3", "env=walker", "max_steps=1", "-m"]
        began = time.perf_counter()
        with subprocess.Popen(
            line, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as job:
            while not any(map(_has_rows, Path(folder).glob("outputs/*/*/episodes.csv"))):
                if job.poll() is not None:
                    raise RuntimeError("the headline command played nothing")
                time.sleep(0.02)
            return time.perf_counter() - began


def _has_rows(path: Path) -> bool:
    return path.read_bytes().count(b"\n") > 1


def _sweep(*job: str) -> Iterator[str]:
    """Both end with a report."""
    whole = command_seconds(*job, "episodes=5000", "-m")
    swept = command_seconds(*job, "episodes=50", "seed=range(100)", "-m")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "idle.py").write_text(_HYDRA_ALONE)
        began = time.perf_counter()
        line = [sys.executable, "idle.py", "+seed=range(100)", "-m"]
        subprocess.run(line, cwd=folder, capture_output=True, check=True)
        hydra = time.perf_counter() - began
    yield row("5,000 Hopper episodes in one job", f"{whole:.1f} s")
    yield row("as 100 jobs", f"{swept:.1f} s")
    yield row("100 empty jobs of Hydra's", f"{hydra:.1f} s")
    yield row("100 jobs less Hydra, over one job", f"{(swept - hydra) / whole:.2f} times")


def _footprint(*arguments: str) -> tuple[float, float]:
    """Wall seconds, and the most memory that the process held."""
    with tempfile.TemporaryDirectory() as folder:
        job = [sys.executable, str(RUN), *arguments, "logger=none"]
        line, began = [sys.executable, "-c", _PEAK_MEMORY, *job], time.perf_counter()
        kilobytes = int(subprocess.check_output(line, cwd=folder))
        return time.perf_counter() - began, kilobytes / 1024
