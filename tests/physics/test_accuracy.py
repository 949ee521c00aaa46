"""Every back end against plain C MuJoCo. `simd` is held to it on every state, and `mjx` on 99% of them."""

import dataclasses

import mujoco
import numpy as np
import pytest

from jaxrl.compiler import Target
from jaxrl.config.registry import ENVS
from jaxrl.physics.base import READABLE, PhysicsState
from jaxrl.physics.mujoco.backend import complete
from jaxrl.physics.simd.backend import SimdPhysics
from tests.physics.play import STATE, assert_agrees, built, errors, gymnasium_model, played, random_play

HOPPER = gymnasium_model("hopper")

TUMBLER = """
<mujoco>
  <option integrator="{integrator}" timestep="0.004"/>
  <worldbody>
    <geom type="plane" size="5 5 .1"/>
    <body pos="0 0 .3" euler="10 5 0">
      <freejoint/>
      <geom type="capsule" size=".05 .2"/>
      <body pos="0 0 .25">
        <joint name="elbow" axis="0 1 0" range="-30 30" damping=".1" armature=".01"/>
        <geom type="sphere" size=".06" pos=".1 0 .1"/>
        <body pos=".1 0 .2">
          <joint type="ball" damping=".05" armature=".01"/>
          <geom type="sphere" size=".04" pos="0 .05 .05" contype="0" conaffinity="0"/>
          <site pos="0 .1 0" euler="20 0 0"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator><general joint="elbow" gear="3" {dynamics}/></actuator>
</mujoco>
"""


@pytest.fixture(scope="module")
def hopper_play():
    return played(HOPPER, 4, 1000, episode_steps=200)


@pytest.mark.parametrize("backend", ["simd", "mujoco"])
def test_hopper_standing_falling_and_lying(hopper_play, backend):
    assert hopper_play["qpos"][:, 1].min() < 0.2
    assert_agrees(built(HOPPER, 4, backend), hopper_play, 1e-4)


@pytest.mark.headline
@pytest.mark.accelerator
def test_hopper_on_mjx():
    assert np.quantile(errors(built(HOPPER, 4, "mjx"), *random_play(HOPPER, 4, 1000, episode_steps=200)), 0.99) <= 1e-4


@pytest.mark.parametrize("width", [4, 8, 16])
def test_hopper_at_forced_widths(hopper_play, width):
    target = dataclasses.replace(Target.host(), width=width)
    assert_agrees(SimdPhysics(HOPPER, 4, target=target), hopper_play, 1e-4)


@pytest.mark.parametrize("name", ["halfcheetah", "walker2d", "ant", "humanoid"])
def test_the_other_tasks_models(name):
    choice = ENVS.load(name)().choose_physics("auto", "cpu")
    assert (choice.physics.name, choice.physics.double, choice.note) == ("simd", False, None)
    assert_agrees(choice.physics, played(choice.physics.model, choice.physics.substeps, 1000))


def test_a_model_that_never_touches_anything():
    physics = SimdPhysics(gymnasium_model("inverted_double_pendulum"), 5)
    assert_agrees(physics, played(physics.model, 5, 1000))


@pytest.mark.parametrize("backend", ["simd", "mujoco", "mjx"])
def test_every_readable_field_is_as_c_leaves_it(backend):
    model = mujoco.MjModel.from_xml_string(TUMBLER.format(integrator="Euler", dynamics=""))
    physics, data = built(model, 2, backend, READABLE), mujoco.MjData(model)
    data.ctrl = 0.5
    while not data.ncon:
        mujoco.mj_step(model, data)
    state = PhysicsState(*(np.float32(getattr(data, name)) for name in STATE))
    mujoco.mj_step(model, data, 2)
    complete(model, data, READABLE)
    assert data.cfrc_ext.any()
    fresh = mujoco.MjData(model)
    fresh.qpos, fresh.qvel = state.qpos, state.qvel
    mujoco.mj_forward(model, fresh)
    complete(model, fresh, READABLE)
    fresh.cfrc_ext = 0
    for derived, expected in [(physics.step(state, np.float32([0.5]))[1], data), (physics.derive(state), fresh)]:
        for name in READABLE:
            np.testing.assert_allclose(derived[name], getattr(expected, name), atol=1e-3, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize(
    ("integrator", "dynamics"), [("RK4", ""), ("Euler", 'dyntype="filter" dynprm=".05"'), ("implicitfast", "")]
)
def test_integrators_with_free_and_ball_joints(integrator, dynamics):
    model = mujoco.MjModel.from_xml_string(TUMBLER.format(integrator=integrator, dynamics=dynamics))
    assert_agrees(SimdPhysics(model, 2), played(model, 2, 1000, episode_steps=200))


def test_friction_on_an_exactly_upright_capsule():
    model = mujoco.MjModel.from_xml_string(TUMBLER.format(integrator="Euler", dynamics="").replace("10 5 0", "0 0 30"))
    data = mujoco.MjData(model)
    data.qpos[2], data.qvel[:2] = 0.245, (0.6, 0.2)
    state = PhysicsState(*(np.float32([getattr(data, name)]) for name in STATE))
    mujoco.mj_step(model, data)
    assert data.ncon == 1
    assert errors(SimdPhysics(model, 1), state, np.zeros((1, 1)), np.concatenate([data.qpos, data.qvel])) <= 1e-4


def test_mjx_has_cs_contacts_with_a_height_field_on_faces_on_ridges_and_in_grooves():
    ridges = np.tile(np.arange(15) % 2, 12)
    model = mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <asset><hfield name="ground" nrow="12" ncol="15" size=".7 .5 .06 .1" elevation="{str(ridges)[1:-1]}"/></asset>
      <worldbody>
        <geom type="hfield" hfield="ground" pos=".03 0 -.02" euler="3 0 20"/>
        <body pos=".02 0 .1"><freejoint/><geom size=".06"/></body>
        <body pos=".2 0 .05"><freejoint/><geom size=".03"/></body>
      </worldbody>
    </mujoco>""")
    state, ctrl, after = random_play(model, 1, 800, episode_steps=200)
    data, counts, plain = mujoco.MjData(model), [], []
    for data.qpos in state.qpos:
        mujoco.mj_forward(model, data)
        counts.append(data.ncon)
        # On a ridge C may add a contact for the next triangle along it.
        twins = (data.contact.geom2 == data.contact.geom2[:, None]) & (np.inner(*[data.contact.frame[:, :3]] * 2) > 0.9)
        plain.append(twins.sum() == data.ncon)
    assert min(np.bincount(counts, plain)[1:4]) > 10  # Two balls then have three contacts only if one is in a groove.
    assert np.quantile(errors(built(model, 1, "mjx"), state, ctrl, after)[plain], 0.99) <= 1e-3


@pytest.mark.parametrize("name", ["hopper", "cartpole-force", "g1-flat", "g1-rough", "shadow-cube"])
def test_our_other_tasks_pass_the_check_and_take_the_vector_physics(name):
    choice = ENVS.load(name)().choose_physics("auto", "cpu")
    assert (choice.physics.name, choice.note) == ("simd", None)
