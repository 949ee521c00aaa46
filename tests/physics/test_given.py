"""Inputs and fields of the model that differ between envs, against C MuJoCo on a model that was edited for each."""

import copy
import operator

import jax
import mujoco
import numpy as np
import pytest

from jaxrl import ConfigError
from jaxrl.physics import Simulator
from jaxrl.physics.base import INPUTS, READABLE, STATE, PhysicsState, UnsupportedModel, nominal
from jaxrl.physics.mjx.backend import MjxPhysics
from jaxrl.physics.models import c_model
from jaxrl.physics.mujoco.backend import MujocoPhysics, complete
from jaxrl.physics.simd.backend import SimdPhysics
from jaxrl.physics.warp.backend import WarpPhysics

XML = """
<mujoco>
  <option timestep=".004" integrator="{integrator}" tolerance="1e-12"/>
  <default><geom friction=".6"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 .1"/>
    <body name="paddle" mocap="true" pos=".17 0 .1" {simple}><geom size=".1"/></body>
    <body name="ball" pos="0 0 .095" {simple}><freejoint/><geom size=".1"/><site name="imu" size=".2"/></body>
    <body name="wheel" pos="0 1 1" {simple}><joint name="wheel"/><geom size=".1"/></body>
    <body name="arm" pos="1 0 .33">
      <joint name="shoulder" axis="0 1 0" range="-10 10" stiffness="2"/>
      <geom type="capsule" fromto="0 0 0 .2 0 -.1" size=".04"/>
      <body name="hand" pos=".2 0 -.1">
        <joint name="elbow" axis="0 1 .2" armature=".01"/>
        <geom type="capsule" fromto="0 0 0 .1 0 -.2" size=".04"/><geom name="tip" size=".05" pos=".1 .05 -.2"/>
        <site name="wrist"/>
      </body>
    </body>
  </worldbody>
  <contact><pair geom1="floor" geom2="tip" friction=".4 .4"/></contact>
  <tendon><fixed name="both"><joint joint="shoulder" coef="1"/><joint joint="elbow" coef=".5"/></fixed></tendon>
  <equality><joint joint1="wheel" joint2="elbow" active="false"/></equality>
  <actuator><position joint="shoulder" kp="5" kv=".2"/><motor joint="wheel"/><motor tendon="both"/></actuator>
  <sensor>
    <clock/><accelerometer site="imu"/><gyro site="imu"/><touch site="imu"/><force site="wrist"/><torque site="wrist"/>
    <framepos objtype="site" objname="wrist"/><framequat objtype="site" objname="imu"/><jointpos joint="elbow"/>
    <subtreelinvel body="arm"/><subtreeangmom body="arm"/><jointactuatorfrc joint="shoulder"/>
  </sensor>
</mujoco>
"""
BACKENDS = {"simd": SimdPhysics, "mujoco": MujocoPhysics, "mjx": MjxPhysics, "warp": WarpPhysics}
COUNT, SUBSTEPS = 12, 2

SCALED = (
    *("body_mass", "body_inertia", "geom_friction", "pair_friction", "actuator_gainprm", "actuator_biasprm"),
    *("actuator_gear", "jnt_stiffness", "jnt_range", "geom_size", "geom_solref", "dof_invweight0"),
    *("opt.gravity", "opt.timestep", "opt.impratio"),
)
RAISED = {
    **{"dof_damping": 0.5, "dof_armature": 0.05, "dof_frictionloss": 0.3, "body_gravcomp": 1, "geom_margin": 0.02},
    **{"tendon_stiffness": 5, "tendon_armature": 0.05, "opt.viscosity": 0.5},
}
"""Fields that are zero in the model, each with the most that is added."""
SHIFTED = {"body_ipos": 0.03, "body_pos": 0.02, "geom_pos": 0.02, "site_pos": 0.05, "jnt_pos": 0.03, "qpos0": 0.1}
TURNED = ["body_iquat", "site_quat"]
USUAL = ("body_mass", "body_ipos", "geom_friction", "dof_damping", "dof_armature", "actuator_gainprm", "qpos0")
ALL = (*SCALED, *RAISED, *SHIFTED, *TURNED)
BEYOND_MJX = {"actuator_damping": 0.5, "actuator_armature": 0.05, "dof_dampingpoly": 0.5}
ADDED = RAISED | BEYOND_MJX | {"geom_surfacevel": 0.5, "geom_adhesion": 5}


def compiled(integrator="Euler", simple=""):
    return mujoco.MjModel.from_xml_string(XML.format(integrator=integrator, simple=simple))


