"""A stress test's result in words."""

from collections.abc import Mapping, Sequence

from hrleval.analysis.study.factors import is_perturbation, short_key
from hrleval.analysis.tables import Table, cell_text, number_text
from hrleval.analysis.terminal import print_table, print_text
from hrleval.evaluation.intervals import Estimate
from hrleval.evaluation.manifest import Manifest
from hrleval.workflows.stress.result import BreakingPoint, Mean, Stressed


def title_of(manifest: Manifest, swept: Mapping[str, str] | None = None) -> str:
    names = manifest.names
    keys = ["agent", "env", "perturbation", *sorted(key for key in names if is_perturbation(key))]
    shown = {key: names[key] for key in keys if names.get(key, "none") != "none"}
    return " ".join(f"{key}={name}" for key, name in {**shown, **(swept or {})}.items())


def name_of(point: BreakingPoint, points: Sequence[BreakingPoint]) -> str:
    """`std`, or `scale.mass down` for a parameter that can go either way."""
    name = short_key(point.parameter, [other.parameter for other in points])
    directions = {other.direction for other in points if other.parameter == point.parameter}
    return f"{name} {point.direction}" if "down" in directions else name


def strength_text(point: BreakingPoint, value: float) -> str:
    """To the third digit of the change, so that x1.012 is not shown as x1.01."""
    change = min(abs(value - point.neutral), abs(value))
    text = number_text(value, change / 10) if change and point.unit != "steps" else f"{value:g}"
    if "." in text and "e" not in text:
        text = text.rstrip("0").rstrip(".")
    return f"x{text}" if point.unit == "factor" else text


def finding(point: BreakingPoint) -> str:
    """What happened, in a few words."""
    low = strength_text(point, point.low)
    if point.high is not None and point.strength is not None:
        strength, high = strength_text(point, point.strength), strength_text(point, point.high)
        return f"breaks at {strength} ({low} to {high})"
    if point.errors_from is not None:
        return f"holds to {low}; errors at {strength_text(point, point.errors_from)}"
    if point.status == "holds":
        return f"holds to the limit, {low}"
    if point.strength is not None:
        return f"may break at {strength_text(point, point.strength)}; holds to {low}"
    return f"holds to {low}; cannot tell beyond"


def definition(result: Stressed) -> str:
    """What counts as broken."""
    threshold = number_text(result.threshold, (result.nominal.high - result.nominal.low) / 2)
    return (
        f"Broken is a mean {result.metric} below {threshold}: {result.share * 100:g}% of the way "
        f"from {_floor(result)} to nominal, {_mean(result.nominal, result)}."
    )


def print_stressed(result: Stressed, title: str) -> None:
    points = result.breaking_points
    if not points:
        print_text(
            f"{title}: nothing to break. The nominal {result.metric}, "
            f"{_mean(result.nominal, result)}, is not clearly above {_floor(result)}. "
            "Play more episodes, or set stress.floor."
        )
        return
    rows = [
        {"rank": _rank(point), "parameter": name_of(point, points), "result": finding(point)}
        | ({"ranked by": _scale(point)} if len(points) > 1 else {})
        for point in points
    ]
    notes = [
        definition(result),
        f"In brackets, where it last clearly holds and is first clearly broken: {result.method}, "
        f"n={result.n}, none of them used in the search.",
    ]
    if len({point.scale for point in points}) > 1:
        notes.append("Different units do not compare; to rank them, give each its stress.limits.")
    print_table(Table(f"Breaking points: {title}", rows, ["rank", "parameter"]))
    for note in notes:
        print_text(note, "dim")
    for point in points:
        if point.recovers_at is not None:
            again = strength_text(point, point.recovers_at)
            print_text(f"{name_of(point, points)}: the agent holds again at {again}.", "yellow")
    if first := next((point for point in points if point.failure), None):
        assert first.failure
        at = strength_text(first, first.failure.strength)
        print(f"\nWatch it fail at {name_of(first, points)} {at}:\n  {first.failure.command}")


def _floor(result: Stressed) -> str:
    if result.floor_from == "given":
        return f"the given floor of {result.floor.value:g}"
    return f"the random agent's {_mean(result.floor, result)}"


def _mean(mean: Mean, result: Stressed) -> str:
    return cell_text(Estimate(mean.value, mean.low, mean.high, result.n, "Student t"))


def _rank(point: BreakingPoint) -> str:
    return "-".join(map(str, dict.fromkeys(point.rank))) if point.rank else ""


def _scale(point: BreakingPoint) -> str:
    if point.scale == point.parameter:
        return "its own unit"
    if point.scale == "share of limit" and point.strength is not None:
        return f"{point.distance(point.strength) / point.distance(point.limit):.0%} of its limit"
    return point.scale
