"""Fits a clip to a robot, and names the cause if it does not fit. Each error's words follow the clip's name."""

from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from jaxrl.config.errors import ConfigError
from jaxrl.envs.tasks.legged import skeleton
from jaxrl.envs.tasks.legged.anatomy import Anatomy
from jaxrl.envs.tasks.legged.motion_files import Clip

_OFF_THE_FLOOR = 0.15
"""A robot whose lowest point is within this share of a leg's length of the floor counts as on it."""
_LONGEST_JUMP_SECONDS = 1.5
_DIRECTIONS = np.random.default_rng(0).normal(size=(3, 200))


class Posed(NamedTuple):
    """What the kinematics give for each frame."""

    xpos: np.ndarray
    xquat: np.ndarray
    lowest: np.ndarray
    """The height of the lowest point of each of the scene's `colliders`."""


def posed(known: Anatomy, qpos: np.ndarray) -> Posed:
    model, geoms = known.scene.model, known.scene.colliders
    data, count = mujoco.MjData(model), len(qpos)
    found = Posed(np.zeros((count, model.nbody, 3)), np.zeros((count, model.nbody, 4)), np.zeros((count, len(geoms))))
    ups = np.zeros((count, len(geoms), 3))
    for frame, own in enumerate(qpos):
        data.qpos = own
        mujoco.mj_kinematics(model, data)
        found.xpos[frame], found.xquat[frame] = data.xpos, data.xquat
        found.lowest[frame], ups[frame] = data.geom_xpos[geoms, 2], data.geom_xmat[geoms, 6:]
    for number, geom in enumerate(geoms):
        points, radius = skeleton.corners(model, geom)
        outmost = points[np.unique((points @ _DIRECTIONS).argmax(axis=0))]
        found.lowest[:, number] += (ups[:, number] @ outmost.T).min(axis=1) - radius
    return found


def fitted(known: Anatomy, clip: Clip, fps: float) -> np.ndarray:
    """Returns the clip as the scene's `qpos`, raised or lowered a little so that it stands on a floor at 0."""
    model, root = known.scene.model, known.scene.model.jnt_qposadr[known.scene.free_joint]
    if not clip.joints and clip.root.shape[1] + clip.angles.shape[1] == model.nq:  # It may have objects' places too.
        whole = np.c_[clip.root, clip.angles]
        clip = clip._replace(root=whole[:, root : root + 7], angles=whole[:, model.jnt_qposadr[_own_joints(known)]])
    joints, angles = _matched(known, clip)
    if abs((norms := np.linalg.norm(clip.root[:, 3:], axis=1)) - 1).max() > 0.05:
        raise ConfigError("has no unit quaternion after the base's x, y and z: remove any column of times or numbers")
    _check_ranges(model, joints, angles)
    qpos = np.tile(known.qpos, (len(angles), 1))
    qpos[:, root : root + 7] = np.c_[clip.root[:, :3], clip.root[:, 3:] / norms[:, None]]
    qpos[:, model.jnt_qposadr[joints]] = np.where(model.jnt_limited[joints], angles, np.unwrap(angles, axis=0))
    frames = posed(known, qpos)
    _check_quaternions(known, qpos[: round(60 * fps) + 2], fps)
    if clip.bodies is not None and not clip.joints:
        _check_bodies(known, frames.xpos, clip.bodies)
    qpos[:, root + 2] -= _floor(frames.lowest.min(axis=1), known.leg_length, fps)
    return qpos


def _own_joints(known: Anatomy) -> np.ndarray:
    """Returns the numbers of the robot's hinges and slides."""
    model = known.scene.model
    is_own = model.body_rootid[model.jnt_bodyid] == known.scene.base
    return np.flatnonzero(is_own & (model.jnt_type >= int(mujoco.mjtJoint.mjJNT_SLIDE)))


def _matched(known: Anatomy, clip: Clip) -> tuple[list[int], np.ndarray]:
    """Returns the numbers of the joints that the clip moves, and its columns for them."""
    model, driven = known.scene.model, known.settings.joints
    names = [model.joint(joint).name for joint in _own_joints(known)]
    spelt = {name.lower().removesuffix("_joint"): name for name in names}
    given = [name if name in names else spelt.get(name.lower().removesuffix("_joint"), name) for name in clip.joints]
    if set(given) & set(names):
        if missing := [name for name in driven if given.count(name) != 1]:
            raise ConfigError(f"does not name the robot's joint {missing[0]!r} once: is it for another robot?")
        names = [name for name in names if name in given]
        angles = clip.angles[:, list(map(given.index, names))]
    elif clip.joints and clip.fps:
        raise ConfigError(f"has joints such as {clip.joints[0]!r}, and the robot's are named as {names[0]!r} is")
    elif clip.angles.shape[1] in (len(names), len(driven)):
        angles = clip.angles
        names = [name for name in names if name in driven or angles.shape[1] == len(names)]
    else:
        raise ConfigError(
            f"has {7 + clip.angles.shape[1]} columns of positions, and the robot needs {7 + len(names)}: 7 for its"
            f" base and {len(names)} for its joints. Is it for another robot?"
        )
    return [model.joint(name).id for name in names], angles


