"""Completes the distribution that a policy's network returns, with what only the env's spaces can tell."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from jaxrl.networks.distributions import Gaussian
from jaxrl.networks.managed import ManagedNetwork
from jaxrl.networks.memory import is_recurrent

MASK = "action_mask"
"""The entry of a dictionary observation that says which actions are allowed."""


@dataclasses.dataclass(frozen=True)
class PolicyNetwork(ManagedNetwork):
    """Applies the observation's mask to the distribution if it is `masked`, and gives a `Gaussian` its `action_ndim`.

    Doing that here lets every loss, and every way of acting, see the same distribution.
    """

    masked: bool = False
    action_ndim: int | None = None

    def _call(self, variables: Mapping[str, Any], *inputs: Any, **options: Any) -> Any:
        result = super()._call(variables, *inputs, **options)
        if options.get("method") not in (None, "__call__"):
            return result
        with_state = options.get("mutable", False) is not False or bool(options.get("capture_intermediates"))
        obs = inputs[0] if inputs else options["obs"]
        return self._completed(result, obs, depth=1 + with_state + is_recurrent(self.module))

    def _completed(self, result: Any, obs: Any, depth: int) -> Any:
        """Returns the result with its distribution completed. That is the first item of `depth` nested tuples."""
        if depth and isinstance(result, tuple) and result:
            items = (self._completed(result[0], obs, depth - 1), *result[1:])
            return result._make(items) if hasattr(result, "_make") else items
        if self.masked and hasattr(result, "with_mask"):
            return result.with_mask(obs[MASK] != 0)
        if isinstance(result, Gaussian) and result.action_ndim is None:
            return result.replace(action_ndim=self.action_ndim)
        return result


def distribution_of(module: Any, variables: Mapping[str, Any], inputs: list[Any]) -> Any:
    """Returns the distribution that a module gives, or None. Its arrays are good only for their shapes."""
    found = []

    def trace() -> None:
        result = ManagedNetwork(module).apply(variables, *inputs, rngs={"params": jax.random.key(0)})
        for _ in range(1 + is_recurrent(module)):
            result = result[0] if isinstance(result, tuple) and result else None
        found.append(result)

    jax.eval_shape(trace)
    return found[0]
