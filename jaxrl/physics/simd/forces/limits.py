"""The limits and the dry friction of joints and tendons, as rows."""

from typing import NamedTuple

import numpy as np

from jaxrl.compiler.lanes import Array, Scalar, is_known, is_zero, maximum, where
from jaxrl.physics.simd.algebra import norm, unit
from jaxrl.physics.simd.angles import rotation_vector
from jaxrl.physics.simd.forces.coordinates import Coordinate, without_zeros
from jaxrl.physics.simd.forces.tendons import Tendon
from jaxrl.physics.simd.kinematics import BALL, FREE
from jaxrl.physics.simd.parameters import Data, Parameters
from jaxrl.physics.simd.rows import Row


class Limit(NamedTuple):
    """A row that holds a joint or a tendon at one end of its range."""

    row: Row
    direction: Scalar
    """Which way it pushes: 1 at the lower end, and −1 at the upper."""


def of_joints(m: Parameters, data: Data) -> dict[int, list[Limit]]:
    found = {}
    for joint in np.flatnonzero(m.jnt_limited & (m.jnt_type != FREE) & _enabled(m, "LIMIT")).tolist():
        dof, qpos = int(m.jnt_dofadr[joint]), data.qpos[m.jnt_qposadr[joint] :]
        ends, margin = m.jnt_range[joint], m.jnt_margin[joint]
        if m.jnt_type[joint] == BALL:
            rotation = rotation_vector(unit(qpos[:4]))
            coordinate = Coordinate(norm(rotation), dict(enumerate(unit(rotation), dof)))
            sides = [(maximum(*ends) - coordinate.length, -1.0)]
        else:
            coordinate, sides = Coordinate(qpos[0], {dof: 1.0}), _sides(qpos[0], ends, margin)
        softness = m.jnt_solref[joint], m.jnt_solimp[joint], m.dof_invweight0[dof]
        found[joint] = _limits(m, data, coordinate, sides, margin, softness)
    return found


def of_tendons(m: Parameters, data: Data, tendons: list[Tendon]) -> dict[int, list[Limit]]:
    found = {}
    for index in np.flatnonzero(m.tendon_limited & _enabled(m, "LIMIT")).tolist():
        coordinate, margin = tendons[index].coordinate, m.tendon_margin[index]
        softness = m.tendon_solref_lim[index], m.tendon_solimp_lim[index], m.tendon_invweight0[index]
        sides = _sides(coordinate.length, m.tendon_range[index], margin)
        found[index] = _limits(m, data, coordinate, sides, margin, softness) if coordinate.jacobian else []
    return found


def joint_friction(m: Parameters, data: Data) -> list[Row]:
    return [
        Row(m, {dof: 1.0}, data.qvel, m.dof_solref[dof], m.dof_solimp[dof], m.dof_invweight0[dof], 0.0, -loss, loss)
        for dof, loss in enumerate(m.dof_frictionloss)
        if _enabled(m, "FRICTIONLOSS") and not is_zero(loss)
    ]


def tendon_friction(m: Parameters, data: Data, tendons: list[Tendon]) -> dict[int, Row]:
    found = {}
    for index, loss in enumerate(m.tendon_frictionloss):
        if _enabled(m, "FRICTIONLOSS") and not is_zero(loss):
            softness = m.tendon_solref_fri[index], m.tendon_solimp_fri[index], m.tendon_invweight0[index]
            jacobian = without_zeros(tendons[index].coordinate.jacobian)
            found[index] = Row(m, jacobian, data.qvel, *softness, least=-loss, most=loss)
    return found


def _enabled(m: Parameters, flag: str) -> bool:
    return not (m.disabled("CONSTRAINT") or m.disabled(flag))


def _sides(length: Scalar, ends: Array, margin: Scalar) -> list[tuple[Scalar, Scalar]]:
    """Returns the distance and the direction of each limit, or only of the nearer one if both cannot act at once."""
    lower, upper, apart = length - ends[0], ends[1] - length, ends[1] - ends[0] >= 2 * margin
    if is_zero(margin) or (is_known(apart) and apart):
        return [(where(lower < upper, lower, upper), where(lower < upper, 1.0, -1.0))]
    return [(lower, 1.0), (upper, -1.0)]


def _limits(
    m: Parameters,
    data: Data,
    coordinate: Coordinate,
    sides: list[tuple[Scalar, Scalar]],
    margin: Scalar,
    softness: tuple[Array, Array, Scalar],
) -> list[Limit]:
    found = []
    for distance, direction in sides:
        jacobian = without_zeros(coordinate.scaled(direction).jacobian)
        row = Row(m, jacobian, data.qvel, *softness, distance - margin, least=0.0, active=distance < margin)
        found.append(Limit(row, direction))
    return found
