import copy

import mujoco
import numpy as np
import pytest
from mujoco.batch import Batch

from hrleval.envs.physics.dynamics import ModelParameters
from hrleval.errors import UserError
from tests.envs.physics.peers import make

LEG = """
<mujoco>
  <option gravity="0 0 -{gravity}"/>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" friction="{friction}"/>
    <body name="torso" pos="0 0 0.45">
      <freejoint/>
      <geom name="chest" size="0.1" mass="{torso}" friction="{friction}"/>
      <body name="leg" pos="0.05 0 -0.1">
        <joint name="hip" axis="0 1 0" damping="{damping}" armature="{armature}"/>
        <geom name="shin" type="capsule" fromto="0 0 0 0.1 0 -0.3" size="0.04" mass="{leg}"
              friction="{friction}"/>
        <body name="foot" pos="0.1 0 -0.3">
          <joint name="ankle" axis="0 1 0"/>
          <geom name="sole" size="0.05" pos="0.05 0 0" mass="{foot}" friction="{friction}"/>
        </body>
      </body>
    </body>
  </worldbody>
  {contact}
  <actuator>
    <motor joint="hip" gear="{gear}"/>
    <position name="servo" joint="ankle" kp="{kp}"/>
  </actuator>
</mujoco>
"""
NOMINAL = {"gravity": 10, "friction": 1, "torso": 4, "leg": 1, "foot": 1, "damping": 0.5}
NOMINAL |= {"armature": 0.1, "gear": 2, "kp": 1, "contact": ""}


def leg(**changed):
    return mujoco.MjModel.from_xml_string(LEG.format(**NOMINAL | changed))


def gymnasium_model(env_id):
    return make(env_id).unwrapped.model


def changed(model, scale=None, values=None):
    model = copy.copy(model)
    ModelParameters(model).apply_to_model(model, scale or {}, values or {})
    return model


def trajectory(model):
    data = mujoco.MjData(model)
    data.ctrl = 0.5
    mujoco.mj_step(model, data, 200)
    return data.qpos


def live_contacts(model):
    """The friction of each contact, with the robot folded and half sunk into the floor."""
    data, found = mujoco.MjData(model), {}
    for pose in np.random.default_rng(0).uniform(-3, 3, (100, model.nv)):
        pose[:3] = -1.2 if model.nq == model.nv else -0.4
        data.qpos = model.qpos0
        mujoco.mj_integratePos(model, data.qpos, pose, 1.0)
        mujoco.mj_fwdPosition(model, data)
        for contact in data.contact:
            names = frozenset(model.geom(geom).name for geom in contact.geom)
            found[names] = contact.friction[0] if contact.dim > 1 else 0.0
    return found


@pytest.mark.parametrize(
    ("scale", "values", "written"),
    [
        ({"mass": 1.5}, {}, {"torso": 6, "leg": 1.5, "foot": 1.5}),
        ({"mass.torso": 1.5, "mass": 2}, {}, {"torso": 12, "leg": 2, "foot": 2}),
        ({}, {"mass": 3}, {"torso": 2, "leg": 0.5, "foot": 0.5}),
        ({"mass": 2}, {"mass.leg": 5}, {"torso": 8, "leg": 5, "foot": 2}),
        ({"friction": 0.1}, {}, {"friction": 0.1}),
        ({}, {"friction": 0.3}, {"friction": 0.3}),
        ({"damping": 3, "armature.hip": 2}, {}, {"damping": 1.5, "armature": 0.2}),
        ({}, {"damping.leg": 2, "armature": 0.3}, {"damping": 2, "armature": 0.3}),
        ({"gravity": 0.5}, {}, {"gravity": 5}),
        ({}, {"gravity": 3.7}, {"gravity": 3.7}),
        ({"motor": 0.5}, {}, {"gear": 1, "kp": 0.5}),
        ({"motor.servo": 3}, {"motor.hip": 5}, {"gear": 5, "kp": 3}),
    ],
)
def test_a_changed_model_moves_like_one_written_with_those_values(scale, values, written):
    ours, theirs = changed(leg(), scale, values), leg(**written)
    for field in ("body_mass", "body_inertia", "body_subtreemass", "dof_invweight0"):
        np.testing.assert_allclose(getattr(ours, field), getattr(theirs, field), rtol=1e-12)
    np.testing.assert_allclose(trajectory(ours), trajectory(theirs), atol=1e-7)
    assert np.abs(trajectory(ours) - trajectory(leg())).max() > 1e-3


