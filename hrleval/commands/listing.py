"""`command=list`."""

import shutil
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path

import yaml

from hrleval import checkpoints
from hrleval.commands import Command, Launch
from hrleval.settings import GROUPS, choices, locate, settings


@settings
class Listing(Command):
    """Show every choice, and the checkpoints that ship."""

    makes_runs = False

    def run(self, launch: Launch) -> None:
        """Print a section for each config group, and one for the checkpoints."""
        for group in GROUPS:
            own = {path.stem: f"Yours: {path}" for path in _files(group, *_config_dirs(launch))}
            built_in = {name: _purpose(path) for name, path in choices(group).items()}
            _print_section(f"{group}=", own | built_in)
        shipped = {path.stem: _training(path) for path in checkpoints.all_shipped()}
        _print_section("shipped checkpoints", shipped)


def _config_dirs(launch: Launch) -> list[Path]:
    flags = (override.partition("=") for override in launch.overrides)
    return [Path(folder) for flag, _, folder in flags if flag == "--config-dir"]


def _files(group: str, *folders: Path) -> Iterator[Path]:
    return (path for folder in folders for path in folder.glob(f"{group}/*.yaml"))


def _purpose(path: Path) -> str:
    """Return a file's opening comment, or else the first line on its settings class."""
    text = path.read_text("utf-8")
    opening = text.removeprefix("# @package _global_\n").partition("\n")[0]
    if opening.startswith("# "):
        return opening.removeprefix("# ")
    return str(locate(yaml.safe_load(text)["_target_"]).__doc__).partition("\n")[0]


def _training(path: Path) -> str:
    header = checkpoints.read_header(path)
    return f"agent={header.method}, after {header.train_step:,} steps of training"


def _print_section(title: str, entries: Mapping[str, str]) -> None:
    print(title)
    if not entries:
        print("  None is built in; add your own with --config-dir.")
    margin = 4 + max(map(len, entries), default=0)
    width = shutil.get_terminal_size((120, 0)).columns
    for name, text in sorted(entries.items()):
        lines = textwrap.wrap(text, max(width - margin, 40))
        print(f"  {name}".ljust(margin) + f"\n{margin * ' '}".join(lines))
    print()
