"""Explains what goes wrong when a user's env or algorithm treats a traced array as a Python value.

All of this only words an error that has happened already. It decides nothing about a program that works.
"""

import inspect
import sys
import traceback
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import jax
import numpy as np

from jaxrl.config.errors import ConfigError

T = TypeVar("T")

NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
_LIBRARIES = {"chex", "flax", "gymnasium", "jax", "jaxlib", "jaxrl", "numpy", "optax", *sys.stdlib_module_names}


def is_ours(part: object) -> bool:
    """Returns whether an env, an algorithm or a network is built in. A user's subclass of one is not."""
    return type(part).__module__.startswith("jaxrl.")


def explained(what: str, owner: Any, call: Callable[[Any], T]) -> T:
    """Returns `call(owner)`, where `owner` is an env or an algorithm whose float fields are being traced.

    Raises:
        ConfigError: The user's code needs the value of a traced array. The message starts with `what`, and gives the
            line, and the fields of `owner` that are the cause.
    """
    try:
        return call(owner)
    except (TypeError, ValueError, IndexError) as error:
        if isinstance(error, ConfigError) or not _users_lines(error):
            raise
        where = f"at {_users_lines(error)[-1]}"
        if fields := _causes(error, owner, call):
            raise ConfigError(
                f"{what} needs the value of the field {' and '.join(f'`{name}`' for name in fields)} {where}, but a"
                " float or array field is traced, so that it can be swept: use jax.numpy and jnp.where in place of"
                " NumPy, `if` and float(). Or use what is not traced: a bool or int field, or a ClassVar for a constant"
            ) from error
        if isinstance(error, NEEDS_A_VALUE):
            raise ConfigError(
                f"{what} needs the value of a traced array {where}: use jax.numpy and jnp.where in place of NumPy,"
                " `if`, `and`, `or`, float() and int()"
            ) from error
        raise


def shapes_without_leaks(what: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns what `jax.eval_shape` does, and refuses a function that uses a traced array from an earlier trace."""
    try:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        for constant in traced.consts:
            if isinstance(constant, jax.core.Tracer):
                # Tracing takes such an array for a constant. Only computing with it makes JAX say where it is from.
                with jax.core.eval_context():
                    jax.lax.broadcast(constant, (1,))
    except jax.errors.UnexpectedTracerError as error:
        origin = "".join(f" {line.strip()}" for line in str(error).splitlines() if "created on line" in line)
        raise ConfigError(
            f"{what} uses a leaked tracer: a JAX array that was made in one call and kept for another, as in a cache,"
            f" an attribute or a global.{origin} Make it with NumPy, or in every call, or keep it in the state"
        ) from error
    return shapes


def _causes(error: Exception, owner: Any, call: Callable[[Any], Any]) -> list[str]:
    """Returns the fields that bring the error back when each alone is traced, if it goes away when none is.

    Reading the line would miss a field that came through a local variable, and would blame `limit` for
    `if loss > self.limit`.
    """
    paths, structure = jax.tree.flatten_with_path(owner)
    leaves = {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in paths}

    def recurs(traced: Collection[str]) -> bool:
        values = [leaf if name in traced else _plain(leaf) for name, leaf in leaves.items()]

        def attempt() -> None:
            call(jax.tree.unflatten(structure, values))

        try:
            jax.eval_shape(attempt)
        except Exception as again:
            return _signature(again) == _signature(error)
        return False

    def among(names: list[str]) -> list[str]:
        """Halves the names, since each attempt traces the call again."""
        if not recurs(names):
            return []
        return names if len(names) == 1 else among(names[: len(names) // 2]) + among(names[len(names) // 2 :])

    if jax.config.jax_disable_jit or not leaves or recurs(()):  # type: ignore[attr-defined]
        return []
    return among(list(leaves))


def _plain(leaf: Any) -> Any:
    """Returns a value of the leaf's shape and type that is not traced."""
    return np.ones(np.shape(leaf), leaf.dtype)[()] if isinstance(leaf, jax.core.Tracer) else leaf


def _signature(error: Exception) -> tuple[Any, ...]:
    return type(error), _users_lines(error)[-1:]


def _users_lines(error: Exception) -> list[str]:
    """Returns the places in the traceback that are in the user's code. The innermost is last."""
    return [
        f"{inspect.getfile(frame)}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES
    ]
