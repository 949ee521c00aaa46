"""Reads the left-right mirror that an env declares with `mirror_obs` and `mirror_action`.

The two methods are called once, on random values, to find which entry goes where. Training uses only those tables.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from jaxrl.config.errors import ConfigError
from jaxrl.envs import actions
from jaxrl.envs.adapters.gymnasium.host_env import HostEnv
from jaxrl.envs.observations import Layout, Part
from jaxrl.envs.wrappers.jax_wrapper import Wrapped, bare
from jaxrl.envs.wrappers.stacking import Stacking
from jaxrl.envs.wrappers.wrapping import WrappedOnHost

_METHODS = ("mirror_obs", "mirror_action")
_PROBES = 64
"""Two random entries are all but sure to differ in this many rows, even if each has only two values."""


class Declaration(NamedTuple):
    """An env's two mirror methods. Those of a Gymnasium env are `on_host`, and take NumPy's arrays."""

    obs: Callable[[Any], Any]
    action: Callable[[Any], Any]
    on_host: bool = False


def declared(env: Any) -> Declaration | None:
    """Returns the mirror methods of a JAX env or a Gymnasium env, or None if it has none."""
    if isinstance(env, Wrapped | WrappedOnHost):
        own = declared(env.inner)
        if own and callable(own.obs):
            return own._replace(obs=functools.partial(_of_each_frame, own, env.stacking))
        return own
    env = env.host.example if isinstance(env, HostEnv) else bare(env)
    while isinstance(env, gymnasium.Wrapper) and not any(hasattr(env, name) for name in _METHODS):
        same_spaces = env.observation_space == env.env.observation_space and env.action_space == env.env.action_space
        if not same_spaces or isinstance(env, gymnasium.ObservationWrapper | gymnasium.ActionWrapper):
            return None  # The inner env's mirror need not hold for what this wrapper makes of it.
        env = env.env
    found: list[Any] = [getattr(env, name, None) for name in _METHODS]
    return Declaration(found[0], found[1], isinstance(env, gymnasium.Env)) if any(map(callable, found)) else None


def _of_each_frame(methods: Declaration, stacking: Stacking, stack: Any) -> Any:
    """Returns the mirror image of a stack of observations."""
    xp = np if methods.on_host else jax.numpy
    # The frames share an entry that is not stacked, and a method on the host may change it in place.
    frames = (jax.tree.map(xp.copy, stacking.frame(stack, index)) for index in range(stacking.count))
    return stacking.join([_arrays("mirror_obs", stacking.layout, methods.obs(frame), xp) for frame in frames], xp)


@dataclasses.dataclass(frozen=True)
class Reflection:
    """The mirror of an observation or an action: feature i of the mirror image is `signs[i] * x[sources[i]]`.

    The features are those of each part in turn. A discrete entry has one for each of its values, and any other has one.
    """

    layout: Layout
    sources: tuple[int, ...]
    signs: tuple[int, ...]

    def span(self, part: Part) -> slice:
        """Returns where a part's features are."""
        first = sum(_width(one) for one in self.layout.parts[: self.layout.parts.index(part)])
        return slice(first, first + _width(part))

    def features(self, batch: Any, xp: Any) -> Any:
        """Returns the features [rows, n] of a batch of raw values. `xp` is NumPy or `jax.numpy`."""
        columns = []
        for part in self.layout.parts:
            flat = part.of(batch).reshape(len(part.of(batch)), math.prod(part.shape))
            if part.kind == "discrete":
                entries, values = np.transpose(list(_choices(part)))
                flat = flat[:, entries] == values
            columns.append(flat.astype(np.float32))
        return xp.concatenate(columns, axis=1)

    def __call__(self, batch: Any) -> Any:
        """Returns the mirror image of a batch of raw values, whose arrays are [rows, ...]."""
        mirrored = self.features(batch, jax.numpy)[:, np.array(self.sources, int)] * np.array(self.signs, np.float32)

        def rebuilt(part: Part, leaf: jax.Array) -> jax.Array:
            own = mirrored[:, self.span(part)]
            if part.kind == "discrete":
                entries, values = np.transpose(list(_choices(part)))
                own = own.astype(np.int32) @ np.int32(np.eye(math.prod(part.shape))[entries] * values[:, None])
            return own.reshape(leaf.shape).astype(leaf.dtype)

        return self.layout.map(rebuilt, batch)

    def name(self, feature: int | np.integer, root: str) -> str:
        """Returns a feature's name for a message, such as `obs.joints[3]`."""
        part = next(one for one in self.layout.parts if feature < self.span(one).stop)
        entry, value = int(feature) - self.span(part).start, ""
        if part.kind == "discrete":
            entry, chosen = list(_choices(part))[entry]
            value = f" = {chosen}"
        index = ", ".join(map(str, np.unravel_index(entry, part.shape)))
        return root + part.name.removeprefix("obs") + (f"[{index}]" if part.shape else "") + value


