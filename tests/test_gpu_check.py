"""The GPU check gets few runs on a GPU, so one slow part must not cost it the others."""

import json
import time

import pytest

from scripts import gpu_check


def test_a_part_that_overruns_keeps_its_figures_and_says_where_it_was(tmp_path, monkeypatch):
    monkeypatch.setitem(gpu_check.ENDS, "machine", 3)
    check = gpu_check.Check(tmp_path, dry=False, began=time.monotonic())
    program = "import time; print('rate', flush=True); time.sleep(60)"
    output, failure = check.python("-S", "-c", program, part="machine")
    assert output == "rate\n"
    assert failure.startswith("out of time")
    assert "KeyboardInterrupt" in failure


@pytest.mark.parametrize(("failure", "goes_on"), [("out of time\n", True), ("no GPU", False)])
def test_a_slow_start_does_not_end_the_check(tmp_path, monkeypatch, failure, goes_on):
    def python(check, *arguments, part):
        return "", failure if part == "machine" else None

    monkeypatch.setattr(gpu_check.Check, "python", python)
    report = tmp_path / "new" / "report.json"
    assert gpu_check.run(gpu_check.Check(tmp_path, False, time.monotonic()), report) == ["machine"]
    assert ("warp/hurdles" in json.loads(report.read_text())) == goes_on
