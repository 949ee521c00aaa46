"""Poses a robot with its base upright at the origin, and finds its legs from its kinematics, whatever their names."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.envs.tasks.legged.scene import Scene
from jaxrl.physics.models import pairs

_STANDING = re.compile(r"^up|home|(?<!hand)(?<!foot)(?<!head)stand|default|knees", re.IGNORECASE)
_LEVEL = 0.2
"""Limbs are legs if they end within this share of a leg's length above the lowest."""
_SAMPLES = 200
GIVE_FEET = "name the bodies that it stands on, as in env.feet=[left_foot,right_foot]"


class Leg(NamedTuple):
    foot: int
    """The last body that moves. Bodies that are fixed to it belong to the foot."""
    joints: tuple[int, ...]
    """The driven joints that move no other leg, from the hip down."""
    length: float
    """How far from its hip it can reach."""
    depth: float
    """How far below its hip it can reach."""


def mean_length(legs: Sequence[Leg]) -> float:
    return sum(leg.length for leg in legs) / len(legs)


def tilt(quaternion: np.ndarray, upright: np.ndarray) -> float:
    """Returns the angle by which a base leans, whatever its heading."""
    mujoco.mju_mulQuat(turn := np.zeros(4), quaternion, upright * [1, -1, -1, -1])
    return float(2 * np.arctan2(np.hypot(*turn[1:3]), np.hypot(*turn[::3])))


