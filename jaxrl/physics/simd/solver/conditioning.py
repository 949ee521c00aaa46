"""Estimates how much of a step is rounding, and puts a lane in doubt if that would show.

Each pivot of a factorisation is the inertia that a joint feels with all below it free. It is what remains of much
larger sums: the inertia of the links below, and the stiffness of their contacts, which grows as friction falls. The
sums' size over the pivot is the solve's *growth*, and the pivot's relative error is about that many roundings.

The forces on a joint can cancel too, as those of equalities that cannot all hold do. Their rounding is then a force.
"""

from collections.abc import Callable

import mujoco
import numpy as np

from jaxrl.compiler.lanes import GRAPH, Array, Scalar, is_zero, largest, maximum, negate, smallest, where, zeros
from jaxrl.compiler.memory import Buffer, Variable
from jaxrl.physics.models import pairs
from jaxrl.physics.simd.doubts import Cause, Doubts
from jaxrl.physics.simd.inertia import Inertia
from jaxrl.physics.simd.kinematics import WORLD, Pose, Sparse, links
from jaxrl.physics.simd.parameters import Parameters, tidied

_HOPELESS = 0.05
"""With pivots that may be off by this share, not even the size of the accelerations can be trusted."""
_ALLOWED = 3e-3
"""The estimate of a step's error that is allowed. The true error is mostly under a tenth of the estimate."""


class Rounding:
    """Keeps the extremes of all the solves in one call of the kernel, so that only its end pays for the estimate."""

    def __init__(self, m: Parameters, doubts: Doubts) -> None:
        self.m, self.doubts = m, doubts
        self._mobilities, self._growth, self._acceleration = Variable(zeros(m.nv)), Variable(0.0), Variable(0.0)
        self._loads: dict[int, Variable] = {dof: Variable(0.0) for dof in range(m.nv)} if m.neq or m.ntendon else {}
        """For each joint, the most that equalities and tendons have pulled on it, with no regard to sign."""
        self._stiffness = Buffer(m.nv + 1)
        """For the world and then for each link, the most that its contacts with one other link have had."""
        for place in range(m.nv + 1):
            self._stiffness[place] = 0.0

    def note_contacts(self, link: Scalar, stiffness: Scalar) -> None:
        self._stiffness[link + 1] = maximum(self._stiffness[link + 1], stiffness)

    def note_solve(self, lanes: Scalar, mobilities: Array, growth: Scalar) -> None:
        """A mobility is one over a pivot, and is huge if rounding has made it negative. `growth` is of other sums."""
        self._mobilities.value = maximum(self._mobilities.value, where(lanes, abs(mobilities), 0.0))
        if not is_zero(growth):
            self._growth.value = maximum(self._growth.value, where(lanes, growth, 0.0))

    def note_loads(self, rows: list[tuple[Sparse, Scalar]]) -> None:
        """Takes the Jacobian and the force of each constraint that acts on several joints."""
        for dof, most in self._loads.items():
            most.value = maximum(most.value, sum(abs(slopes[dof] * force) for slopes, force in rows if dof in slopes))

    def note_acceleration(self, size: Scalar) -> None:
        self._acceleration.value = maximum(self._acceleration.value, size)

    def check(self, pose: Pose, inertias: list[Inertia], lanes: Scalar = True) -> None:
        """Doubts those of the `lanes` in which rounding would show.

        As in `physics/check/reference.py`, an error counts against one plus the largest change of a velocity. Bodies
        that are lighter than the model's are allowed less, since the constraints toss them about and so magnify it.
        """
        growth = maximum(self._growth.value, largest(self._sums(pose, inertias) * self._mobilities.value))
        error, change = growth * _epsilon(), self._acceleration.value * self.m.opt.timestep
        is_accurate = (error < _HOPELESS) & (error * change < (1 + change) * (lightness(self.m) * _ALLOWED))
        # Implicit damping may take nearly all of a huge change back, and leave its last digit.
        is_accurate &= change < _ALLOWED / 10 / _epsilon()
        for dof, load in self._loads.items():
            from_forces = load.value * self._mobilities.value[dof] * (_epsilon() * self.m.opt.timestep)
            is_accurate &= from_forces < (1 + change) * (_ALLOWED / 10)
        self.doubts.note(Cause.CONDITIONING, lanes & negate(is_accurate))

    def _sums(self, pose: Pose, inertias: list[Inertia]) -> Array:
        """Returns the size of what is summed into each pivot."""
        linear, angular, sizes = zeros(len(inertias)), zeros(len(inertias)), zeros(len(inertias))
        slides, (to_parent, to_geoms) = [is_zero(dof.axis[:3]) for dof in pose.dofs], _levers(self.m.source)
        for link, dof in reversed(list(enumerate(pose.dofs))):
            stiffness = self._stiffness[link + 1]
            linear[link] += inertias[link].mass + stiffness
            angular[link] += inertias[link].spread + stiffness * to_geoms[link]
            sizes[link] = linear[link] if slides[link] else angular[link]
            if dof.parent != WORLD:
                lever = dof.offset @ dof.offset if slides[link] or slides[dof.parent] else to_parent[link]
                linear[dof.parent] += linear[link]
                angular[dof.parent] += angular[link] + linear[link] * lever
        return sizes


def _levers(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """Returns the squared distances from each joint to its parent and to its geoms' ends, at the reference pose."""
    data, to_geoms = mujoco.MjData(model), np.zeros(model.nv + 1)  # The last is the world's.
    mujoco.mj_kinematics(model, data)
    anchors, owners = data.xanchor[model.dof_jntid], np.array(links(model))[model.geom_bodyid]
    ends = np.linalg.norm(data.geom_xpos - anchors[owners], axis=1) + model.geom_rbound
    touching = sorted({geom for pair in pairs.may_touch(model) for geom in pair.geoms})
    np.maximum.at(to_geoms, owners[touching], ends[touching] ** 2)
    return tidied(((anchors - anchors[model.dof_parentid]) ** 2).sum(axis=1)), to_geoms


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


def _epsilon() -> float:
    return float(np.finfo(np.float64 if GRAPH.get().double else np.float32).eps)
