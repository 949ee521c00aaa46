"""The comparison with C MuJoCo: what it finds, and what it excuses. C itself stands in for the back end."""

import mujoco
import numpy as np
import pytest

from jaxrl.physics.base import INPUTS
from jaxrl.physics.check import probes, reference
from jaxrl.physics.check.reference import TOLERANCE, Reference

MODEL = mujoco.MjModel.from_xml_string("""
<mujoco>
  <worldbody>
    <geom type="plane" size="5 5 .1"/>
    <body pos="0 0 .125">
      <joint name="lift" type="slide"/><geom size=".125" mass="100"/><site name="skin" size=".2"/>
    </body>
    <body name="handle" mocap="true" pos="1 0 1"/>
    <body name="held" pos="1 0 1"><freejoint/><geom size=".1" contype="0" conaffinity="0"/></body>
  </worldbody>
  <equality><weld body1="handle" body2="held"/></equality>
  <sensor><jointpos joint="lift"/><touch site="skin"/><clock/></sensor>
</mujoco>""")
IN_C = Reference(reference.converged(MODEL), 1, ("sensordata",))
STATES = probes.sample(MODEL).states


def landing(height):
    """The probe states, in the first of which the ball falls at 1 m/s."""
    states = reference.rows(STATES, range(len(STATES["qpos"])))
    states["qpos"][0, 0], states["qvel"][0, 0] = height, -1
    return states


@pytest.mark.parametrize("fault", [0.01, np.nan])
def test_a_fault_in_a_single_state_is_found(fault):
    ours = IN_C.step(STATES)
    ours["qvel"][17, 0] += fault
    comparison = IN_C.compare(STATES, ours)
    assert len(ours["qvel"]) > 100 and (comparison.state, comparison.field, comparison.excused) == (17, "qvel", {})
    assert comparison.error > TOLERANCE


def test_a_state_is_excused_only_as_far_as_rounding_moves_c():
    """The ball is a nanometre above the floor for C, and a nanometre inside it for the back end."""
    states, ours = landing(1e-9), IN_C.step(landing(-1e-9))
    comparison = IN_C.compare(states, ours)
    ((error, spread),) = comparison.excused.values()
    assert comparison.error < 1e-9 and error > 0.1 and spread == pytest.approx(error, rel=1e-3)
    ours["qvel"][0, 0] += 0.002
    assert IN_C.compare(states, ours)[1:] == ("qvel", 0, {})


def test_a_contact_beyond_the_reach_of_rounding_is_not_excused():
    comparison = IN_C.compare(landing(1e-6), IN_C.step(landing(-1e-9)))
    assert comparison.error > 0.1 and comparison.state == 0


def test_a_large_force_does_not_hide_a_wrong_position():
    states = landing(-0.001)
    ours = IN_C.step(states)
    ours["sensordata"][0, 0] += 0.005
    assert ours["sensordata"][0].max() > 1000 and IN_C.compare(states, ours).field == "sensordata (jointpos)"


@pytest.mark.parametrize("name", [*INPUTS, "body_mass", "body_pos", "dof_frictionloss", "qpos0", "opt.gravity"])
def test_a_back_end_that_ignores_what_it_is_given_is_found(name):
    states = STATES | probes.given_values(MODEL, (name,), len(STATES["qpos"]))
    in_c = Reference(IN_C.model, 1, IN_C.reads, (name,))
    assert in_c.compare(states, in_c.step(states)).error == 0
    assert in_c.compare(states, IN_C.step(STATES)).error > TOLERANCE
