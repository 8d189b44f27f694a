"""Runs the GPU benchmarks and then the GPU tests, within 6 minutes, and writes one JSON file.

    python scripts/gpu_check.py                      # where hrleval[warp] and pytest are installed
    python scripts/gpu_check.py --dry-run            # the same steps on a CPU, at tiny sizes

For an offline machine that has Python 3.12, torch, NumPy, SciPy and pandas:

    python scripts/gpu_check.py --download wheels    # beforehand, where hrleval[dev] is installed
    python scripts/gpu_check.py --wheels wheels

If Warp's own wheel is too large to carry, delete it from that folder, and add `--warp FILE.txz`: an
archive whose folder `wp` holds a smaller build of the packages `warp` and `mujoco_warp`.

Each part has a process and a deadline of its own, so one that fails or overruns spoils no other.
"""

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections import ChainMap
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
WHEELS = """
    absl-py annotated-types array-api-compat charset-normalizer cloudpickle etils
    farama-notifications filelock gymnasium iniconfig mujoco-core mujoco-warp packaging pandas
    pillow pluggy psutil pydantic pydantic-core pygments pytest pyyaml safetensors tqdm
    typing-extensions typing-inspection warp-lang zipp
"""
"""What the offline machine is given. Before 3.1, pandas changes the last digit of stored rows."""
ENDS = {
    "machine": 20,
    "compile": 95,
    "warm_start": 107,
    "warp/hurdles": 170,
    "cpu/hurdles": 185,
    "warp/cheetah": 210,
    "cpu/cheetah": 222,
    "warp/humanoid": 247,
    "cpu/humanoid": 259,
    "determinism": 280,
    "tests": 345,
}
"""When each part is stopped, in seconds from the start. One that ends early leaves its time."""
GRACE = 5
LATE = "out of time"
JOBS = ("hurdles", "cheetah", "humanoid")
WARP_TESTS, JOB_TESTS = "tests/envs/physics/test_warp.py", "tests/envs/physics/test_warp_jobs.py"
TESTS = {
    "cuda": ["tests/test_cuda.py"],
    "faults": [WARP_TESTS, "-k", "not (single_steps or every_task)"],
    "returns": [JOB_TESTS, "-k", "mean_returns"],
    "jobs": [JOB_TESTS, "-k", "not (mean_returns or sweep or stress or mjx)"],
    **{
        f"steps/{name}": [WARP_TESTS, "-k", f"single_steps and ({name})"]
        for name in (
            "Walker and (Hurdles or Goals or Pole)",
            "Walker and (Gaps or Stairs)",
            "Walker and (GoalWall or WalkerLimbo)",
            "Humanoid and (Hurdles or Goals or Pole)",
            "Humanoid and (Gaps or Stairs)",
            "Humanoid and (GoalWall or PCLimbo)",
            "Cheetah or Walker2d",
            "Hopper or Swimmer",
            "Ant or Humanoid-v5",
            "Robot",
        )
    },
}
"""Groups of tests that run side by side, since most of their time goes on compiling."""
PYTEST = ("-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider")


def download(folder: Path) -> None:
    """The versions that are installed here, for CPython 3.12 on x86-64 Linux."""
    pins = [f"{name}=={metadata.version(name)}" for name in WHEELS.split()]
    target = (
        "--python-version=3.12 --platform=manylinux_2_28_x86_64 --platform=manylinux2014_x86_64"
    )
    pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*pip, *target.split(), "--dest", folder, *pins], check=True)
    sizes = [wheel.stat().st_size for wheel in folder.glob("*.whl")]
    print(f"{len(sizes)} wheels, {sum(sizes) / 1e6:.1f} MB, in {folder}")


