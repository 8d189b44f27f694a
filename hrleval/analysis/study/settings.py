"""The `report.*` keys."""

import importlib.util
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, InstanceOf

from hrleval.analysis.gate.settings import GateSettings
from hrleval.analysis.panel import Panel
from hrleval.errors import missing_extra
from hrleval.settings import Target, settings
from hrleval.trees import leaves


def _listed(keys: Any) -> Any:
    return [keys] if isinstance(keys, str) else keys


def _flat_names(names: Any) -> Any:
    """A key with a dot in it, such as `old.zip`, arrives as nested dictionaries."""
    if not isinstance(names, dict):
        return names
    flat = {
        key: str(name) if isinstance(name, int | float) else name for key, name in leaves(names)
    }
    if blank := [key for key, name in flat.items() if not (key and str(name).strip())]:
        raise ValueError(f"the key or the name of '{blank[0]}' is empty")
    return flat


@settings
class ReportSettings(GateSettings):
    """What a report compares, and how. By default it works that out from the runs."""

    title: str | None = None
    """The heading of the report's page; by default it names the contenders and environments."""
    metric: str | None = None
    """The column of `episodes.csv` to rank by; by default the runs' own `metric`."""
    higher_is_better: bool = True
    """Whether a higher value of the metric is better. Set it to false for a cost or a fall rate."""
    group_by: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    """The settings that tell contenders apart; by default those of the agent that differ."""
    filter: dict[str, Any] = Field(default_factory=dict)
    """Keep the runs with this value, or one of a list: `report.filter.perturbation.std=[0,0.1]`."""
    checkpoint: Literal["last", "best"] = "last"
    """Which checkpoint stands for a training run. `best` is chosen on half of the episodes, and
    scored on the other half."""
    references: Literal["d4rl", "atari"] | Path | None = None
    """The scores that normalise to 0 and to 1: those published for `d4rl` or `atari`, or a CSV with
    the columns `env`, `low` and `high`."""
    scores: Path | None = None
    """A CSV of scores from elsewhere, such as a paper's table, to rank beside the runs."""
    variables: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    """Your own numeric columns that are settled before an episode starts, such as a terrain's
    slope. The report looks for failing regions among them, as it does among drawn parameters."""
    panels: dict[str, Annotated[InstanceOf[Panel], Target]] = Field(default_factory=dict)
    """Your own tables and figures, by name: `report.panels.effort._target_=my_panel.Effort`."""
    style: Literal["screen", "paper"] = "screen"
    """With `paper`, figures have their printed size and survive greyscale, and `report/paper/` has
    them, the table of results and the protocol as LaTeX."""
    width: Literal["auto", "column", "page"] | Annotated[float, Field(ge=2, le=12)] = "auto"
    """With `report.style=paper`, the width of figures and of the table: one `column` of two, the
    `page`, a number of inches, or with `auto` whichever of the first two each needs."""
    names: Annotated[dict[str, str], BeforeValidator(_flat_names)] = Field(default_factory=dict)
    """Display names for contenders, environments, settings and axes: `report.names.ppo=PPO`."""
    wandb: bool = False
    """Also build a W&B Report, and print its link."""

    def __post_init__(self) -> None:
        if self.width != "auto" and self.style != "paper":
            raise ValueError("report.width is for report.style=paper")
        super().__post_init__()
        if self.wandb and importlib.util.find_spec("wandb_workspaces") is None:
            raise missing_extra("report.wandb=true", "wandb-reports")
