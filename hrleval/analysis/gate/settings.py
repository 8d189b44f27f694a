"""The `report.*` keys that make a report a gate."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from hrleval.errors import UserError
from hrleval.evaluation.settings import Evaluation
from hrleval.settings import NonNegative, Settings, settings
from hrleval.trees import leaves


def _by_column(floors: Any) -> dict[str, Any]:
    if not isinstance(floors, Mapping):
        raise UserError("name the column too, as in report.require.success=0.9")
    return dict(leaves(dict(floors)))


def _path_as_text(baseline: Any) -> Any:
    return str(baseline) if isinstance(baseline, Path) else baseline


@settings
class GateSettings(Settings):
    """What the runs must achieve for the command to succeed."""

    baseline: Annotated[str | float | bool | None, BeforeValidator(_path_as_text)] = None
    """What every other contender is compared with: a contender's name or one of its values, a
    checkpoint's file name with or without its suffix, or the folder of a stored run."""
    fail_if: Literal["worse", "not_as_good"] | None = None
    """Exit with code 3 if a contender is surely `worse` than the baseline by more than `margin`,
    or, with `not_as_good`, unless every contender is surely within `margin` of it."""
    margin: NonNegative = 0.0
    """How far a contender's mean may fall behind the baseline's, in the metric's own units."""
    require: Annotated[dict[str, float], BeforeValidator(_by_column)] = Field(default_factory=dict)
    """Exit with code 3 if a contender's mean or rate of a column is below its floor, as in
    `report.require.success=0.9`. With `fail_if=not_as_good` it must surely reach the floor."""
    stop_early: bool = True
    """Whether a gate stops playing as soon as it is decided, so that `episodes` is a ceiling."""

    def __post_init__(self) -> None:
        if self.fail_if and self.baseline is None:
            raise UserError(
                "fail_if needs something to compare with; add report.baseline=NAME, or "
                "report.baseline=FOLDER for a stored run"
            )
        if self.margin and not self.fail_if:
            raise UserError("margin is part of a gate; add report.fail_if=worse or not_as_good")

    @property
    def is_gate(self) -> bool:
        """Whether these settings can fail the command."""
        return bool(self.fail_if or self.require)

    @property
    def plays_in_looks(self) -> bool:
        """Whether the jobs play a few episodes at a time, so that the gate can stop them."""
        return self.is_gate and self.stop_early

    def check_can_judge(self, evaluation: Evaluation) -> None:
        """Refuse an evaluation that has a rule of its own for when to stop."""
        if self.is_gate and evaluation.precision:
            raise UserError("a gate decides by itself when to stop; leave out precision")
