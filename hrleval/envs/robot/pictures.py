"""The camera on a robot, and the model of its scene that is drawn.

Makers' models are made for a GPU. Most machines that evaluate draw in software, where their
hundreds of thousands of triangles would make a film take far longer than the evaluation.
"""

import mujoco
import numpy as np

from hrleval.envs.physics.camera import Camera
from hrleval.envs.robot.model import RobotModel

_WIDTH, _HEIGHT = 640, 400
_SHOWN_GROUPS = 3
_FINEST_DETAIL = 1 / 120
"""Meshes are drawn no finer than this share of the robot's height, which is a pixel or two."""
_MOST_FACES_WITH_SHADOWS = 100_000


def camera_on(robot: RobotModel) -> Camera:
    """Return a camera that follows the robot through the scene, with all of the scene's looks."""
    spec = robot.scene.spec()
    for key in list(spec.keys):  # They would not fit a model without mocap bodies.
        spec.delete(key)
    for body in spec.bodies:  # Nothing moves these here, and a `Camera` draws only moved ones.
        body.mocap = False
    for camera in spec.cameras:
        if camera.name == "track":
            camera.name = "hrleval own track"
    for texture in spec.textures:
        if texture.type == mujoco.mjtTexture.mjTEXTURE_SKYBOX and texture.builtin:
            texture.width, texture.height = 32, 6 * 32
    root = next(joint for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE).parent
    size = max(robot.standing_height, 0.1)
    _add_skeleton(root, radius=0.035 * size)
    eye = np.array([1.2, -2.4, 0.7]) * size**0.7
    right = np.cross(-eye, [0, 0, 1])
    root.add_camera(
        name="track",
        mode=mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM,
        pos=eye,
        xyaxes=[*right, *np.cross(right, -eye)],
    )
    model = robot.scene.compile(spec)

    on_robot = model.body_rootid[model.geom_bodyid] == model.jnt_bodyid[0]
    _choose_geoms(model, on_robot)
    is_drawn = (model.geom_type == mujoco.mjtGeom.mjGEOM_MESH) & (model.geom_group < _SHOWN_GROUPS)
    for mesh in np.unique(model.geom_dataid[is_drawn & on_robot]):
        _coarsen(model, mesh, _FINEST_DETAIL * size)
    if model.mesh_facenum[model.geom_dataid[is_drawn]].sum() > _MOST_FACES_WITH_SHADOWS:
        model.light_castshadow = False
    return Camera(model, _WIDTH, _HEIGHT, scale=size**0.5)


def _add_skeleton(root: mujoco.MjsBody, radius: float) -> None:
    """Draw a robot as sticks if most of its bodies have no shape, as when its meshes were cut."""
    bodies = [root, *root.find_all("body")]
    if 2 * sum(bool(body.geoms) for body in bodies) >= len(bodies):
        return
    for body in bodies:
        for end in [part.pos for part in [*body.bodies, *body.geoms]]:
            if np.linalg.norm(end) > radius:
                stick = body.add_geom(fromto=[0, 0, 0, *end], contype=0, conaffinity=0, group=0)
                stick.type, stick.size[0] = mujoco.mjtGeom.mjGEOM_CAPSULE, radius


def _choose_geoms(model: mujoco.MjModel, on_robot: np.ndarray) -> None:
    """Show a robot that has only hidden collision shapes, and each mesh of a body only once."""
    shown = on_robot & (model.geom_group < _SHOWN_GROUPS)
    if not shown.any():
        model.geom_group[on_robot] = 0
    meshes = np.flatnonzero(shown & (model.geom_type == mujoco.mjtGeom.mjGEOM_MESH))
    places = model.geom_bodyid, model.geom_dataid, model.geom_pos, model.geom_quat
    _, first = np.unique(np.column_stack(places)[meshes], axis=0, return_index=True)
    model.geom_group[np.delete(meshes, first)] = _SHOWN_GROUPS


def _coarsen(model: mujoco.MjModel, mesh: int, cell: float) -> None:
    """Merge a mesh's vertices within each cell of a grid, and drop the faces that collapse."""
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    cells = ((vertices - vertices.min(axis=0)) / cell).astype(np.int64)
    keys = np.ravel_multi_index(tuple(cells.T), cells.max(axis=0) + 1)
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    rows = model.mesh_faceadr[mesh] + np.arange(model.mesh_facenum[mesh])
    model.mesh_face[rows] = faces = first[place][model.mesh_face[rows]]
    kept = rows[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    for by_face in (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord):
        by_face[rows[: len(kept)]] = by_face[kept]
    model.mesh_facenum[mesh] = len(kept)
