"""The frames that sensors, equalities and actuators refer to: those of bodies, geoms, sites and cameras."""

from typing import NamedTuple

import mujoco

from jaxrl.compiler.lanes import Array, array
from jaxrl.physics.simd.algebra import IDENTITY, cross, matrix_of, quat_product, unit
from jaxrl.physics.simd.kinematics import Pose

BODY, XBODY, GEOM, SITE = (int(getattr(mujoco.mjtObj, f"mjOBJ_{name}")) for name in ("BODY", "XBODY", "GEOM", "SITE"))


class Frame(NamedTuple):
    """A frame in the world, and the body that carries it."""

    body: int
    pos: Array
    mat: Array
    quat: Array

    def local(self, point: Array) -> Array:
        """Returns a point of the world in the frame's own coordinates."""
        return (point - self.pos) @ self.mat


def frame(pose: Pose, kind: int, index: int) -> Frame:
    """Returns the frame of an object. As in MuJoCo, `BODY` is a body's inertial frame and `XBODY` its own."""
    m = pose.m
    if kind == XBODY or (kind == BODY and index == 0):
        return Frame(index, pose.xpos[index], pose.xmat[index], pose.xquat[index])
    if kind == BODY:
        return _fixed(pose, index, m.body_ipos[index], m.body_iquat[index])
    if kind == GEOM:
        return _fixed(pose, m.geom_bodyid[index], m.geom_pos[index], m.geom_quat[index])
    if kind == SITE:
        return _fixed(pose, m.site_bodyid[index], m.site_pos[index], m.site_quat[index])
    return _camera(pose, index)


def _fixed(pose: Pose, body: int, pos: Array, quat: Array) -> Frame:
    place = pose.attached(array([body]), [pos])[0]
    return Frame(int(body), place, pose.xmat[body] @ matrix_of(quat), quat_product(pose.xquat[body], quat))


def _camera(pose: Pose, camera: int) -> Frame:
    """A camera may track or face a body. Its quaternion, as MuJoCo's sensors have it, takes no notice of that."""
    m = pose.m
    fixed = _fixed(pose, m.cam_bodyid[camera], m.cam_pos[camera], m.cam_quat[camera])
    mode, target = mujoco.mjtCamLight(m.cam_mode[camera]).name.removeprefix("mjCAMLIGHT_"), m.cam_targetbodyid[camera]
    if mode == "TRACK":
        return fixed._replace(pos=pose.xpos[fixed.body] + m.cam_pos0[camera], mat=m.cam_mat0[camera].reshape(3, 3))
    if mode == "TRACKCOM":
        pos = pose.subtree_com[fixed.body] + m.cam_poscom0[camera]
        return fixed._replace(pos=pos, mat=m.cam_mat0[camera].reshape(3, 3))
    if mode == "FIXED" or target < 0:
        return fixed
    backward = unit(fixed.pos - (pose.xpos if mode == "TARGETBODY" else pose.subtree_com)[target])
    right = unit(cross(IDENTITY[2], backward))
    return fixed._replace(mat=array([right, unit(cross(backward, right)), backward]).T)
