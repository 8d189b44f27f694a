"""What the Python functions return for several runs and for a gate, and how Jupyter shows it."""

import html
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, overload

import pandas as pd

from hrleval.analysis.study import factors
from hrleval.analysis.tables import counted
from hrleval.evaluation.folder import Result

if TYPE_CHECKING:  # `evaluate` must not load Matplotlib.
    from matplotlib.figure import Figure

    from hrleval.analysis.gate.decision import GateDecision, Status

MOST_SHOWN = 40
"""The number of rows of a table in Jupyter."""


def as_html(heading: str, table: pd.DataFrame, notes: Iterable[str] = ()) -> str:
    """Return a heading, a table and notes for Jupyter, in which all text stays text."""
    with pd.option_context("display.max_colwidth", None):  # Some cells are whole sentences.
        rows = table.to_html(index=False, max_rows=MOST_SHOWN, na_rep="") if len(table) else ""
    paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    # The classes keep Jupyter from reading text between dollar signs as mathematics.
    body = f"<p><b>{html.escape(heading)}</b></p>{rows}{paragraphs}"
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def displayable(figure: "Figure") -> "Figure":
    """Let Jupyter show a figure, also in a notebook that has never imported `pyplot`."""
    figure._repr_png_ = partial(_png, figure)  # type: ignore[attr-defined]
    return figure


def _png(figure: "Figure") -> bytes:
    figure.savefig(content := io.BytesIO(), format="png", dpi=100)
    return content.getvalue()


@dataclass(frozen=True, repr=False)
class Gate:
    """A gate's answer. It is true only if the gate passed, so `assert runs.gate` is a test."""

    _decision: "GateDecision"

    @property
    def status(self) -> "Status":
        """`passed`, `failed`, `error`, or `undecided` for runs that were stopped too early."""
        return self._decision.status

    @property
    def passed(self) -> bool:
        """Whether the gate passed."""
        return self.status == "passed"

    @property
    def problems(self) -> list[str]:
        """Why the gate could not be judged, if it could not."""
        from hrleval.analysis.gate.summary import obstacles

        return obstacles(self._decision)

    @property
    def checks(self) -> pd.DataFrame:
        """A row for each contender, condition and comparison or floor, with failures first."""
        from hrleval.analysis.gate.summary import checks_table
        from hrleval.analysis.report.exports import to_frame

        return to_frame(checks_table(self._decision))

    @property
    def markdown(self) -> str:
        """The summary for a pull request."""
        from hrleval.analysis.gate.summary import to_markdown

        return to_markdown(self._decision)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        from hrleval.analysis.gate.summary import headline

        return ": ".join([headline(self._decision), *self.problems[:1]])

    def __repr__(self) -> str:
        return f"<{self}>"

    def _repr_html_(self) -> str:
        return as_html(str(self), self.checks, self.problems[1:MOST_SHOWN])


@dataclass(frozen=True, repr=False, eq=False)
class Runs(Sequence[Result]):
    """Several evaluations: a sequence of their `Result`s, which also gives them as DataFrames."""

    results: Sequence[Result]
    failures: Sequence[str] = ()
    """The cause, for each job that failed and each folder that could not be read."""
    gate: Gate | None = None
    """The answer of the sweep's gate, if it had one."""

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per run: the settings that tell it apart, and its means with their intervals."""
        rows = []
        for settings, result in zip(self._settings, self, strict=True):
            figures = {key: result.summary[key] for key in ("episodes", "errors")}
            for key, mean in result.summary.items():
                column, _, kind = key.rpartition("_")
                if kind in ("mean", "rate") and (interval := result.summary.get(f"{column}_ci")):
                    figures |= {key: mean, f"{column}_low": interval[0]}
                    figures[f"{column}_high"] = interval[1]
            rows.append(settings | figures)
        return pd.DataFrame(rows)

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """The rows of all runs, after the settings that tell their runs apart.

        A setting that has the name of a column, as `seed` does, is headed `run.seed`.
        """
        taken = {name for result in self for name in result.episodes}
        tables = []
        for settings, result in zip(self._settings, self, strict=True):
            named = {f"run.{key}" if key in taken else key: v for key, v in settings.items()}
            tables.append(pd.DataFrame(named, result.episodes.index).join(result.episodes))
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    @cached_property
    def _settings(self) -> list[factors.Flat]:
        runs, keys = factors.factors_of([result.manifest for result in self])
        keys = factors.telling_apart(runs, list(dict.fromkeys(["method", "env", *keys])))
        return [{key: run.get(key) for key in keys} for run in runs]

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> "Runs": ...
    def __getitem__(self, index: int | slice) -> "Result | Runs":
        return Runs(self.results[index]) if isinstance(index, slice) else self.results[index]

    def __len__(self) -> int:
        return len(self.results)

    def __str__(self) -> str:
        episodes = sum(len(result.episodes) for result in self)
        facts = [counted(len(self), "run"), counted(episodes, "episode")]
        facts += [counted(len(self.failures), "failure")] * bool(self.failures)
        return ", ".join(facts + ([] if self.gate is None else [f"gate {self.gate.status}"]))

    def __repr__(self) -> str:
        return f"<Runs: {self}>"

    def _repr_html_(self) -> str:
        metrics = {"return", "success", *(run.manifest.config.get("metric") for run in self)}
        shown = [*(self._settings[0] if self.results else ()), "episodes", "errors"]
        shown += [name for name in self.summary if str(name).rpartition("_")[0] in metrics]
        table = self.summary.reindex(columns=list(dict.fromkeys(shown)))
        return as_html(str(self), table, self.failures[:MOST_SHOWN])
