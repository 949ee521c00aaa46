"""Defines `Track`, in which any legged robot learns to move as it does in a clip."""

from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.config import kept
from jaxrl.config.errors import ConfigError, counted
from jaxrl.config.fields import internal
from jaxrl.envs.base import TimeStep
from jaxrl.envs.mujoco import ghost
from jaxrl.envs.mujoco import toolkit as tasks
from jaxrl.envs.mujoco.toolkit import Data, Notes, Term, setting
from jaxrl.envs.tasks.legged import models, reference
from jaxrl.envs.tasks.legged.anatomy import Names, Numbers
from jaxrl.envs.tasks.legged.reference import Pose, Reference
from jaxrl.envs.tasks.legged.robot import DOWN, ERRORS, LeggedRobot, weight, worked_out

_BIN, _QUANTILES = 25, 256
"""Failures are counted in bins of this many frames, and starts are drawn from this many quantiles."""
_KEPT_FAILURES, _EVEN_SHARE = 0.95, 0.5
_FROM_THE_START = 0.2
"""This share of the episodes begins at a clip's first frame, as a real robot does. No other episode passes there."""
_LINGERING_STEPS = 4
_HUMAN_LEG = 0.7
"""Lengths and speeds here are for a leg of this length, and are scaled to the robot's."""


