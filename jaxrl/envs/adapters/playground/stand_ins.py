"""What Playground's tasks get in place of MJX's model, its data and its functions."""

import contextlib
import contextvars
import copy
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct

from jaxrl.physics.base import INPUTS, READABLE, STATE

Arrays = dict[str, jax.Array]
Simulate = Callable[[int, Arrays], Arrays]
"""Takes a count of physics steps, which is 0 for `forward`, and fields by name. Returns the fields that change."""

_WRITTEN: contextvars.ContextVar[set[str] | None] = contextvars.ContextVar("written", default=None)


class Model(struct.PyTreeNode):
    """Stands for `mjx.Model`. It has the fields of `source`, except for those that this env has its `own` values of."""

    source: mujoco.MjModel = struct.field(pytree_node=False)
    own: Arrays = struct.field(default_factory=dict)
    simulate: Simulate | None = struct.field(pytree_node=False, default=None)

    impl = types.SimpleNamespace(value="jax")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = self.own[name] if name in self.own else getattr(self.source, name)
        return jnp.asarray(value, jnp.float32) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else value

    def tree_replace(self, values: Mapping[str, Any]) -> "Model":
        return self.replace(own={**self.own, **values})


@jax.tree_util.register_pytree_with_keys_class
class Data:
    """Stands for `mjx.Data`. It has every field that our physics can give, and `dataflow` finds those that are used."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        vars(self).update(fields)

    def replace(self, **values: Any) -> "Data":
        if (written := _WRITTEN.get()) is not None:
            written.update(values)
        return Data(vars(self) | values)

    def tree_flatten_with_keys(self) -> tuple[list[Any], tuple[str, ...]]:
        return [(jax.tree_util.GetAttrKey(name), value) for name, value in vars(self).items()], tuple(vars(self))

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Any) -> "Data":
        return cls(dict(zip(names, values, strict=True)))


@contextlib.contextmanager
def recording_writes() -> Iterator[set[str]]:
    """Collects the names of the data's fields that a task replaces inside the block."""
    written: set[str] = set()
    token = _WRITTEN.set(written)
    try:
        yield written
    finally:
        _WRITTEN.reset(token)


def put_model(model: mujoco.MjModel, **_: Any) -> Model:
    source = copy.copy(model)
    # A task may edit its geoms' masks after compiling. MJX reads only those, and C also their bodies'.
    np.bitwise_or.at(source.body_contype, source.geom_bodyid, source.geom_contype)
    np.bitwise_or.at(source.body_conaffinity, source.geom_bodyid, source.geom_conaffinity)
    # Playground stops the solver after a few iterations. `simd` always solves exactly, and the back ends should agree.
    source.opt.iterations, source.opt.ls_iterations = max(model.opt.iterations, 100), max(model.opt.ls_iterations, 50)
    return Model(source)


def make_data(model: mujoco.MjModel, **_: Any) -> Data:
    """Returns the data as MJX makes it: the reference pose, zeros for all that is derived, and matrices as 3 × 3."""
    data = mujoco.MjData(model)
    fields = {name: np.array(getattr(data, name), np.float32) for name in (*STATE, "ctrl", *INPUTS)}
    for name in READABLE:
        shape = getattr(data, name).shape
        fields[name] = np.zeros((shape[0], 3, 3) if name.endswith("mat") else shape, np.float32)
    return Data(jax.tree.map(jnp.asarray, fields))


def forward(model: Model, data: Data) -> Data:
    return _simulated(model, vars(data), 0)


def step(model: Model, data: Data, action: jax.Array, n_substeps: int = 1) -> Data:
    """Stands for Playground's `mjx_env.step`."""
    return _simulated(model, vars(data) | {"ctrl": action}, n_substeps) if n_substeps else data


def _simulated(model: Model, fields: Arrays, count: int) -> Data:
    assert model.simulate is not None
    changed = model.simulate(count, {name: fields[name] for name in (*STATE, "ctrl", *INPUTS)} | model.own)
    shaped = {name: value.reshape(jnp.shape(fields[name])) for name, value in changed.items()}
    return Data(fields | shaped | {"time": fields["time"] + count * model.source.opt.timestep})


FOR_MJX = {"put_model": put_model, "make_data": make_data, "forward": forward}