class Mirror(NamedTuple):
    """The tables of an env's mirror."""

    obs: Reflection
    action: Reflection

    @classmethod
    def read(cls, methods: Declaration, observation_space: spaces.Space, action_space: spaces.Space) -> Self:
        """Finds the tables. Raises ConfigError unless each method is a mirror that fits its space."""
        for name, method in zip(_METHODS, methods[:2], strict=True):
            if not callable(method):
                raise ConfigError(f"the env has half a mirror: define {name} too, or set the other one to None")
        low, high = actions.bounds(action_space)
        action = Part((), "vector", low.shape, "float32")
        if low.dtype == np.int32:
            action = Part((), "discrete", low.shape, "int32", tuple(low.ravel().tolist()), tuple(high.ravel().tolist()))
        return cls(
            _probed("obs", methods.obs, methods.on_host, Layout.from_space(observation_space), observation_space),
            _probed("action", methods.action, methods.on_host, Layout((action,)), action_space),
        )


def _probed(root: str, method: Callable[[Any], Any], on_host: bool, layout: Layout, space: Any) -> Reflection:
    """Calls the method on random values, and matches each feature of the results with the one that it came from."""
    rng, discrete = np.random.default_rng(0), [part for part in layout.parts if part.kind == "discrete"]
    rows = max([_PROBES, *(8 * (1 + int(np.max(np.subtract(part.high, part.low)))) for part in discrete)])
    given = layout.map(lambda part: _random(rng, part, part.of(space), rows))
    mirrored = _called(f"mirror_{root}", method, on_host, layout, given, rows)
    known = {}
    for index, (kind, column) in enumerate(_columns(layout, given)):
        known[kind, column.tobytes()], known[kind, (0 - column).tobytes()] = (index, 1), (index, -1)
    unread, found = Reflection(layout, (), ()), []
    for index, (kind, column) in enumerate(_columns(layout, mirrored)):
        if (kind, column.tobytes()) not in known:
            raise ConfigError(
                f"the env's mirror_{root} may only move entries and change their signs, and what it gives for"
                f" {unread.name(index, root)} is no entry of that kind, nor minus one: measure each value from the"
                " middle, so that it needs no offset"
            )
        found.append(known[kind, column.tobytes()])
    reflection = Reflection(layout, tuple(source for source, _ in found), tuple(sign for _, sign in found))
    _check_involution(reflection, root)
    _check_bounds(reflection, root, space)
    return reflection


def _random(rng: np.random.Generator, part: Part, space: Any, rows: int) -> np.ndarray:
    shape = (rows, *part.shape)
    if part.kind == "discrete":  # Every value of every entry comes up several times.
        low, high = np.reshape(part.low, -1), np.reshape(part.high, -1)
        ordered = low + np.arange(rows)[:, None] % (high - low + 1)
        return rng.permuted(ordered, axis=0).reshape(shape).astype(np.int32)
    if isinstance(space, spaces.MultiBinary):
        return rng.integers(0, 2, shape).astype(part.dtype)
    if np.issubdtype(space.dtype, np.integer):
        return rng.integers(1, 100, shape).astype(part.dtype)
    return rng.uniform(-1, 1, shape).astype(part.dtype)


