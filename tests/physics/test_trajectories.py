"""Whole trajectories on `simd` against C MuJoCo, for the contacts and features that other engines get wrong."""

import jax
import mujoco
import numpy as np
import pytest

from jaxrl.physics import backends
from jaxrl.physics.base import rest
from tests.physics.play import STATE, assert_agrees

FLOOR = '<geom type="plane" size="5 5 .1"/>'
TABLE = '<geom type="box" size=".6 .4 .05" pos="0 0 -.05"/>'
STOOL = '<geom type="cylinder" size=".25 .04" pos="0 0 -.04"/>'


def scene(fixed, body, geom, qvel="0 0 0 0 0 0", option="", joints="<freejoint/>"):
    return f"""
    <mujoco>
      <option {option}/>
      <worldbody>{fixed}<body {body}>{joints}<geom {geom}/></body></worldbody>
      <keyframe><key qvel="{qvel}"/></keyframe>
    </mujoco>"""


QUICK = {
    "a sole lands askew": scene(FLOOR, 'pos="0 0 .03" euler="4 -2 0"', 'type="box" size=".12 .05 .01" mass="15"'),
    "a post is shoved": scene(FLOOR, 'pos="0 0 .3"', 'type="capsule" size=".06 .24"', ".8 -.3 0 0 0 0"),
    "a dart hits a wall": scene(
        '<geom type="plane" size="5 5 .1" pos=".5 0 0" zaxis="-1 0 0"/>',
        'zaxis="1 0 0"',
        'type="capsule" size=".04 .2"',
        "1.7 .4 0 0 0 0",
    ),
    "a log lands along another": scene(
        '<geom type="capsule" size=".06" fromto="-.6 0 0 .6 0 0"/>',
        'pos="0 0 .15"',
        'type="capsule" size=".06" fromto="-.3 0 0 .3 0 0"',
    ),
    "a wheel rolls": scene(FLOOR, 'pos="0 0 .11" euler="85 0 0"', 'type="cylinder" size=".1 .03"', "1 0 0 0 0 0"),
    "a brick slides on a table": scene(
        TABLE, 'pos="-.1 0 .025" euler="0 0 35"', 'type="box" size=".05 .04 .025"', ".9 -.4 0 0 0 0"
    ),
    "a crate glides on ice": scene(
        FLOOR, 'pos="0 0 .08"', 'type="box" size=".12 .1 .08" friction="0" priority="1"', ".7 -.6 0 0 0 0"
    ),
}
MORE = {
    "a ball lands on a stool": scene(STOOL, 'pos="0 .07 .06"', 'size=".04"'),
    "a die tumbles": scene(FLOOR, 'pos="0 0 .12" euler="25 -15 0"', 'type="box" size=".025 .025 .025"'),
    "a pellet sinks into a wall": scene(
        '<geom type="box" size=".15 .5 .5" pos=".5 0 0"/>', "", 'size=".015"', "5 0 0 0 0 0", 'gravity="0 0 0"'
    ),
    "a sticky ball hangs from a ceiling": scene(
        '<geom type="plane" size="5 5 .1" zaxis="0 0 -1"/>', 'pos="0 0 -.0499"', 'size=".05" adhesion="30"'
    ),
    "a ball rests on a margin": scene(
        TABLE.replace("/>", ' margin=".015"/>'), 'pos="0 0 .15"', 'size=".06" margin=".01"'
    ),
    "a book spins about its middle axis": scene(
        "", "", 'type="box" size=".02 .1 .15"', "0 0 0 .5 8 .5", 'integrator="implicitfast" timestep=".005"'
    ),
    "a lever has both of its limits at once": scene(
        "", "", 'size=".05" pos=".3 0 0"', "0", joints='<joint axis="0 1 0" range="-.5 1" margin=".04"/>'
    ),
    "a beam on a slide lands along another": scene(
        '<geom type="capsule" size=".04" fromto="-.6 0 0 .6 0 0"/>',
        'pos="0 0 .1"',
        'type="capsule" size=".04" fromto="-.25 0 0 .25 0 0"',
        "0 0",
        joints='<joint type="slide"/><joint axis="0 1 0"/>',
    ),
}


def in_c(model, precision=np.float64):
    """Returns the positions and velocities of 300 steps from the keyframe, with the state kept in this precision."""
    data, rows, constraints = mujoco.MjData(model), [], 0
    mujoco.mj_resetDataKeyframe(model, data, 0)
    for _ in range(300):
        data.qpos, data.qvel = precision(data.qpos), precision(data.qvel)
        mujoco.mj_step(model, data)
        rows.append(np.hstack([data.qpos, data.qvel]))
        constraints += data.nefc
    assert constraints > 0 or model.ngeom == 1
    return np.array(rows)


def on_simd(model):
    """Returns the back end that `auto` takes, and its states in 300 steps from the keyframe."""
    physics = backends.load(model, 1, "auto", "cpu").physics
    assert physics.name == "simd"

    def step(state, ctrl):
        return (physics.step(state, ctrl)[0],) * 2

    start = rest(model)._replace(qvel=np.float32(model.key_qvel[0]))
    return physics, jax.device_get(jax.lax.scan(step, start, np.zeros((300, 0), np.float32))[1])


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in MORE)])
def test_300_steps_from_a_keyframe_follow_c(name):
    model = mujoco.MjModel.from_xml_string((QUICK | MORE)[name])
    _, states = on_simd(model)
    np.testing.assert_allclose(np.hstack([states.qpos, states.qvel]), in_c(model), atol=1e-3)


def test_a_can_lands_on_a_stool():
    """C's contacts of two cylinders flicker, so rounding moves its own velocities. Each single step must agree."""
    model = mujoco.MjModel.from_xml_string(scene(STOOL, 'pos="0 .03 .06"', 'type="cylinder" size=".06 .04"'))
    physics, states = on_simd(model)
    assert np.abs(in_c(model, np.float32) - in_c(model)).max() > 1e-3
    np.testing.assert_allclose(states.qpos, in_c(model)[:, : model.nq], atol=1e-4)
    assert_agrees(
        physics,
        {name: getattr(states, name) for name in STATE} | {"ctrl": np.zeros((300, 0), np.float32)},
        most_excused=0.06,
    )
