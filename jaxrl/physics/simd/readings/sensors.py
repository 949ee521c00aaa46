"""MuJoCo's sensors. Each is a method with the name of its type."""

import functools
import math
from collections.abc import Callable

import mujoco
import numpy as np

from jaxrl.compiler.lanes import Array, Scalar, array, clip, cos, maximum, minimum, sin, where, zeros
from jaxrl.physics.base import UnsupportedModel
from jaxrl.physics.simd.algebra import TINY, quat_inverse, quat_product, unit, wrench_from
from jaxrl.physics.simd.evaluation import Evaluation, times
from jaxrl.physics.simd.forces import passive, transmission
from jaxrl.physics.simd.frames import BODY, XBODY, Frame, frame
from jaxrl.physics.simd.motion import point_acceleration
from jaxrl.physics.simd.readings import contact_sensors, rays
from jaxrl.physics.simd.readings.bodies import Bodies
from jaxrl.physics.simd.readings.rangefinders import Rangefinders
from jaxrl.physics.simd.rows import Row


def read(now: Evaluation) -> Array:
    """Returns `sensordata`."""
    m = now.m
    if m.disabled("SENSOR"):
        return zeros(m.nsensordata)
    shared, values = _Shared(now), []
    for index in range(m.nsensor):
        kind = mujoco.mjtSensor(m.sensor_type[index]).name
        measure = getattr(_Sensor(shared, index), kind.removeprefix("mjSENS_").lower(), None)
        if measure is None:
            raise UnsupportedModel(f"the sensor {kind} (sensor_type)")
        found, cutoff = np.ravel(array(measure())), m.sensor_cutoff[index]
        if m.sensor_datatype[index] == mujoco.mjtDataType.mjDATATYPE_POSITIVE:
            found = where(cutoff > 0, minimum(found, cutoff), found)
        elif m.sensor_datatype[index] == mujoco.mjtDataType.mjDATATYPE_REAL and kind != "mjSENS_CONTACT":
            found = where(cutoff > 0, clip(found, -cutoff, cutoff), found)
        values += [*found]
    return array(values)


class _Shared:
    """What several sensors need, made when the first does."""

    def __init__(self, now: Evaluation) -> None:
        self.now, self.bodies = now, Bodies(now)

    @functools.cached_property
    def of_contacts(self) -> dict[int, Array]:
        return contact_sensors.read(self.now)

    @functools.cached_property
    def rangefinders(self) -> Rangefinders:
        return Rangefinders(self.now.pose)