def test_changes_do_not_compound_and_what_is_not_named_goes_back_to_nominal():
    model = leg()
    dynamics = ModelParameters(model)
    for _ in range(50):
        dynamics.apply_to_model(model, {"mass": 1.5, "friction.sole": 0.5}, {})
    assert model.body_mass.tolist() == [0, 6, 1.5, 1.5]
    dynamics.apply_to_model(model, {}, {})
    np.testing.assert_array_equal(trajectory(model), trajectory(leg()))


def test_each_slot_of_a_batch_equals_a_plain_model_with_its_values():
    model, factors = leg(), np.array([0.5, 2.0])
    names = ["mass", "friction.sole", "damping", "armature", "gravity", "motor"]
    batch = Batch(model, 3, 1)
    ModelParameters(model).apply_to_batch(
        batch, np.array([0, 2]), dict.fromkeys(names, factors), {}
    )
    batch.reset()
    batch.ctrl = 0.5
    batch.step(nstep=200)
    for qpos, factor in zip(batch.qpos, [0.5, 1, 2], strict=True):
        plain = changed(model, dict.fromkeys(names, factor))
        np.testing.assert_array_equal(qpos, trajectory(plain))


@pytest.mark.parametrize("factor", [0.1, 1, 3])
@pytest.mark.parametrize(
    ("build", "name", "geom"),
    [
        (lambda: gymnasium_model("Hopper-v5"), "friction", None),
        (lambda: gymnasium_model("Hopper-v5"), "friction.foot", "foot_geom"),
        (lambda: gymnasium_model("Walker2d-v4"), "friction.floor", "floor"),
        (lambda: gymnasium_model("HalfCheetah-v5"), "friction.bfoot", "bfoot"),
        (leg, "friction.sole", "sole"),
        (
            lambda: leg(contact='<contact><pair geom1="floor" geom2="sole"/></contact>'),
            "friction.floor",
            "floor",
        ),
    ],
)
def test_friction_changes_the_named_geoms_live_contacts_and_no_others(build, name, geom, factor):
    model = build()
    before, after = live_contacts(model), live_contacts(changed(model, {name: factor}))
    reached = {pair for pair in before if geom is None or geom in pair}
    assert any(before[pair] for pair in reached)
    assert after == {pair: f * factor if pair in reached else f for pair, f in before.items()}


def test_friction_that_cannot_be_confined_to_the_named_geom_is_refused():
    model = leg()
    model.geom("sole").solref = [0.05, 1]
    with pytest.raises(UserError, match="without changing other contacts"):
        changed(model, {"friction.sole": 0.5})


@pytest.mark.parametrize(
    ("env_id", "scale", "message"),
    [
        ("Hopper-v5", {"mas": 2}, "did you mean 'mass'"),
        ("Hopper-v5", {"mass.torsoo": 2}, "did you mean 'mass.torso'"),
        ("Hopper-v5", {"mass.world": 2}, "would change nothing"),
        ("Hopper-v5", {"damping.rootx": 2}, "as it is 0; set it"),
        ("Hopper-v5", {"motor.rootx": 2}, "unknown physical parameter"),
        ("Hopper-v5", {"mass": 0}, "must be above 0"),
        ("Hopper-v5", {"gravity": -1}, "must be 0 or more"),
        ("Hopper-v5", {"motor": np.nan}, "must be 0 or more"),
        ("Swimmer-v5", {"friction": 2}, "would change nothing"),
        ("Swimmer-v5", {"gravity": 2}, "would change nothing"),
        ("Swimmer-v5", {"damping": 2}, "would change nothing"),
    ],
)
def test_a_change_that_does_nothing_or_means_nothing_is_refused(env_id, scale, message):
    with pytest.raises(UserError, match=message):
        changed(gymnasium_model(env_id), scale)


def test_names_are_checked_with_no_slots():
    dynamics, none = ModelParameters(leg()), np.zeros(0)
    assert dynamics.fields(0, {"friction.sole": none}, {})["geom_friction"].shape == (0, 4, 3)
    with pytest.raises(UserError, match="both scaled and set"):
        dynamics.fields(0, {"mass": none}, {"mass": none})
    with pytest.raises(UserError, match="did you mean"):
        dynamics.fields(0, {"mass.legs": none}, {})
