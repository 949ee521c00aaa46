"""The fields of MjData that a step can return beside the state."""

import operator

from jaxrl.compiler.lanes import Array, Scalar
from jaxrl.physics.simd.evaluation import Evaluation
from jaxrl.physics.simd.forces import actuation
from jaxrl.physics.simd.parameters import Parameters
from jaxrl.physics.simd.readings import sensors
from jaxrl.physics.simd.readings.bodies import Bodies

_OF_POSE = ("xpos", "xquat", "xmat", "xipos", "ximat", "xanchor", "xaxis", "subtree_com")
_AT_HAND = {
    **{name: f"pose.{name}" for name in (*_OF_POSE, "geom_xpos", "geom_xmat", "site_xpos", "site_xmat")},
    **{name: f"forces.{name}" for name in ("ten_length", "ten_velocity", "qfrc_passive", "act_dot")},
    **{f"actuator_{name}": f"forces.actuation.{name}" for name in ("length", "velocity", "force")},
    "qfrc_actuator": "forces.actuation.qfrc",
    "qfrc_constraint": "qfrc_constraint",
}
"""The fields that an evaluation has already, each with its place there."""


def is_of_first_stage(m: Parameters, name: str) -> Scalar:
    """Returns whether MuJoCo takes a field from the first of Runge-Kutta's stages. Most are left by the last."""
    return actuation.needs_first_length(m) if name == "actuator_length" else name == "sensordata"


def read(now: Evaluation, name: str, qacc: Array) -> Array:
    """Returns a field, with the right size but not always MjData's shape.

    `qacc` is the whole step's. It differs from the evaluation's under Runge-Kutta, where it is the mean of the stages.
    """
    if name == "qacc":
        return qacc
    if name == "sensordata":
        return sensors.read(now)
    if name == "qfrc_bias":
        return now.qfrc_bias + now.forces.armature_bias
    return operator.attrgetter(_AT_HAND[name])(now) if name in _AT_HAND else getattr(Bodies(now), name)
