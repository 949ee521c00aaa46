"""Works out all that a task must know of a robot. Each setting that the user gives takes the place of its rule."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.envs.mujoco import driven
from jaxrl.envs.tasks.legged import facing, servos, stance, symmetry
from jaxrl.envs.tasks.legged.scene import Scene
from jaxrl.envs.tasks.legged.skeleton import Leg, Skeleton, mean_length
from jaxrl.envs.tasks.legged.symmetry import JointMirror
from jaxrl.physics import models

Names = tuple[str, ...]
Numbers = tuple[float, ...]


class Settings(NamedTuple):
    """Those of a task's settings that shape its models. Each is None until it is worked out."""

    up: Any
    forward: Any
    joints: Any
    held: Any
    feet: Any
    pose: Any
    stiffness: Any
    damping: Any
    action_scale: Any
    max_joint_speed: Any
    gait: Any = None
    mirror: Any = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Anatomy:
    scene: Scene
    settings: Settings
    """Each is whole here, with an entry for every joint or foot."""
    usual: dict[str, float]
    """The values for those of `Walk`'s other settings that follow from the robot."""
    spec: mujoco.MjSpec
    """The scene with its servos."""
    qpos: np.ndarray
    """Standing on the scene's ground where the file has it, facing along x."""
    soles: np.ndarray
    """For each foot, four balls in its frame, each as a centre and a radius."""
    foot_places: np.ndarray
    least_sides: np.ndarray
    """How far to the left of the middle of all feet each foot must stay. It is infinite for a foot in the middle."""
    leg_length: float
    can_balance: bool
    """Whether it can stay up without taking steps. A biped on points cannot."""
    efforts: np.ndarray
    pose_weights: np.ndarray
    """For each joint that the policy moves, how little a stride needs it."""
    mirror: JointMirror | None
    twin_feet: list[int]

    @property
    def moved(self) -> np.ndarray:
        """The places among the driven joints of those that the policy moves."""
        return np.flatnonzero([name not in self.settings.held for name in self.settings.joints])

    @property
    def upright(self) -> np.ndarray:
        return facing.upright(self.settings.up, self.settings.forward)

    @property
    def height(self) -> float:
        return float(self.qpos[self.scene.model.jnt_qposadr[self.scene.free_joint] + 2] - self.scene.ground_height)


@functools.lru_cache(maxsize=16)
def of(scene: Scene, given: Settings) -> Anatomy:
    model, (names, efforts) = scene.model, _driven(scene, given.joints)
    skeleton = Skeleton(scene, [model.joint(name).id for name in names])
    up = given.up or facing.up_of(skeleton)
    skeleton.upright = facing.upright(up, given.forward or facing.level_axis(up))
    legs = skeleton.legs(given.feet)
    forward = given.forward or facing.forward_of(skeleton, legs, up, efforts)
    skeleton.upright = facing.upright(up, forward)
    of_legs = {model.joint(joint).name for leg in legs for joint in leg.joints}
    held = tuple(name for name in names if name not in of_legs) if given.held is None else given.held
    for name in set(held) - set(names):
        raise unknown("joint in env.held", name, names)
    if any(all(model.joint(joint).name in held for joint in leg.joints) for leg in legs):
        raise ConfigError("env.held has all the joints of a leg, which could then not step: remove some")
    whole = {
        name: _each(name, getattr(given, name), names) for name in ("pose", "stiffness", "damping", "action_scale")
    }
    speeds = _each("max_joint_speed", given.max_joint_speed or None, names) or ()
    if speeds and not np.isfinite(efforts).all():
        raise ConfigError("env.max_joint_speed needs a torque limit for each joint: give them one in the file")
    feet = tuple(model.body(leg.foot).name for leg in legs)
    known = given._replace(up=up, forward=forward, joints=names, held=held, feet=feet, max_joint_speed=speeds, **whole)
    failures = []
    for qpos in _poses(skeleton, legs, known, efforts):
        for factor in (1, 2, 4) if known.stiffness is None else (1,):
            found = _in_pose(skeleton, legs, known, qpos, efforts, factor)
            sag, is_biped = (found.height - found.usual["fall_height"]) / 2, len(legs) == 2
            if not (failure := servos.failure_to_stand(scene, models.compiled(found.spec), found.qpos, sag, is_biped)):
                return found
            failures.append(failure)
    cause = (
        failures[0]
        if failures
        else "no pose was found with its feet level below it: give env.pose, an angle for each joint, or env.up"
    )
    raise ConfigError(f"the robot cannot stand on {', '.join(feet)}, since {cause}")


