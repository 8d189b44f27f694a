"""Panels on hierarchical agents: what they decide, and what interventions cost them."""

from hrleval.analysis.canvas import Palette
from hrleval.analysis.report import heat_maps
from hrleval.analysis.report.panels import Panels, decisions, interventions
from hrleval.analysis.report.panels.columns import estimate_of
from hrleval.analysis.statistics.robustness import unperturbed_first
from hrleval.analysis.study.arrangement import Group, Study
from hrleval.analysis.tables import Table, counted
from hrleval.evaluation.hierarchy import ERROR_PREFIX


def panels(study: Study, palette: Palette) -> Panels:
    groups = [
        group
        for ranked in unperturbed_first(study).values()
        for group in ranked
        if any("decisions_mean" in entry.result.summary for entry in group.chosen)
    ]
    levels, costs = interventions.tables(study, groups)
    samples = decisions.read_samples(groups)
    return {
        "levels": levels,
        "interventions": costs,
        "option_use": heat_maps.option_use(study),
        "option_time": decisions.options_over_time(samples),
        "option_distance": decisions.options_by_distance(samples),
        "goal_tracking": decisions.goal_tracking(samples, palette),
        "decisions": _decisions(groups),
    }


def _decisions(groups: list[Group]) -> Table:
    rows = [
        {"contender": group.contender, "condition": group.condition}
        | {name.removeprefix(ERROR_PREFIX): estimate_of(group, name) for name in _columns(group)}
        | {"n": counted(len(group.sample), group.unit)}
        for group in groups
    ]
    note = (
        "Decisions and switches of option in an episode. Then, for each feature, how far it was"
        " from its goal when the next one came, in its own units. 95% Student t intervals."
    )
    return Table("Decisions and goal errors", rows, ["contender", "condition"], note)


def _columns(group: Group) -> list[str]:
    names = group.chosen[0].result.episodes
    return [n for n in names if n in ("decisions", "switches") or n.startswith(ERROR_PREFIX)]