def _called(name: str, method: Callable[[Any], Any], on_host: bool, layout: Layout, given: Any, rows: int) -> Any:
    """Returns what the method gives for each row, after checking that it has every part in its shape."""

    def checked(value: Any) -> Any:
        return _arrays(name, layout, method(value), np if on_host else jax.numpy)

    if on_host:
        results = [checked(layout.map(lambda _, leaf, row=row: leaf[row].copy(), given)) for row in range(rows)]
        return layout.map(lambda _, *leaves: np.stack(leaves), *results)
    try:
        # This may run while a program is traced, and must give numbers even so.
        with jax.core.eval_context(), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
            return jax.device_get(jax.jit(jax.vmap(checked))(given))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError, jax.errors.UnexpectedTracerError) as error:
        raise ConfigError(
            f"the env's {name} cannot be traced on its own: write it with jax.numpy, and read no float field in it"
            f" ({str(error).splitlines()[0]})"
        ) from error


def _arrays(name: str, layout: Layout, result: Any, xp: Any) -> Any:
    """Returns what the method `name` gave as arrays, and refuses a result that lacks a part or has another shape."""

    def array(part: Part) -> Any:
        label = name.removeprefix("mirror_") + part.name.removeprefix("obs")
        try:
            leaf = xp.asarray(part.of(result))
        except (LookupError, TypeError, ValueError):
            raise ConfigError(f"the env's {name} gives no {label}: return all that it is given, mirrored") from None
        if leaf.shape != part.shape:
            raise ConfigError(
                f"the env's {name} gives {label} of shape {leaf.shape}, and its space has {part.shape}: mirror all of"
                " it, or write `mirror_obs = mirror_action = None` for no mirror"
            )
        return leaf

    return layout.map(array)


def _columns(layout: Layout, batch: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each feature's kind and its values. For a discrete one those are the rows, from 1, in which it is on."""
    for part in layout.parts:
        flat = part.of(batch).reshape(len(part.of(batch)), math.prod(part.shape))
        if part.kind == "discrete":
            yield from ((part.kind, 1 + np.flatnonzero(flat[:, entry] == value)) for entry, value in _choices(part))
        else:
            yield from ((part.kind, column) for column in flat.T.astype(np.float32) + 0)  # Adding 0 turns −0 into 0.


def _check_involution(reflection: Reflection, root: str) -> None:
    sources, signs = np.array(reflection.sources, int), np.array(reflection.signs, int)
    for index in np.flatnonzero((sources[sources] != np.arange(len(sources))) | (signs != signs[sources])):
        minus = "-" if signs[index] != signs[sources[index]] else ""
        raise ConfigError(
            f"the env's mirror_{root} is no mirror, since applying it twice puts"
            f" {minus}{reflection.name(sources[sources[index]], root)} in place of {reflection.name(index, root)}: swap"
            " entries in pairs, and give both of a pair the same sign"
        )


def _check_bounds(reflection: Reflection, root: str, space: Any) -> None:
    sources, signs = np.array(reflection.sources, int), np.array(reflection.signs, int)
    own = np.zeros((2, len(sources)))
    own[1] = 1
    for part in reflection.layout.parts:
        if part.kind != "discrete" and isinstance(box := part.of(space), spaces.Box):
            own[:, reflection.span(part)] = box.low.ravel(), box.high.ravel()
    own = np.where(np.abs(own) < actions.NO_BOUND, own, np.copysign(np.inf, own))
    mirrored = np.sort(own[:, sources] * signs, axis=0) + 0
    for index in np.flatnonzero(~np.isclose(own, mirrored, rtol=1e-3, atol=1e-6).all(axis=0)):
        raise ConfigError(
            f"the env's mirror_{root} does not fit its space: {reflection.name(index, root)} goes from"
            f" {own[0, index]:g} to {own[1, index]:g}, and its mirror image from {mirrored[0, index]:g} to"
            f" {mirrored[1, index]:g}: correct the sign or the bounds"
        )


def _choices(part: Part) -> Iterator[tuple[int, int]]:
    """Yields the entry and the value that each feature of a discrete part stands for."""
    for entry, (low, high) in enumerate(zip(np.ravel(part.low), np.ravel(part.high), strict=True)):
        yield from zip(itertools.repeat(entry), range(low, high + 1))


def _width(part: Part) -> int:
    return int(np.sum(np.subtract(part.high, part.low) + 1)) if part.kind == "discrete" else math.prod(part.shape)