@dataclass(frozen=True)
class Check:
    """Runs the parts, each in a process of its own."""

    scratch: Path
    dry: bool
    began: float

    def python(self, *arguments: str, part: str) -> tuple[str, str | None]:
        """What the command printed, and why it failed if it did."""
        left = None if self.dry else max(self.began + ENDS[part] - time.monotonic(), 0)
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [sys.executable, *arguments], cwd=ROOT, env=self._environment(), **pipes
        ) as job:
            try:
                output, errors = job.communicate(timeout=left)
            except subprocess.TimeoutExpired:
                output, errors = _interrupted(job)
                return output, f"{LATE}\n{errors[-3000:]}"  # The traceback says where it was.
        return output, (output + errors)[-3000:] if job.returncode else None

    def benchmark(self, *flags: str, part: str) -> dict[str, Any]:
        """The figures that it printed, even if it got no further."""
        flags += ("--dry-run",) * self.dry
        output, failure = self.python("scripts/gpu_benchmark.py", *flags, part=part)
        lines = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        return dict(ChainMap({"failure": failure} if failure else {}, *lines[::-1]))

    def compile(self) -> dict[str, Any]:
        """Start each benchmark's job side by side, which fills Warp's cache of kernels."""
        starts = [(job, *mode) for job in JOBS for mode in ((), ("--fast",))]
        starts.append(("hurdles", "--fast", "--perturbed"))
        with ThreadPoolExecutor(1 if self.dry else len(starts)) as pool:
            running = {
                " ".join(flags): pool.submit(self.benchmark, "start", *flags, part="compile")
                for flags in starts[: 1 if self.dry else None]
            }
        return {name: start.result() for name, start in running.items()}

    def tests(self) -> dict[str, Any]:
        """Return the outcome of each test, by group."""
        groups = {"cheetah": [WARP_TESTS, "-k", "single_steps and Half"]} if self.dry else TESTS
        with ThreadPoolExecutor(len(groups)) as pool:
            running = [pool.submit(self._pytest, *group) for group in enumerate(groups.values())]
        return {name: group.result() for name, group in zip(groups, running, strict=True)}

    def _environment(self) -> dict[str, str]:
        """Return the variables under which a part finds the carried packages, and torch's NVRTC."""
        packages = [ROOT, self.scratch / "wp", self.scratch / "packages"]
        libraries = []
        if (self.scratch / "wp").exists() and (nvidia := importlib.util.find_spec("nvidia")):
            for folder in nvidia.submodule_search_locations or ():
                libraries += [file.parent for file in Path(folder).glob("*/lib/libnvrtc.so.*")]
        variables = dict(os.environ)
        for name, folders in (("PYTHONPATH", packages), ("LD_LIBRARY_PATH", libraries)):
            variables[name] = os.pathsep.join(
                [*map(str, folders), *filter(None, [os.getenv(name)])]
            )
        return variables

    def _pytest(self, number: int, chosen: list[str]) -> dict[str, Any]:
        log, folder = self.scratch / f"tests{number}.xml", self.scratch / f"tests{number}"
        options = f"--junitxml={log}", "-ojunit_family=legacy", f"--basetemp={folder}", "--tb=short"
        _, failure = self.python(*PYTEST, *options, *chosen, part="tests")
        cases = ElementTree.parse(log).iterfind(".//testcase[@name]") if log.exists() else ()
        found: dict[str, Any] = {case.attrib["name"]: _outcome(case) for case in cases}
        return found | ({"failure": failure} if failure else {})


def _interrupted(job: "subprocess.Popen[str]") -> tuple[str, str]:
    """Ctrl-C first, on which pytest still writes the results that it has."""
    job.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        job.communicate(timeout=GRACE)
    job.kill()
    return job.communicate()


def _outcome(case: ElementTree.Element) -> dict[str, Any]:
    """With the figures that the test recorded."""
    flaws = [f"{each.tag}: {each.get('message')}" for each in case if each.tag != "properties"]
    figures = {each.attrib["name"]: each.get("value") for each in case.iter("property")}
    return {"outcome": flaws[0] if flaws else "passed", **figures}


def run(check: Check, output: Path) -> list[str]:
    """Write the report anew after each part, and give the names of those that failed."""
    parts: dict[str, Any] = {}
    output.parent.mkdir(parents=True, exist_ok=True)

    def record(news: dict[str, Any]) -> None:
        parts.update(news)
        seconds = round(time.monotonic() - check.began)
        report = {"dry_run": check.dry, "seconds": seconds, **parts}
        output.write_text(json.dumps(report, indent=1))
        for name, part in news.items():
            print(f"{seconds:4} s  {name}: {'FAILED' if 'failure' in part else 'done'}", flush=True)

    record({"machine": check.benchmark("machine", part="machine")})
    # A fresh machine may be slow to load torch for the first time, which is no reason to give up.
    if parts["machine"].get("failure", LATE).startswith(LATE):
        record({f"cold_start/{name}": start for name, start in check.compile().items()})
        record({"warm_start": check.benchmark("start", part="warm_start")})
        for job in JOBS:
            for physics in ("warp", "cpu"):
                name = f"{physics}/{job}"
                record({name: check.benchmark(physics, job, part=name)})
        record({"determinism": check.benchmark("determinism", part="determinism")})
        record({f"tests/{name}": group for name, group in check.tests().items()})
    return [name for name, part in parts.items() if "failure" in part]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--dry-run", action="store_true", help="its figures mean nothing")
    parser.add_argument("--download", type=Path, metavar="FOLDER", help="only fetch the wheels")
    parser.add_argument("--wheels", type=Path, metavar="FOLDER", help="use them; installs nothing")
    parser.add_argument("--warp", type=Path, metavar="FILE", help="a smaller build of Warp")
    flags = parser.parse_args()
    if flags.download:
        return download(flags.download)
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(Path(scratch), flags.dry_run, time.monotonic())
        for wheel in flags.wheels.glob("*.whl") if flags.wheels else ():
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(check.scratch / "packages")
        if flags.warp:
            with tarfile.open(flags.warp) as carried:
                carried.extractall(check.scratch, filter="data")
        failed = run(check, flags.output)
    print(f"The report is in {flags.output}")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
