"""A scene's files are found as MuJoCo finds them, and a stranger's stay in their folder."""

import zipfile

import mujoco
import numpy as np
import pytest
from PIL import Image

from hrleval.envs.robot.scene import Scene
from hrleval.errors import UserError
from tests.envs.robot.pup import ONE, copy_to, started

TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
PART = '<mujoco><worldbody><body name="b"><geom size="1"/></body></worldbody></mujoco>'


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def scene(tmp_path):
    """Makes a scene in `model`, beside a folder `other` with a mesh and a model."""
    write(tmp_path / "other/shape.obj", TETRAHEDRON)
    write(tmp_path / "other/part.xml", PART)

    def make(content, folders=(), trust=False):
        content = content.replace("OTHER", str(tmp_path / "other"))
        path = write(tmp_path / "model/scene.xml", f"<mujoco>{content}</mujoco>")
        return Scene(path, folders, trust)

    return make


def test_includes_meshes_and_attached_models_load_as_in_mujoco(scene, tmp_path):
    write(tmp_path / "model/meshes/shape.obj", TETRAHEDRON)
    write(tmp_path / "model/parts/part.xml", PART)
    write(
        tmp_path / "model/parts/robot.xml",
        '<mujoco><!-- -- --><compiler meshdir="meshes"/><asset><mesh file="shape.obj"/></asset>'
        '<worldbody><geom type="mesh" mesh="shape"/></worldbody></mujoco>',
    )
    found = scene(
        '<include file="parts/robot.xml"/><asset><model name="m" file="parts/part.xml"/></asset>'
        '<worldbody><attach model="m" body="b" prefix="p"/></worldbody>'
    )
    assert set(found.files) == {"parts/robot.xml", "parts/part.xml", "meshes/shape.obj"}
    ours, theirs = found.compile(found.spec()), mujoco.MjModel.from_xml_path(str(found.path))
    assert ours.ngeom == theirs.ngeom == 2
    np.testing.assert_array_equal(ours.mesh_vert, theirs.mesh_vert)


@pytest.mark.parametrize(
    "content",
    [
        '<include file="../other/part.xml"/>',
        '<asset><mesh file="OTHER/shape.obj"/></asset>',
        '<compiler assetdir="../other"/><asset><mesh file="shape.obj"/></asset>',
        '<asset><model name="m" file="../other/part.xml"/></asset>',
        '<asset><mesh file="link/shape.obj"/></asset>',
    ],
)
def test_a_file_outside_the_folder_needs_trust_or_a_named_folder(scene, tmp_path, content):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/link").symlink_to(tmp_path / "other")
    with pytest.raises(UserError, match="from outside its folder"):
        scene(content)
    for allowed in (scene(content, trust=True), scene(content, [tmp_path / "other"])):
        assert len(allowed.files) == 1
        allowed.compile(allowed.spec())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<Include file="hop.xml"/>', "from outside its folder"),
        ('<asset><mesh file="hop.mjz"/></asset>', "no STL, OBJ or MSH"),
        ('<asset><mesh file="hop.obj" content_type="text/xml"/></asset>', "no STL, OBJ or MSH"),
        ('<worldbody><flexcomp type="mesh" file="hop.mjz"/></worldbody>', "no STL, OBJ or MSH"),
        ('<anything file="hop.xml"/>', "takes none"),
    ],
)
def test_no_file_inside_the_folder_leads_mujoco_out_of_it(scene, tmp_path, content, message):
    text = f'<mujoco><include file="{tmp_path}/other/part.xml"/></mujoco>'
    for name in ("hop.xml", "hop.obj"):
        write(tmp_path / "model" / name, text)
    with zipfile.ZipFile(tmp_path / "model/hop.mjz", "w") as archive:
        archive.writestr("hop.xml", text)
    with pytest.raises(UserError, match=message):
        scene(content)


def test_assets_are_found_by_name_in_the_named_folders(scene, tmp_path):
    content = '<asset><mesh file="assets/shape.obj"/></asset>'
    with pytest.raises(UserError, match=r"does not exist.*env\.assets"):
        scene(content)
    found = scene(content, [tmp_path / "other"])
    assert found.compile(found.spec()).mesh("shape").vertnum == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<extension><plugin plugin="mujoco.pid"/></extension>', "uses a plugin; add trust=true"),
        ('<include file="scene.xml"/>', "a second time"),
        ('<asset><model file="scene.xml"/></asset>', "contains itself"),
        ('<worldbody><replicate count="9999999"><geom/></replicate></worldbody>', "elements"),
        ('<asset><hfield nrow="99999" ncol="99999"/></asset>', "points"),
        ("<worldbody>", "not valid XML"),
        ("<nonsense/>", "MuJoCo cannot load"),
    ],
)
def test_refusals(scene, content, message):
    with pytest.raises(UserError, match=message):
        scene(content).spec()


def test_a_robot_file_cannot_name_a_model_outside_its_folder(tmp_path):
    copy_to(tmp_path / "other")
    file = copy_to(tmp_path / "robot")
    with pytest.raises(UserError, match="outside its folder"):
        started({"model": "../other/scene.xml"}, file=file)


def test_a_robot_with_a_mesh_stands_on_a_height_field(tmp_path):
    assets = '<hfield name="h" file="h.png" size="2 2 0.3 0.1"/><mesh file="shape.obj"/></asset>'
    file = copy_to(
        tmp_path,
        scene=("</asset>", assets),
        pup=("<site", '<geom type="mesh" mesh="shape" mass="0" conaffinity="0"/><site'),
    )
    scene = tmp_path / "scene.xml"
    write(scene, scene.read_text().replace('"plane" size="0 0 0.1"', '"hfield" hfield="h"'))
    write(tmp_path / "shape.obj", TETRAHEDRON)
    Image.fromarray(np.pad(np.full((6, 6), 255, np.uint8), 1)).save(tmp_path / "h.png")
    batch, _ = started(file=file)
    assert not any(batch.step(ONE, np.zeros((1, 12))).terminated[0] for _ in range(20))
    assert batch.physics.qpos[0, 2] == pytest.approx(0.3 + 0.21, abs=0.02)