class Skeleton:
    """`driven` are the numbers of the joints that get servos. The other methods read the pose that `at` has set."""

    def __init__(self, scene: Scene, driven: Sequence[int]) -> None:
        self.scene, self.driven, self.model, self.data = scene, list(driven), scene.model, mujoco.MjData(scene.model)
        model = self.model
        self.ranges = np.where(model.jnt_limited[:, None], model.jnt_range, [-np.inf, np.inf])
        self.upright = np.array([1.0, 0, 0, 0])
        """The base's quaternion in every pose."""
        self.shapes: dict[int, np.ndarray] = {}
        """For each body that moves, the corners of its colliders in its own frame, each with a radius, as [n, 4]."""
        self.at(model.qpos0)
        for geom in scene.colliders:
            body, (points, radius) = int(model.body_weldid[model.geom_bodyid[geom]]), corners(model, geom)
            world = self.data.geom_xpos[geom] + points @ self.data.geom_xmat[geom].reshape(3, 3).T
            own = np.c_[(world - self.data.xpos[body]) @ self.rotation(body), np.full(len(points), radius)]
            self.shapes[body] = np.concatenate([self.shapes.get(body, own[:0]), own])

    def at(self, qpos: np.ndarray) -> "Skeleton":
        first = self.model.jnt_qposadr[self.scene.free_joint]
        self.data.qpos = qpos
        self.data.qpos[first : first + 7] = 0, 0, 0, *self.upright
        for equality in np.flatnonzero((self.model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & (self.model.eq_obj2id >= 0)):
            self._follow(equality)
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)
        return self

    def rotation(self, body: int) -> np.ndarray:
        return np.array(self.data.xmat[body]).reshape(3, 3)

    def in_world(self, body: int, points: np.ndarray) -> np.ndarray:
        """Returns the lowest point of each of these balls [n, 4] in a body's frame."""
        return self.data.xpos[body] + points[:, :3] @ self.rotation(body).T - points[:, 3:] * [0, 0, 1]

    def lowest(self, body: int) -> np.ndarray:
        points = self.in_world(body, self.shapes[body])
        return points[points[:, 2].argmin()]

    def sole(self, leg: Leg) -> np.ndarray:
        """Returns four balls [4, 4] in the foot's frame that span the part of it which is down. They may coincide."""
        shape = self.shapes[leg.foot]
        points = self.in_world(leg.foot, shape)
        is_down = points[:, 2] <= points[:, 2].min() + 0.015 * leg.length
        diagonals = np.array(list(itertools.product((1, -1), repeat=2)))
        return shape[is_down][(points[is_down, :2] @ diagonals.T).argmax(axis=0)]

    def tip(self, leg: Leg) -> np.ndarray:
        """Returns the ball [1, 4] of the foot that is furthest from its last joint."""
        shape = self.shapes[leg.foot]
        distances = np.linalg.norm(
            self.in_world(leg.foot, shape * [1, 1, 1, 0]) - self.data.xanchor[leg.joints[-1]], axis=1
        )
        return shape[[(distances + shape[:, 3]).argmax()]]

    def hip(self, leg: Leg) -> np.ndarray:
        return np.array(self.data.xanchor[leg.joints[0]])

    def standing_keys(self) -> list[np.ndarray]:
        """Returns the keyframes whose names say that the robot stands in them."""
        keys = map(self.model.key, range(self.model.nkey))
        return [np.array(key.qpos) for key in keys if _STANDING.search(key.name)]

    def references(self) -> list[np.ndarray]:
        """Returns the poses to start from: the keyframes with an upright base, and then the file's zero pose."""
        model, first = self.model, self.model.jnt_qposadr[self.scene.free_joint]
        keys = sorted(range(model.nkey), key=lambda key: not _STANDING.search(model.key(key).name))
        upright = [key for key in keys if tilt(model.key_qpos[key, first + 3 : first + 7], self.upright) < 0.2]
        return [*np.array(model.key_qpos[upright]), np.array(model.qpos0)]

    def legs(self, feet: Sequence[str] | None) -> list[Leg]:
        """Returns the legs that end in these bodies or geoms, or else the limbs that end lowest in some reference."""
        if feet is not None:
            bodies = [self._named(name) for name in feet]
        else:
            bodies = max((self.at(qpos)._lowest_limbs() for qpos in self.references()), key=len)
        if not 2 <= len(set(bodies)) == len(bodies) <= 8:
            found = "env.feet names" if feet is not None else "the robot seems to have"
            raise ConfigError(
                f"the task needs two to eight legs, and {found} {len(set(bodies))}: if it has legs, {GIVE_FEET}"
            )
        legs = [self._leg(body, [other for other in bodies if other != body]) for body in bodies]
        for leg in legs:
            if len(leg.joints) < 2 or not self._can_lift(leg):
                raise ConfigError(
                    f"{self.model.body(leg.foot).name!r} is no foot, since it takes two driven joints of its own that"
                    f" can lift it: if the robot has legs, {GIVE_FEET}, and its joints in env.joints"
                )
        return legs

    def is_linkage(self, legs: Sequence[Leg]) -> bool:
        """Returns whether a leg has a closed loop, which moving one joint would tear apart."""
        model, hips = self.model, {self.model.jnt_bodyid[leg.joints[0]] for leg in legs}
        ends = np.c_[model.eq_obj1id, model.eq_obj2id]
        bodies = (
            *ends[model.eq_objtype == mujoco.mjtObj.mjOBJ_BODY].flat,
            *model.site_bodyid[ends[model.eq_objtype == mujoco.mjtObj.mjOBJ_SITE].ravel()],
        )
        return any(hips.intersection(self._chain(body)) for body in bodies)

    def _follow(self, equality: np.integer) -> None:
        """Puts a passive joint where the joint that it is coupled to takes it."""
        model, joints = self.model, [self.model.eq_obj1id[equality], self.model.eq_obj2id[equality]]
        (own, other), terms = model.jnt_qposadr[joints], model.eq_data[equality, :5]
        if joints[0] not in self.driven:
            self.data.qpos[own] = model.qpos0[own] + np.polyval(terms[::-1], (self.data.qpos - model.qpos0)[other])

    def _named(self, name: str) -> int:
        model = self.model
        known = {model.geom(geom).name: model.geom_bodyid[geom] for geom in self.scene.colliders}
        known |= {model.body(body).name: body for body in range(1, model.nbody)}
        if name not in known:
            raise unknown("body in env.feet", name, known)
        if (body := int(model.body_weldid[known[name]])) not in self.shapes:
            raise ConfigError(f"env.feet has {name!r}, which has no geom that collides with the ground: give it one")
        return body

    def _chain(self, body: int) -> list[int]:
        """Returns the bodies from the base down to this one."""
        return [*self._chain(self.model.body_parentid[body]), body] if body else []

    def _joints(self, body: int) -> list[int]:
        chain = self._chain(body)
        return sorted(joint for joint in self.driven if self.model.jnt_bodyid[joint] in chain)

    def _lowest_limbs(self) -> list[int]:
        ends = [one for one in self.shapes if not any(one in self._chain(other)[:-1] for other in self.shapes)]
        ends = sorted((one for one in ends if len(self._joints(one)) >= 2), key=lambda one: self.lowest(one)[2])
        if not ends:
            return []
        points = self.in_world(ends[0], self.shapes[ends[0]])
        length = np.linalg.norm(points - self.data.xanchor[self._joints(ends[0])[0]], axis=1).max()
        feet: list[int] = []
        for end in ends:
            is_toe = any(len(set(self._joints(end)) - set(self._joints(foot))) < 2 for foot in feet)
            if self.lowest(end)[2] < self.lowest(ends[0])[2] + _LEVEL * length and not is_toe:
                feet.append(end)
        heights = [self.lowest(foot)[2] for foot in feet]
        is_tail = len(feet) % 2 and len(feet) > 1 and heights[-1] > heights[-2] + 0.05 * length
        return sorted(self._behind_toe(foot, length) for foot in feet[: -1 if is_tail else None])

    def _behind_toe(self, end: int, length: float) -> int:
        """Returns the body above this one if that has a longer sole on the same ground, and otherwise this one."""
        above, ground = int(self.model.body_weldid[self.model.body_parentid[end]]), self.lowest(end)[2]
        if above not in self.shapes or len(self._joints(above)) < 3:
            return end

        def span(body: int) -> float:
            points = self.in_world(body, self.shapes[body])
            down = points[points[:, 2] < ground + 0.015 * length]
            return float(np.linalg.norm(np.ptp(down, axis=0))) if len(down) else 0

        hangs = self.data.xanchor[self._joints(end)[0], 2] - ground > 0.5 * length
        return above if hangs and span(above) > span(end) else end

    def _leg(self, foot: int, others: Sequence[int]) -> Leg:
        shared = {joint for other in others for joint in self._joints(other)}
        leg = Leg(foot, tuple(joint for joint in self._joints(foot) if joint not in shared), 0.0, 0.0)
        if not leg.joints:
            return leg
        reach = self.at(self.references()[0]).in_world(foot, self.tip(leg))[0] - self.hip(leg)
        points_down = -reach[2] > np.linalg.norm(reach[:2])
        sole = self.sole(leg._replace(length=float(np.linalg.norm(reach)))) if points_down else self.tip(leg)
        poses = [*self.references(), *self._around(leg, self.model.qpos0, 1.5)]
        reaches = np.array([self.at(qpos).in_world(foot, sole).mean(axis=0) - self.hip(leg) for qpos in poses])
        return leg._replace(length=float(np.linalg.norm(reaches, axis=1).max()), depth=float(-reaches[:, 2].min()))

    def _can_lift(self, leg: Leg) -> bool:
        """A wheel stays as low however it turns, and a slide above one is a suspension."""
        is_hinge = self.model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE
        if is_hinge[leg.joints[-1]] and not self.model.jnt_limited[leg.joints[-1]]:
            leg = leg._replace(joints=tuple(joint for joint in leg.joints if is_hinge[joint]))
        heights = [self.at(qpos).lowest(leg.foot)[2] for qpos in self._around(leg, self.references()[0], 1.0)]
        return bool(np.ptp(heights) > 0.15 * leg.length)

    def _around(self, leg: Leg, qpos: np.ndarray, reach: float) -> np.ndarray:
        """Returns random poses in which each of the leg's joints is within `reach` of `qpos`, and within its range."""
        joints = list(leg.joints)
        places, poses = self.model.jnt_qposadr[joints], np.tile(qpos, (_SAMPLES, 1))
        moves = np.random.default_rng(0).uniform(-reach, reach, (_SAMPLES, len(joints)))
        poses[:, places] = np.clip(np.clip(qpos[places], *self.ranges[joints].T) + moves, *self.ranges[joints].T)
        return poses


def corners(model: mujoco.MjModel, geom: int) -> tuple[np.ndarray, float]:
    """Returns points in a geom's frame and a radius. The geom is about the convex hull of those balls."""
    size, shape = model.geom_size[geom], pairs.shape_of(model.geom_type[geom])
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    ring = np.c_[np.cos(angles), np.sin(angles), 0 * angles]
    if shape in ("sphere", "capsule"):
        return np.array([[0, 0, 1], [0, 0, -1]]) * size[1] * (shape == "capsule"), size[0]
    if shape == "cylinder":
        return np.concatenate([size[0] * ring + [0, 0, end * size[1]] for end in (1, -1)]), 0
    if shape == "ellipsoid":
        return np.concatenate([np.roll(ring, axis, axis=1) for axis in range(3)]) * size, 0
    if shape == "mesh":
        first, count = model.mesh_vertadr[model.geom_dataid[geom]], model.mesh_vertnum[model.geom_dataid[geom]]
        return np.array(model.mesh_vert[first : first + count], np.float64), 0
    return np.array(list(itertools.product((1, -1), repeat=3))) * size, 0
