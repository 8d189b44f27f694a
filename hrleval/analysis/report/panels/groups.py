"""Panels on groups."""

from hrleval.analysis.canvas import Palette
from hrleval.analysis.report.panels import Panels
from hrleval.analysis.study.arrangement import Study


def panels(study: Study, palette: Palette) -> Panels:
    return {}
