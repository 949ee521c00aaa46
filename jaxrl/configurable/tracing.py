"""Explains what goes wrong when a user's env or algorithm treats a traced array as a Python value."""

import sys
import traceback
from collections.abc import Callable, Collection
from types import FrameType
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
        if isinstance(error, ConfigError) or not _users_frames(error):
            raise
        frame, line = _users_frames(error)[-1]
        where = f"at {frame.f_code.co_filename}, line {line}"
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

    if jax.config.jax_disable_jit or not leaves or recurs(()):  # type: ignore[attr-defined]
        return []
    # Each attempt traces the call again, so the fields that the failing code mentions are tried first.
    mentioned = {name for frame, _ in _users_frames(error) for name in frame.f_code.co_names}
    likely = [name for name in leaves if name in mentioned and recurs([name])]
    return likely or [name for name in leaves if name not in mentioned and recurs([name])]


def _plain(leaf: Any) -> Any:
    """Returns a value of the leaf's shape and type that is not traced."""
    return np.ones(np.shape(leaf), leaf.dtype)[()] if isinstance(leaf, jax.core.Tracer) else leaf


def _signature(error: Exception) -> tuple[Any, ...]:
    return type(error), [(frame.f_code, line) for frame, line in _users_frames(error)[-1:]]


def _users_frames(error: Exception) -> list[tuple[FrameType, int]]:
    """Returns the traceback's frames that are in the user's code, with their line numbers. The innermost is last."""
    return [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES
    ]
