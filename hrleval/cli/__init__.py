"""The command line. Hydra stops here: commands get plain settings."""

from hrleval.cli.app import main

__all__ = ["main"]
