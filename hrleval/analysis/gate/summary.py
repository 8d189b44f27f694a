"""Shows a gate's answer: as a table, in the terminal, and as Markdown for a pull request."""

import re
from collections.abc import Sequence
from pathlib import Path

from hrleval.analysis.gate.checks import Check
from hrleval.analysis.gate.decision import GateDecision
from hrleval.analysis.tables import Table, cell_text, counted, number_text
from hrleval.analysis.terminal import print_claim, print_text
from hrleval.evaluation.intervals import rarest_ruled_out
from hrleval.io.files import write_whole
from hrleval.io.secrets import without_secrets

SUMMARY = "gate.md"

_MOST_SHOWN = 40
_LONGEST_TEXT = 300
"""With `_MOST_SHOWN`, this keeps the summary within the 65,536 characters of a GitHub comment."""
_WORST_FIRST = ("failed", "undecided", "passed")
_COLOURS = {"passed": "green", "failed": "red"}
_STOPPED_TOO_SOON = (
    "the runs were stopped early, before this gate's answer was sure; go on with resume=true"
)
_METHOD = (
    "The bounds allow for every time that the gate looked, so they are wider than the report's "
    "intervals. Equal checkpoints are called *surely* different at most 5% of the time each way."
)


def headline(decision: GateDecision) -> str:
    """Return the answer in one sentence, which holds none of the user's text."""
    checks = counted(len(decision.checks), "check")
    failed = sum(check.outcome == "failed" for check in decision.checks)
    answer = {"passed": f"passed {checks}", "failed": f"failed {failed} of {checks}"}
    if decision.status not in answer:
        return "The gate could not be judged"
    is_early = decision.episodes < decision.ceiling
    after = f", after {decision.episodes:,} of at most {counted(decision.ceiling, 'episode')}"
    return f"The gate {answer[decision.status]}{after * is_early}"


def obstacles(decision: GateDecision) -> list[str]:
    """Return the reasons why a gate has no answer, if it has none."""
    return [_STOPPED_TOO_SOON] if decision.status == "undecided" else list(decision.problems)


def why_undecided(decision: GateDecision) -> str:
    """Return the message of the error that ends a gate without an answer."""
    first, *others = obstacles(decision)
    more = f"; and {counted(len(others), 'more problem')}" * bool(others)
    return f"the gate could not be judged: {first}{more}"


def checks_table(decision: GateDecision) -> Table:
    """Return a row for each check, with those that failed first."""
    rows = [
        {
            "contender": check.contender,
            "condition": check.condition,
            "column": check.column,
            "baseline": check.baseline,
            "outcome": check.outcome,
            "measured": check.estimate,
            "limit": check.limit,
            "reason": check.reason,
        }
        for check in _worst_first(decision)
    ]
    return Table(headline(decision), rows, ["contender", "condition", "column"])


def print_decision(decision: GateDecision) -> None:
    """Print each check and the answer."""
    checks = _worst_first(decision)
    print()
    print_text(headline(decision), f"bold {_COLOURS.get(decision.status, 'yellow')}")
    for check in checks[:_MOST_SHOWN]:
        measured = f"{check.column} less {check.baseline}'s" if check.baseline else check.column
        print_claim(
            f"{check.outcome.capitalize()}: {check.contender}, {check.condition}",
            f"{check.reason}; {measured} is {_measured(check)}, against a limit of "
            f"{number_text(check.limit)} ({check.basis})",
            _COLOURS.get(check.outcome, ""),
        )
    print_text(_left_out(len(checks), "check"), "dim")
    print_text(_unseen(checks), "dim")


def to_markdown(decision: GateDecision) -> str:
    """Return the summary for a pull request. It is short, and the user's text stays text."""
    blocks = [f"### {headline(decision)}"]
    if reasons := obstacles(decision):
        blocks.append("\n".join(f"- {_code(reason)}" for reason in reasons[:_MOST_SHOWN]))
        blocks.append(_left_out(len(reasons), "problem"))
    if checks := _worst_first(decision):
        rows = [
            ["Outcome", "Contender", "Condition", "Measure", "Mean [bounds]", "Limit", "Why"],
            ["---", "---", "---", "---", "---:", "---:", "---"],
            *map(_markdown_row, checks[:_MOST_SHOWN]),
        ]
        escaped = ([cell.replace("|", r"\|") for cell in row] for row in rows)
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in escaped))
        blocks += [_left_out(len(checks), "check"), _METHOD, _unseen(checks)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def save_summary(decision: GateDecision, output: Path) -> Path:
    """Write the Markdown summary into the folder `output`, and return its path."""
    output.mkdir(parents=True, exist_ok=True)
    write_whole(output / SUMMARY, to_markdown(decision))
    return output / SUMMARY


def _unseen(checks: Sequence[Check]) -> str:
    """Say how rare a failure the episodes can have missed, since no bound allows for all such."""
    if not (counts := [check.estimate.n for check in checks if check.is_sequential]):
        return ""
    rarest = rarest_ruled_out(min(counts))
    return f"A failure that comes less than {rarest:.1%} of the time may not have been seen."


def _markdown_row(check: Check) -> list[str]:
    against = f" less that of {_code(check.baseline)}" if check.baseline else ""
    return [
        "**failed**" if check.outcome == "failed" else check.outcome,
        _code(check.contender),
        _code(check.condition),
        _code(check.column) + against,
        _measured(check),
        number_text(check.limit),
        f"{check.reason} ({check.basis})",
    ]


def _code(text: str) -> str:
    """Return text as a code span. Escaping is not enough: GitHub would still link `@a` and `#1`."""
    text = cell_text(without_secrets(text))[:_LONGEST_TEXT]
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * (len(fence) > 1 or not text)
    return f"{fence}{padding}{text}{padding}{fence}"


def _measured(check: Check) -> str:
    is_gain = check.baseline is not None and check.estimate.value > 0
    return "+" * is_gain + cell_text(check.estimate)


def _worst_first(decision: GateDecision) -> list[Check]:
    return sorted(decision.checks, key=lambda check: _WORST_FIRST.index(check.outcome))


def _left_out(count: int, noun: str) -> str:
    return f"And {counted(count - _MOST_SHOWN, f'more {noun}')}." if count > _MOST_SHOWN else ""
