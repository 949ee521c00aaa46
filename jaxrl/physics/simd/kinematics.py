"""Where everything is: the poses of bodies, joints, geoms and sites, and how each degree of freedom moves them."""

import functools
from typing import NamedTuple

import mujoco
import numpy as np

from jaxrl.compiler.lanes import Array, Scalar, array, maximum, where, zeros
from jaxrl.physics.simd import algebra
from jaxrl.physics.simd.algebra import IDENTITY, NO_ROTATION, TINY, matrix_of, plus_product, quat_product, spatial
from jaxrl.physics.simd.parameters import Data, Parameters

FREE, BALL, SLIDE, HINGE = (
    int(getattr(mujoco.mjtJoint, f"mjJNT_{name}")) for name in ("FREE", "BALL", "SLIDE", "HINGE")
)

WORLD = -1
"""In place of a degree of freedom, for what none moves."""

Sparse = dict[int, Scalar]
"""A row of a Jacobian: its entry for each degree of freedom that may have one."""
Entries = dict[tuple[int, int], Scalar]
"""Entries of a symmetric matrix in joint space, each under its later and its earlier degree of freedom."""


class Dof(NamedTuple):
    """A degree of freedom. What is spatial about it is kept about its own `origin`, so that float32 loses no digits."""

    parent: int
    origin: Array
    offset: Array
    """From the parent's origin to its own."""
    axis: Array
    """The motion for a unit velocity."""