class Track(LeggedRobot):
    """Move as in a motion clip, with any legged robot. An action is added to the clip's own angles."""

    motion: str = setting("", "a clip's CSV or npz file, or a folder of them")
    fps: float = setting(  # type: ignore[assignment]
        None, "frames per second of clips that do not say; a CSV has 30", optional=True, above=0
    )
    bodies: Names = worked_out("the bodies that are tracked")
    held: Names = setting((), "the joints that only replay the clip, with no action of their own")
    max_height_error: float = worked_out("how far above or below its place a body ends an episode, in metres", above=0)
    reset_noise_scale: float = setting(0.1, "noise on the first angles of joints and base, in radians", minimum=0)
    max_episode_steps: int = setting(500, "the time limit in training; an evaluation plays whole clips", minimum=1)
    friction_scale: Numbers = (0.3, 1.2)
    push_every: int = 100
    history: int = 0

    position_weight: float = weight(1.5, "the bodies' positions")
    orientation_weight: float = weight(1.0, "the bodies' orientations")
    velocity_weight: float = weight(1.0, "the bodies' velocities")
    base_orientation_weight: float = weight(0.5, "the base's orientation, with its heading")
    base_velocity_weight: float = weight(0.5, "the base's velocity")
    fall_weight: float = weight(50.0, "the cost of losing the clip")

    reference: Reference = internal(None)
    motion_source: str = internal("")
    """What is read: `motion`, or a run folder's copy of it."""

    def __post_init__(self) -> None:
        if self.robot and not self.motion:
            raise ConfigError("the task needs a motion: add env.motion=FILE, a CSV or an npz file, or a folder of them")
        super().__post_init__()
        own = vars(self)
        own["motion_source"], own["motion"] = kept.located(self.motion, "motion", self.motion_source)
        own["reference"] = reference.of(self.anatomy, Path(self.motion_source), self.fps, self.bodies)

    # Where episodes start.

    def first_shared(self) -> dict[str, jax.Array]:
        return self._starts_after(jnp.zeros(-(-self.reference.starts[-1] // _BIN)))

    def next_shared(self, shared: dict[str, jax.Array], steps: TimeStep) -> dict[str, jax.Array]:
        """A failure counts for the bin before its own, since that is where the robot began to lose the clip."""
        frames = steps.metrics["frame"].astype(int).ravel()
        bins = jnp.maximum(frames - _BIN, jnp.asarray(self.reference.starts)[self._clip_of(frames)]) // _BIN
        return self._starts_after((_KEPT_FAILURES * shared["failures"]).at[bins].add(steps.terminated.ravel()))

    def _starts_after(self, failures: jax.Array) -> dict[str, jax.Array]:
        edges = np.minimum(np.arange(len(failures) + 1) * _BIN, self.reference.starts[-1])
        shares = _EVEN_SHARE * np.diff(edges) / edges[-1] + (1 - _EVEN_SHARE) * failures / (failures.sum() + 1)
        below = jnp.append(0, jnp.cumsum(shares))
        quantiles = jnp.interp(np.linspace(0, 1, _QUANTILES + 1) * below[-1], below, edges.astype(np.float32))
        return {"failures": failures, "starts": jnp.stack([quantiles[:-1], jnp.diff(quantiles)], axis=1)}

    def first_notes(self, key: jax.Array, last: Data | None) -> Notes:
        """The robot is at the frame `skipped + frame`. On a real one, nothing is skipped."""
        robot_key, own_key = jax.random.split(key)
        starts = self.reference.starts.astype(np.float32)
        if self.is_scored:
            number = self._number if last is None else self._clip_of(last.notes["skipped"]) + 1
            first = _row(starts, number % self._cases)
        else:
            draws = jax.random.uniform(own_key, (3,))
            low, width = _row(self.shared_state()["starts"], draws[0] * _QUANTILES)
            first = jnp.minimum(jnp.floor(low + width * draws[1]), starts[-1] - 1)
            first -= _row(self.reference.poses.frames_left, first) == 0
            first = jnp.where(draws[2] < _FROM_THE_START, _row(starts[:-1], draws[0] * self._cases), first)
        notes = super().first_notes(robot_key, last) | {"skipped": first, "frame": jnp.zeros(())}
        notes["sent"] = jnp.broadcast_to(_row(self.reference.poses.angles, first), notes["sent"].shape)
        return notes | {
            "heading": jnp.zeros(2),
            "is_leaving": jnp.bool_(False),
            "misses": jnp.zeros((len(self.bodies), 3)),
        }

    def start_from_notes(self, key: jax.Array, notes: Notes) -> tuple[jax.Array, jax.Array]:
        at, model, scene = self._places, self.model, self.anatomy.scene
        pose, (own, theirs) = (
            _row(self.reference.poses, notes["skipped"]),
            models.same_joints(model, scene.model, at.base),
        )
        noise = self.reset_noise_scale * jax.random.uniform(key, (3 + len(at.angles),), minval=-1)
        height = at.ground + pose.height - jnp.minimum(pose.clearance, 0) + 0.1 * self.reset_noise_scale * self._size
        orientation = tasks.compose(pose.orientation, tasks.from_rotation_vector(noise[:3]))
        qpos = jnp.asarray(at.qpos).at[own].set(_row(self.reference.qpos, notes["skipped"])[theirs])
        qpos = qpos.at[at.root : at.root + 7].set(
            jnp.concatenate([jnp.append(at.qpos[at.root : at.root + 2], height), orientation])
        )
        qvel = jnp.zeros(model.nv).at[at.root_dof : at.root_dof + 6].set(jnp.concatenate([pose.velocity, pose.spin]))
        return qpos.at[at.angles].add(noise[3:]), qvel.at[at.dofs].set(pose.rates[self.anatomy.moved])

    # A step.

    def next_notes(self, key: jax.Array, before: Data, action: jax.Array, after: Data) -> Notes:
        """`misses` are from the reference's bodies to the robot's, once that has the robot's x, y and heading."""
        notes, base = super().next_notes(key, before, action, after), self._places.base
        notes["is_leaving"] = jax.random.uniform(key) < 1 / _LINGERING_STEPS
        after = after.replace(notes=after.notes | notes)
        places = after.body(self.bodies).xpos - jnp.append(after.xpos[base, :2], self._places.ground)
        turn = _turn(after.xquat[base], self._pose(after).orientation)
        return notes | {"misses": tasks.to_body(turn, places) - _row(self.reference.bodies.places, _frame(after))}

    def observation_terms(self) -> list[Term]:
        moved, critic = self.anatomy.moved, ("critic",)

        def term(name: str, size: int, read: Any, **others: Any) -> Term:
            return Term(name, size, lambda data: read(data, self._pose(data, 1)), [1] * size, **others)

        def turn(data: Data, pose: Pose) -> jax.Array:
            error = tasks.compose(tasks.inverse(self._orientation(data)), self._headed(data, pose))
            return 2 * error[0] * error[1:] + data.notes["tilt_bias"]

        def angle_errors(data: Data, pose: Pose) -> jax.Array:
            return data.qpos[self._places.angles] + data.notes["joint_bias"] - pose.angles[moved]

        return [
            *super().observation_terms(),
            term("turn", 3, turn, noise=0.05),
            term("angle_errors", len(moved), angle_errors, noise=0.01),
            term("wanted_rates", len(moved), lambda _, pose: pose.rates[moved]),
            term("wanted_velocity", 3, lambda _, pose: tasks.to_body(pose.orientation, pose.velocity)),
            term("wanted_spin", 3, lambda _, pose: pose.spin),
            term("wanted_height", 1, lambda _, pose: pose.height),
            term("height_errors", len(self.bodies), lambda data, _: data.notes["misses"][:, 2], keys=critic),
        ]

    def reward(self, before: Data, action: jax.Array, after: Data) -> dict[str, jax.Array]:
        pose, wanted, bodies = self._pose(after), _row(self.reference.bodies, _frame(after)), after.body(self.bodies)
        orientation, first = self._orientation(after), self._places.root_dof
        turn, squared_speed = _turn(orientation, pose.orientation), self._size

        def nearness(squares: jax.Array, usual: Any) -> jax.Array:
            return jnp.exp(-squares.mean() / usual)

        def squares(vectors: jax.Array) -> jax.Array:
            return jnp.square(vectors).sum(axis=-1)

        base_velocity = tasks.to_body(turn, after.qvel[first : first + 3])
        gains = {
            "position": nearness(squares(after.notes["misses"]), (0.15 * self._size) ** 2),
            "orientation": nearness(_squared_angle(bodies.xquat, tasks.compose(turn, wanted.orientations)), 0.4**2),
            "velocity": nearness(squares(tasks.to_body(turn, bodies.linvel) - wanted.velocities), squared_speed),
            "base_orientation": nearness(_squared_angle(orientation, self._headed(after, pose)), 0.4**2),
            "base_velocity": nearness(squares(base_velocity - pose.velocity), 0.5**2 * squared_speed),
        }
        return self._reward_terms(gains, {"fall": self.terminated(after)}, before, action, after)

    def terminated(self, data: Data) -> jax.Array:
        tilt = jnp.square(self._gravity(data) - tasks.to_body(self._pose(data).orientation, DOWN)).sum()
        return (abs(data.notes["misses"][:, 2]).max() > self.max_height_error) | (tilt > 0.8**2)

    def truncated(self, data: Data) -> jax.Array:
        """In training, an episode lingers at the last frame. If none went on from there, its value could diverge."""
        return jnp.equal(self._pose(data).frames_left, 0) & (data.notes["is_leaving"] | self.is_scored)

    def metrics(self, before: Data, after: Data) -> dict[str, jax.Array]:
        return super().metrics(before, after) | {
            "body_error": jnp.sqrt(jnp.square(after.notes["misses"]).sum(axis=1)).mean(),
            "finished": self.truncated(after) & ~self.terminated(after),
            "frame": _frame(after),
        }

    def controller(self) -> tasks.Controller:
        starts = self.reference.starts
        return tasks.Controller(
            joints=self.joints,
            pose=self.reference.poses.angles[0],
            command_ranges=[(0, 0)] * 3,
            targets=self._targets,
            remember=self._remember,
            zero_notes=(*ERRORS, "skipped"),
            metadata={
                "clip_names": list(self.reference.files),
                "clip_starts": starts[:-1],
                "clip_ends": starts[1:] - 1,
            },
        )

    # What a robot's own computer does.

    def _resting_targets(self, data: Data) -> jax.Array:
        """They lead the clip by as much as the servos' damping would make the joints lag."""
        pose = self._pose(data, 1)
        return pose.angles + pose.rates * np.divide(self.damping, self.stiffness, dtype=np.float32)

    def _remember(self, data: Data, action: jax.Array) -> Notes:
        frame = data.notes["frame"] + jnp.minimum(self._pose(data).frames_left, 1)
        return {"frame": frame, "heading": self._heading(data)[::3], **super()._remember(data, action)}

    def _pose(self, data: Data, ahead: int = 0) -> Pose:
        """Returns the reference now or some steps ahead. It stays at a clip's last frame."""
        frame = _frame(data)
        if ahead:
            frame += jnp.minimum(_row(self.reference.poses.frames_left, frame), ahead)
        return Pose(*_row(self.reference.poses, frame))

    def _heading(self, data: Data) -> jax.Array:
        """Returns the turn about z that the clip is played with: the one with which the robot started."""
        known, now = data.notes["heading"], _turn(self._orientation(data), self._pose(data).orientation)
        return jnp.where(abs(known).sum() > 0, jnp.array([known[0], 0, 0, known[1]]), now)

    def _headed(self, data: Data, pose: Pose) -> jax.Array:
        return tasks.compose(self._heading(data), pose.orientation)

    # What the robot and a run ask for.

    def _clip_of(self, frames: jax.Array) -> jax.Array:
        return jnp.searchsorted(self.reference.starts[1:], frames, side="right")

    @property
    def _size(self) -> float:
        return self.anatomy.leg_length / _HUMAN_LEG

    @property
    def _cases(self) -> int:
        return len(self.reference.files)

    @property
    def _effort(self) -> float:
        seconds = (self.reference.starts[-1] - self._cases) * models.period(self.anatomy.scene.model)
        return float(np.clip(round(seconds / 5, 1), 1, 5))

    @property
    def _simplified(self) -> models.Simplified:
        return models.simplified(self.anatomy, self.reference.touching)

    def _usual(self) -> dict[str, Any]:
        scaled = {"max_height_error": 0.25 * self._size, "push_speed": 0.5 * np.sqrt(self._size)}
        return {name: float(f"{one:.2g}") for name, one in scaled.items()} | {
            "bodies": reference.usual_bodies(self.anatomy)
        }

    def _remarks(self) -> list[str]:
        known, period = self.reference, models.period(self.anatomy.scene.model)
        rates = " or ".join(sorted({f"{rate:.4g}" for rate in known.rates}))
        return [
            f"  bodies=[{','.join(self.bodies)}]",
            f"  max_height_error={self.max_height_error:g} push_speed={self.push_speed:g}",
            f"{counted(self._cases, 'clip')} of {(known.starts[-1] - self._cases) * period:.1f} s, read at {rates} Hz",
        ]

    @property
    def _preset_name(self) -> str:
        return "track-biped" if len(self.feet) == 2 else "track"

    def _kept_files(self) -> dict[str, bytes]:
        return super()._kept_files() | {kept.place_of(self.motion, "motion"): self.reference.packed()}

    def _for_scoring(self) -> Self:
        other = super()._for_scoring()
        vars(other)["max_episode_steps"] = int(np.diff(self.reference.starts).max())
        return other

    def _ghost(self) -> ghost.Ghost:
        """It has the robot's x and y, and the heading with which that started."""
        model, root = self.anatomy.scene.model, self._places.root

        @jax.jit
        def qpos(data: Data, place: jax.Array) -> Any:
            pose, first = self._pose(data), model.jnt_qposadr[self.anatomy.scene.free_joint]
            base = jnp.concatenate([place, (self._places.ground + pose.height)[None], self._headed(data, pose)])
            return _row(self.reference.qpos, _frame(data)).at[first : first + 7].set(base)

        body = model.body(self.anatomy.scene.base).name
        return ghost.Ghost(
            self.make_model(), self.anatomy.spec, body, lambda data, own: qpos(data, own[root : root + 2])
        )


def _frame(data: Data) -> jax.Array:
    return data.notes["skipped"] + data.notes["frame"]


def _row(tables: Any, number: Any) -> Any:
    row = jnp.asarray(number).astype(np.int32)
    return jax.tree.map(lambda table: jnp.take(table, row, axis=0, mode="clip"), tables)


def _turn(orientation: jax.Array, wanted: jax.Array) -> jax.Array:
    """Returns the turn about z that takes `wanted` nearest to `orientation`. Unlike a yaw, it holds at any tilt."""
    twist = tasks.compose(orientation, tasks.inverse(wanted)) * np.array([1, 0, 0, 1], np.float32)
    return twist / jnp.sqrt(jnp.square(twist).sum() + 1e-12)


def _squared_angle(one: jax.Array, other: jax.Array) -> jax.Array:
    """Returns the square of the angle between two orientations, while that is small."""
    return 4 * (1 - jnp.square((one * other).sum(axis=-1)))
