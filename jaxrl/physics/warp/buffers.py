"""Sizes MuJoCo Warp's buffers of contacts and constraints for a model, and counts the steps that outgrow them."""

import collections
import warnings
from typing import Any, NamedTuple

import mujoco
import numpy as np

from jaxrl.physics import models, support, variables
from jaxrl.physics.check import probes, reference
from jaxrl.physics.models import pairs

GROWTH = 8
"""An env that ran out of room is stepped again with this many times as much, in a batch that is as much smaller."""
_HEADROOM, _LEAST = 2, 16
_MOST = 2**16
_KINDS = {
    "contacts": 0b0000_0001_1100,
    "constraint rows": 0b0000_0000_0011,
    "the contacts of one pair": 0b0001_0010_0000,
    "the matches of a sensor": 0b1000_0100_0000,
}
"""The bits of Warp's `OverflowType` that say what ran out of room. The others are about its solver."""
GROWABLE = _KINDS["contacts"] | _KINDS["constraint rows"]
OUT_OF_ROOM = sum(_KINDS.values())
IMPRECISE = 1 << 20
"""Our own flag beside Warp's, for a step that float32 cannot take."""
_OFTEN = 100
"""From this many calls that had to redo envs, the run is told of it."""
_PRIMITIVE_PAIRS = {*support.EXACT_PAIRS, ("plane", "mesh"), ("capsule", "box")}
"""Warp has a collider for each of these pairs. It searches for the contacts of any other, which takes memory."""
_SEARCHES_FOR_EACH_PROCESSOR = 1024


class Room(NamedTuple):
    """What each env has. The envs of one call pool their room for contacts."""

    contacts: int
    rows: int


class Buffers:
    """Each env starts with twice the most that C MuJoCo needs in any probe state."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        usual = Room(*(-(-max(_HEADROOM * needed, 1) // _LEAST) * _LEAST for needed in _most_needed(model)))
        chosen = [variables.count(name, _MOST) for name in (variables.WARP_CONTACTS, variables.WARP_ROWS)]
        self.first = Room(*(given or size for given, size in zip(chosen, usual, strict=True)))
        self.grown = Room(*(max(GROWTH * first, size) for first, size in zip(self.first, usual, strict=True)))
        self.redone: collections.Counter[str] = collections.Counter()
        """The env steps of this process that were taken again, with "more room" and "in C"."""
        self._calls = 0

    def count(self, first: np.ndarray, left: np.ndarray) -> None:
        """Counts a call from each env's flags after its first step, and those that more room did not clear.

        It warns once that has happened often, and again each time that the number gains a digit.
        """
        self.redone.update({"more room": len(first[left == 0].nonzero()[0]), "in C": len(left.nonzero()[0])})
        self._calls += 1
        if self._calls >= _OFTEN and str(self._calls).rstrip("0") == "1":
            warnings.warn(
                f"physics=warp has had to redo envs in {self._calls:,} of its calls, which slows the run:"
                f" {self.redone['more room']:,} env steps with more room, and {self.redone['in C']:,} in C MuJoCo."
                f" {self._advice(int(np.bitwise_or.reduce(first)))}",
                stacklevel=1,
            )

    def scratch_bytes(self, envs: int, device: Any) -> int:
        """Estimates what a step of Warp allocates by itself on one of its devices, beside the data that JAX holds."""
        model, contacts = self._model, envs * self.first.contacts
        dofs = (model.nv // 16 + 1) * 16  # Warp pads its matrices to whole tiles.
        solver = 2 * dofs**2 + 8 * self.first.rows + 8 * dofs + 8 * model.nbody
        matches = 2 * 64 * np.count_nonzero(model.sensor_type == int(mujoco.mjtSensor.mjSENS_CONTACT))
        searches = 0
        if searched := {pair.shapes for pair in pairs.may_touch(model)} - _PRIMITIVE_PAIRS:
            for_each_contact = model.nhfield or not device.is_cuda
            searches = contacts if for_each_contact else min(contacts, _SEARCHES_FOR_EACH_PROCESSOR * device.sm_count)
        # Two shapes that meet with their faces also need room for the corners of those.
        clipped = {shape for shapes in searched if "hfield" not in shapes for shape in shapes}
        corners = max(16 * bool(clipped), model.mesh_polyvertnum.max() if "mesh" in clipped else 0)
        polytope = 100 + 33 * model.opt.ccd_iterations + 36 * corners
        return int(4 * (envs * (solver + matches) + 8 * contacts + searches * polytope))

    def _advice(self, flags: int) -> str:
        contacts, rows = self.first
        if flags & _KINDS["contacts"]:
            return f"Each env has room for {contacts} contacts: set {variables.WARP_CONTACTS}={2 * contacts}"
        if flags & _KINDS["constraint rows"]:
            return f"Each env has room for {rows} constraint rows: set {variables.WARP_ROWS}={2 * rows}"
        if flags & _KINDS["the matches of a sensor"]:
            return 'Give the model <numeric name="contact_sensor_maxmatch" data="N"/> with N above 64'
        if flags & _KINDS["the contacts of one pair"]:
            return "Warp has fixed room for one pair's contacts: give the model a coarser height field or mesh"
        return f"Their friction was below {support.LEAST_FRICTION} or their step was not finite: try device=cpu"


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
