"""Runs the CUDA tests and the GPU benchmark within 8 minutes, and writes one JSON file.

    python scripts/gpu_check.py                      # where hrleval[mjx] and pytest are installed
    python scripts/gpu_check.py --dry-run            # the same steps on a CPU, at tiny sizes

For an offline machine that has Python 3.12, torch, JAX, NumPy, SciPy and pandas:

    python scripts/gpu_check.py --download wheels    # beforehand, where hrleval[dev] is installed
    python scripts/gpu_check.py --wheels wheels

Each part has a process and a deadline of its own, so one that fails or overruns spoils no other.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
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
    absl-py annotated-types cloudpickle etils farama-notifications gymnasium iniconfig mujoco-core
    mujoco-mjx packaging pillow pluggy psutil pydantic pydantic-core pygments pytest pyyaml
    safetensors tqdm trimesh typing-extensions typing-inspection zipp
"""
ENDS = {"machine": 40, "cpu_physics": 140, "tests": 340, "mjx_4096": 400, "mjx_16384": 460}
"""When each part is stopped, in seconds from the start."""
GRACE = 5
MJX_BENCHMARKS = ("mjx_4096", "mjx_16384")
CUDA_TESTS, MJX_TESTS = "tests/test_cuda.py", "tests/envs/physics/test_mjx.py"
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
    scratch: Path
    dry: bool
    began: float

    def python(self, *arguments: str, part: str) -> tuple[str, str | None]:
        """What the command printed, and why it failed if it did."""
        paths = [ROOT, self.scratch / "packages", *filter(None, [os.getenv("PYTHONPATH")])]
        variables = {"JAX_COMPILATION_CACHE_DIR": str(self.scratch / "jax"), **os.environ}
        variables |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "HRLEVAL_ALL_MJX": "1"}
        left = None if self.dry else max(self.began + ENDS[part] - time.monotonic(), 0)
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [sys.executable, *arguments], cwd=ROOT, env=variables, **pipes
        ) as job:
            try:
                output, errors = job.communicate(timeout=left)
            except subprocess.TimeoutExpired:
                return _interrupted(job), "out of time"
        return output, (output + errors)[-3000:] if job.returncode else None

    def benchmark(self, name: str, *flags: str, part: str | None = None) -> dict[str, Any]:
        """The figures that it printed, even if it got no further."""
        flags += ("--dry-run",) * self.dry
        output, failure = self.python("scripts/gpu_benchmark.py", name, *flags, part=part or name)
        lines = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        return dict(ChainMap({"failure": failure} if failure else {}, *lines[::-1]))

    def tests(self) -> dict[str, Any]:
        """Side by side, since most of their time goes on compiling; so does the benchmark's."""
        with ThreadPoolExecutor(1 if self.dry else os.cpu_count()) as pool:
            for name in () if self.dry else MJX_BENCHMARKS:
                pool.submit(self.benchmark, name, "--compile-only", part="tests")
            groups = {k: pool.submit(self._pytest, k, v) for k, v in self._test_groups().items()}
        return {name: group.result() for name, group in groups.items()}

    def _test_groups(self) -> dict[str, list[str]]:
        listed, _ = self.python(*PYTEST, "--co", MJX_TESTS, "-k", "single_steps", part="tests")
        tasks = [line.partition("[")[2][:-1] for line in listed.splitlines() if "::" in line]
        if self.dry:
            return {"cuda": [CUDA_TESTS], tasks[0]: [MJX_TESTS, "-k", tasks[0]]}
        groups = {"cuda": [CUDA_TESTS], "mjx": [MJX_TESTS, "-k", "not (single_steps or mean_ret)"]}
        return groups | {task: [MJX_TESTS, "-k", task] for task in tasks}

    def _pytest(self, name: str, chosen: list[str]) -> dict[str, Any]:
        log, folder = self.scratch / f"{name}.xml", self.scratch / name
        options = f"--junitxml={log}", "-ojunit_family=legacy", f"--basetemp={folder}", "--tb=short"
        _, failure = self.python(*PYTEST, *options, *chosen, part="tests")
        cases = ElementTree.parse(log).iterfind(".//testcase[@name]") if log.exists() else ()
        found: dict[str, Any] = {case.attrib["name"]: _outcome(case) for case in cases}
        return found | ({"failure": failure} if failure else {})


def _interrupted(job: "subprocess.Popen[str]") -> str:
    """Ctrl-C first, on which pytest still writes the results that it has."""
    job.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        job.communicate(timeout=GRACE)
    job.kill()
    return job.communicate()[0]


def _outcome(case: ElementTree.Element) -> dict[str, Any]:
    """With the figures that the test recorded."""
    flaws = [f"{each.tag}: {each.get('message')}" for each in case if each.tag != "properties"]
    figures = {each.attrib["name"]: each.get("value") for each in case.iter("property")}
    return {"outcome": flaws[0] if flaws else "passed", **figures}


def run(check: Check, output: Path) -> list[str]:
    """Write the report anew after each part, and give the names of those that failed."""
    parts: dict[str, Any] = {}

    def record(news: dict[str, Any]) -> None:
        parts.update(news)
        seconds = round(time.monotonic() - check.began)
        report = {"dry_run": check.dry, "seconds": seconds, **parts}
        output.write_text(json.dumps(report, indent=1))
        for name, part in news.items():
            print(f"{seconds:4} s  {name}: {'FAILED' if 'failure' in part else 'done'}", flush=True)

    record({"machine": check.benchmark("machine")})
    if "failure" not in parts["machine"]:
        record({"cpu_physics": check.benchmark("cpu_physics")})
        record({f"tests/{name}": group for name, group in check.tests().items()})
        for name in MJX_BENCHMARKS[: 1 if check.dry else None]:
            record({name: check.benchmark(name)})
    return [name for name, part in parts.items() if "failure" in part]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--dry-run", action="store_true", help="its figures mean nothing")
    parser.add_argument("--download", type=Path, metavar="FOLDER", help="only fetch the wheels")
    parser.add_argument("--wheels", type=Path, metavar="FOLDER", help="use them; installs nothing")
    flags = parser.parse_args()
    if flags.download:
        return download(flags.download)
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(Path(scratch), flags.dry_run, time.monotonic())
        for wheel in flags.wheels.glob("*.whl") if flags.wheels else ():
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(check.scratch / "packages")
        failed = run(check, flags.output)
    print(f"The report is in {flags.output}")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
