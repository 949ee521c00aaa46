"""Runs the vector colliders alone, on the poses of a model's geoms, beside C MuJoCo's collision stage."""

from typing import NamedTuple

import jax
import mujoco
import numpy as np

from jaxrl.compiler import Kernel, Target, pipeline
from jaxrl.compiler.control import count, when
from jaxrl.compiler.lanes import array, zeros
from jaxrl.compiler.memory import Table, Variable
from jaxrl.physics.models import pairs
from jaxrl.physics.simd.collision import c_colliders, colliders
from jaxrl.physics.simd.collision.colliders.lists import Lists
from jaxrl.physics.simd.collision.colliders.meeting import Geom, Meeting

ROOM = 40
TOLERANCE = np.array([2e-6] + [2e-5] * 3 + [3e-4] * 6)
"""For a contact's distance, place, normal and tangent."""


class Outcome(NamedTuple):
    """For each pose of each pair: how many contacts C has, whether it was left to C, and whether ours differ."""

    counts: np.ndarray
    left_to_c: np.ndarray
    wrong: np.ndarray
    excused: np.ndarray
    """Whether ours differ where C's own also change that much when the pose is rounded."""


def kernel(model, shapes, geoms, double=False):
    """Maps the number of a pair and its poses [2, 12] to whether it is left to C, and how many contacts, and those."""

    def program(number, poses):
        collide, contacts, in_c = colliders.collider(model, shapes, geoms), Lists(ROOM, row=(10,)), Variable(False)
        fields = (model.geom_size, model.geom_aabb.reshape(-1, 2, 3), model.geom_dataid)
        tables = [[Table(field[list(side)]) for field in fields] for side in zip(*geoms, strict=True)]
        margins = Table([(model.geom_margin + model.geom_gap)[list(both)].sum() for both in geoms])
        for pair in count(len(geoms)):
            near, margin = number == pair, margins[pair]

            def found(mask, dist, pos, normal, tangent=None, near=near, margin=margin):
                tangent = c_colliders.default_tangent(normal) if tangent is None else tangent
                contacts.append(near & mask & (dist < margin), row=array([dist, *pos, *normal, *tangent]))

            def leave(mask):
                in_c.value |= mask

            with when(near):
                both = [
                    Geom(pose[:3], pose[3:].reshape(3, 3), *(table[pair] for table in side))
                    for pose, side in zip(poses, tables, strict=True)
                ]
                collide(Meeting(*both, margin, near, found, leave))
        rows = [Variable(zeros(10)) for _ in range(ROOM)]
        for index, _, contact in contacts:
            row = contact.row
            for place in range(ROOM):
                with when(index == place):
                    rows[place].value = row
        return in_c.value, contacts.length, array([row.value for row in rows])

    arguments, target = [np.zeros((), np.float32), np.zeros((2, 12), np.float32)], Target.host()
    module, result = pipeline.lower(lambda n, poses: program(n[()], poses), arguments, target.width, True, double)
    return jax.jit(jax.vmap(Kernel(target.machine_code(module), arguments, result)))


def contacts_in_c(model, data, qpos, geoms):
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    rows = np.column_stack([data.contact.dist, data.contact.pos, data.contact.frame[:, :6]])
    return [rows[(data.contact.geom == both).all(axis=1)] for both in geoms]


def distance(ours, theirs):
    """Returns how far apart two sets of contacts are, in tolerances."""
    if len(ours) != len(theirs) or not len(ours):
        return 0 if len(ours) == len(theirs) else np.inf
    apart = np.nan_to_num(np.abs(ours[:, None] - theirs) / TOLERANCE, nan=np.inf).max(axis=2)
    return max(apart.min(axis=0).max(), apart.min(axis=1).max())


def compare(model, shapes, states, double=False):
    """Compares the contacts of all pairs of these shapes, for each qpos in `states`."""
    geoms = [pair.geoms for pair in pairs.may_touch(model) if pair.shapes == shapes]
    data, poses, expected = mujoco.MjData(model), [], []
    for qpos in states:
        expected += contacts_in_c(model, data, qpos, geoms)
        poses += list(np.column_stack([data.geom_xpos, data.geom_xmat])[np.array(geoms)])
    numbers = np.tile(np.arange(len(geoms), dtype=np.float32), len(states))
    left, lengths, rows = map(np.asarray, kernel(model, shapes, geoms, double)(numbers, np.float32(poses)))
    assert not lengths[left].any()
    wrong, excused, rng = np.zeros_like(left), np.zeros_like(left), np.random.default_rng(0)
    for index in np.flatnonzero(~left):
        ours, theirs, qpos = rows[index, : int(lengths[index])], expected[index], states[index // len(geoms)]
        if (error := distance(ours, theirs)) > 1:
            # Every number of a pose has the rounding error of the largest place or of a unit vector.
            sizes = np.maximum(np.abs(qpos), 1) * 2.0**-23
            nearby = (qpos + rng.uniform(-sizes, sizes) for _ in range(100))
            moved = (contacts_in_c(model, data, other, [geoms[index % len(geoms)]])[0] for other in nearby)
            excused[index] = any(distance(other, theirs) >= error / 2 for other in moved)
            wrong[index] = not excused[index]
    return Outcome(np.array([len(contacts) for contacts in expected]), left, wrong, excused)