class Pose:
    """The fields of MjData that follow from positions alone, under MuJoCo's names, with matrices as [3, 3].

    A body's link is the last degree of freedom that moves it, or `WORLD`. The bodies of one link move as one.
    """

    def __init__(self, m: Parameters, data: Data) -> None:
        self.m = m
        self._bases, self._positions = zeros(m.nbody, 3), zeros(m.nbody, 3)
        """Positions are summed from a free joint, whose own comes last: far from the origin, each sum would round."""
        self._origins = {WORLD: zeros(3)}
        self.xpos, self.xmat, self.xquat = zeros(m.nbody, 3), zeros(m.nbody, 3, 3), zeros(m.nbody, 4)
        self.xanchor, self.xaxis = zeros(m.njnt, 3), zeros(m.njnt, 3)
        self.xmat[0], self.xquat[0] = IDENTITY, NO_ROTATION
        self.dofs: list[Dof] = []
        self.links = links(m.source)
        for body in range(1, m.nbody):
            self._place(body, data)

    def _place(self, body: int, data: Data) -> None:
        m, parent, mocap = self.m, self.m.body_parentid[body], self.m.body_mocapid[body]
        local_pos, local_quat = m.body_pos[body], m.body_quat[body]
        if mocap >= 0:
            local_pos, local_quat = data.mocap_pos[mocap], algebra.unit(data.mocap_quat[mocap])
        base, pos = self._bases[parent], plus_product(self._positions[parent], self.xmat[parent], local_pos)
        mat, quat = self.xmat[parent] @ matrix_of(local_quat), quat_product(self.xquat[parent], local_quat)
        axes: list[tuple[Array, Array | None]] = []
        for joint in range(m.body_jntadr[body], m.body_jntadr[body] + m.body_jntnum[body]):
            kind, first = m.jnt_type[joint], m.jnt_qposadr[joint]
            anchor, axis = plus_product(pos, mat, m.jnt_pos[joint]), mat @ m.jnt_axis[joint]
            travel = data.qpos[first] - m.qpos0[first]
            if kind == FREE:
                base, pos = data.qpos[first : first + 3], zeros(3)
                quat = algebra.unit(data.qpos[first + 3 : first + 7])
                mat, anchor, axis = matrix_of(quat), pos, m.jnt_axis[joint]
                axes += [(spatial(zeros(3), direction), None) for direction in IDENTITY]
            elif kind == SLIDE:
                pos = pos + axis * travel
                axes.append((spatial(zeros(3), axis), None))
            elif kind == HINGE:
                mat = mat @ algebra.matrix_about(m.jnt_axis[joint], travel)
                quat = quat_product(quat, algebra.quat_about(m.jnt_axis[joint], travel))
                axes.append((spatial(axis, zeros(3)), anchor))
            else:
                rotation = algebra.unit(data.qpos[first : first + 4])
                mat, quat = mat @ matrix_of(rotation), quat_product(quat, rotation)
            if kind in (BALL, HINGE):
                pos = plus_product(anchor, mat, -m.jnt_pos[joint])
            if kind in (FREE, BALL):
                axes += [(spatial(direction, zeros(3)), anchor) for direction in mat.T]
            self.xanchor[joint], self.xaxis[joint] = base + anchor, axis
        self._bases[body], self._positions[body] = base, pos
        self.xpos[body], self.xmat[body], self.xquat[body] = base + pos, mat, quat
        for number, (motion, _) in enumerate(axes):
            # A translation is the same about any point, so it shares that of the next rotation, which saves a shift.
            origin = next((anchor for _, anchor in axes[number:] if anchor is not None), pos)
            above, self._origins[len(self.dofs)] = int(m.dof_parentid[len(self.dofs)]), origin
            offset = base + origin if above == WORLD else origin - self._origins[above]
            self.dofs.append(Dof(above, base + origin, offset, motion))

    def origin(self, link: int) -> Array:
        return zeros(3) if link == WORLD else self.dofs[link].origin

    def chain(self, body: int) -> list[int]:
        """Lists the degrees of freedom that move a body, from its own to the root's."""
        return ancestors(self.m.source, self.links[body])

    def jacobian(self, body: int, point: Array) -> dict[int, Array]:
        """Returns the motion [6] of a body about a point, for a unit velocity of each degree of freedom."""
        return {i: algebra.motion_at(self.dofs[i].axis, point - self.dofs[i].origin) for i in self.chain(body)}

    def attached(self, bodies: np.ndarray, offsets: Array) -> Array:
        """Returns the places in the world of points that are fixed to bodies."""
        places = [
            self._bases[body] + plus_product(self._positions[body], self.xmat[body], offset)
            for body, offset in zip(bodies, offsets, strict=True)
        ]
        return array(places).reshape(-1, 3)

    def rotated(self, bodies: np.ndarray, quats: Array) -> Array:
        """Returns the rotation matrices in the world of frames that are fixed to bodies."""
        return array([self.xmat[b] @ matrix_of(quat) for b, quat in zip(bodies, quats, strict=True)]).reshape(-1, 3, 3)

    @functools.cached_property
    def xipos(self) -> Array:
        return self.attached(np.arange(self.m.nbody), [zeros(3), *self.m.body_ipos[1:]])

    @functools.cached_property
    def ximat(self) -> Array:
        return self.rotated(np.arange(self.m.nbody), [NO_ROTATION, *self.m.body_iquat[1:]])

    @functools.cached_property
    def geom_xpos(self) -> Array:
        return self.attached(self.m.geom_bodyid, self.m.geom_pos)

    @functools.cached_property
    def geom_xmat(self) -> Array:
        return self.rotated(self.m.geom_bodyid, self.m.geom_quat)

    @functools.cached_property
    def site_xpos(self) -> Array:
        return self.attached(self.m.site_bodyid, self.m.site_pos)

    @functools.cached_property
    def site_xmat(self) -> Array:
        return self.rotated(self.m.site_bodyid, self.m.site_quat)

    @functools.cached_property
    def subtree_mass(self) -> Array:
        return self.summed_over_subtrees(self.m.body_mass)

    @functools.cached_property
    def subtree_com(self) -> Array:
        moments = self.summed_over_subtrees(self.xipos * self.m.body_mass[:, None])
        each = zip(self.subtree_mass, moments, self.xipos, strict=True)
        return array([where(mass < TINY, own, moment / maximum(mass, TINY)) for mass, moment, own in each])

    def summed_over_subtrees(self, values: Array) -> Array:
        """Adds to each body's value those of all the bodies below it."""
        totals = array(values)
        for body in range(self.m.nbody - 1, 0, -1):
            totals[self.m.body_parentid[body]] += totals[body]
        return totals


def links(model: mujoco.MjModel) -> list[int]:
    """Returns the link of each body."""
    found = [WORLD]
    for parent, first, count in zip(model.body_parentid[1:], model.body_dofadr[1:], model.body_dofnum[1:], strict=True):
        found.append(int(first + count - 1) if count else found[parent])
    return found


def ancestors(model: mujoco.MjModel, dof: int) -> list[int]:
    """Lists a degree of freedom and those above it, up to the root."""
    found = []
    while dof != WORLD:
        found.append(dof)
        dof = int(model.dof_parentid[dof])
    return found
