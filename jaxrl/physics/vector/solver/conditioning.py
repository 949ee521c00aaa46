"""Estimates how much of a linear solve is rounding, and puts a lane in doubt if that would show.

Each pivot of the factorisation is the inertia that a joint feels with all below it free. It is what remains of much
larger sums: the inertia of the links below, and the stiffness of their contacts, which grows as friction falls. The
sums' size over the pivot is the solve's *growth*, and the pivot's relative error is about that many roundings.
"""

from collections.abc import Callable

import mujoco
import numpy as np

from jaxrl.compiler.lanes import GRAPH, Array, Scalar, is_zero, largest, negate, smallest, zeros
from jaxrl.physics.vector.doubts import Cause, Doubts
from jaxrl.physics.vector.inertia import Inertia
from jaxrl.physics.vector.kinematics import WORLD, Pose
from jaxrl.physics.vector.parameters import Parameters, tidied

_HOPELESS = 0.05
"""With pivots that may be off by this share, not even the size of the accelerations can be trusted."""
_ALLOWED = 3e-3
"""The estimate of a step's error that is allowed. The true error is mostly under a tenth of the estimate."""


def sums(pose: Pose, inertias: list[Inertia], of_contacts: Callable[[int], Array]) -> Array:
    """Returns the size of what is summed into each pivot. `of_contacts` gives a link's linear and angular stiffness."""
    linear, angular, sizes = zeros(len(inertias)), zeros(len(inertias)), zeros(len(inertias))
    slides, reaches = [is_zero(dof.axis[:3]) for dof in pose.dofs], _reaches(pose.m.source)
    for link, dof in reversed(list(enumerate(pose.dofs))):
        pushing, turning = of_contacts(link)
        linear[link] += inertias[link].mass + pushing
        angular[link] += inertias[link].spread + turning
        sizes[link] = linear[link] if slides[link] else angular[link]
        if dof.parent != WORLD:
            linear[dof.parent] += linear[link]
            reach = dof.offset @ dof.offset if slides[link] or slides[dof.parent] else reaches[link]
            angular[dof.parent] += angular[link] + linear[link] * reach
    return sizes


def _reaches(model: mujoco.MjModel) -> np.ndarray:
    """Returns the squared distance of each joint from its parent, which only a slide changes."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    anchors = data.xanchor[model.dof_jntid]
    return tidied(((anchors - anchors[model.dof_parentid]) ** 2).sum(axis=1))


def growth(sizes: Array, mobilities: Array) -> Scalar:
    """A mobility is one over a pivot. One that rounding has made negative is also huge."""
    return largest(abs(sizes * mobilities))


def is_usable(growth: Scalar) -> Scalar:
    return growth < _HOPELESS / _rounding()


def check(m: Parameters, growth: Scalar, acceleration: Scalar, doubts: Doubts) -> None:
    """Doubts the lanes in which rounding would show in a step, given the largest `acceleration` of each.

    As in `physics/reference.py`, an error counts against one plus the largest change of a velocity. Bodies that are
    lighter than the model's get less, since the constraints toss them about and so magnify it in the next substeps.
    """
    change = acceleration * m.opt.timestep
    is_accurate = growth * change < (1 + change) * (lightness(m) * (_ALLOWED / _rounding()))
    # Implicit damping may take nearly all of a huge change back, and leave its last digit.
    is_accurate &= change < _ALLOWED / 10 / _rounding()
    doubts.note(Cause.CONDITIONING, negate(is_usable(growth) & is_accurate))


def lightness(m: Parameters) -> Scalar:
    """Returns the least share, at most 1, that an env's own inertias are of those that its `invweight`s stand for."""
    model = m.source
    welded = np.equal.outer(np.unique(model.body_weldid[model.dof_bodyid]), model.body_weldid).astype(float)
    # A joint without its armature still has the inertia of its bodies.
    of_bodies = np.maximum(1 / model.dof_invweight0.clip(1e-9) - model.dof_armature, 0)
    weights: dict[str, Callable[[Array], Array]] = {
        **dict.fromkeys(("body_mass", "body_inertia"), welded.__matmul__),
        "dof_armature": of_bodies.__add__,
        **dict.fromkeys(("body_invweight0", "dof_invweight0", "tendon_invweight0"), np.asarray),
    }
    shares = [1.0]
    for name, weight in weights.items():
        if name in m.given:
            own, usual = weight(getattr(m, name)), weight(getattr(model, name))
            shares += list(own[usual > 0] * (1 / usual[usual > 0]))
    return smallest(shares)


def _rounding() -> float:
    return float(np.finfo(np.float64 if GRAPH.get().double else np.float32).eps)
