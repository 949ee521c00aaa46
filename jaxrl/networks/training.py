"""Tells a network that a gradient step is training it, and carries the network's new state back to that step.

A loss returns only a number and metrics, and calls `network.apply(params, obs)` as it would anywhere else. So the step
opens a `Training` around the loss, and a network finds out from it whether its weights are the ones being trained.
"""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxrl.config.errors import ConfigError
from jaxrl.configurable.streams import stream_key

Path = tuple[Any, ...]

_OPEN: contextvars.ContextVar["Training | None"] = contextvars.ContextVar("training", default=None)


def state_of(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a module's collections other than `params`, such as `batch_stats`."""
    return {name: collection for name, collection in variables.items() if name != "params"}


def current() -> "Training | None":
    return _OPEN.get()


class Training:
    """One evaluation of a loss on the pytree `trained`, which holds the variables of any number of networks.

    `state` has the latest value of each array of those networks that is no weight, by its path in `trained`.
    """

    def __init__(self, trained: Any, key: jax.Array | None) -> None:
        self.state: dict[Path, Any] = {}
        self._leaves = dict(jax.tree.leaves_with_path(trained))
        self._paths = {id(leaf): path for path, leaf in self._leaves.items()}
        self._key, self._draws = key, 0
        self._trace = get_opaque_trace_state()
        self._served = False
        self._copied: str | None = None
        self._state_kept: dict[str, bool] = {}

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Surrounds the loss. Raises ConfigError afterwards if a network's mode or state was lost on the way."""
        token = _OPEN.set(self)
        try:
            yield
        finally:
            _OPEN.reset(token)
        if self._copied and not self._served:
            raise ConfigError(
                f"the loss applies {self._copied} only to a copy of its weights, so it never gets train=True: pass on"
                " the very `params` that the loss was given, not through jax.jit, jax.checkpoint or jax.tree.map. A"
                " network without state may instead be given train= and rngs= in the call"
            )
        if lost := [name for name, kept in self._state_kept.items() if not kept]:
            raise ConfigError(
                f"the loss applies {lost[0]} only inside a transformation such as jax.vmap or jax.lax.scan, from which"
                " its new state cannot come out: apply it to the whole batch, or pass train=False"
            )

    def find(self, variables: Mapping[str, Any], name: str, needs_step: bool) -> Path | None:
        """Returns where a network's variables are in the trained pytree, or None if they are other weights.

        If it `needs_step` for its mode or its state, a copy of the trained weights is noted as a possible mistake.
        """
        for path, leaf in jax.tree.leaves_with_path({"params": variables.get("params")}):
            if (whole := self._paths.get(id(leaf))) is not None:
                home, state = whole[: -len(path)], jax.tree.leaves_with_path(state_of(variables))
                if any((*home, *place) not in self._leaves for place, _ in state):
                    raise ConfigError(f"{name} has state: give gradient_step all its variables, not only its params")
                self.state = {(*home, *place): array for place, array in state} | self.state
                self._served = True
                return home
        if needs_step and _size(variables) == _size(list(self._leaves.values())):
            self._copied = name
        return None

    def latest(self, home: Path, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the variables with the state that the loss's earlier calls have left, which takes no gradient."""
        state = jax.tree.map_with_path(lambda place, _: self.state[(*home, *place)], state_of(variables))
        return {**variables, **jax.lax.stop_gradient(state)}

    def keep(self, home: Path, state: Mapping[str, Any], name: str) -> None:
        """Takes a network's new state, unless it was computed inside a transformation that it must not leave."""
        outermost = get_opaque_trace_state() == self._trace
        self._state_kept[name] = outermost or self._state_kept.get(name, False)
        for place, array in jax.tree.leaves_with_path(dict(state)):
            old = self.state.get((*home, *place))
            if old is None or np.shape(old) != np.shape(array):
                raise ConfigError(
                    f"{name} changes the shape of its state{jax.tree_util.keystr(place)} in training: keep it as"
                    " `init` made it, and return what only a loss needs as a further output"
                )
            if outermost:
                self.state[(*home, *place)] = jax.numpy.asarray(array, old.dtype)

    def rngs(self) -> dict[str, jax.Array]:
        """Returns new keys for one call. Flax derives any stream that is not named here from `params`."""
        if self._key is None:
            return {}
        self._draws += 1
        dropout, others = jax.random.split(jax.random.fold_in(stream_key(self._key, "networks"), self._draws))
        return {"dropout": dropout, "params": others}


def _size(tree: Any) -> int:
    return sum(map(np.size, jax.tree.leaves(tree)))
