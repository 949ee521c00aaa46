"""What a `Simulator` steps."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.physics.base import READABLE
from jaxrl.physics.models import c_model

TIME_REST = "time_rest"
"""The field that holds what float32 has no digits for in `time`."""


class Field(NamedTuple):
    """The name of one field of a `Data`, with its shape and type in one env."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype


Layout = tuple[Field, ...]


@jax.tree_util.register_pytree_with_keys_class
class Data:
    """The state, inputs and derived fields of one env, named and shaped as in MuJoCo's MjData.

    It is an immutable pytree, which `Simulator.make_data` makes. In a batch, each field has the batch's axes in front.
    """

    _layout: Layout

    def __init__(self, layout: Layout, values: Mapping[str, Any]) -> None:
        vars(self).update(values, _layout=layout)

    def replace(self, **changes: Any) -> "Data":
        """Returns a copy with new values for some fields. Lists and arrays of any numeric type are converted."""
        fields, values = {field.name: field for field in self._layout}, self._values()
        for name, value in changes.items():
            if name not in fields:
                raise self._missing(name)
            # JAX also builds trees of other things, such as the axes to map over.
            values[name] = _converted(fields[name], value) if hasattr(values[name], "shape") else value
        if "time" in changes and TIME_REST not in changes and hasattr(values[TIME_REST], "shape"):
            values[TIME_REST] = jnp.zeros_like(values[TIME_REST])
        return Data(self._layout, values)

    def __getattr__(self, name: str) -> jax.Array:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(str(self._missing(name)))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"data cannot be changed in place: use data = data.replace({name}=...)")

    def __repr__(self) -> str:
        return f"Data({', '.join(f'{name}={value!r}' for name, value in self._values().items())})"

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Layout]:
        return [(jax.tree_util.GetAttrKey(name), value) for name, value in self._values().items()], self._layout

    @classmethod
    def tree_unflatten(cls, layout: Layout, values: Iterable[Any]) -> "Data":
        return cls(layout, {field.name: value for field, value in zip(layout, values, strict=True)})

    def _values(self) -> dict[str, Any]:
        return {field.name: vars(self)[field.name] for field in self._layout}

    def _missing(self, name: str) -> ConfigError:
        if name in READABLE:
            return ConfigError(f"data has no {name!r}: name it in the Simulator's `reads`")
        for variable in c_model.VARIABLE:
            if name == attribute(variable):
                return ConfigError(f"data has no {name!r}: name {variable!r} in the Simulator's `varies`")
        return unknown("field of data", name, [field.name for field in self._layout])


def attribute(name: str) -> str:
    """Returns the name that a field of the model has in `Data`: "opt.gravity" is `opt_gravity`."""
    return name.replace(".", "_")


def one_env(data: object, layout: Layout) -> dict[str, jax.Array]:
    """Returns the fields of `data`. Raises ConfigError unless it is one env with this layout."""
    if not isinstance(data, Data):
        kind = f"{type(data).__module__}.{type(data).__name__}"
        raise ConfigError(f"a Simulator takes the data that its make_data() gives, not a {kind}")
    if data._layout != layout:
        raise ConfigError("this data is from a Simulator with another model, `reads` or `varies`: use make_data()")
    values = {field.name: _converted(field, getattr(data, field.name)) for field in layout}
    for name, shape, _ in layout:
        if values[name].shape != shape:
            raise ConfigError(
                f"data.{name} has the shape {values[name].shape}, and one env's has {shape}: for a batch, use jax.vmap"
            )
    return values


def _converted(field: Field, value: Any) -> jax.Array:
    name, shape, dtype = field
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError, OverflowError):
        array = None
    if array is None or jnp.iscomplexobj(array):
        raise ConfigError(f"data.{name} takes an array of real numbers with the shape {shape}, not {value!r}")
    if array.shape[max(array.ndim - len(shape), 0) :] != shape:
        raise ConfigError(f"data.{name} takes the shape {shape}, after the axes of any batch, not {array.shape}")
    return array.astype(dtype)
