"""The robots' models: read from the packages that ship them, and changed for the tasks."""

import functools
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from jaxrl.envs.mujoco.toolkit import Terrain, read_spec

SOLE = np.array([[x, y, -0.017] for x in (-0.05, 0.13) for y in (-0.03, 0.03)], np.float32)
SOLE_RADIUS = 0.02
"""Spheres stand for the corners of G1's box of a foot, since in `mjx` only they meet a height field as in C."""
SIDES = ("left", "right")


@functools.cache
def humanoid(path: Path) -> mujoco.MjModel:
    """Returns dm_control's humanoid, in which every part can touch the floor, and each leg the other leg."""
    spec = _read(path, 1 / 120)
    for geom in spec.geoms:
        leg = [side for side in SIDES for part in ("thigh", "shin", "foot") if geom.parent.name == f"{side}_{part}"]
        bits = {"left": (3, 0), "right": (1, 2)}[leg[0]] if leg else (1, 0)
        geom.contype, geom.conaffinity = (0, 1) if geom.name == "floor" else bits
    return spec.compile()


@functools.cache
def g1(path: Path, terrain_seed: int | None = None) -> mujoco.MjModel:
    """Returns G1, with contacts only under its feet. The package lacks the meshes, so rods show the links."""
    spec = _read(path, 0.005)
    for part in [*spec.pairs, *(geom for geom in spec.geoms if geom.name != "floor"), *spec.meshes, *spec.lights]:
        spec.delete(part)
    capsule, sphere = mujoco.mjtGeom.mjGEOM_CAPSULE, mujoco.mjtGeom.mjGEOM_SPHERE
    look = {"contype": 0, "conaffinity": 0, "rgba": [0.45, 0.5, 0.6, 1]}
    for body in spec.bodies[2:]:
        if np.linalg.norm(body.pos) > 0.02:
            body.parent.add_geom(type=capsule, size=[0.035, 0, 0], fromto=[0, 0, 0, *body.pos], **look)
    spec.body("torso_link").add_geom(type=capsule, size=[0.09, 0, 0], fromto=[0, 0, 0.1, 0, 0, 0.22], **look)
    spec.body("torso_link").add_geom(type=sphere, size=[0.07, 0, 0], pos=[0, 0, 0.4], **look)
    for side in SIDES:
        foot = spec.body(f"{side}_ankle_roll_link")
        foot.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.09, 0.04, 0.02], pos=SOLE.mean(axis=0), **look)
        for index, corner in enumerate(SOLE):
            sole = foot.add_geom(name=f"{side}_sole{index}", type=sphere, size=[SOLE_RADIUS, 0, 0], pos=corner, **look)
            spec.add_pair(geomname1="floor", geomname2=sole.name, condim=3, friction=[0.6, 0.6, 0, 0, 0])
    if terrain_seed is None:
        spec.texture("groundplane").rgb2, spec.material("groundplane").texrepeat = [0.1] * 3, [2, 2]
        return spec.compile()
    return Terrain(terrain_seed).replace_floor(spec).compile()


@functools.cache
def shadow_hand(path: Path) -> mujoco.MjModel:
    """Returns the hand with a cube that falls freely past the forearm, and a second cube that shows the goal."""
    spec = _read(path, 1 / 120)
    for part in (spec.geom("floor0"), spec.joint("target:joint")):
        spec.delete(part)
    for geom in spec.geoms:
        geom.margin = 0  # MJX refuses one between boxes.
        if geom.type == mujoco.mjtGeom.mjGEOM_MESH or geom.name.startswith("robot0:V_"):
            geom.contype = geom.conaffinity = 0
    spec.joint("object:joint").damping[:] = 0
    spec.body("target").mocap, spec.body("target").pos = True, [1, 0.87, 0.33]
    spec.visual.global_.azimuth = 130
    return spec.compile()


def ids(model: mujoco.MjModel, kind: str, *words: str) -> np.ndarray:
    """Returns the numbers of the bodies or actuators whose names hold any of the words."""
    count = {"body": model.nbody, "actuator": model.nu}[kind]
    return np.flatnonzero([any(word in getattr(model, kind)(i).name for word in words) for i in range(count)])


def _read(path: Path, timestep: float) -> Any:
    """Reads a model without its sensors, and gives it implicit damping and enough iterations to converge."""
    spec = read_spec(path)
    for part in [*spec.sensors, *spec.numerics]:
        spec.delete(part)
    spec.option.timestep, spec.option.iterations, spec.option.ls_iterations = timestep, 20, 20
    spec.option.disableflags = 0
    return spec
