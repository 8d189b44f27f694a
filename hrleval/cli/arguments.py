"""Reads a command line, and rewrites its overrides so that Hydra takes them as they were meant."""

import argparse
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from hrleval.cli.hydra_adapter import USER_CONFIGS, quote
from hrleval.errors import UserError
from hrleval.settings import GROUPS, choices

_OVERRIDE = re.compile(r"(?P<prefix>\+{0,2})(?P<key>[\w.@/$-]+)=(?P<value>.*)", re.DOTALL)
_HYDRA_KEY = re.compile(r"~?hydra[./]")
_TEXT_LISTS = re.compile(
    r"method|agent\.(checkpoint|skill|normalizer|subsets|mask_feats)|env\.(file|model)"
)
"""Keys whose value is a path or other text, or several to sweep over."""
_TEXTS = ("name", "runs", "checkpoints", "hydra.run.dir", "hydra.sweep.dir")
"""Keys whose value is one piece of text, commas and all."""

_EXAMPLES = """
examples:
  %(prog)s agent=hsd3 env=walker
  %(prog)s agent=hsd3,random perturbation=action_noise perturbation.std=0,0.2 -m
  %(prog)s experiment=hsd3_protocol
  %(prog)s command=list    # every choice and experiment, and the shipped checkpoints
"""


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Split a command line into its overrides and its flags, which may stand anywhere."""
    groups = "\n".join(_choices_line(group) for group in GROUPS if group != "experiment")
    parser = argparse.ArgumentParser(
        description="How good a reinforcement-learning agent really is, what breaks it and why.",
        epilog=f"groups:\n{groups}\n{_EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("overrides", nargs="*", metavar="key=value", help="a group's choice, or a setting")
    add("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    add("-cd", USER_CONFIGS, type=Path, metavar="DIR", help="a folder of your own config groups")
    add("-c", "--cfg", choices=["job", "hydra", "all"], help="print the first job's config")
    return parser.parse_intermixed_args(arguments)


def _choices_line(group: str) -> str:
    names = " ".join(choices(group)) or f"(your own, from {USER_CONFIGS})"
    return textwrap.fill(
        names, 80, initial_indent=f"  {group + '=':14}", subsequent_indent=16 * " "
    )


def rewrite(override: str) -> str:
    """Quote paths, refuse lists of choices, and let any setting be given without a `+`."""
    if override.startswith("~"):
        return override
    if not (match := _OVERRIDE.fullmatch(override)):
        raise UserError(f"'{override}' is not of the form key=value")
    prefix, key, value = match.group("prefix", "key", "value")
    if key in GROUPS:
        _check_choice(key, value)
        return f"{key}={value}"
    if "@" in key or "/" in key:
        return override
    if _TEXT_LISTS.fullmatch(key) and not _is_quoted(value):
        value = ",".join(map(quote, value.split(",")))
    elif key == "agent.sources" and not re.search(r"['\"{]|\],\[", value):  # One list of paths.
        paths = filter(None, value.strip("[]").split(","))
        value = f"[{','.join(quote(path.strip()) for path in paths)}]"
    elif (key in _TEXTS or _is_named_baseline(key, value)) and not _is_quoted(value):
        value = quote(value)
    # With ++, Hydra takes keys that no YAML file lists; the settings classes then check them.
    return f"{prefix if key.startswith('hydra.') else '++'}{key}={value}"


def key_of(override: str) -> str:
    """Return the key that an override sets: `seed` for `++seed=1`."""
    return override.partition("=")[0].lstrip("+")


def for_hydra(overrides: Sequence[str]) -> list[str]:
    """Return the overrides that set Hydra's own config, rather than a job's."""
    return [override for override in overrides if _HYDRA_KEY.match(key_of(override))]


def _is_named_baseline(key: str, value: str) -> bool:
    """Whether a baseline is a path or a name that Hydra may misread. A number stays a number."""
    return key == "report.baseline" and not re.fullmatch(r"[\w.+-]*", value, re.ASCII)


def _is_quoted(text: str) -> bool:
    return text.startswith(("'", '"'))


def _check_choice(group: str, value: str) -> None:
    if group == "command" and "," in value:
        raise UserError("command takes one choice; it cannot be swept")
    if value.startswith("["):  # Hydra would silently keep the last.
        place = {"perturbation": "also", "observer": "observers"}.get(group)
        combine = f"; to combine them, add +{group}@{place}.a=NAME" if place else ""
        raise UserError(f"{group} takes one choice, or a,b with -m to sweep{combine}")
