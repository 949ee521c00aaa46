"""Gymnasium envs in numbered slots, in this process. Worker processes run this too, so it needs no JAX."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import gymnasium
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.envs.adapters.gymnasium import conversion, infos
from jaxrl.envs.adapters.gymnasium.raw_return import RawReturn
from jaxrl.envs.nonfinite import Limits, Outcome
from jaxrl.envs.observations import Layout

_FIX = "make a new env on each call, as `lambda: gymnasium.make(ID)` does and `lambda: env` does not"


class Aftermath(NamedTuple):
    going: Any
    """The observations to act on next, which are the first of a new episode where one has ended."""
    raw_returns: np.ndarray
    infos: np.ndarray
    """It has each env's `infos.Numbers`."""


class Instances:
    """Each method takes slot numbers and one value for each, and gives arrays with the slot axis first."""

    def __init__(self, make: Callable[[], gymnasium.Env], layout: Layout) -> None:
        self._make, self._layout = make, layout
        self._envs: dict[int, gymnasium.Env] = {}
        self._returns: dict[int, RawReturn] = {}
        self._identities: set[int] = set()
        self._held: dict[int, gymnasium.Env] = {}
        """The other envs that the instances hold, by identity."""
        self._guards: dict[int, contextlib.ExitStack] = {}

    def reset(self, slots: list[int], seeds: np.ndarray) -> Any:
        """Resets the envs in these slots, and returns their observations. The first use of a slot makes its env."""
        for slot in slots:
            if slot not in self._envs:
                self._envs[slot] = self._another()
                self._returns[slot] = RawReturn(self._envs[slot])
        starts = [self._start(slot, int(seed)) for slot, seed in zip(slots, seeds, strict=True)]
        return conversion.stacked(self._layout, starts)

    def step(self, slots: list[int], actions: np.ndarray) -> tuple[Any, ...]:
        """Returns the observations, rewards and both end flags, and the `Aftermath`."""
        layout, steps, totals, found = self._layout, [], [], np.empty(len(slots), object)
        for index, (slot, action) in enumerate(zip(slots, actions, strict=True)):
            steps.append(step := conversion.of_step(layout, self._envs[slot].step(action)))
            totals.append(self._returns[slot].add(step))
            found[index] = infos.numbers(step.info)
        returns = conversion.as_float32(totals)
        observations, rewards, terminations, truncations, _ = zip(*steps, strict=True)
        obs, reward = conversion.stacked(layout, observations), conversion.as_float32(rewards)
        reward[~np.isfinite(returns)] = np.inf  # A wrapper that clips rewards would hide such a step.
        outcome = Outcome(obs, reward, np.array(terminations), np.array(truncations))
        going, ended = obs, np.flatnonzero(self._limits.ends_episode(outcome, np))
        if len(ended):
            going = layout.map(lambda _, leaf: leaf.copy(), obs)
            starts = conversion.stacked(layout, [self._start(slots[index]) for index in ended])
            for part in layout.parts:
                part.of(going)[ended] = part.of(starts)
        return *outcome, Aftermath(going, returns, found)

    def close(self) -> None:
        while self._guards:
            self._guards.popitem()[1].close()
        self._identities, self._held, self._returns = set(), {}, {}
        while self._envs:
            self._envs.popitem()[1].close()

    @functools.cached_property
    def _limits(self) -> Limits:
        return Limits.create(next(iter(self._envs.values())).observation_space)

    def _another(self) -> gymnasium.Env:
        """Returns a new instance. It may share another env with an earlier one, but from then on none may step that."""
        env = self._make()
        if id(env.unwrapped) in self._identities:
            raise ConfigError(
                "the env's function gives the same object more than once, so several instances of a run would step"
                f" one env: {_FIX}"
            )
        self._identities.add(id(env.unwrapped))
        others = {id(held): (name, held) for name, held in _envs_in(env.unwrapped) if held is not env.unwrapped}
        for identity, (name, held) in others.items():
            if identity in self._held and identity not in self._guards:
                self._guards[identity] = _forbid_steps(held, name)
            self._held[identity] = held
        return env

    def _start(self, slot: int, seed: int | None = None) -> conversion.Arrays:
        """Begins an episode. Only an instance's first in a run or an evaluation has a seed."""
        result = self._envs[slot].reset() if seed is None else self._envs[slot].reset(seed=seed)
        arrays = conversion.of_reset(self._layout, result)
        self._returns[slot].restart()
        if seed is not None:
            self._layout.warn_of_undeclared(result[0])
        return arrays


def _envs_in(env: gymnasium.Env) -> Iterator[tuple[str, gymnasium.Env]]:
    """Yields each env, without its wrappers, that an attribute is, or holds in a list, a tuple or a dictionary."""
    for name, value in [item for owner in (*type(env).__mro__, env) for item in vars(owner).items()]:
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
        yield from ((name, item.unwrapped) for item in items if isinstance(item, gymnasium.Env))


def _forbid_steps(env: gymnasium.Env, name: str) -> contextlib.ExitStack:
    """Makes the env's `step` an error, until the stack that this returns is closed."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise ConfigError(
            f"the env's instances hold the same object, another env, as `{name}`, and step it, so their episodes would"
            f" mix: {_FIX}"
        )

    undo, own = contextlib.ExitStack(), vars(env)
    undo.callback(own.update, {"step": own["step"]} if "step" in own else {})
    undo.callback(own.pop, "step")
    own["step"] = refuse
    return undo
