"""The built-in panels. Each appears only where the runs have something for it."""

from hrleval.analysis.panel import Panel
from hrleval.analysis.report.panels.ablations import Ablations
from hrleval.analysis.report.panels.across_tasks import AcrossTasks
from hrleval.analysis.report.panels.checkpoints import Episodes, Learning, Transfer
from hrleval.analysis.report.panels.diagnosis import Diagnoses
from hrleval.analysis.report.panels.endings import Endings
from hrleval.analysis.report.panels.groups import ByGroup
from hrleval.analysis.report.panels.hierarchy import Decisions
from hrleval.analysis.report.panels.navigation import Navigation
from hrleval.analysis.report.panels.ranking import Ranking
from hrleval.analysis.report.panels.regions import WhereItFails
from hrleval.analysis.report.panels.results import Results
from hrleval.analysis.report.panels.robustness import Robustness
from hrleval.analysis.report.panels.tracking import Tracking

BUILT_IN: tuple[Panel, ...] = (
    AcrossTasks(),
    Results(),
    Ranking(),
    Tracking(),
    Robustness(),
    Episodes(),
    Endings(),
    WhereItFails(),
    Diagnoses(),
    Learning(),
    ByGroup(),
    Ablations(),
    Decisions(),
    Navigation(),
    Transfer(),
)
"""In the order of the page."""
