"""Reads the configs that other libraries' trainers save, without running anything in them."""

import json
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from hrleval.errors import UserError
from hrleval.io.files import read_limited
from hrleval.io.pickles import reading

M = TypeVar("M", bound=pydantic.BaseModel)

MAX_MEGABYTES = 1


class _Loader(yaml.SafeLoader):
    """Reads the Python tags that stand for plain data, and leaves the others unread."""

    def construct_python(self, tag: str, node: Any) -> Any:
        if tag == "object/apply:collections.OrderedDict":
            return dict(*self.construct_sequence(node, deep=True))
        if tag == "tuple":
            return self.construct_sequence(node, deep=True)
        return tag.removeprefix("name:") if tag.startswith("name:") else node


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _Loader.construct_python)


def read_yaml(path: Path, what: str) -> Any:
    """Return the data in a YAML file that may have Python tags. `what` names it in messages."""
    with reading(path, what):
        return yaml.load(read_limited(path, what, MAX_MEGABYTES), _Loader)


def read_config(path: Path | None, model: type[M]) -> M:
    """Return the entries of a YAML or JSON file that `model` declares, or its defaults."""
    if path is None:
        return model()
    with reading(path, "config"):
        if path.suffix.lower() == ".json":
            entries = json.loads(read_limited(path, "config", MAX_MEGABYTES))
        else:
            entries = read_yaml(path, "config")
        if not isinstance(entries, dict):
            raise UserError(f"config '{path}' should hold a mapping of settings")
        return model.model_validate(entries)
