"""Reads a robot's file as it is. It adds only what a file may lack: a URDF's free base, a floor, and names."""

import dataclasses
import functools

import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.envs.mujoco import driven, specs
from jaxrl.physics import models
from jaxrl.physics.models import model_text, pairs

_FREE = mujoco.mjtJoint.mjJNT_FREE


@dataclasses.dataclass(frozen=True, eq=False)
class Scene:
    """Copy the `spec` before a change. `base` and `ground` are numbers of a body and a geom in the `model`."""

    spec: mujoco.MjSpec
    model: mujoco.MjModel
    base: int
    ground: int
    ground_height: float
    added: tuple[str, ...]

    @property
    def free_joint(self) -> int:
        return int(self.model.body_jntadr[self.base])

    @functools.cached_property
    def colliders(self) -> list[int]:
        """The robot's geoms that can touch the ground."""
        touching = {geom for pair in pairs.may_touch(self.model) if self.ground in pair.geoms for geom in pair.geoms}
        return sorted(geom for geom in touching if self.model.body_rootid[self.model.geom_bodyid[geom]] == self.base)


@functools.lru_cache(maxsize=8)
def read(revision: models.Revision) -> Scene:
    path, added = revision.path, []
    if not path.is_file():
        raise ConfigError(
            f"cannot load env.robot={str(path)!r}: {'it is a folder' if path.is_dir() else 'there is no such file'}"
        )
    spec = specs.read_spec(path)
    spec.compiler.fusestatic = False  # Every link keeps its name.
    is_loose = model_text.is_urdf(path) and "world" not in model_text.root_links(path)
    if is_loose and spec.worldbody.bodies and not any(joint.type == _FREE for joint in spec.joints):
        spec.worldbody.first_body().add_freejoint()
        added.append("a free base")
    for kind, parts in (("body", spec.bodies), ("geom", spec.geoms), ("joint", driven.hinges_and_slides(spec))):
        taken = {part.name for part in parts}
        for number, part in enumerate(parts):
            part.name = part.name or f"{kind}{number}" + "_" * (f"{kind}{number}" in taken)
    model = models.compiled(spec)
    base = _base(model, str(path))
    if not (ground := _ground(model, base)):
        floor = specs.add_floor(spec).geom("floor")
        floor.priority = 0  # The feet keep their say in the friction.
        floor.contype = floor.conaffinity = int(np.bitwise_or.reduce(model.geom_contype | model.geom_conaffinity)) or 1
        model = models.compiled(spec)
        ground, added = (model.geom("floor").id, 0.0), [*added, "a floor"]
    if not (scene := Scene(spec, model, base, *ground, tuple(added))).colliders:
        raise ConfigError(
            f"no geom of the robot in {str(path)!r} collides with the ground: give its feet one that does"
        )
    if not model.opt.gravity[2] < -abs(model.opt.gravity[:2]).sum():
        raise ConfigError(f"the task needs gravity along -z, and {str(path)!r} has {model.opt.gravity.tolist()}")
    return scene


def _base(model: mujoco.MjModel, file: str) -> int:
    """Returns the free body that has the most joints below it."""
    bodies = model.jnt_bodyid[model.jnt_type == _FREE]
    sizes = [np.sum(model.body_rootid[model.jnt_bodyid] == body) for body in bodies]
    if max(sizes, default=0) < 2:
        raise ConfigError(
            f"the task needs a robot with a free base and legs, and {file!r} has none: if it is one, give its trunk a"
            " <freejoint/>, or in a URDF remove the link `world`. For an arm or a hand, write a MujocoTask"
        )
    return int(bodies[np.argmax(sizes)])


def _ground(model: mujoco.MjModel, base: int) -> tuple[int, float] | None:
    """Returns the fixed geom that the robot would land on, and its height there."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    roots = model.body_rootid[model.geom_bodyid]
    touched = {geom for pair in pairs.may_touch(model) if base in roots[list(pair.geoms)] for geom in pair.geoms}
    start, down, found = np.append(model.body_pos[base, :2], 100), np.array([0, 0, -1.0]), []
    for geom in sorted(geom for geom in touched if model.body_weldid[model.geom_bodyid[geom]] == 0):
        if (kind := model.geom_type[geom]) == mujoco.mjtGeom.mjGEOM_PLANE and data.geom_xmat[geom, 8] > 0.9999:
            return geom, float(data.geom_xpos[geom, 2])
        if ray := {"hfield": mujoco.mj_rayHfield, "mesh": mujoco.mj_rayMesh}.get(pairs.shape_of(kind)):
            distance = ray(model, data, geom, start, down)
        else:
            distance = mujoco.mju_rayGeom(
                data.geom_xpos[geom], data.geom_xmat[geom], model.geom_size[geom], start, down, kind
            )
        found += [(geom, float(start[2] - distance))] * bool(distance >= 0)
    return max(found, key=lambda one: one[1], default=None)
