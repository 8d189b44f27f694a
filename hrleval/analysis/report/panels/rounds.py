"""How a few-shot agent's score moves from each try at a task to the next."""

from matplotlib.ticker import MaxNLocator

from hrleval.analysis.canvas import MAX_LINES, Chart, Palette, band, cut_note, grid
from hrleval.analysis.report.panels import Panels
from hrleval.analysis.study.arrangement import Study
from hrleval.analysis.study.breakdown import Breakdown, breakdowns
from hrleval.analysis.study.factors import grouped
from hrleval.protocols.families import ROUND


def panels(study: Study, palette: Palette) -> Panels:
    by_round = next((each for each in breakdowns(study) if each.label == ROUND), None)
    return {"rounds": _chart(by_round, palette, study.sign)} if by_round else {}


def _chart(breakdown: Breakdown, palette: Palette, sign: int) -> Chart | None:
    measure = breakdown.measure
    shares = [share for share in breakdown.shares if measure in share.scores]
    if not shares:
        return None
    last = {share.contender: sign * share.scores[measure].value for share in shares}
    drawn = sorted(last, key=lambda name: -last[name])[:MAX_LINES]
    conditions = grouped(shares, lambda share: share.condition)
    figure, placed = grid(conditions, height=3.3 if len(conditions) < 3 else 2.7)
    for axes, own in placed:
        for name, points in grouped(own, lambda share: share.contender).items():
            if name in drawn:
                x, y = [int(p.value) for p in points], [p.scores[measure] for p in points]
                band(axes, x, y, **palette.line(name))
        axes.set(xlabel="earlier episodes on the task", ylabel=measure)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    palette.legend(figure, drawn)
    caption = "Means with 95% intervals. Round 0 is zero-shot." + cut_note(conditions, len(last))
    return Chart(f"{measure.capitalize()} per round", caption, figure, breakdown.table())
