"""Checks what an algorithm's methods return, as they are traced. A mistake would otherwise show deep in JAX."""

import numbers
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import ConfigError


def items(result: Any, source: str, *names: str) -> tuple[Any, ...]:
    """Returns the result of the method `source`, after checking that it has an item for each of the names."""
    if not (isinstance(result, tuple | list) and len(result) == len(names)):
        raise ConfigError(f"the algorithm's {source} must return ({', '.join(names)})")
    return tuple(result)


def loss(result: Any) -> tuple[jax.Array, dict[str, Any]]:
    value, metrics = items(result, "loss", "loss", "metrics")
    if jnp.shape(value):
        raise ConfigError(f"the algorithm's loss must be one number, not of shape {jnp.shape(value)}: take its mean")
    return value, numeric(metrics)


def numeric(metrics: Any) -> dict[str, Any]:
    """Returns the metrics, after checking that each is a number or an array."""
    if not isinstance(metrics, Mapping):
        raise ConfigError(f"the algorithm's metrics must be a dict, not a {type(metrics).__name__}: give {{}} for none")
    for name, value in metrics.items():
        if not isinstance(value, jax.Array | np.ndarray | np.generic | numbers.Real):
            raise ConfigError(
                f"the algorithm's metric {name!r} is a {type(value).__name__}, and must be one number: give each number"
                " a name of its own in one flat dict"
            )
    return dict(metrics)


def scalars(metrics: Any) -> dict[str, jax.Array]:
    """Returns the metrics as scalars, after checking that each holds one number."""
    for name, value in numeric(metrics).items():
        if jnp.size(value) != 1:
            raise ConfigError(
                f"the algorithm's metric {name!r} has shape {jnp.shape(value)}, and must be a scalar: return its mean,"
                " or each entry under a name of its own"
            )
    return {name: jnp.reshape(value, ()) for name, value in metrics.items()}


def first_state(state: Any) -> Any:
    is_pytree = not jax.tree_util.treedef_is_leaf(jax.tree.structure(state))
    if not is_pytree or not isinstance(getattr(state, "policy", None), Policy):
        raise ConfigError(
            "the algorithm's init must return a flax.struct.PyTreeNode whose `policy` is from make_policy"
        )
    return state


def check_next_state(before: Any, after: Any) -> None:
    """Raises ConfigError if an update changed a shape or a type, which the compiled loop could not carry."""
    old, new = _types(before), _types(after)
    for name in (*old, *new):
        if old.get(name) != new.get(name):
            raise ConfigError(
                f"the algorithm's state{name} is {old.get(name, 'missing')} from init and {new.get(name, 'missing')}"
                " from update: give both one shape and type"
            )


def _types(state: Any) -> dict[str, str]:
    return {
        jax.tree_util.keystr(path): f"{jax.typeof(leaf).dtype}{list(jax.typeof(leaf).shape)}"
        for path, leaf in jax.tree.leaves_with_path(state)
    }
