"""Defines what `algo.lr` holds when it is no number."""

import functools
import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.algorithms.schedules import text as texts
from jaxrl.config import expressions, spelling
from jaxrl.config.errors import ConfigError
from jaxrl.configurable.tracing import NEEDS_A_VALUE

if TYPE_CHECKING:
    Rate = Any
else:
    Rate = float  # A field is traced if it is annotated `float`. A type checker must let it take a function too.

_PROBES = np.array([0, *np.geomspace(1, 2**30, 100)], np.int32)


@jax.tree_util.register_static
class Schedule(spelling.HasText):
    """A learning rate as a function of the count of gradient steps, which optax's optimisers take as it is.

    It is a pytree without leaves, so in the field where a number would be traced it is static. Text is imported only
    on first use, after a run folder's settings have been checked.
    """

    def __init__(self, given: str | Callable[[Any], Any]) -> None:
        self._given = given if isinstance(given, str) else texts.written(given) or given
        if not isinstance(given, str):
            _ = self._function  # By its first use, its name could stand for another function.

    @classmethod
    def read(cls, value: Any) -> Self | None:
        """Returns the schedule that a setting's value stands for, or None if the value can only be a number."""
        if isinstance(value, cls):
            return value
        return cls(value) if callable(value) or expressions.is_reference(value) else None

    @functools.cached_property
    def text(self) -> str:
        """What a run stores. If that cannot make the schedule again, a digest of its rates tells it from others."""
        if isinstance(self._given, str):
            return self._given
        rates = " ".join(f"{rate:.4g}" for rate in self._rates(_PROBES))
        path = spelling.reference(self._given).partition("(")[0]
        return f"{path}.<{hashlib.sha256(rates.encode()).hexdigest()[:8]}>"

    def __call__(self, count: Any) -> jax.Array:
        try:
            rate = self._function(count)
        except NEEDS_A_VALUE as error:
            raise ConfigError(
                "algo.lr needs the value of its count, which is traced: use jax.numpy and jnp.where in place of math,"
                " NumPy, `if`, min() and max()"
            ) from error
        if not isinstance(rate, int | float | np.number | np.ndarray | jax.Array) or jnp.shape(rate):
            raise self._refusal(f"it gives a {type(rate).__name__} that is not one number")
        return jnp.asarray(rate, jnp.float32)

    def check(self) -> None:
        """Raises ConfigError unless this can be traced, and starts at a rate that can be learned with."""
        if not 0 <= (first := self._rates(_PROBES[:1])[0]) < np.inf:
            raise ConfigError(f"algo.lr={self} starts at {first:g}: a rate must be finite and at least 0")

    def _rates(self, counts: np.ndarray) -> np.ndarray:
        try:
            with jax.core.eval_context(), jax.enable_x64(False):
                return np.asarray(jax.jit(lambda counts: jax.lax.map(self, counts))(counts))
        except TypeError as error:
            raise self._refusal(str(error).splitlines()[0]) from error

    @functools.cached_property
    def _function(self) -> Callable[[Any], Any]:
        """It is made from the text where there is one, so that a resumed run gets the same function as the first."""
        with jax.core.eval_context():  # The first use may come from inside a trace.
            return texts.read(self._given) if isinstance(self._given, str) else self._given

    def _refusal(self, cause: str) -> ConfigError:
        return ConfigError(
            f"algo.lr takes a number, or a function from the count of gradient steps to the rate such as"
            f" {texts.EXAMPLE}, and {spelling.reference(self._given)} is neither ({cause})"
        )

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self._given) if isinstance(self._given, str) else 0

    def __eq__(self, other: object) -> bool:
        """Compares the functions too, since a name may stand for another one later, as in a notebook."""
        if not isinstance(other, Schedule):
            return False
        return self is other or (hash(self) == hash(other) and texts.same(self._function, other._function))

    def _as_number(self, *_: Any, **__: Any) -> NoReturn:
        raise ConfigError(
            f"algo.lr is the schedule {self}, and the algorithm uses it as a number: give algo.lr a number, or let the"
            " algorithm hand self.lr unchanged to an optax optimiser, or call it with its count of gradient steps"
        )

    __float__ = __array__ = __jax_array__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = _as_number
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = _as_number
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = _as_number
