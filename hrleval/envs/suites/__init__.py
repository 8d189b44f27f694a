"""Suites: named lists of episodes, for any environment that takes reset options."""

from hrleval.envs.suites.files import read_poses
from hrleval.envs.suites.settings import SuiteSettings, named
from hrleval.envs.suites.suite import Options, Suite

__all__ = ["Options", "Suite", "SuiteSettings", "named", "read_poses"]
