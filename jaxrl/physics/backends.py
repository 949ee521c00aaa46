"""Picks and loads a back end."""

import functools
import importlib
from typing import NamedTuple

import jax
import mujoco

from jaxrl.config.errors import ConfigError
from jaxrl.physics.base import Physics, UnsupportedModel

# Imported on use: MJX takes a second to import, and only a kernel that is not yet cached needs it on a CPU.
_CLASSES = {"simd": "SimdPhysics", "mujoco": "MujocoPhysics", "mjx": "MjxPhysics"}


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
def _build(model: mujoco.MjModel, substeps: int, reads: tuple[str, ...], varied: bool, backend: str) -> Physics:
    cls = getattr(importlib.import_module(f"jaxrl.physics.{backend}_backend"), _CLASSES[backend])
    with jax.core.eval_context():  # The first use may come from inside someone's trace.
        return cls(model, substeps, reads, varied=varied)