def drawn(model, name, rng):
    value = nominal(model, name)
    noise = rng.uniform(-1, 1, (COUNT, *value.shape))
    if name.startswith("body_"):
        noise[:, 0] = 0
    if name in SCALED:
        return value * (1 + 0.3 * noise)
    if name in ADDED:
        return value + ADDED[name] * np.maximum(noise, 0)
    if name in ("mocap_quat", *TURNED):
        return (value + noise / 2) / np.linalg.norm(value + noise / 2, axis=-1, keepdims=True)
    if name == "eq_active":
        return noise > 0
    if name in ("qpos0", "jnt_pos"):  # Those of a free joint have no effect.
        noise[:, : 7 if name == "qpos0" else 1] = 0
    return value + noise * SHIFTED.get(name, 0.02 if name == "mocap_pos" else 2)


def cases(model, given):
    """Returns states near the first, in which the ball, the paddle and the hand touch, with values for `given`."""
    rng = np.random.default_rng(0)
    qpos = np.tile(model.qpos0, (COUNT, 1))
    qpos[:, 7:] += rng.uniform(-0.4, 0.4, (COUNT, 3))
    state = PhysicsState(qpos, rng.uniform(-1, 1, (COUNT, model.nv)), np.zeros((COUNT, 0)), np.zeros((COUNT, model.nv)))
    own = {name: drawn(model, name, rng) for name in given}
    return jax.tree.map(np.float32, (state, rng.uniform(-1, 1, (COUNT, model.nu)), own))


def in_c(integrator, substeps, state, ctrl, own):
    """MuJoCo's own way: compile without simple bodies, edit, and call mj_setConst. Then undo what is not a cache."""
    source, results = compiled(integrator, 'simple="false"'), []
    kept = ["body_invweight0", "dof_invweight0", "tendon_invweight0", "tendon_length0", "actuator_acc0"]
    for index in range(COUNT):
        model, data = copy.copy(source), mujoco.MjData(source)
        fields = {name: values[index] for name, values in own.items() if name not in INPUTS}
        assign(model, fields)
        mujoco.mj_setConst(model, data)
        assign(model, {name: getattr(source, name) for name in kept} | fields)
        mujoco.mj_resetData(model, data)
        data.mocap_pos = source.body("paddle").pos
        inputs = {name: getattr(state, name) for name in STATE} | {"ctrl": ctrl} | own
        assign(data, {name: values[index] for name, values in inputs.items() if name not in fields})
        mujoco.mj_step(model, data, substeps) if substeps else mujoco.mj_forward(model, data)
        complete(model, data, READABLE)
        results.append({name: getattr(data, name).copy() for name in ("qpos", "qvel", *READABLE)})
    return jax.tree.map(lambda *rows: np.array(rows), *results)


def assign(target, fields):
    for name, value in fields.items():
        owner, _, field = name.rpartition(".")
        setattr(operator.attrgetter(owner)(target) if owner else target, field, value)


def errors(ours, theirs):
    """Returns each field's and each sensor's largest error in any env, relative to one plus its size there."""
    starts = compiled().sensor_adr[1:]
    ours, theirs = (one | dict(enumerate(np.split(one["sensordata"], starts, axis=1))) for one in (ours, theirs))
    gaps = {name: abs(ours[name] - theirs[name]).reshape(COUNT, -1).max(axis=1) for name in ours}
    return {name: (gaps[name] / (1 + abs(theirs[name]).reshape(COUNT, -1).max(axis=1))).max() for name in ours}


def compare(backend, given, integrator="Euler", forward=False):
    model = compiled(integrator)
    physics, arguments = BACKENDS[backend](model, SUBSTEPS, READABLE, given=given), cases(model, given)
    if forward:
        ours = jax.vmap(physics.forward)(*arguments)
    else:
        after, derived = jax.vmap(physics.step)(*arguments)
        ours = {"qpos": after.qpos, "qvel": after.qvel, **derived}
    found = errors(jax.device_get(ours), in_c(integrator, 0 if forward else SUBSTEPS, *arguments))
    assert {name: error for name, error in found.items() if not error < (1e-6 if backend == "mujoco" else 1e-3)} == {}


@pytest.mark.parametrize("name", [*INPUTS, *ALL, *BEYOND_MJX, "geom_surfacevel", "geom_adhesion"])
def test_each_value_matters_and_mujoco_follows_it_alone(name):
    state, ctrl, own = cases(compiled(), (name,))
    changed, plain = (in_c("Euler", SUBSTEPS, state, ctrl, values) for values in (own, {}))
    assert max(errors(changed, plain).values()) > 3e-3
    compare("mujoco", (name,))


