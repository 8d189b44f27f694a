"""A report's tables and figures as files, in place of an earlier report's."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from hrleval.analysis.canvas import Chart, rendered
from hrleval.analysis.report import exports
from hrleval.analysis.tables import Table
from hrleval.io.files import write_whole


def save(
    tables: Mapping[str, Table], charts: Mapping[str, Chart | None], folder: Path
) -> dict[str, dict[str, object]]:
    """Save each table and figure, and give them with their files, as the page takes them."""
    kept: dict[str, dict[str, object]] = {"tables": {}, "charts": {}}
    for earlier in (*folder.glob("tables/by_*"), *folder.glob("figures/by_*")):
        earlier.unlink()  # These are named after labels, which this report may not have.
    for name, table in tables.items():
        files = {k: write(table).encode() for k, write in exports.FORMATS.items() if table.rows}
        _replace(folder / "tables" / name, exports.FORMATS, files)
        kept["tables"] |= {name: (table, files)} if files else {}
    for name, chart in charts.items():
        files = _chart_files(chart) if chart else {}
        _replace(folder / "figures" / name, ("svg", "pdf", "csv"), files)
        kept["charts"] |= {name: (chart, files)} if files else {}
    return kept


def _chart_files(chart: Chart) -> dict[str, bytes]:
    return rendered(chart.figure, "svg", "pdf") | {"csv": exports.to_csv(chart.data).encode()}


def _replace(stem: Path, kinds: Iterable[str], files: Mapping[str, bytes]) -> None:
    """What an earlier report wrote under this name must not outlive it."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    for kind in kinds:
        if kind in files:
            write_whole(stem.with_suffix(f".{kind}"), files[kind])
        else:
            stem.with_suffix(f".{kind}").unlink(missing_ok=True)