class _Sensor:
    def __init__(self, shared: _Shared, index: int) -> None:
        self._shared, self._index, self._now, self._m = shared, index, shared.now, shared.now.m
        self._id, self._forces = self._m.sensor_objid[index], shared.now.forces

    @functools.cached_property
    def _object(self) -> Frame:
        return frame(self._now.pose, self._m.sensor_objtype[self._index], self._id)

    @functools.cached_property
    def _reference(self) -> Frame:
        """The frame that the sensor measures in, which is the world's unless it names one."""
        kind, index = self._m.sensor_reftype[self._index], self._m.sensor_refid[self._index]
        return frame(self._now.pose, kind, index) if index >= 0 else frame(self._now.pose, XBODY, 0)

    @functools.cached_property
    def _velocity(self) -> Array:
        return self._now.velocities.at(self._object.body, self._object.pos)

    @functools.cached_property
    def _relative_velocity(self) -> Array:
        """The object's motion [2, 3] as it is seen from the reference frame."""
        relative = self._velocity - self._now.velocities.at(self._reference.body, self._object.pos)
        return relative.reshape(2, 3) @ self._reference.mat

    @functools.cached_property
    def _wrench(self) -> Array:
        """The wrench [2, 3] on a site's body from its parent, in the site's frame."""
        bodies, site = self._shared.bodies, self._object
        return wrench_from(bodies.cfrc_int[site.body], bodies.centre[site.body] - site.pos).reshape(2, 3) @ site.mat

    # On sites

    def accelerometer(self) -> Array:
        return self.framelinacc() @ self._object.mat

    def velocimeter(self) -> Array:
        return self._velocity[3:] @ self._object.mat

    def gyro(self) -> Array:
        return self._velocity[:3] @ self._object.mat

    def magnetometer(self) -> Array:
        return self._m.opt.magnetic @ self._object.mat

    def force(self) -> Array:
        return self._wrench[1]

    def torque(self) -> Array:
        return self._wrench[0]

    def touch(self) -> Array:
        return self._shared.of_contacts[self._index]

    contact = touch

    def rangefinder(self) -> Array:
        return self._shared.rangefinders.read(self._index)

    def camprojection(self) -> Array:
        m, camera, point = self._m, self._m.sensor_refid[self._index], self.framepos()
        pixels, half_view = m.cam_resolution[camera].astype(float), m.cam_fovy[camera] * (math.pi / 360)
        focal = pixels[1] / 2 * cos(half_view) / sin(half_view)
        sensor_size = m.cam_sensorsize[camera]
        focal = where(
            sensor_size[0] * sensor_size[1] != 0,
            m.cam_intrinsic[camera, :2] / maximum(sensor_size, TINY) * pixels,
            focal,
        )
        depth = where(abs(point[2]) < TINY, where(point[2] < 0, -TINY, TINY), point[2])
        return array([-point[0], point[1]]) / depth * focal + pixels / 2

    def insidesite(self) -> Scalar:
        m, pose, point, site = self._m, self._now.pose, self._object.pos, self._m.sensor_refid[self._index]
        if m.sensor_intprm[self._index, 0]:
            raise UnsupportedModel("an insidesite sensor with `enclosed` (sensor_intprm)")
        if m.sensor_objtype[self._index] == BODY and self._id > 0:
            point = where(m.body_mass[self._id] < TINY, pose.subtree_com[self._id], point)
        inside = rays.contains(contact_sensors.site_shape(m, site), m.site_size[site], self._reference.local(point))
        return where(inside, 1.0, 0.0)

    # On joints, tendons and actuators

    def jointpos(self) -> Scalar:
        return self._now.data.qpos[self._m.jnt_qposadr[self._id]]

    def jointvel(self) -> Scalar:
        return self._now.data.qvel[self._m.jnt_dofadr[self._id]]

    def jointactfrc(self) -> Scalar:
        return self._forces.actuation.qfrc[self._m.jnt_dofadr[self._id]]

    def ballquat(self) -> Array:
        return unit(self._now.data.qpos[self._m.jnt_qposadr[self._id] :][:4])

    def ballangvel(self) -> Array:
        return self._now.data.qvel[self._m.jnt_dofadr[self._id] :][:3]

    def tendonpos(self) -> Scalar:
        return self._forces.ten_length[self._id]

    def tendonvel(self) -> Scalar:
        return self._forces.ten_velocity[self._id]

    def tendonactfrc(self) -> Scalar:
        return sum(self._forces.actuation.force[transmission.on_tendon(self._m, self._id)], 0.0)

    def actuatorpos(self) -> Scalar:
        return self._forces.actuation.length[self._id]

    def actuatorvel(self) -> Scalar:
        return self._forces.actuation.velocity[self._id]

    def actuatorfrc(self) -> Scalar:
        return self._forces.actuation.force[self._id]

    def jointlimitpos(self) -> Scalar:
        return self._at_limit(lambda row: row.error)

    def jointlimitvel(self) -> Scalar:
        return self._at_limit(lambda row: row.times(self._now.data.qvel))

    def jointlimitfrc(self) -> Scalar:
        return self._at_limit(lambda row: row.force(self._now.qacc))

    tendonlimitpos, tendonlimitvel, tendonlimitfrc = jointlimitpos, jointlimitvel, jointlimitfrc

    def _at_limit(self, measure: Callable[[Row], Scalar]) -> Scalar:
        """Measures the first of a joint's or a tendon's limits that is active. With none, that gives zero."""
        on_joint = self._m.sensor_objtype[self._index] == mujoco.mjtObj.mjOBJ_JOINT
        limits = (self._forces.joint_limits if on_joint else self._forces.tendon_limits).get(self._id, [])
        value: Scalar = 0.0
        for row, _ in reversed(limits):
            value = where(row.active, measure(row), value)
        return value

    # On frames

    def framepos(self) -> Array:
        return self._reference.local(self._object.pos)

    def framequat(self) -> Array:
        return quat_product(quat_inverse(self._reference.quat), self._object.quat)

    def framexaxis(self) -> Array:
        return self._object.mat[:, 0] @ self._reference.mat

    def frameyaxis(self) -> Array:
        return self._object.mat[:, 1] @ self._reference.mat

    def framezaxis(self) -> Array:
        return self._object.mat[:, 2] @ self._reference.mat

    def framelinvel(self) -> Array:
        return self._relative_velocity[1]

    def frameangvel(self) -> Array:
        return self._relative_velocity[0]

    def framelinacc(self) -> Array:
        return point_acceleration(self._velocity, self._now.accelerations.at(self._object.body, self._object.pos))

    def frameangacc(self) -> Array:
        return self._now.accelerations.at(self._object.body, self._object.pos)[:3]

    # On subtrees and on the whole model

    def subtreecom(self) -> Array:
        return self._now.pose.subtree_com[self._id]

    def subtreelinvel(self) -> Array:
        return self._shared.bodies.subtree_linvel[self._id]

    def subtreeangmom(self) -> Array:
        return self._shared.bodies.subtree_angmom[self._id]

    def e_potential(self) -> Scalar:
        now, m = self._now, self._m
        springs = passive.spring_energy(m, now.data, self._forces.ten_length)
        return springs - (m.body_mass[1:] @ now.pose.xipos[1:]) @ now.gravity

    def e_kinetic(self) -> Scalar:
        qvel = self._now.data.qvel
        return self._shared.bodies.kinetic_energy + qvel @ times(self._forces.inertia, qvel) / 2

    def clock(self) -> Scalar:
        return self._now.data.time

    def user(self) -> Array:
        if mujoco.get_mjcb_sensor():
            raise UnsupportedModel("a user sensor with the callback mjcb_sensor")
        return zeros(self._m.sensor_dim[self._index])
