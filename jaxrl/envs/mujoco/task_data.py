"""The state of a MuJoCo task, and the stand-in for MjData that its methods get."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.physics.base import READABLE, STATE, Derived, PhysicsState, Variation

Notes = dict[str, jax.Array]
"""A task's own state beside the physics, such as a goal or the last action."""

_BY_BODY = "xpos xquat xmat xipos ximat cinert cvel cacc cfrc_int cfrc_ext subtree_com subtree_linvel subtree_angmom"
_BY_DOF = "qvel qacc qfrc_actuator qfrc_bias qfrc_passive qfrc_constraint"
_FIELDS = {
    "body": {name: name for name in _BY_BODY.split()},
    "geom": {"xpos": "geom_xpos", "xmat": "geom_xmat"},
    "site": {"xpos": "site_xpos", "xmat": "site_xmat"},
    "joint": {name: name for name in ("qpos", *_BY_DOF.split(), "xanchor", "xaxis")},
    "actuator": {name: f"actuator_{name}" for name in ("length", "velocity", "force")},
    "sensor": {"data": "sensordata"},
}
"""For each kind of part, its attributes as MuJoCo's Python bindings name them, and the fields of MjData behind them."""


class Names(NamedTuple):
    """Where a model's named parts are in MjData's arrays. It compares by value, as a static part of a state."""

    parts: tuple[tuple[str, tuple[str, ...]], ...]
    """Each kind of part, with the names in the model's order."""
    starts: tuple[tuple[tuple[str, str], tuple[int, ...]], ...]
    """For a kind of part that has several entries in a field: where each part's begin, and where the last one's end."""
    roots: tuple[int, ...]
    """For each body, the one at the top of its tree."""

    def __repr__(self) -> str:
        return "Names(...)"

    def entries(self, kind: str, name: str, field: str) -> Any:
        """Returns the index into `field` of the part with this name."""
        known = dict(self.parts).get(kind, ())
        if not name or name not in known:
            raise unknown(kind, name, filter(None, known))
        number, starts = known.index(name), dict(self.starts).get((kind, field))
        return np.arange(starts[number], starts[number + 1]) if starts else number


@functools.lru_cache(maxsize=32)
def names_in(model: mujoco.MjModel) -> Names:
    counts = model.nbody, model.ngeom, model.nsite, model.njnt, model.nactuator, model.nsensor
    parts = {
        kind: tuple(getattr(model, kind)(number).name for number in range(count))
        for kind, count in zip(_FIELDS, counts, strict=True)
    }
    starts = {("joint", field): (*model.jnt_dofadr, model.nv) for field in _BY_DOF.split()}
    starts |= {("actuator", field): (*model.actuator_outadr, model.nout) for field in _FIELDS["actuator"].values()}
    starts["joint", "qpos"] = (*model.jnt_qposadr, model.nq)
    starts["sensor", "sensordata"] = (*model.sensor_adr, model.nsensordata)
    places = tuple((key, tuple(map(int, values))) for key, values in starts.items())
    return Names(tuple(parts.items()), places, tuple(model.body_rootid.tolist()))


class Part:
    """One named part of a model, or several, whose attributes are its entries of the data."""

    def __init__(self, data: "Data", kind: str, names: str | Sequence[str]) -> None:
        self._data, self._kind, self._names = data, kind, names

    def __getattr__(self, attribute: str) -> jax.Array:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        fields: Mapping[str, str] = _FIELDS[self._kind]
        if attribute not in fields:
            raise AttributeError(f"a {self._kind} has no {attribute!r}: it has {', '.join(fields)}")
        values = getattr(self._data, fields[attribute])
        entries = functools.partial(self._data.names.entries, self._kind, field=fields[attribute])
        each_substep = (slice(None),) * self._data.is_stack
        if isinstance(self._names, str):
            return values[*each_substep, entries(self._names)]
        rows = [entries(name) for name in self._names]
        if len({np.shape(row) for row in rows}) != 1:
            raise ConfigError(f"the {self._kind}s {list(self._names)} are not of one size: read them one at a time")
        return values[*each_substep, np.array(rows)]


class Body(Part):
    """Also has velocities in the world's frame. They need `cvel`, `subtree_com` and `xpos` in the task's `reads`."""

    def __getattr__(self, attribute: str) -> jax.Array:
        if attribute == "linvel":
            return self.velocity_at(self.xpos)
        return self.cvel[..., :3] if attribute == "angvel" else super().__getattr__(attribute)

    def velocity_at(self, points: jax.Array) -> jax.Array:
        """Returns the velocity of the point of each body that is at this place in the world."""
        numbers = np.vectorize(lambda name: self._data.names.entries("body", name, "cvel"))(self._names)
        centres = self._data.subtree_com[..., np.array(self._data.names.roots)[numbers], :]
        return self.cvel[..., 3:] + jnp.cross(self.cvel[..., :3], points - centres)


class Data(struct.PyTreeNode):
    """Stands for MuJoCo's MjData: it has `qpos`, `qvel`, `act`, the fields that the task `reads`, and its `notes`.

    As in MuJoCo, a part is read by its name: `data.body("trunk").xpos`, `data.sensor("gyro").data`. Several names give
    a row for each.
    """

    physics: PhysicsState
    derived: Derived
    notes: Notes
    names: Names = struct.field(pytree_node=False)
    stack: "Data | None" = None
    """What `substeps` gives."""
    is_stack: bool = struct.field(pytree_node=False, default=False)

    @property
    def substeps(self) -> "Data":
        """The data after each physics step of the last env step. Every field has those steps as its first axis."""
        if self.stack is None:
            raise ConfigError(
                "data has no `substeps`: set `reads_substeps = True` in the task. `before` never has them, nor, if"
                " `carries_reads` gives False, the data at the start of an episode: keep what those need in the notes"
            )
        return self.stack

    def with_substeps(self, physics: PhysicsState, derived: Derived) -> "Data":
        return self.replace(stack=Data(physics, derived, {}, self.names, is_stack=True))

    def __getattr__(self, name: str) -> jax.Array:
        if name in STATE:
            return getattr(self.physics, name)
        if name in vars(self).get("derived", ()):
            return self.derived[name]
        raise AttributeError(
            f"data has no {name!r}: name it in the task's `reads`, which takes {', '.join(READABLE)}. If"
            " `carries_reads` gives False, only the data after a step has them"
        )

    def body(self, names: str | Sequence[str]) -> Body:
        return Body(self, "body", names)

    def geom(self, names: str | Sequence[str]) -> Part:
        return Part(self, "geom", names)

    def site(self, names: str | Sequence[str]) -> Part:
        return Part(self, "site", names)

    def joint(self, names: str | Sequence[str]) -> Part:
        return Part(self, "joint", names)

    def actuator(self, names: str | Sequence[str]) -> Part:
        return Part(self, "actuator", names)

    def sensor(self, names: str | Sequence[str]) -> Part:
        return Part(self, "sensor", names)


class Delay(NamedTuple):
    """The actions that are on their way to the robot."""

    waiting: jax.Array
    """The last few actions, with the newest first."""
    steps: jax.Array
    """How late each arrives in this episode."""


class TaskState(struct.PyTreeNode):
    data: Data
    origin: jax.Array
    """Where the root is in the world, along the `centred_axes`."""
    steps: jax.Array
    variation: Variation | None = None
    delay: Delay | None = None
