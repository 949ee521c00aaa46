"""Picks and loads a back end."""

import functools
import importlib
from typing import NamedTuple

import jax
import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.physics.base import Physics, UnsupportedModel

# Imported on use: MJX takes a second to import, and only a kernel that is not yet cached needs it on a CPU.
_CLASSES = {"simd": "SimdPhysics", "mujoco": "MujocoPhysics", "mjx": "MjxPhysics"}
_MOST_CONVEX_PAIRS = 16
"""`simd` works out every pair in every step, where C skips those far apart. With the Shadow hand's 20 the two are about
as fast on AVX2, and the kernel takes minutes to compile."""


class Choice(NamedTuple):
    physics: Physics
    note: str | None
    """Why `auto` passed over the fastest back end, if it did."""


def load(
    model: mujoco.MjModel,
    substeps: int,
    backend: str,
    platform: str | None = None,
    reads: tuple[str, ...] = (),
    varied: bool = False,
) -> Choice:
    """The named back end for a model, or for `auto` the fastest on `platform` that supports it."""
    if backend == "auto":
        fastest = "simd" if (platform or jax.default_backend()) == "cpu" else "mjx"
        if fastest == "simd" and (pairs := _convex_pairs(model)) > _MOST_CONVEX_PAIRS:
            note = (
                f"using `mujoco` physics, because `simd` gains little where {pairs} pairs of geoms have a box or mesh"
            )
            return Choice(_build(model, substeps, reads, varied, "mujoco"), note)
        try:
            return Choice(_build(model, substeps, reads, varied, fastest), None)
        except UnsupportedModel as error:
            note = f"using the slower `mujoco` physics, because `{fastest}` does not support {error}"
            return Choice(_build(model, substeps, reads, varied, "mujoco"), note)
    if backend == "simd" and platform not in (None, "cpu"):
        raise ConfigError(f"physics=simd runs on a CPU, not a {platform.upper()}: use device=cpu or physics=auto")
    try:
        return Choice(_build(model, substeps, reads, varied, backend), None)
    except UnsupportedModel as error:
        raise ConfigError(f"physics={backend} does not support {error}: use physics=mujoco") from None


@functools.cache
def _convex_pairs(model: mujoco.MjModel) -> int:
    """That may touch, leaving out planes."""
    touch = (model.geom_contype & model.geom_conaffinity[:, None]) > 0
    touch[model.pair_geom1, model.pair_geom2] = True
    body, solid = model.body_weldid[model.geom_bodyid], model.geom_type != int(mujoco.mjtGeom.mjGEOM_PLANE)
    convex = np.isin(model.geom_type, [int(mujoco.mjtGeom.mjGEOM_BOX), int(mujoco.mjtGeom.mjGEOM_MESH)])
    pairs = (touch | touch.T) & (body != body[:, None]) & solid & solid[:, None] & (convex | convex[:, None])
    return int(pairs.sum()) // 2


@functools.cache
def _build(model: mujoco.MjModel, substeps: int, reads: tuple[str, ...], varied: bool, backend: str) -> Physics:
    cls = getattr(importlib.import_module(f"jaxrl.physics.{backend}_backend"), _CLASSES[backend])
    with jax.core.eval_context():  # The first use may come from inside someone's trace.
        return cls(model, substeps, reads, varied=varied)
