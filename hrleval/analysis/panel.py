"""What a report asks of a panel, whether it is built in or a user's."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, TypeAlias

from hrleval.settings import Part

if TYPE_CHECKING:  # Settings name panels, and must not load Matplotlib or pandas.
    from hrleval.analysis.canvas import Chart, Palette
    from hrleval.analysis.statistics.comparisons import Verdicts
    from hrleval.analysis.study.model import Study
    from hrleval.analysis.tables import Table
    from hrleval.evaluation.folder import Result

Exhibits: TypeAlias = Mapping[str, "Table | Chart | None"]
"""Tables and charts by file name, in the order of the page. `None` and empty tables are skipped."""


@dataclass(frozen=True)
class PanelContext:
    """The runs that a report is about."""

    study: "Study"
    """The runs as `groups`, each of which is one contender under one condition."""
    verdicts: "Verdicts"
    """The comparisons between those groups."""
    palette: "Palette"
    """The colour and marker of each contender, which are the same in every figure."""
    results: Sequence["Result"]
    """The runs themselves, with their shards joined."""


class Panel(Part, ABC):
    """Makes tables and figures from finished runs. The report lays them out and exports them."""

    section: ClassVar[str] = "Your panels"
    """The heading under which they appear. Panels with the same heading share a section."""
    printed: ClassVar[tuple[str, ...]] = ()
    """The names of the tables that the terminal shows too. A name may be a pattern, as `by_*`."""

    @abstractmethod
    def draw(self, context: PanelContext) -> Exhibits:
        """Return the panel's tables and charts, or nothing if the runs have nothing for it."""