def _driven(scene: Scene, names: Names | None) -> tuple[Names, np.ndarray]:
    """Returns the names of the joints that have motors, and the greatest torque of each."""
    try:
        drives = driven.plan(scene.spec, None, names).drives
    except ConfigError as error:
        raise ConfigError(str(error).replace("as in joints=", "as in env.joints=")) from None
    if tendons := [drive.part.name for drive in drives if isinstance(drive.part, mujoco.MjsTendon)]:
        raise ConfigError(f"the task drives joints, and {tendons[0]!r} is a tendon: name the joints in env.joints")
    roots = [scene.model.body_rootid[scene.model.joint(drive.part.name).bodyid[0]] for drive in drives]
    drives = [drive for drive, root in zip(drives, roots, strict=True) if root == scene.base]
    return tuple(drive.part.name for drive in drives), np.array([min(map(abs, drive.limits)) for drive in drives])


def _each(key: str, values: Numbers | None, owners: Names) -> Numbers | None:
    if values is not None and len(values) not in (1, len(owners)):
        raise ConfigError(f"env.{key} takes one number, or one for each of {', '.join(owners)}, not {len(values)}")
    return None if values is None else values * (len(owners) // len(values))


def _poses(skeleton: Skeleton, legs: Sequence[Leg], known: Settings, efforts: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the `qpos` of each pose that is worth a try."""
    places = skeleton.model.jnt_qposadr[skeleton.driven]
    low, high = skeleton.ranges[skeleton.driven].T
    if known.pose is not None:
        if (outside := (np.array(known.pose) < low - 1e-3) | (np.array(known.pose) > high + 1e-3)).any():
            name, ends = known.joints[outside.argmax()], skeleton.ranges[skeleton.driven][outside.argmax()]
            raise ConfigError(
                f"env.pose puts {name!r} outside its range of {ends[0]:.3g} to {ends[1]:.3g}: use radians"
            )
        qpos = min(skeleton.references(), key=lambda one: np.square(one[places] - known.pose).sum())
        qpos[places] = known.pose
        yield qpos
        return
    is_leg = np.isin(skeleton.driven, [joint for leg in legs for joint in leg.joints])
    joints, length = np.array(skeleton.driven)[is_leg].tolist(), mean_length(legs)
    is_linkage = skeleton.is_linkage(legs)
    for reference in skeleton.references():
        mirror = symmetry.of_pose(skeleton.at(reference), joints, length, efforts[is_leg])
        reference[places] = np.where(is_leg, reference[places], np.clip(reference[places], low, high))
        found = reference if is_linkage else stance.from_reference(skeleton, legs, reference, joints, mirror)
        if found is not None:
            found[places] = np.clip(found[places], low, high).round(4) + 0.0
            yield found


def _in_pose(
    skeleton: Skeleton, legs: Sequence[Leg], known: Settings, qpos: np.ndarray, efforts: np.ndarray, factor: float
) -> Anatomy:
    """`factor` is on the stiffness, unless that is given."""
    scene, model, joints = skeleton.scene, skeleton.at(qpos).model, skeleton.driven
    length, is_moved = mean_length(legs), ~np.isin(known.joints, known.held)
    soles = np.array([skeleton.sole(leg) for leg in legs])
    places = np.array([skeleton.in_world(leg.foot, sole).mean(axis=0) for leg, sole in zip(legs, soles, strict=True)])
    height = -min(skeleton.lowest(leg.foot)[2] for leg in legs)
    unit, jacobians = (
        servos.units(model, joints, length),
        np.array([servos.foot_jacobian(skeleton, leg) for leg in legs]),
    )

    stiffness = known.stiffness or _rounded(servos.stiffness(skeleton, legs, factor))
    damping = known.damping or _rounded(servos.damping(skeleton, np.array(stiffness)))
    scale = known.action_scale or _rounded(np.clip(efforts / stiffness, 0.1 * unit, 0.3 * unit))
    gait = _each("gait", known.gait, known.feet) or _gait(places)
    moved = np.array(joints)[is_moved].tolist()
    settings = known._replace(pose=tuple(qpos[model.jnt_qposadr[joints]].tolist()), gait=gait)
    settings = settings._replace(stiffness=stiffness, damping=damping, action_scale=scale)
    mirror, twin_feet = _mirror(skeleton, legs, settings, moved, efforts[is_moved])
    listed = (
        ["-" * int(sign < 0) + model.joint(moved[twin]).name for twin, sign in zip(*mirror, strict=True)]
        if mirror
        else []
    )

    swing = np.minimum(unit, np.ptp(skeleton.ranges[joints], axis=1) / 1.6)
    can_balance = len(legs) > 2 or all(map(stance.is_flat, soles, legs))
    reach = abs(jacobians).sum(axis=0)
    use = np.hypot(reach[0], reach[2]) / np.maximum(np.linalg.norm(reach, axis=0), 0.05 * length / unit)
    weights = np.where((use > 0.7) | (abs(skeleton.data.xaxis[joints, 1]) > 0.7), 0.4, 2.0) / unit**2
    qpos, first = skeleton.data.qpos.copy(), model.jnt_qposadr[scene.free_joint]
    qpos[first : first + 7] = *model.qpos0[first : first + 2], scene.ground_height + height, *skeleton.upright
    return Anatomy(
        scene=scene,
        settings=settings._replace(mirror=tuple(listed)),
        usual=_usual(skeleton, legs, height, (abs(jacobians) * swing * is_moved).max(axis=2), can_balance),
        spec=servos.fitted(scene, known.joints, stiffness, damping, known.max_joint_speed),
        qpos=qpos,
        soles=soles,
        foot_places=places,
        least_sides=_least_sides(skeleton, legs, places[:, 1], length),
        leg_length=length,
        can_balance=can_balance,
        efforts=efforts,
        pose_weights=weights[is_moved].astype(np.float32),
        mirror=mirror,
        twin_feet=twin_feet,
    )


def _usual(
    skeleton: Skeleton, legs: Sequence[Leg], height: float, levers: np.ndarray, can_balance: bool
) -> dict[str, float]:
    """Speeds and strides scale as a pendulum's do. `levers` [legs, 3] is how far a joint can swing each foot."""
    hips, is_biped = height + np.mean([skeleton.hip(leg)[2] for leg in legs]), len(legs) == 2
    size = max(hips, 0.6 * mean_length(legs))
    gravity = np.linalg.norm(skeleton.model.opt.gravity)
    frequency = min((0.37 if can_balance else 0.48) * np.sqrt(gravity / size), 3.5)
    speed = (0.27 if is_biped else 0.5) * np.sqrt(gravity * size)
    forward, side = np.minimum([speed, speed / 2], 1.6 * frequency * levers[:, :2].mean(axis=0))
    side *= side > 0.15 * forward
    found = {
        "stride_frequency": frequency,
        "step_height": (0.11 if is_biped else 0.22) * size,
        "max_speed": forward,
        "max_side_speed": side,
        "max_turn": (0.7 if is_biped else 1.0) if side else 0.3,
        "fall_height": height - (0.35 if is_biped else 0.55) * hips,
    }
    return {name: float(f"{value:.2g}") for name, value in found.items()}


def _least_sides(skeleton: Skeleton, legs: Sequence[Leg], sides: np.ndarray, length: float) -> np.ndarray:
    """A foot may come a third of the way to the middle, unless it is so wide that it would touch its twin."""
    middle, found = sides.mean(), []
    for leg, side in zip(legs, sides - middle, strict=True):
        shape = skeleton.shapes[leg.foot]
        gap = (np.sign(side) * (skeleton.in_world(leg.foot, shape)[:, 1] - middle) - shape[:, 3]).min()
        least = np.clip(abs(side) - gap + 0.03 * length, 0.7 * abs(side), 1.3 * abs(side))
        found.append(np.sign(side) * least if abs(side) > 0.03 * length else np.inf)
    return np.array(found, np.float32)


def _gait(places: np.ndarray) -> Numbers:
    """Neighbours around the body take turns: a walk on two legs, a trot on four, and tripods on six."""
    offsets = places[:, :2] - places[:, :2].mean(axis=0)
    turns = np.argsort(np.argsort(np.arctan2(offsets[:, 1], offsets[:, 0])))
    return _rounded(turns * (len(places) // 2) / len(places) % 1 if len(places) % 2 else turns % 2 / 2)


def _mirror(
    skeleton: Skeleton, legs: Sequence[Leg], known: Settings, moved: list[int], efforts: np.ndarray
) -> tuple[JointMirror | None, list[int]]:
    """Returns the mirror and each foot's twin. The gait and the gains must be the same in it, half a stride later."""
    names = [skeleton.model.joint(joint).name for joint in moved]
    if known.mirror is None:
        mirror = symmetry.of_pose(skeleton, moved, mean_length(legs), efforts)
    elif known.mirror:
        twins = [one.removeprefix("-") for one in known.mirror]
        if sorted(twins) != sorted(names) or any(
            twins[names.index(twin)] != own for own, twin in zip(names, twins, strict=True)
        ):
            raise ConfigError(
                f"env.mirror takes the twin of each of {', '.join(names)}, with a - if it turns the other way,"
                " or [] for no mirror"
            )
        signs = [-1.0 if one.startswith("-") else 1.0 for one in known.mirror]
        mirror = JointMirror(np.array(list(map(names.index, twins))), np.array(signs))
    else:
        mirror = None
    if not mirror:
        return None, []
    twin_feet = symmetry.of_feet(legs, moved, mirror)
    own = np.array([known.stiffness, known.damping, known.action_scale])[:, np.isin(known.joints, names)]
    is_even = np.allclose((np.array(known.gait)[twin_feet] - known.gait) % 1, 0.5, atol=0.01)
    if is_even and np.allclose(own, own[:, mirror.twins], rtol=0.1):
        return mirror, twin_feet
    if known.mirror:
        raise ConfigError("env.mirror needs twins with the same gains, and feet half a stride apart: set it to []")
    return None, []


def _rounded(values: np.ndarray) -> Numbers:
    return tuple(float(f"{value:.3g}") for value in values)
