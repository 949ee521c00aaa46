"""Turns clips into the table that `Track` looks up: a row for each of its steps, with one clip after the other."""

import dataclasses
import functools
import io
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation, Slerp

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.envs.tasks.legged import contacts, models, motion_checks, motion_files
from jaxrl.envs.tasks.legged.anatomy import Anatomy, Names
from jaxrl.physics.models import Revision, revision

MOST_FRAMES = 200_000
_APART = 0.2
"""Along a limb, the tracked bodies are at least this share of a leg's length apart."""


class Pose(NamedTuple):
    """The reference's base and driven joints. `velocity` is in the world's frame, and `spin` in the base's."""

    height: Any
    orientation: Any
    velocity: Any
    spin: Any
    angles: Any
    rates: Any
    frames_left: Any
    clearance: Any
    """The height of the robot's lowest point."""


class Bodies(NamedTuple):
    """The tracked bodies, in the world's frame. `places` are measured from the point of the floor below the base."""

    places: Any
    orientations: Any
    velocities: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Reference:
    files: dict[str, bytes]
    rates: list[float]
    """Each file's own frames per second."""
    starts: np.ndarray
    """Each clip's first row, and then the number of rows."""
    qpos: np.ndarray
    poses: Pose
    bodies: Bodies
    touching: contacts.Touching

    def packed(self) -> bytes:
        """Returns the files as they were read, in a zip file that `env.motion` takes too."""
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, content in self.files.items():
                archive.writestr(name, content)
        return packed.getvalue()


def usual_bodies(known: Anatomy) -> Names:
    """Returns the base, the end of each limb, the bodies at which limbs part, and enough others to show each bend."""
    model, base, xpos = known.scene.model, known.scene.base, motion_checks.posed(known, known.qpos[None]).xpos[0]
    moving = np.flatnonzero((model.body_rootid == base) & (model.body_jntnum > 0)).tolist()
    nearest: dict[int, int] = {}  # For each body, the first one that is kept on the way down from it.
    for body in moving[::-1]:
        below = [nearest[one] for one in moving if model.body_weldid[model.body_parentid[one]] == body]
        is_kept = len(below) != 1 or np.linalg.norm(xpos[body] - xpos[below[0]]) > _APART * known.leg_length
        nearest[body] = body if is_kept or body == base else below[0]
    return tuple(model.body(body).name for body in sorted(set(nearest.values())))


def of(known: Anatomy, path: Path, fps: float | None, bodies: Names) -> Reference:
    """`fps` is the rate of the files that do not state theirs."""
    files = (path, *sorted(path.glob("*")))
    return _of(known, path, tuple(revision(file) for file in files if file.is_file()), fps, bodies)


@functools.lru_cache(maxsize=4)
def _of(known: Anatomy, path: Path, _: tuple[Revision, ...], fps: float | None, names: Names) -> Reference:
    model, scene, period = known.scene.model, known.scene, models.period(known.scene.model)
    own = [model.body(body).name for body in np.flatnonzero(model.body_rootid == scene.base)]
    for name in sorted(set(names) - set(own)) or [""] * (not names):
        raise unknown("body in env.bodies", name, own)
    files, rates, clips = motion_files.contents(path), [], list[np.ndarray]()
    for name, content in files.items():
        try:
            clip = motion_files.parse(name, content)
            rates.append(rate := clip.fps or fps or motion_files.CSV_FPS * name.lower().endswith(".csv"))
            if not rate:
                raise ConfigError("does not state its rate: add env.fps, its frames per second")
            count = int((len(clip.root) - 1) / rate / period + 1e-3) + 1
            if not 2 <= count <= MOST_FRAMES - sum(map(len, clips)):
                raise ConfigError(
                    f"lasts {(len(clip.root) - 1) / rate:.3g} s: a clip must last a step, and all of them together at"
                    f" most {MOST_FRAMES * period:,.0f} s"
                )
            clips.append(_resampled(known, motion_checks.fitted(known, clip, rate), np.arange(count) * period * rate))
        except ConfigError as error:
            raise ConfigError(f"the clip {name!r} {error}") from None
    if fps and not np.isclose(rates, fps, rtol=1e-3).any():
        raise ConfigError(f"env.fps={fps:g} is for clips that do not state their rate, and these do: remove it")
    tracked = [model.body(name).id for name in names]
    poses, bodies, lowest = zip(*(_rows(known, qpos, tracked, period) for qpos in clips), strict=True)
    return Reference(
        files=files,
        rates=rates,
        starts=np.cumsum([0, *map(len, clips)]),
        qpos=np.concatenate(clips, dtype=np.float32),
        poses=Pose(*(np.concatenate(parts, dtype=np.float32) for parts in zip(*poses, strict=True))),
        bodies=Bodies(*(np.concatenate(parts, dtype=np.float32) for parts in zip(*bodies, strict=True))),
        touching=contacts.of_motion(known, np.concatenate(clips), np.min(lowest, axis=0)),
    )


def _resampled(known: Anatomy, qpos: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Returns the frames at these fractional numbers. No curve overshoots, so no joint leaves its range."""
    first, frames = known.scene.model.jnt_qposadr[known.scene.free_joint] + 3, np.arange(len(qpos))
    moments, turns = np.minimum(moments, frames[-1]), Rotation.from_quat(qpos[:, first : first + 4], scalar_first=True)
    found: np.ndarray = PchipInterpolator(frames, qpos)(moments)
    found[:, first : first + 4] = Slerp(frames, turns)(moments).as_quat(scalar_first=True)
    return found


def _rows(known: Anatomy, qpos: np.ndarray, tracked: list[int], period: float) -> tuple[Pose, Bodies, np.ndarray]:
    """Also returns how low each collider gets."""
    model, frames = known.scene.model, motion_checks.posed(known, qpos)
    base, orientation = frames.xpos[:, known.scene.base], frames.xquat[:, known.scene.base]
    angles = qpos[:, [model.joint(name).qposadr[0] for name in known.settings.joints]]
    turns, places = Rotation.from_quat(orientation, scalar_first=True), frames.xpos[:, tracked]
    spins = (turns[:-1].inv() * turns[1:]).as_rotvec() / period
    velocity, rates, velocities = (np.gradient(values, period, axis=0) for values in (base, angles, places))
    spin, left = (np.r_[spins[:1], spins] + np.r_[spins, spins[-1:]]) / 2, np.arange(len(qpos))[::-1]
    pose = Pose(base[:, 2], orientation, velocity, spin, angles, rates, left, frames.lowest.min(axis=1))
    return pose, Bodies(places - base[:, None] * [1, 1, 0], frames.xquat[:, tracked], velocities), frames.lowest.min(0)
