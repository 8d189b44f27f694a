"""The built-in panels. Each appears only where the runs have something for it."""

from hrleval.analysis.panel import Panel
from hrleval.analysis.report.panels.ablations import AblationsPanel
from hrleval.analysis.report.panels.across_tasks import AcrossTasksPanel
from hrleval.analysis.report.panels.checkpoints import EpisodesPanel, LearningPanel, TransferPanel
from hrleval.analysis.report.panels.diagnosis import DiagnosisPanel
from hrleval.analysis.report.panels.endings import EndingsPanel
from hrleval.analysis.report.panels.groups import ByGroupPanel
from hrleval.analysis.report.panels.hierarchy import DecisionsPanel
from hrleval.analysis.report.panels.navigation import NavigationPanel
from hrleval.analysis.report.panels.ranking import RankingPanel
from hrleval.analysis.report.panels.regions import WhereItFailsPanel
from hrleval.analysis.report.panels.results import ResultsPanel
from hrleval.analysis.report.panels.robustness import RobustnessPanel
from hrleval.analysis.report.panels.tracking import TrackingPanel

BUILT_IN: tuple[Panel, ...] = (
    AcrossTasksPanel(),
    ResultsPanel(),
    RankingPanel(),
    TrackingPanel(),
    RobustnessPanel(),
    EpisodesPanel(),
    EndingsPanel(),
    WhereItFailsPanel(),
    DiagnosisPanel(),
    LearningPanel(),
    ByGroupPanel(),
    AblationsPanel(),
    DecisionsPanel(),
    NavigationPanel(),
    TransferPanel(),
)
"""In the order of the page."""
