"""Finds the files of an MJCF scene, and keeps a stranger's from reading anything else.

MuJoCo opens whatever path a model names. So it is never given the user's text: the includes are
joined here, and every path is replaced by one that has been checked. MuJoCo and this module can
then not disagree about what a file says.
"""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from hrleval.errors import UserError
from hrleval.io.files import check_size, read_limited

if TYPE_CHECKING:
    import mujoco

MAX_XML_MEGABYTES = 64
MAX_ASSET_MEGABYTES = 4096
MAX_ELEMENTS = 1_000_000
MAX_PIXELS = 2**27

_COMMENT = re.compile(rb"<!--.*?(-->|\Z)", re.DOTALL)
_FOLDER_SETTINGS = ("assetdir", "meshdir", "texturedir", "strippath")
_COUNTS = {"replicate": "count", "composite": "count", "flexcomp": "count"}
_SIDES = {"texture": ("width", "height"), "hfield": ("nrow", "ncol")}
_MESHES = ("mesh", "flexcomp")
_WITH_FILES = (*_MESHES, "hfield", "texture", "skin", "model")
_MESH_TYPES = {".stl": "model/stl", ".obj": "model/obj", ".msh": "model/vnd.mujoco.msh"}
"""MuJoCo also reads a mesh from a whole model, such as an `.mjz`, which may name other files."""


