"""The closing table. No number is ever cut: columns that do not fit go into a further block."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from hrleval.analysis.study import factors
from hrleval.analysis.study.arrangement import arrange
from hrleval.analysis.study.breakdown import breakdowns
from hrleval.analysis.study.factors import Flat
from hrleval.analysis.study.settings import ReportSettings
from hrleval.analysis.tables import (
    Table,
    cautions,
    cell_parts,
    cell_text,
    clusters_counted,
    counted,
    interval_note,
    mean_of,
    rates_of,
    shortfall,
)
from hrleval.evaluation.endings import ending_flags, telling_endings
from hrleval.evaluation.folder import Result
from hrleval.evaluation.summary import Labels, clusters_of, estimate, option_use, scored

_GAP = "  "
_UNLIMITED = 10_000
_PROSE_WIDTH = 100
_LONGEST_SETTING = 40
_MAX_GROUPS = 100
_MAX_NAMED = 4
_MAX_OPTIONS_IN_SWEEP = 5


def print_results(results: Sequence[Result], metric: str | None = None) -> None:
    """Print a row per job, with the settings in which they differ, and cautions on `metric`."""
    runs, keys = factors.factors_of([result.manifest for result in results])
    keys = factors.telling_apart(runs, keys)
    jobs = sorted(zip(runs, results, strict=True), key=lambda job: factors.ordering(job[0], keys))
    headings = {factors.short_key(key, keys): key for key in keys}
    rows = [
        {name: _setting(run.get(key)) for name, key in headings.items()} | _scores(run, result)
        for run, result in jobs
    ]
    note = interval_note(unit for result in results for unit in clusters_counted(result))
    print_table(Table(_shared(runs), rows, list(headings), note))
    for run, result in jobs:
        if lacking := shortfall(result):
            print_text(f"* Incomplete: {factors.label(run, keys) or 'only'} {lacking}.", "yellow")
    for caution in cautions_on(results, metric):
        print_text(caution, "yellow")
    _print_endings([result for _, result in jobs], rows, list(headings))
    # Every option of every job would push the table off the screen.
    most = _MAX_OPTIONS_IN_SWEEP if len(jobs) > 1 else None
    for run, result in jobs:
        if use := option_use(result.summary):
            _print_option_use(factors.label(run, keys), use, most)


def cautions_on(results: Sequence[Result], metric: str | None = None) -> list[str]:
    """A sentence for each thing that some runs' intervals do not show, which names those runs."""
    runs, keys = factors.factors_of([result.manifest for result in results])
    keys = factors.telling_apart(runs, keys)
    named: dict[str, list[str]] = {}
    for run, result in zip(runs, results, strict=True):
        for caution in cautions(result, metric or run.get("metric", "return")):
            named.setdefault(caution, []).append(factors.label(run, keys) or run["method"])
    sentences = []
    for caution, names in named.items():
        who = "; ".join(names) if len(names) <= _MAX_NAMED else counted(len(names), "run")
        sentences.append(f"For {who}, {caution}.")
    return sentences


def print_run(result: Result) -> None:
    """A single run's row, and its results by group."""
    print_results([result])
    if result.summary["episodes"]:
        for breakdown in breakdowns(arrange([result], ReportSettings())):
            print_first_rows(breakdown.table(), _MAX_GROUPS, "summary.json")


def print_first_rows(table: Table, most: int, source: str) -> None:
    """The table's beginning, with a word on where the rest is."""
    more = len(table.rows) - most
    note = f"{source} has {counted(more, 'more row')}. " * (more > 0) + table.note
    print_table(replace(table, rows=table.rows[:most], note=note))


def _setting(value: Any) -> str:
    text = factors.value_text(value)
    return text if len(text) <= _LONGEST_SETTING else "..." + text[3 - _LONGEST_SETTING :]


def _scores(run: Flat, result: Result) -> dict[str, Any]:
    summary = result.summary
    n = summary["episodes"]
    asked = result.manifest.config.get("metrics", ())
    means = dict.fromkeys(
        [run.get("metric", "return"), "return", "length", *asked, "tracking_error"]
    )
    return {
        "n": n if summary["complete"] else f"*{n}/{summary['planned']}",
        **clusters_counted(result),
        **{name: mean_of(result, name) for name in means if f"{name}_mean" in summary},
        **rates_of(result),
    }


