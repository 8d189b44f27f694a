"""The closing table."""

from collections.abc import Sequence

import pandas as pd
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hrleval.evaluation.folder import Result


def print_results(results: Sequence[Result]) -> None:
    """A row per job, with the settings in which they differ."""
    configs = pd.json_normalize([result.manifest.config for result in results]).astype(str)
    differing = [key for key in configs if configs[key].dropna().nunique() > 1]
    table = Table("agent", "env", *differing, "episodes", "return", "length", "fell over")
    for i, result in enumerate(results):
        summary, names = result.summary, result.manifest.names
        cells = [names["agent"], names["env"], *configs.loc[i, differing], summary["episodes"]]
        for key in ("return_mean", "length_mean", "fell_over_rate"):
            cells.append(f"{summary.get(key)} {summary.get(key[:-5] + '_ci')}")
        table.add_row(*(Text(str(cell)) for cell in cells))
    Console().print(table)
