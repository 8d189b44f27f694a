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
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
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
TESTS_END, ALL_END = 240, 465
"""Seconds from the start."""
BENCHMARKS = ("machine", "cpu_physics", "mjx_4096", "mjx_16384")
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

    def python(self, *arguments: str, until: float) -> tuple[str, str | None]:
        """What the command printed, and why it failed if it did."""
        paths = [ROOT, self.scratch / "packages", *filter(None, [os.getenv("PYTHONPATH")])]
        variables = {"JAX_COMPILATION_CACHE_DIR": str(self.scratch / "jax"), **os.environ}
        variables |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "HRLEVAL_ALL_MJX": "1"}
        try:
            done = subprocess.run(
                [sys.executable, *arguments],
                cwd=ROOT,
                env=variables,
                capture_output=True,
                text=True,
                timeout=None if self.dry else max(self.began + until - time.monotonic(), 0),
            )
        except subprocess.TimeoutExpired:
            return "", "out of time"
        return done.stdout, (done.stdout + done.stderr)[-3000:] if done.returncode else None

    def benchmark(self, name: str, *flags: str, until: float = ALL_END) -> dict[str, Any]:
        flags += ("--dry-run",) * self.dry
        output, failure = self.python("scripts/gpu_benchmark.py", name, *flags, until=until)
        return {"failure": failure} if failure else json.loads(output.splitlines()[-1])

    def tests(self) -> dict[str, Any]:
        """Side by side, since most of their time goes on compiling; so does the benchmark's."""
        with ThreadPoolExecutor(1 if self.dry else os.cpu_count()) as pool:
            groups = {k: pool.submit(self._pytest, k, v) for k, v in self._test_groups().items()}
            for name in () if self.dry else BENCHMARKS[2:]:
                pool.submit(self.benchmark, name, "--compile-only", until=TESTS_END)
        return {name: group.result() for name, group in groups.items()}

    def _test_groups(self) -> dict[str, list[str]]:
        listed, _ = self.python(*PYTEST, "--co", MJX_TESTS, "-k", "single_steps", until=TESTS_END)
        tasks = [line.partition("[")[2][:-1] for line in listed.splitlines() if "::" in line]
        if self.dry:
            return {"cuda": [CUDA_TESTS], tasks[0]: [MJX_TESTS, "-k", tasks[0]]}
        groups = {"cuda": [CUDA_TESTS], "mjx": [MJX_TESTS, "-k", "not (single_steps or mean_ret)"]}
        return groups | {task: [MJX_TESTS, "-k", task] for task in tasks}

    def _pytest(self, name: str, chosen: list[str]) -> dict[str, Any]:
        log, folder = self.scratch / f"{name}.xml", self.scratch / name
        options = f"--junitxml={log}", "-ojunit_family=legacy", f"--basetemp={folder}", "--tb=short"
        _, failure = self.python(*PYTEST, *options, *chosen, until=TESTS_END)
        cases = ElementTree.parse(log).iter("testcase") if log.exists() else ()
        found: dict[str, Any] = {case.attrib["name"]: _outcome(case) for case in cases}
        return found | ({"failure": failure} if failure else {})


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
        record({f"tests/{name}": group for name, group in check.tests().items()})
        for name in BENCHMARKS[1 : 3 if check.dry else None]:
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