def _shared(runs: Sequence[Flat]) -> str:
    """What all rows have in common."""
    run, differing = runs[0], factors.differing(runs)
    perturbing = [key for key in run if factors.is_perturbation(key)]
    parts = [key for key in perturbing if factors.part_of(key) == key]
    active = [k for k in perturbing if factors.is_number(run[k]) and run[k] != factors.neutral(k)]
    who = ["agent"] if run["method"] == run["agent"] else ["agent", "method"]
    keys = [*who, "env", *parts, *active]
    shared = [key for key in keys if key not in differing and run[key] != "none"]
    return " ".join(f"{key}={factors.value_text(run[key])}" for key in shared)


def _print_endings(
    results: Sequence[Result], settings: Sequence[dict[str, Any]], keys: list[str]
) -> None:
    """Print the share of each ending, where there is something to tell."""
    played = [scored(result.episodes) for result in results]
    if not (names := telling_endings(played)):
        return
    rows = []
    for result, own, setting in zip(results, played, settings, strict=True):
        clusters = clusters_of(own, Labels.recorded(result.summary))
        if flags := ending_flags(own, names):
            shares = {name: estimate(flag, clusters) for name, flag in flags.items()}
            rows.append(shares | {key: setting[key] for key in keys})
    print_table(Table("How the episodes ended", rows, keys))


def _print_option_use(job: str, use: dict[str, float], most: int | None) -> None:
    """Print the shares of the `most` commonest options, and the others' share together."""
    used = sorted((name for name in use if use[name]), key=lambda name: -use[name])
    shares = [(cell_text(name), use[name]) for name in used]
    if most and len(rest := used[most:]) > 1:
        shares[most:] = [(f"{len(rest)} others, in summary.json", sum(use[name] for name in rest))]
    cells = [
        f"{share:6.1%} {name}" if share >= 0.001 else f" <0.1% {name}" for name, share in shares
    ]
    size = max(map(cell_len, cells), default=1)
    across = max(1, min(_width(), _PROSE_WIDTH) // (size + len(_GAP)))
    heading = f"Share of steps by option ({len(used)} of {len(use)} used)"
    _print("")
    print_text(f"{heading}: {job}" if job else heading, "bold")
    for start in range(0, len(cells), across):
        _print(_GAP.join(_pad(cell, size) for cell in cells[start : start + across]))


def print_table(table: Table) -> None:
    """Print a table with its title and note, in as many blocks as the terminal's width needs."""
    columns = {name: _column(table, name) for name in table.columns}
    keys = [columns.pop(name) for name in table.keys]
    _print("")
    print_text(table.title, "bold")
    for i, block in enumerate(_blocks(list(columns.values()), _width() - _span(keys))):
        heading, *lines = (_GAP.join(cells) for cells in zip(*keys, *block, strict=True))
        _print(f"\n{heading}" if i else heading, "bold")
        _print("-" * cell_len(heading), "dim")
        _print("\n".join(line.rstrip() for line in lines))
    print_text(table.note, "dim")


def _column(table: Table, name: str) -> list[str]:
    """The heading and the cells, all of one width. Values line up on the right."""
    parts = [cell_parts(row.get(name)) for row in table.rows]
    cells = [value for value, _ in parts]
    if name in table.numeric_columns:
        size = max(map(len, cells))
        cells = [f"{value:>{size}} {interval}".rstrip() for value, interval in parts]
    cells = [cell_text(name), *cells]
    size = max(map(cell_len, cells))
    return [_pad(cell, size) for cell in cells]


def _blocks(columns: list[list[str]], room: int) -> list[list[list[str]]]:
    blocks: list[list[list[str]]] = [[]]
    for column in columns:
        if blocks[-1] and _span([*blocks[-1], column]) - len(_GAP) > room:
            blocks.append([])
        blocks[-1].append(column)
    return blocks


def _span(columns: Iterable[list[str]]) -> int:
    return sum(cell_len(column[0]) + len(_GAP) for column in columns)


def _pad(text: str, size: int) -> str:
    return text + " " * (size - cell_len(text))


def print_claim(claim: str, evidence: str, style: str) -> None:
    """Print a claim with its evidence, which goes on a second line if one is too short."""
    line = Text.assemble((cell_text(claim), style), f": {evidence}")
    if line.cell_len <= _width():
        Console().print(line, soft_wrap=True)
    else:
        print_text(f"{claim}:", style)
        print_text(f"  {evidence}")


def print_text(text: str, style: str = "") -> None:
    """A paragraph, which breaks between words only, and not at all in a pipe."""
    wrapper = textwrap.TextWrapper(
        _width(), subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    for line in wrapper.wrap(cell_text(text)):
        _print(line, style)


def _width() -> int:
    return shutil.get_terminal_size(fallback=(_UNLIMITED, 0)).columns


def _print(text: str, style: str = "") -> None:
    Console().print(Text(text.rstrip(" "), style), soft_wrap=True)
