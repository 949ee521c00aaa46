"""Draws a model's boxes and planes inside the compiled step, as MuJoCo's renderer does without shadows or shine.

It takes the model's first camera, which is fixed, and its first light, which is directional. A pixel is one ray.
Vectors are lists of three images, since XLA makes one loop of operations on whole images.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

_FAR = 1e6


class _Layer(NamedTuple):
    depth: Any
    colour: Any
    """Red, green and blue, a byte each, in an int32."""


def render(model: mujoco.MjModel, side: int, xpos: jax.Array, xmat: jax.Array) -> jax.Array:
    """Draws a frame [side, side, 3] of bytes, from the bodies' positions and their rotations [bodies, 3, 3]."""
    rays, layer = _scenery(model, side)
    for geom in np.flatnonzero(model.body_weldid[model.geom_bodyid]).tolist():
        body = model.geom_bodyid[geom]
        position = xpos[body] + (xmat[body] * np.array(model.geom_pos[geom], np.float32)).sum(axis=1)
        rotation = (xmat[body][:, :, None] * _matrix(model.geom_quat[geom])).sum(axis=1)
        layer = _draw(jnp, model, geom, position, rotation, rays, layer)
    return jax.lax.bitcast_convert_type(layer.colour, jnp.uint8)[..., :3]


@functools.cache
def _scenery(model: mujoco.MjModel, side: int) -> tuple[list[np.ndarray], _Layer]:
    """Returns the rays' directions, and a layer with the geoms that never move, which need drawing only once."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    across = np.tan(np.radians(model.cam_fovy[0] / 2)) * ((2 * np.arange(side) + 1) / side - 1)
    right, up, back = _matrix(model.cam_quat[0]).T[:, :, None, None]
    rays = list(np.asarray(right * across - up * across[:, None] - back, np.float32))
    layer = _Layer(np.full((side, side), _FAR, np.float32), np.zeros((side, side), np.int32))
    for geom in np.flatnonzero(model.body_weldid[model.geom_bodyid] == 0).tolist():
        layer = _draw(np, model, geom, data.geom_xpos[geom], data.geom_xmat[geom].reshape(3, 3), rays, layer)
    return rays, _Layer(layer.depth.astype(np.float32), layer.colour)


def _draw(xp: Any, model: mujoco.MjModel, geom: int, position: Any, rotation: Any, rays: Any, layer: _Layer) -> _Layer:
    """Draws a box over a layer. A ray is in it where it is between all its faces. A plane is a flat box."""
    kind = mujoco.mjtGeom(model.geom_type[geom])
    if kind not in (mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_PLANE):
        raise NotImplementedError(f"the ray caster draws boxes and planes, not {kind.name}")
    half = np.array(model.geom_size[geom] * [1, 1, kind == mujoco.mjtGeom.mjGEOM_BOX], np.float32)
    eye = (rotation * (np.array(model.cam_pos[0], np.float32) - position)[:, None]).sum(axis=0)
    enter, leave, colour = 0.0, layer.depth, layer.colour
    for axis in range(3):
        slope = sum(rotation[row, axis] * rays[row] for row in range(3))
        slope = xp.where(abs(slope) < 1e-9, 1e-9, slope)
        middle, reach = -eye[axis] / slope, half[axis] / abs(slope)
        face = _shade(xp, model, geom, xp.sign(eye[axis]) * rotation[:, axis])
        colour = xp.where(middle - reach > enter, face, colour)
        enter, leave = xp.maximum(enter, middle - reach), xp.minimum(leave, middle + reach)
    return _Layer(xp.where(enter <= leave, enter, layer.depth), xp.where(enter <= leave, colour, layer.colour))


def _shade(xp: Any, model: mujoco.MjModel, geom: int, normal: Any) -> Any:
    lit = xp.maximum(-(normal * np.array(model.light_dir[0], np.float32)).sum(), 0)
    levels = xp.minimum(model.geom_rgba[geom, :3] * (model.light_ambient[0] + model.light_diffuse[0] * lit), 1)
    return (xp.round(255 * levels).astype(np.int32) << np.array([0, 8, 16], np.int32)).sum(dtype=np.int32)


def _matrix(quaternion: np.ndarray) -> np.ndarray:
    flat = np.zeros(9)
    mujoco.mju_quat2Mat(flat, quaternion)
    return flat.reshape(3, 3).astype(np.float32)
