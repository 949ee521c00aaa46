"""Passes the training mode from a gradient step to a network, and carries the network's new state back.

A loss returns only a number and metrics, and calls `network.apply(params, obs)` as it would anywhere else. So the mode
travels in `params`: each network's variables get the collection `training`, which holds a `Mode` and no arrays. A
network is in training exactly when its variables have that collection.

The collection keeps a loss from mapping over `params` and a stored copy together, and most networks have no use for
it. So a loss starts with plain `params`, and a network that has modes interrupts it to ask for the marked ones.
"""

import contextlib
import contextvars
import dataclasses
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxrl.config.errors import ConfigError
from jaxrl.configurable.streams import stream_key

Path = tuple[Any, ...]
T = TypeVar("T")

_COLLECTION = "training"
_RUNNING: contextvars.ContextVar["Step | None"] = contextvars.ContextVar("gradient_step", default=None)
_UNMARKED = jax.make_user_context(False)
"""Whether a loss is running on plain `params`. JAX's caches know of it, so no earlier trace can hide a network."""


def state_of(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a module's collections other than its weights, such as `batch_stats`."""
    return {name: collection for name, collection in variables.items() if name not in ("params", _COLLECTION)}


def without_mode(variables: Mapping[str, Any]) -> tuple[Mapping[str, Any], "Mode | None"]:
    """Returns the variables as flax takes them, and their mode if they are in training."""
    if _COLLECTION not in variables:
        return variables, None
    return {name: one for name, one in variables.items() if name != _COLLECTION}, variables[_COLLECTION]["mode"]


def ask_for_mode(name: str, variables: Mapping[str, Any], is_needed: bool) -> None:
    """Tells the gradient step that is running, if any, that a network with modes was given variables without one.

    The mode `is_needed` unless the call itself says all that the network has to know.
    """
    if _UNMARKED.value:
        raise _ModesNeeded
    if is_needed and (step := _RUNNING.get()):
        step.modeless |= dict.fromkeys([_size(variables), _size(variables.get("params"))], name)


class _ModesNeeded(Exception):
    """Interrupts a loss, which then starts again with marked variables."""


class Step:
    """One evaluation of a loss on the pytree `trained`, which holds the variables of any number of networks."""

    def __init__(self, trained: Any, key: jax.Array | None) -> None:
        self.trained, self.key, self.draws = trained, key, 0
        self.nodes = dict(jax.tree.leaves_with_path(trained, _is_variables))
        """Each network's variables, and each array outside those, by its path."""
        self.trace = get_opaque_trace_state()
        self.states: dict[Path, Any] = {}
        """The latest state of each network that was applied in training, by the path of its variables."""
        self.modeless: dict[int, str] = {}
        """The names of the networks that were applied without a mode, by the size of their variables."""
        self.is_state_kept: dict[str, bool] = {}

    def evaluate(self, loss: Callable[[Any], T]) -> T:
        """Returns `loss(trained)`. Raises ConfigError if a network's mode or its new state was lost on the way."""
        with contextlib.suppress(_ModesNeeded), _UNMARKED(True):
            return loss(self.trained)

        def marked(home: Path, node: Any) -> Any:
            return type(node)({**node, _COLLECTION: {"mode": Mode(self, home)}}) if _is_variables(node) else node

        token = _RUNNING.set(self)
        try:
            with _UNMARKED(False):
                result = loss(jax.tree.map_with_path(marked, self.trained, is_leaf=_is_variables))
        except ConfigError:
            raise
        except ValueError as error:  # JAX raises that for pytrees that differ.
            error.add_note(
                f"In this loss, `params` has the further entry {_COLLECTION!r}. To map over it together with other"
                ' weights, take ["params"] of each.'
            )
            raise
        finally:
            _RUNNING.reset(token)
        self._check_modes()
        if lost := [name for name, is_kept in self.is_state_kept.items() if not is_kept]:
            raise ConfigError(
                f"the loss applies {lost[0]} only inside a transformation such as jax.jit, jax.vmap or jax.lax.scan,"
                " from which its new state cannot come out: apply it to the whole batch, or pass train=False"
            )
        return result

    def new_state(self) -> OrderedDict[Path, jax.Array]:
        """Returns each array of state that the loss has left, by its path. JAX would try to sort a plain `dict`."""
        return OrderedDict(
            ((*home, *place), array)
            for home, state in self.states.items()
            for place, array in jax.tree.leaves_with_path(state)
        )

    def _check_modes(self) -> None:
        """Refuses a loss that trains as many weights as a network has, and applies that network only without a mode.

        The loss has then taken the variables apart. This only ever refuses, and never chooses a mode.
        """
        sizes = Counter[Path]()
        for path, node in self.nodes.items():
            if _is_variables(node):
                sizes[path] = _size(node["params"])
            else:
                sizes.update({path[:depth]: _size(node) for depth in range(len(path) + 1)})
        for size in set(sizes.values()) - {sizes[home] for home in self.states}:
            if name := self.modeless.get(size):
                raise ConfigError(
                    f"the loss never applies {name} in training, since its variables lack the entry {_COLLECTION!r}:"
                    " give gradient_step all the variables, and pass them on whole, as `params` or as"
                    ' `params | {"params": changed}`. Or pass train=False, if that is meant'
                )


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Mode:
    """Says that `step` trains the variables at the path `home`. It has no leaves, so transformations pass it on."""

    step: Step = dataclasses.field(repr=False)
    home: Path

    def current(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the variables with the state that the loss's earlier calls have left, which takes no gradient."""
        latest = self.step.states.setdefault(self.home, state_of(self.step.nodes[self.home]))
        return {**variables, **jax.lax.stop_gradient(latest if self._is_outermost else state_of(variables))}

    def keep(self, state: Mapping[str, Any], name: str) -> None:
        """Takes a network's new state, unless it was computed inside a transformation, which it must not leave."""
        self.step.is_state_kept[name] = self._is_outermost or self.step.is_state_kept.get(name, False)
        if not self._is_outermost:
            return
        before = self.step.states[self.home]
        old, new = (dict(jax.tree.leaves_with_path(dict(one))) for one in (before, state))
        if changed := [place for place in new if place not in old or np.shape(old[place]) != np.shape(new[place])]:
            raise ConfigError(
                f"{name} changes the shape of its state{jax.tree_util.keystr(changed[0])} in training: keep it as"
                " `init` made it, and return what only a loss needs as a further output"
            )
        self.step.states[self.home] = jax.tree.map_with_path(
            lambda place, array: jnp.asarray(new[place], array.dtype), before
        )

    def rngs(self) -> dict[str, jax.Array]:
        """Returns new keys for one call. Flax derives any stream that is not named here from `params`."""
        if self.step.key is None:
            return {}
        self.step.draws += 1
        dropout, others = jax.random.split(jax.random.fold_in(stream_key(self.step.key, "networks"), self.step.draws))
        return {"dropout": dropout, "params": others}

    @property
    def _is_outermost(self) -> bool:
        return bool(get_opaque_trace_state() == self.step.trace)


def _is_variables(node: Any) -> bool:
    """Returns whether this is what a flax module's `init` gives: collections by name, with its weights in `params`."""
    return isinstance(node, Mapping) and isinstance(node.get("params"), Mapping) and "params" not in node["params"]


def _size(tree: Any) -> int:
    return sum(map(np.size, jax.tree.leaves(tree)))
