"""Sizes MuJoCo Warp's buffers of contacts and constraints for a model, and tells when they overflow."""

import collections
import os
import warnings

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.config.errors import counted
from jaxrl.config.fields import Rule, Setting
from jaxrl.physics import models, pairs, probes, reference

CONTACTS, ROWS = "JAXRL_WARP_CONTACTS", "JAXRL_WARP_ROWS"
"""The environment variables that set the room for each env."""
_HEADROOM, _LEAST = 2, 16
_MOST = 2**16
_KINDS = {
    "contacts": 0b0000_0001_1100,
    "constraint rows": 0b0000_0000_0011,
    "the contacts of one pair": 0b0001_0010_0000,
    "the matches of a sensor": 0b1000_0100_0000,
}
"""The bits of Warp's `OverflowType` that say what ran out of room. The others are about its solver."""


class Buffers:
    """Each env gets twice the most that C MuJoCo needs in any probe state. Envs pool their room for contacts."""

    def __init__(self, model: mujoco.MjModel) -> None:
        contacts, rows = _most_needed(model)
        self.contacts, self.rows = _size(CONTACTS, contacts), _size(ROWS, rows)
        self.overflows: collections.Counter[str] = collections.Counter()
        """For each kind of buffer, the env steps in which it has overflowed in this process."""

    def report(self, overflow: jax.Array) -> jax.Array:
        """Returns which envs ran out of room, from Warp's flags. It calls the host only in a step in which one did."""
        found = (overflow[:, None] & np.array(list(_KINDS.values()), np.int32)) != 0
        jax.lax.cond(found.any(), lambda: jax.debug.callback(self._tell, jnp.sum(found, axis=0)), lambda: None)
        return found.any(axis=1)

    def _tell(self, counts: jax.Array) -> None:
        """Warns at the first overflow of a kind, and again each time its count gains a digit."""
        for kind, count in zip(_KINDS, np.asarray(counts).tolist(), strict=True):
            before = self.overflows[kind]
            if count:
                self.overflows[kind] += count
            if count and (not before or len(str(before + count)) > len(str(before))):
                warnings.warn(
                    f"physics=warp has run out of room for {kind} in {counted(before + count, 'env step')} so far."
                    f" Such a step is NaN: a run resets that env and counts it in nonfinite_steps. {self._fix(kind)}",
                    stacklevel=1,
                )

    def _fix(self, kind: str) -> str:
        if kind == "contacts":
            return f"Each env has room for {self.contacts}: set the environment variable {CONTACTS}={2 * self.contacts}"
        if kind == "constraint rows":
            return f"Each env has room for {self.rows}: set the environment variable {ROWS}={2 * self.rows}"
        if kind == "the matches of a sensor":
            return 'Give the model <numeric name="contact_sensor_maxmatch" data="N"/> with N above 64'
        return "That room is fixed in Warp: give the model a coarser height field or mesh, or use physics=mujoco"


def _size(variable: str, needed: int) -> int:
    if text := os.environ.get(variable):
        return int(Setting(int, 0, Rule(minimum=1, maximum=_MOST)).parse(variable, text))
    return -(-max(_HEADROOM * needed, 1) // _LEAST) * _LEAST


def _most_needed(model: mujoco.MjModel) -> tuple[int, int]:
    """Returns the most contacts and constraint rows of any probe state.

    Pairs that are merely near each other take room among the contacts too, so those count if they are more.
    """
    model = reference.converged(model)
    states, data = probes.sample(model).states, mujoco.MjData(model)
    first, second = np.array([pair.geoms for pair in pairs.may_touch(model)], int).reshape(-1, 2).T
    reach = model.geom_rbound + model.geom_margin
    contacts = rows = 0
    with models.quietly():
        for data.qpos in states["qpos"]:
            mujoco.mj_fwdPosition(model, data)
            offset = data.geom_xpos[second] - data.geom_xpos[first]
            above_plane = (offset * data.geom_xmat[first, 2::3]).sum(axis=1)
            is_plane = model.geom_type[first] == int(mujoco.mjtGeom.mjGEOM_PLANE)
            near = np.where(is_plane, above_plane, np.linalg.norm(offset, axis=1)) <= reach[first] + reach[second]
            contacts, rows = max(contacts, data.ncon, int(near.sum())), max(rows, data.nefc)
    return contacts, rows