@pytest.mark.headline
@pytest.mark.parametrize(
    "backend",
    [
        "simd",
        "mujoco",
        pytest.param("mjx", marks=pytest.mark.slow),
        pytest.param("warp", marks=pytest.mark.accelerator),
    ],
)
def test_every_back_end_follows_them_all_at_once(backend):
    compare(backend, (*INPUTS, *ALL, *(BEYOND_MJX if backend != "mjx" else ())))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["simd", "mujoco", "mjx", "warp"])
@pytest.mark.parametrize(("integrator", "forward"), [("RK4", False), ("implicitfast", False), ("Euler", True)])
def test_the_other_integrators_and_forward(backend, integrator, forward):
    compare(backend, (*INPUTS, *USUAL, "opt.timestep"), integrator, forward)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["simd", "mjx"])
@pytest.mark.parametrize("name", USUAL)
def test_one_field_while_the_others_are_folded_in(backend, name):
    compare(backend, (name,))


def test_accelerations_after_a_step_are_those_that_the_sensors_saw():
    model = compiled()
    data = mujoco.MjData(model)
    data.qvel = np.linspace(-9, 9, model.nv)
    mujoco.mj_step(model, data)
    seen, qvel = (data.cacc.copy(), data.cfrc_int.copy()), data.qvel.copy()
    complete(model, data, ["cacc"])
    np.testing.assert_allclose((data.cacc, data.cfrc_int), seen, atol=1e-9)
    np.testing.assert_array_equal(data.qvel, qvel)


def test_the_pull_of_a_tendons_inertia_is_the_same_whatever_else_is_read():
    tendon = '<spatial armature="1"><site site="imu"/><site site="wrist"/></spatial></tendon>'
    model = mujoco.MjModel.from_xml_string(XML.format(integrator="RK4", simple="").replace("</tendon>", tendon))
    given = ("tendon_armature",)
    alone, among_all = (
        jax.vmap(MujocoPhysics(model, 1, reads, given).step)(*cases(model, given))[1]["cfrc_ext"]
        for reads in (("cfrc_ext",), READABLE)
    )
    np.testing.assert_array_equal(alone, among_all)


def test_a_model_loses_its_simple_bodies_as_if_it_were_compiled_without():
    ours, theirs = c_model.variable(compiled(), ["body_mass"]), compiled(simple='simple="false"')
    assert compiled().nC < theirs.nC == ours.nC
    for name in ("M_rownnz", "M_rowadr", "M_colind", "mapM2M", "mapM2D", "mapD2M", "dof_simplenum", "names"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


def test_a_geom_that_moves_or_grows_far_beyond_its_compiled_bounds_is_still_found():
    model = mujoco.MjModel.from_xml_string("""
    <mujoco><option gravity="0 0 0"/><worldbody>
      <geom size=".1" pos="3 0 0"/><geom type="box" size=".1 .1 .1" pos="0 3 0"/>
      <body><freejoint/><geom size=".1"/><geom size=".1" pos="0 0 .1"/></body>
    </worldbody></mujoco>""")
    state = PhysicsState(model.qpos0, np.zeros(6), np.zeros(0), np.zeros(6))
    for name, index, value in [
        ("geom_pos", 0, [0.15, 0, 0]),
        ("geom_size", 1, [1, 2.95, 1]),
        ("geom_margin", 0, 3),
    ]:
        own = nominal(model, name)
        own[index] = value
        assert abs(MujocoPhysics(model, 1, given=(name,)).step(state, np.zeros(0), {name: own})[0].qvel).max() > 0.01


@pytest.mark.parametrize(
    ("backend", "name"), [("mjx", "geom_adhesion"), ("mjx", "opt.viscosity"), ("simd", "geom_surfacevel")]
)
def test_a_field_that_a_back_end_cannot_vary_is_named(backend, name):
    with pytest.raises(ConfigError, match=f"physics={backend} does not support .*{name}"):
        Simulator(compiled("implicitfast"), physics=backend, varies=(name,))


def test_mjx_declines_a_sensor_that_it_lacks_only_if_it_is_read():
    xml = XML.format(integrator="Euler", simple="").replace("<clock/>", '<jointlimitfrc joint="shoulder"/>')
    MjxPhysics(mujoco.MjModel.from_xml_string(xml), 1, ("xpos",))
    with pytest.raises(UnsupportedModel, match="JOINTLIMITFRC"):
        MjxPhysics(mujoco.MjModel.from_xml_string(xml), 1, ("sensordata",))
