"""What every section times with."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import TypeAlias

import hrleval
from hrleval.evaluation.settings import Evaluation
from hrleval.io.console import progress_bar

Timer: TypeAlias = Callable[[], float]

RUN = Path(__file__).parents[2] / "run.py"


def in_turns(timers: Mapping[str, Timer], repeats: int, title: str) -> dict[str, list[float]]:
    """The timers take turns, so that a busy spell of the machine falls on all of them."""
    samples: dict[str, list[float]] = {name: [] for name in timers}
    with progress_bar(repeats * len(timers), "timing", desc=title) as bar:
        for name, timer in [*timers.items()] * repeats:
            samples[name].append(timer())
            bar.update()
    return samples


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Turn by turn, for the same reason."""
    return median(a / b for a, b in zip(ours, theirs, strict=True))


def through_hrleval(job: Evaluation) -> float:
    """Scored steps per second of the whole loop, with its rows written to a run folder."""
    with tempfile.TemporaryDirectory() as folder:
        result = hrleval.evaluate(**vars(job), folder=folder, progress=False)
    return result.summary["steps_per_second"]


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def command_seconds(*arguments: str, check: bool = True) -> float:
    """The wall time of a whole command line, in a scratch folder."""
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, str(RUN), *arguments]
        return seconds_of(
            lambda: subprocess.run(line, cwd=folder, capture_output=True, check=check)
        )


def heading(*names: str, texts: int = 1) -> str:
    """Of a Markdown table whose first columns are text."""
    return f"{row(*names)}\n|{'---|' * texts}{'--:|' * (len(names) - texts)}"


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def rate(steps_per_second: float) -> str:
    """To three digits, which is already more than repeats."""
    return f"{float(f'{steps_per_second:.3g}'):,.0f}"
