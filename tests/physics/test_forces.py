"""The vector engine's tendons, actuators, passive forces and equalities, against C MuJoCo."""

import mujoco
import numpy as np
import pytest

from jaxrl import ConfigError
from jaxrl.physics import backends
from jaxrl.physics.base import INPUTS, READABLE, nominal
from jaxrl.physics.models import c_model
from jaxrl.physics.simd import angles
from tests.physics.mechanisms import ACTUATORS, EQUALITIES, IDLERS, TENDONS, arm, check, scattered

IMPLICIT = 'integrator="implicitfast" timestep=".01" '
WATER = 'density="500" viscosity="1" wind="1 2 0" '
FORCES = ("ten_length", "ten_velocity", "actuator_length", "actuator_velocity", "actuator_force", "qfrc_passive")
PARTS = {"tendons": TENDONS, "actuators": ACTUATORS, "equalities": EQUALITIES}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def check_each(model, reads=(*FORCES, "cfrc_ext", "cfrc_int"), given=()):
    """Also holds each tendon and actuator to C on its own, since a comparison of whole fields can hide a small one."""
    ours, theirs = check(model, scattered(model), reads, given)
    for name in FORCES:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=1e-3, err_msg=name)


@pytest.mark.parametrize(
    ("parts", "options"),
    [
        ("tendons", IMPLICIT),
        ("actuators", IMPLICIT + WATER),
        ("actuators", 'integrator="RK4" actuatorgroupdisable="2"'),
        slow("tendons", ""),
        slow("tendons", 'integrator="RK4"'),
        slow("actuators", ""),
        slow("equalities", IMPLICIT),
    ],
)
def test_a_step_agrees_with_c(parts, options):
    check_each(arm(PARTS[parts], options), READABLE if "RK4" in options else (*FORCES, "cfrc_ext", "cfrc_int"))


def test_equalities_follow_their_switches_and_a_mocap_body():
    check_each(arm(EQUALITIES), given=INPUTS)


def test_gains_springs_and_ranges_can_differ_between_envs():
    of_joints = ("jnt_stiffness", "jnt_range", "jnt_margin", "dof_damping", "dof_frictionloss", "qpos_spring")
    of_actuators = ("actuator_gainprm", "actuator_biasprm", "actuator_dynprm", "actuator_gear", "actuator_armature")
    check_each(arm(ACTUATORS), FORCES, of_joints + of_actuators)


def test_a_tendon_passes_idlers_and_leaves_a_drum_as_in_c():
    check_each(mujoco.MjModel.from_xml_string(IDLERS))


@pytest.mark.parametrize("given", [(), slow(("geom_fluid", "geom_size"))])
def test_the_ellipsoid_model_of_fluids_agrees_with_c(given):
    check_each(arm("", WATER, fluid='fluidshape="ellipsoid"'), FORCES, given)


@pytest.mark.slow
@pytest.mark.parametrize("parts", PARTS)
def test_each_field_can_differ_between_envs(parts):
    model = arm(PARTS[parts], IMPLICIT + WATER)
    owners = ("body", "jnt", "dof", "qpos", "geom_size", "geom_pos", "geom_quat", "site", "tendon", "actuator", "eq")
    options = ("opt.density", "opt.viscosity", "opt.wind", "opt.gravity", "opt.timestep")
    given = [name for name in c_model.VARIABLE if name.startswith(owners + options) and nominal(model, name).size]
    check_each(model, given=(*INPUTS, *(name for name in given if not name.endswith(("yield", "delay")))))


@pytest.mark.parametrize(
    "disabled",
    [
        "spring damper",
        *map(slow, ["spring", "damper", "actuation", "gravity", "clampctrl limit frictionloss", "constraint"]),
    ],
)
def test_the_disable_flags_act_as_in_c(disabled):
    check_each(arm(TENDONS + ACTUATORS, IMPLICIT + WATER, disabled), FORCES)


@pytest.mark.parametrize(
    ("model", "given", "reason"),
    [
        (lambda: arm("", IMPLICIT + WATER, fluid='fluidshape="ellipsoid"'), (), "geom_fluid"),
        (lambda: arm('<actuator><general joint="wrist" gaintype="user"/></actuator>'), (), "mjGAIN_USER"),
        (lambda: arm(TENDONS), ("wrap_prm",), "side sites"),
    ],
)
def test_what_is_missing_is_declined_by_name(model, given, reason):
    with pytest.raises(ConfigError, match=f"physics=simd does not support.*{reason}"):
        backends.load(model(), 1, "simd", given=given)


def test_the_angle_of_a_point_is_exact_all_around():
    turns = np.linspace(-3.14159, 3.14159, 97)
    found = [angles.angle_of(1e-3 * np.cos(turn), 1e-3 * np.sin(turn)) for turn in turns]
    np.testing.assert_allclose(found, turns, rtol=0, atol=1e-9)
    assert angles.angle_of(0.0, 0.0) == 0
