"""Defines `check_env`, which plays an env at random and tells its author what is wrong with it."""

import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import ENVS
from jaxrl.config.request import Request
from jaxrl.envs import actions, loading, out_of_space
from jaxrl.envs.base import Env
from jaxrl.envs.interface import check_interface
from jaxrl.envs.mirror import Mirror, declared
from jaxrl.envs.observations import Layout
from jaxrl.envs.wrappers.jax_wrapper import bare
from jaxrl.loop.programs import on
from jaxrl.tools import mirror_check
from jaxrl.trainer import idle, own_classes
from jaxrl.trainer.placement import settle
from jaxrl.trainer.trainer import describe

_ENVS = 8


def check_env(env: Any, steps: int = 1100) -> None:
    """Checks an env's spaces, shapes, types and mirror, and plays eight instances at random for `steps` steps, twice.

    `env` is anything that `Trainer` takes. What is likely a mistake, but may be meant, is given as a warning.

    Raises:
        ConfigError: The env cannot be trained on as it is. The message names each cause.
    """
    given, values = describe(ENVS, env)
    request = Request.read(values)
    made, _ = loading.make_env(request.env, request.env_values, given)
    idle.check_env(request, made, given)
    made, device, _ = settle(made, request)
    layout, (low, high) = Layout.from_space(made.observation_space), actions.bounds(made.action_space)
    own_classes.check_inherited_mirror(bare(made))
    methods = declared(made)
    mirror = methods and Mirror.read(methods, made.observation_space, made.action_space)
    rng, shape = np.random.default_rng(0), (steps, loading.pool_size(made) or _ENVS, *low.shape)
    if low.dtype == np.int32:
        moves = rng.integers(low, high, shape, np.int32, endpoint=True)
    else:
        bounded = np.isfinite(low) & np.isfinite(high)
        within = rng.uniform(np.where(bounded, low, 0), np.where(bounded, high, 0), shape)
        moves = np.where(bounded, within, np.clip(rng.normal(size=shape), low, high)).astype(np.float32)
        if actions.takes_integers(made.action_space):
            moves = np.round(moves).astype(np.int32)
    with on(device), loading.session(made):
        if isinstance(made, Env):
            check_interface(made, new=True)
        # A vector env may fix its seeds when it is made, and may draw for all its instances from one generator.
        is_pool, first = loading.pool_size(made), _play(made, moves)
        again = first if is_pool else _play(made, moves)
        # Only the first instance has the same actions in this, so its results differ only if the others reach it.
        others = np.concatenate([moves[:, :1], moves[::-1, 1:]], axis=1)
        mixed = _play(made, others) if loading.on_host(made) and not is_pool else first
    start, _, episodes = first
    if episodes.nonfinite_start.any() or not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(start)):
        raise ConfigError("the env's reset gives an observation that is not finite")
    if episodes.nonfinite.any():
        step = episodes.nonfinite.any(axis=1).argmax() + 1
        raise ConfigError(
            f"under random actions, the env's step {step} gives an observation or reward that is not finite"
        )
    if not all(jax.tree.leaves(jax.tree.map(np.array_equal, first, again))):
        source = "its key, with no NumPy random numbers or Python state" if isinstance(made, Env) else "self.np_random"
        raise ConfigError(f"the same seed and actions give the env two different results: draw only from {source}")
    strays = out_of_space.describe_strays(made.observation_space, episodes.strays)
    for part, words in strays.items():
        if out_of_space.is_lost(part, episodes.strays[part.name]):
            raise ConfigError(words)
    if not all(jax.tree.leaves(jax.tree.map(lambda a, b: np.array_equal(a[:, 0], b[:, 0]), first[1], mixed[1]))):
        warnings.warn(
            "the actions of one instance of the env change what another gives, so they share some state: keep it in"
            " `self`, not in the class or a global, and draw only from self.np_random",
            stacklevel=2,
        )
    for doubt in _doubts(layout, made.observation_space, *first):
        warnings.warn(doubt, stacklevel=2)
    if mirror and (lopsided := mirror_check.doubt(mirror, moves, first[1].obs, episodes.length > 0)):
        warnings.warn(lopsided, stacklevel=2)


def _play(env: loading.AnyEnv, moves: np.ndarray) -> tuple[Any, Any, Any]:
    """Plays the moves. It traces the env anew, so that what the env takes from Python shows as a difference."""
    envs = loading.batch(env, moves.shape[1], for_evaluation=True)

    def one_step(state: Any, inputs: tuple[jax.Array, Any]) -> tuple[Any, Any]:
        state, *results = envs.step(inputs[0], state, inputs[1])
        return state, results

    state = jax.jit(lambda key: envs.reset(key))(jax.random.key(0))
    results = jax.device_get(jax.lax.scan(one_step, state, (jax.random.split(jax.random.key(1), len(moves)), moves))[1])
    loading.settle(env)
    return jax.device_get(state.obs), *results


def _doubts(layout: Layout, space: Any, start: Any, timesteps: Any, episodes: Any) -> Iterator[str]:
    observed = layout.map(lambda _, first, rest: np.concatenate([first[None], rest]), start, timesteps.obs)
    for part in out_of_space.describe_strays(space, out_of_space.strays(space, observed, np)):
        seen = part.of(observed)
        yield f"{part.name} ranges from {seen.min():g} to {seen.max():g}, and leaves its space {part.of(space)}"
    lengths = episodes.length[episodes.length > 0]
    if not lengths.size:
        yield f"no episode ended in {len(episodes.length)} steps: with no time limit (`truncated`), no return is logged"
    elif lengths.min() == lengths.max() > 1 and np.array_equal(timesteps.terminated, episodes.length > 0):
        yield f"every episode is `terminated` after {lengths[0]} steps: if that is a time limit, it must be `truncated`"
    if all((leaf == leaf[0]).all() for leaf in jax.tree.leaves(start)):
        yield "every episode starts from the same observation, so a policy may learn one sequence of actions by heart"
    if not timesteps.reward.any():
        yield "random actions never earn a reward, so an algorithm may have nothing to learn from"
