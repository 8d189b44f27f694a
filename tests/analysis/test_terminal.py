import re

import numpy as np
import pytest

from hrleval.analysis.tables import cell_text
from hrleval.analysis.terminal import print_results
from hrleval.evaluation.intervals import Estimate
from tests.analysis.synthetic import run


@pytest.fixture
def shown(capsys, monkeypatch):
    def show(results, columns=200):
        monkeypatch.setenv("COLUMNS", str(columns))
        print_results(results)
        return capsys.readouterr().out

    return show


def test_a_row_has_its_settings_and_each_rate_with_wilsons_interval_and_counts(shown):
    columns = {"success": np.arange(10) < 9}
    text = shown([run(range(10), noise=std, columns=columns) for std in (0.2, 0.1)])
    assert re.search(r"\n0\.1 +10 +4\.5 \[2\.3, 6\.7\] .* 90% \[60, 98\] 9/10\n0\.2 ", text)
    assert "agent=ppo env=Hopper" in text
    assert "Student t" in text


def test_a_flag_that_is_only_reported_when_true_is_false_elsewhere(shown):
    result = run([1, 2, 3, 4, np.nan], columns={"crashed": [True, None, None, None, None]})
    assert result.summary["crashed_rate"] == 0.25
    assert "1/4" in shown([result])


def test_a_narrow_terminal_gets_the_same_numbers_in_several_blocks(shown):
    columns = {name: np.arange(10) < 3 for name in ("success", "fell_over", "collided")}
    results = [
        run(np.arange(10) * 12345.6, agent=name, columns=columns) for name in ("a", "b" * 30)
    ]
    narrow, wide = shown(results, 80), shown(results)
    assert max(map(len, narrow.splitlines())) <= 80 < max(map(len, wide.splitlines()))
    assert sorted(re.findall(r"\S+ \[.+?\]", narrow)) == sorted(re.findall(r"\S+ \[.+?\]", wide))


def test_an_incomplete_run_is_marked_with_its_counts(shown):
    text = shown([run([1, 2, np.nan], episodes=10), run([np.nan], agent="broken")])
    assert "*2/10" in text
    assert "2 of 10 episodes scored (1 ended in an error, 7 not played)" in text
    assert "0 of 1 episodes scored" in text


def test_all_31_options_fit_in_a_few_lines(shown):
    use = {f"use/subset{i}": (i + 1) / 496 for i in range(31)}
    lines = shown([run([1, 2], columns=use)], 80).partition("31 of 31 used")[2].splitlines()
    assert lines[1].split()[:2] == ["6.2%", "subset30"]
    assert sum(line.count("subset") for line in lines) == 31
    assert len(lines) < 10


def test_a_sweep_lists_each_jobs_commonest_options_and_sums_the_others(shown):
    use = {f"use/subset{i}": (i + 1) / 496 for i in range(31)}
    text = shown([run([1, 2], agent=name, columns=use) for name in "ab"])
    assert re.findall(r"subset(\d+)", text) == ["30", "29", "28", "27", "26"] * 2
    assert text.count("70.8% 26 others") == 2  # 1 + 2 + ... + 26 = 351 of 496


def test_names_are_neither_markup_nor_escape_codes(shown):
    text = shown([run([1, 2], agent="[red]a[/red]"), run([1, 2], agent="\x1b[2Jb")])
    assert "[red]a[/red]" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((1234.567, 1111.1, 1358.0), "1235 [1111, 1358]"),
        ((0.00123, 0.00101, 0.00145), "0.00123 [0.00101, 0.00145]"),
        ((500, 500, 500), "500 [500, 500]"),
        ((2.5, np.nan, np.nan), "2.5"),
    ],
)
def test_numbers_are_rounded_to_their_error(numbers, text):
    assert cell_text(Estimate(*numbers, 10, "Student t")) == text
