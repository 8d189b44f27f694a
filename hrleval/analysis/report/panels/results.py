"""The table that papers have: environments by methods, with the best in bold."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from hrleval.analysis.panel import Exhibits, Panel, PanelContext
from hrleval.analysis.statistics.comparisons import Verdicts, compare, ranks
from hrleval.analysis.statistics.suite import normalisation
from hrleval.analysis.study.model import Study
from hrleval.analysis.study.wording import listed, span_of
from hrleval.analysis.tables import Table
from hrleval.settings import settings

RESULTS = "results"


@settings
class ResultsPanel(Panel):
    """A row for each condition and a column for each contender, and then the IQM across tasks."""

    section = "Ranking"

    def draw(self, context: PanelContext) -> Exhibits:
        study, verdicts = context.study, context.verdicts
        is_grid = len(study.rankings) > 1 and len({g.contender for g in study.groups}) > 1
        if not study.groups or not (is_grid or study.settings.style == "paper"):
            return {RESULTS: None}
        if study.settings.baseline is not None:  # Bold needs verdicts against the best instead.
            verdicts = compare(study, heed_baseline=False)
        return {RESULTS: _table(study, verdicts)}


def _table(study: Study, verdicts: Verdicts) -> Table:
    names = list(dict.fromkeys(group.contender for group in study.groups))
    order = {name: i for i, name in enumerate(study.settings.names.values())}
    names.sort(key=lambda name: order.get(name, -1))
    heading = "Environment" if set(study.rankings) <= set(study.envs) else "Condition"
    while heading in names:
        heading += " "
    within: dict[str, set[tuple[str, str]]] = {condition: set() for condition in study.rankings}
    for one in verdicts.comparisons:
        if one.verdict != "cannot tell" and one.a.condition == one.b.condition:
            within[one.a.condition].add((one.a.contender, one.b.contender))

    rows: list[dict[str, Any]] = []
    bold: set[tuple[int, str]] = set()

    def add(title: str, cells: dict[str, Any], leading: Iterable[str]) -> None:
        bold.update((len(rows), name) for name in leading)
        rows.append({heading: title} | {name: cells.get(name) for name in names})

    for condition, ranked in ranks(study, verdicts).items():
        tested = [group.contender for group in ranked if not group.is_one_figure]
        cells = {group.contender: group.estimate for group in ranked}
        add(condition, cells, _leading(tested, within[condition]))
    for suite in verdicts.suites:
        own = (one for one in verdicts.across_tasks if one.suite is suite)
        told_apart = {(one.a, one.b) for one in own if one.verdict != "cannot tell"}
        tested = list(filter(suite.is_testable, suite.ranking))
        cells = {name: scores.interquartile_mean() for name, scores in suite.scores.items()}
        title = ", ".join(filter(None, ["IQM (normalised)", suite.condition]))
        add(title, cells, _leading(tested, told_apart))

    title = f"Mean {study.wording.setting(study.metric, {})}"
    title += f" on {study.envs[0]}" if len(study.envs) == 1 else ""
    title += "" if study.settings.higher_is_better else " (lower is better)"
    note = _caption(study, verdicts, has_bold=bool(bold))
    return Table(title, rows, [heading], note, bold, totals=len(verdicts.suites))


def _leading(ranked: Sequence[str], told_apart: set[tuple[str, str]]) -> list[str]:
    """The best contender, and those that no verdict tells apart from it. Nobody leads alone."""
    if len(ranked) < 2:
        return []
    best = ranked[0]
    return [name for name in ranked if not {(best, name), (name, best)} & told_apart]


def _caption(study: Study, verdicts: Verdicts, has_bold: bool) -> str:
    sentences = []
    if bases := interval_bases(study):
        sentences.append(f"Brackets give 95% intervals ({bases}).")
    if has_bold:
        sentences.append(
            "Bold marks the best in each row and those that cannot be told apart from it, at a 5%"
            " chance of any false verdict (Bonferroni)."
        )
    if verdicts.suites:
        sentences.append(
            "IQM is the interquartile mean of all runs, with a stratified bootstrap interval."
        )
        if verdicts.across_tasks:
            sentences.append("Its bold follows the test of the mean across tasks.")
        sentences.append(normalisation(study))
    if any(group.is_one_figure for group in study.groups):
        sentences.append("Scores that were published as one figure are not tested, and never bold.")
    if errors := sum(group.errors for group in study.groups):
        sentences.append(
            f"Episodes that ended in an error ({errors:,}) are left out of the means, but count"
            " against a contender for bold."
        )
    elif not all(group.is_complete for group in study.groups):
        sentences.append("Some runs are incomplete.")
    return " ".join(sentences)


def interval_bases(study: Study) -> str:
    """How the groups' intervals were computed: `two-way t over 3 to 5 training runs`."""
    counts: dict[tuple[str, str], list[int]] = {}
    for group in study.groups:
        if math.isfinite(group.estimate.low):
            counts.setdefault((group.estimate.method, group.unit), []).append(group.estimate.n)
    bases = [f"{method} over {span_of(own)} {unit}s" for (method, unit), own in counts.items()]
    return listed(bases, "or")