class Scene:
    """An MJCF file with all that it includes and refers to.

    Without `trust`, those must lie under the file's own folder or in one of the `asset_folders`,
    and it may use no plugin and only plain meshes. A file that is not where the model says is
    looked for by its name in the `asset_folders`.
    """

    def __init__(self, path: Path, asset_folders: Sequence[Path], trust: bool) -> None:
        self.path = path = path.expanduser().absolute()
        self.files: dict[str, Path] = {}
        """Every other file that the model needs, by the name under which it refers to it."""
        self._asset_folders, self._trust = asset_folders, trust
        self._allowed = [folder.resolve() for folder in (path.parent, *asset_folders)]
        self._models: dict[str, bytes] = {}
        self._model_names: dict[Path, str] = {}
        self._source: dict[Element, Path] = {}
        try:
            self._main = self._add_model(path)
        except RecursionError:
            raise UserError(f"model '{path}' is nested too deeply, or contains itself") from None
        size = sum(file.stat().st_size for file in set(self.files.values()))
        check_size(f"model '{path}', with its assets,", size, MAX_ASSET_MEGABYTES)

    def spec(self) -> "mujoco.MjSpec":
        """Return the scene as a new spec, which the caller may edit."""
        import mujoco

        with mujoco.MjVfs() as memory:
            for name, text in self._models.items():
                memory[name] = text
            try:
                return mujoco.MjSpec.from_string(self._models[self._main].decode(), vfs=memory)
            except ValueError as error:
                raise self._refusal(error) from None

    def compile(self, spec: "mujoco.MjSpec") -> "mujoco.MjModel":
        """Compile a spec of this scene."""
        try:
            return spec.compile()
        except ValueError as error:
            raise self._refusal(error) from None

    def _refusal(self, error: Exception) -> UserError:
        """Make the error for a model that MuJoCo refuses. Its line numbers are not the user's."""
        cause = re.sub(r",? line \d+", "", " ".join(str(error).split()))
        return UserError(f"MuJoCo cannot load '{self.path}': {cause}")

    def _add_model(self, path: Path) -> str:
        """Keep the checked text of the scene, or of a model that it attaches; return its name."""
        if path.resolve() in self._model_names:
            return self._model_names[path.resolve()]
        root = self._parse(path)
        if root.tag != "mujoco":
            hint = "; convert a URDF file to MJCF first" * (root.tag == "robot")
            raise UserError(f"model '{path}' is not MJCF, which begins with <mujoco>{hint}")
        self._join_includes(root, path.parent, {path.resolve()})
        if _count_elements(root) > MAX_ELEMENTS:
            raise UserError(f"model '{path}' has over {MAX_ELEMENTS:,} elements, with its copies")
        folders = _take_folder_settings(root)
        for element in root.iter():
            self._check(element)
            for key in [key for key in element.attrib if key.startswith("file")]:
                if element.get(key):
                    element.set(key, self._checked_reference(element, key, path.parent, folders))
        name = self._model_names[path.resolve()] = f"model_{len(self._models)}.xml"
        self._models[name] = ElementTree.tostring(root, "utf-8", xml_declaration=False)
        return name

    def _parse(self, path: Path) -> Element:
        # MuJoCo allows the `--` within comments that XML forbids, and many models have it.
        text = _COMMENT.sub(b"", read_limited(path, "model", MAX_XML_MEGABYTES)).lstrip()
        try:
            root = ElementTree.fromstring(text)
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            cause = str(error).partition(":")[0]
            raise UserError(f"model '{path}' is not valid XML: {cause}") from None
        self._source |= dict.fromkeys(root.iter(), path)
        return root

    def _join_includes(self, parent: Element, main_folder: Path, included: set[Path]) -> None:
        children = []
        for child in parent:
            if child.tag.lower() != "include":  # MuJoCo opens an `<Include>` too.
                self._join_includes(child, main_folder, included)
                children.append(child)
                continue
            source = self._source[child]
            path = self._find(child.get("file", ""), [main_folder, source.parent], source)
            if path.resolve() in included:
                raise UserError(f"model '{source}' includes '{path.name}' a second time")
            included.add(path.resolve())
            content = self._parse(path)
            self._join_includes(content, main_folder, included)
            children.extend(content)
        parent[:] = children

    def _check(self, element: Element) -> None:
        source = self._source[element]
        if not self._trust and (element.tag == "plugin" or "plugin" in element.attrib):
            raise UserError(f"model '{source}' uses a plugin; add trust=true to allow that")
        sides = [element.get(key, "1") for key in _SIDES.get(element.tag, ())]
        if _product(" ".join(sides)) > MAX_PIXELS:
            raise UserError(f"model '{source}' has a {element.tag} of over {MAX_PIXELS:,} points")

    def _checked_reference(
        self, element: Element, key: str, main_folder: Path, folders: dict[str, str]
    ) -> str:
        """Return what MuJoCo is told in place of the path under `key`."""
        name, source = element.attrib[key], self._source[element]
        if element.tag not in _WITH_FILES:
            raise UserError(f"model '{source}' gives a {key} to <{element.tag}>, which takes none")
        if element.tag in _MESHES and not (self._trust or _is_plain_mesh(element)):
            raise UserError(
                f"model '{source}' has the mesh '{name}', which is no STL, OBJ or MSH file and "
                "could read others; convert it, or add trust=true"
            )
        if element.tag == "model":
            element.set("content_type", "text/xml")
            return self._add_model(self._find(name, [main_folder, source.parent], source))
        if folders.get("strippath") == "true":
            name = re.split(r"[/\\]", name)[-1]
        setting = "texturedir" if element.tag == "texture" else "meshdir"
        inner = folders.get(setting, "")
        places = [main_folder / inner, source.parent, source.parent / inner]
        return str(self._find(name, places, source))

    def _find(self, name: str, folders: Sequence[Path], source: Path) -> Path:
        """Return the first file of this name in `folders` that may be read, and list it."""
        name = name.replace("\\", "/")
        places = [Path(os.path.normpath(folder / name)) for folder in folders]
        by_name = [folder / Path(name).name for folder in self._asset_folders]
        for path in [*places, *by_name]:
            if self._may_read(path) and path.is_file():
                self.files[os.path.relpath(path, self.path.parent)] = path
                return path
        if not self._may_read(places[0]):
            raise UserError(
                f"model '{source}' reads '{name}' from outside its folder; name the folder that "
                "has that file as env.assets=[FOLDER], or add trust=true"
            )
        raise UserError(
            f"model '{source}' needs '{places[0]}', which does not exist; if it is in another "
            "folder, add env.assets=[FOLDER]"
        )

    def _may_read(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        return self._trust or any(real.is_relative_to(folder) for folder in self._allowed)


def _is_plain_mesh(element: Element) -> bool:
    """MuJoCo chooses its reader by a file's ending and by its `content_type`."""
    kind = _MESH_TYPES.get(Path(element.get("file", "")).suffix.lower())
    return kind is not None and element.get("content_type", kind) in _MESH_TYPES.values()


def _take_folder_settings(root: Element) -> dict[str, str]:
    """Return where the model keeps its assets, and remove that, as their paths will be whole."""
    found: dict[str, str] = {}
    for compiler in root.iter("compiler"):
        own = {key: compiler.attrib.pop(key) for key in _FOLDER_SETTINGS if key in compiler.attrib}
        if "assetdir" in own:
            found |= dict.fromkeys(["meshdir", "texturedir"], own["assetdir"])
        found |= own
    return {key: value.replace("\\", "/") for key, value in found.items()}


def _count_elements(element: Element) -> float:
    copies = _product(element.get(_COUNTS[element.tag], "1")) if element.tag in _COUNTS else 1
    return copies * (1 + sum(map(_count_elements, element)))


def _product(text: str) -> float:
    """Multiply the numbers in an attribute. What is no number is left for MuJoCo to refuse."""
    try:
        return math.prod(abs(float(word)) for word in text.split())
    except ValueError:
        return 1
