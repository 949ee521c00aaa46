"""Equality constraints as rows: connects, welds, and couplings of joints or of tendons."""

from typing import NamedTuple

import mujoco

from jaxrl.compiler.lanes import Array, Scalar, array, is_zero, zeros
from jaxrl.physics.simd.algebra import IDENTITY, NO_ROTATION, norm, quat_inverse, quat_product, spatial
from jaxrl.physics.simd.forces.coordinates import Coordinate, Load, combined, relative_jacobian, without_zeros
from jaxrl.physics.simd.forces.tendons import Tendon
from jaxrl.physics.simd.frames import SITE, XBODY, Frame, frame
from jaxrl.physics.simd.kinematics import Pose, Sparse
from jaxrl.physics.simd.motion import Motions, point_acceleration
from jaxrl.physics.simd.parameters import Data
from jaxrl.physics.simd.rows import Row


class Attachment(NamedTuple):
    """A connect or a weld between two frames."""

    frames: tuple[Frame, Frame]
    rows: list[Row]
    wrenches: Array
    """For each row, the wrench [6] that a unit force of it puts on the first frame."""

    def loads(self, qacc: Array) -> list[Load]:
        wrench, (first, second) = array([row.force(qacc) for row in self.rows]) @ self.wrenches, self.frames
        return [Load(first.body, first.pos, wrench), Load(second.body, second.pos, -wrench)]


class Equalities:
    """The equalities that may be active. `drifts` are the links' accelerations when qacc and gravity are zero."""

    def __init__(self, pose: Pose, data: Data, tendons: list[Tendon], velocities: Motions, drifts: Motions) -> None:
        m = pose.m
        self._pose, self._data, self._tendons, self._velocities, self._drifts = pose, data, tendons, velocities, drifts
        self.rows: list[Row] = []
        self.attachments: list[Attachment] = []
        self.on_tendons: list[tuple[int, Scalar, Row]] = []
        """Tendons, each with the force along it for a unit force of a row."""
        for index in range(0 if m.disabled("CONSTRAINT") or m.disabled("EQUALITY") else m.neq):
            kind = mujoco.mjtEq(m.eq_type[index]).name
            if is_zero(data.eq_active[index]):
                continue
            if kind in ("mjEQ_CONNECT", "mjEQ_WELD"):
                self._attach(index, weld=kind == "mjEQ_WELD")
            else:
                self._couple(index, of_tendons=kind == "mjEQ_TENDON")

    def _add(self, index: int, jacobian: Sparse, invweight: Scalar, error: Scalar, **more: Scalar) -> Row:
        m, data = self._pose.m, self._data
        softness = m.eq_solref[index], m.eq_solimp[index], invweight
        row = Row(m, without_zeros(jacobian), data.qvel, *softness, error, active=data.eq_active[index], **more)
        self.rows.append(row)
        return row

    def _couple(self, index: int, of_tendons: bool) -> None:
        """The first object's travel is held to a polynomial of the second's, or to a constant."""
        m, measure = self._pose.m, self._tendon if of_tendons else self._joint
        first, second = m.eq_obj1id[index], m.eq_obj2id[index]
        follower, invweight = measure(first)
        leader, other_invweight = measure(second) if second >= 0 else (Coordinate(0.0, {}), 0.0)
        goal: Scalar = 0.0
        slope: Scalar = 0.0
        for coefficient in m.eq_data[index, 4::-1]:
            goal, slope = goal * leader.length + coefficient, slope * leader.length + goal
        jacobian = combined([(1.0, follower.jacobian), (-slope, leader.jacobian)])
        row = self._add(index, jacobian, invweight + other_invweight, follower.length - goal)
        if of_tendons and row.jacobian:
            self.on_tendons += [(first, 1.0, row), (second, -slope, row)][: 2 if second >= 0 else 1]

    def _joint(self, joint: int) -> tuple[Coordinate, Scalar]:
        m = self._pose.m
        place, dof = m.jnt_qposadr[joint], int(m.jnt_dofadr[joint])
        return Coordinate(self._data.qpos[place] - m.qpos0[place], {dof: 1.0}), m.dof_invweight0[dof]

    def _tendon(self, tendon: int) -> tuple[Coordinate, Scalar]:
        m, (length, jacobian) = self._pose.m, self._tendons[tendon].coordinate
        return Coordinate(length - m.tendon_length0[tendon], jacobian), m.tendon_invweight0[tendon]

    def _attach(self, index: int, weld: bool) -> None:
        m, (first, second) = self._pose.m, self._frames(index, weld)
        columns = relative_jacobian(self._pose, (first.body, second.body), (first.pos, second.pos))
        if not columns:
            return
        velocities = [self._velocities.at(end.body, end.pos) for end in (first, second)]
        drifts = [self._drifts.at(end.body, end.pos) for end in (first, second)]
        errors, wrenches = [*(first.pos - second.pos)], [spatial(zeros(3), axis) for axis in IDENTITY]
        drift = [*(point_acceleration(velocities[0], drifts[0]) - point_acceleration(velocities[1], drifts[1]))]
        if weld:

            def between(quat: Array) -> Array:
                """Returns the weld's measure of a quaternion that is put between the two frames' own."""
                product = quat_product(quat_product(quat_inverse(second.quat), quat), first.quat)
                return product[1:] * m.eq_data[index, 10]

            one, other = (_pure(velocity[:3]) for velocity in velocities)
            turning = (quat_product(one - other, one) - quat_product(other, one - other)) / 2
            errors += [*between(NO_ROTATION)]
            drift += [*between((turning + _pure(drifts[0][:3] - drifts[1][:3])) / 2)]
            wrenches += [spatial(row, zeros(3)) for row in array([between(_pure(axis / 2)) for axis in IDENTITY]).T]
        invweights, depth = m.body_invweight0[first.body] + m.body_invweight0[second.body], norm(array(errors))
        rows = []
        for number, wrench in enumerate(wrenches):
            jacobian = {dof: wrench @ motion for dof, motion in columns.items()}
            rows.append(
                self._add(index, jacobian, invweights[number // 3], errors[number], depth=depth, drift=drift[number])
            )
        self.attachments.append(Attachment((first, second), rows, array(wrenches)))

    def _frames(self, index: int, weld: bool) -> tuple[Frame, Frame]:
        """Returns the two frames that a connect holds at one place, and a weld in one orientation too."""
        pose, m = self._pose, self._pose.m
        objects, numbers = (m.eq_obj1id[index], m.eq_obj2id[index]), m.eq_data[index]
        if m.eq_objtype[index] == SITE:
            return frame(pose, SITE, objects[0]), frame(pose, SITE, objects[1])
        first, second = (frame(pose, XBODY, int(body)) for body in objects)
        places = pose.attached(array(objects), [numbers[3:6], numbers[:3]] if weld else [numbers[:3], numbers[3:6]])
        first = first._replace(pos=places[0], quat=quat_product(first.quat, numbers[6:10]))
        return first, second._replace(pos=places[1])


def _pure(vector: Array) -> Array:
    return array([0.0, *vector])