def _check_ranges(model: mujoco.MjModel, joints: list[int], angles: np.ndarray) -> None:
    low, high = np.where(model.jnt_limited[joints, None], model.jnt_range[joints], [-2 * np.pi, 2 * np.pi]).T
    excess, in_degrees = (np.maximum(low - one, one - high).max(axis=0) for one in (angles, np.radians(angles)))
    if abs(angles).max() > 2 * np.pi and excess.max() > 1 > in_degrees.max():
        raise ConfigError(f"has angles of up to {abs(angles).max():.0f}, which seem to be degrees: give radians")
    if (excess * model.jnt_limited[joints]).max() > 0.5:
        worst = (excess * model.jnt_limited[joints]).argmax()
        raise ConfigError(
            f"takes {model.joint(joints[worst]).name!r} {excess[worst]:.2g} beyond its range: are its joints in the"
            " robot's order, and in radians?"
        )


def _check_quaternions(known: Anatomy, qpos: np.ndarray, fps: float) -> None:
    """In the wrong order a robot lies, or faces away and skates. So it asks in which order the clip is most natural."""
    model, scene = known.scene.model, known.scene
    first, feet = model.jnt_qposadr[scene.free_joint] + 3, [model.body(name).id for name in known.settings.feet]
    upright = known.upright

    def oddness(shift: int) -> float:
        turned = qpos.copy()
        turned[:, first : first + 4] = np.roll(qpos[:, first : first + 4], shift, axis=1)
        frames = posed(known, turned)
        turns = Rotation.from_quat(frames.xquat[:, feet].reshape(-1, 4), scalar_first=True)
        soles = turns.apply(np.tile(known.soles[..., :3].mean(axis=1), (len(qpos), 1))).reshape(len(qpos), -1, 3)
        slides = np.linalg.norm(np.diff(frames.xpos[:, feet] + soles, axis=0), axis=2).min(axis=1).mean() * fps
        tilt = np.mean([np.sin(skeleton.tilt(one, upright) / 2) ** 2 for one in turned[:, first : first + 4]])
        return float((0.3 * slides + frames.lowest.min(axis=1).std()) / known.leg_length + 0.3 * tilt)

    if oddness(0) > 2 * min(oddness(1), oddness(-1)) + 0.02:
        raise ConfigError("seems to have its quaternions in the other order: a CSV has xyzw, and an npz has wxyz")


def _check_bodies(known: Anatomy, xpos: np.ndarray, given: np.ndarray) -> None:
    """Each of the robot's feet must be where the file has some body."""
    feet = xpos[:, [known.scene.model.body(name).id for name in known.settings.feet]]
    gaps = np.linalg.norm(feet[::10, :, None] - given[::10, None], axis=3).mean(axis=0).min(axis=1)
    if given.shape[1] > len(known.settings.joints) and gaps.max() > 0.05 * known.leg_length:
        raise ConfigError(
            f"has feet {gaps.max():.2f} m from where its joints put them, so those are in another order or of another"
            " robot: add `joint_names` to the file"
        )


def _floor(lowest: np.ndarray, length: float, fps: float) -> float:
    """Returns the height of the floor that the clip stands on."""
    floor, limit = float(np.quantile(lowest, 0.2)), _OFF_THE_FLOOR * length
    if abs(floor) > limit:
        raise ConfigError(
            f"has its feet {abs(floor):.2f} m {'above' if floor > 0 else 'below'} the floor: it must be in metres, with"
            " z up and the floor at 0, and retargeted to this robot"
        )
    on_floor = np.r_[-1, np.flatnonzero(abs(lowest - floor) < limit), len(lowest)]
    if (gaps := np.diff(on_floor) / fps).max() > _LONGEST_JUMP_SECONDS:
        raise ConfigError(
            f"has its feet far from the floor for {gaps.max():.1f} s, from {(on_floor[gaps.argmax()] + 1) / fps:.1f} s"
            " on: the task has only a level floor, so cut that part"
        )
    return floor
