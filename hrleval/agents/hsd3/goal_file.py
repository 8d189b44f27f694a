"""Reads a user's goal space from a YAML file."""

from collections import Counter
from pathlib import Path
from typing import Any

import pydantic
import yaml

from hrleval.agents.hsd3.goal_space import BUILT_IN, GoalSpace
from hrleval.errors import UserError
from hrleval.io.files import read_limited
from hrleval.settings import describe_invalid


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, for its field to read: a feature may be called `no`."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise UserError(f"line {self.line + 1} has an alias; write its value out")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise UserError(f"'{key}' is given twice from line {node.start_mark.line + 1} on")
        return super().construct_mapping(node, deep)


def from_file(given: Any) -> Any:
    """The goal space in the file that `given` names. Any other value is left as it is."""
    if not isinstance(given, str | Path) or given in BUILT_IN:
        return given
    path = Path(given)
    text = read_limited(path, f"goal space (not {' or '.join(BUILT_IN)})", megabytes=1)
    try:
        content = yaml.load(text, _Loader)
        if not isinstance(content, dict):
            raise UserError("it should start with `features:` and a list of them")
        return GoalSpace(**content)
    except pydantic.ValidationError as error:
        raise UserError(f"goal space '{path}': {describe_invalid(error)}") from None
    except (yaml.YAMLError, UserError, RecursionError) as error:
        raise UserError(f"goal space '{path}': {' '.join(str(error).split())}") from None
