"""Finds the mistakes in an env's shapes and types, which would otherwise show as errors deep in JAX."""

from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxrl.config.errors import ConfigError
from jaxrl.configurable.tracing import explained, is_ours, shapes_without_leaks
from jaxrl.envs import actions, placing
from jaxrl.envs.base import Env, TimeStep
from jaxrl.envs.observations import Layout
from jaxrl.envs.wrappers.jax_wrapper import bare


def check_own(env: Any, new: bool = False) -> None:
    """Checks the interface of a user's JAX env, once it has its physics. Ours are spared the time."""
    if isinstance(own := bare(env), Env) and not is_ours(own):
        check_interface(env, new)


def check_interface(env: Env, new: bool = False) -> None:
    """Traces `reset`, `step` and `next_episode`, which compiles nothing, and raises ConfigError for their mistakes.

    A stored policy goes on as it was trained. So only for a `new` one does this refuse entries of an observation that
    its space lacks, and a wrapper that loses a task's curriculum.
    """
    with placing.physics_of(env):
        _check_bare(bare(env), new)
    if new:
        placing.check_curricula(env)


def _check_bare(env: Env, new: bool) -> None:
    layout, key = Layout.from_space(env.observation_space), jax.eval_shape(jax.random.key, 0)
    action = actions.type_of(env.action_space)
    _traced("a space of the env", env, _read_spaces)
    state, first_obs = _pair(env, "reset", "(state, observation)", key)
    after, timestep = _pair(env, "step", "(state, jaxrl.TimeStep)", key, state, action)
    if not isinstance(timestep, TimeStep):
        raise ConfigError(f"the env's step must return (state, jaxrl.TimeStep), not a {type(timestep).__name__} second")
    problems = [*_obs_problems(layout, first_obs, "reset"), *_obs_problems(layout, timestep.obs, "step")]
    scalars = {"reward": timestep.reward, "terminated": timestep.terminated, "truncated": timestep.truncated}
    for name, value in {**scalars, **{f"metrics[{name!r}]": value for name, value in timestep.metrics.items()}}.items():
        if getattr(value, "shape", None) != ():
            problems.append(f"{name} must be a scalar, not of shape {getattr(value, 'shape', None)}: give one number")
    _refuse([*problems, *_state_problems(state, after, "step")])
    # What one trace has left in a cache shows only in the next, so these are second traces of `reset` and `step`.
    later, later_obs = _pair(env, "next_episode", "(state, observation)", key, state)
    _refuse([*_obs_problems(layout, later_obs, "next_episode"), *_state_problems(state, later, "next_episode")])
    _pair(env, "step", "(state, jaxrl.TimeStep)", key, state, action)
    for obs in (first_obs, timestep.obs) if new else ():
        layout.refuse_undeclared(obs)
    layout.warn_of_undeclared(first_obs)


def _refuse(problems: list[str]) -> None:
    if problems:
        raise ConfigError(f"the env has mistakes: {'; '.join(problems)}")


def _state_problems(first: Any, later: Any, source: str) -> Iterator[str]:
    structures: Any = jax.tree.structure(first), jax.tree.structure(later)
    if structures[0] != structures[1]:
        yield f"reset's state is {structures[0]} and {source}'s is {structures[1]}"
        return
    for (path, old), now in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(later), strict=True):
        if (old.shape, old.dtype) != (now.shape, now.dtype):
            types = f"{old.dtype}{list(old.shape)} from reset and {now.dtype}{list(now.shape)} from {source}"
            yield f"state{jax.tree_util.keystr(path)} is {types}: give both one shape and type"


def _traced(what: str, env: Env, call: Callable[..., Any], *arguments: Any) -> Any:
    """Returns the shapes of `call(env, *arguments)`, with the env's float fields traced as they are in a run."""
    return shapes_without_leaks(
        what, lambda env, *rest: explained(what, env, lambda env: call(env, *rest)), env, *arguments
    )


def _read_spaces(env: Env) -> None:
    _ = env.observation_space, env.action_space


def _pair(env: Env, method: str, returns: str, *arguments: Any) -> tuple[Any, Any]:
    result = _traced(f"the env's {method}", env, lambda env, *rest: getattr(env, method)(*rest), *arguments)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise ConfigError(f"the env's {method} must return the pair {returns}")
    return result


def _obs_problems(layout: Layout, obs: Any, source: str) -> Iterator[str]:
    for part in layout.parts:
        try:
            leaf = part.of(obs)
        except (LookupError, TypeError):
            leaf = None
        if (shape := getattr(leaf, "shape", None)) != part.shape:
            given = "that is missing or no array" if shape is None else f"of shape {shape}"
            yield f"{source} gives {part.name} {given}, and observation_space has {part.shape}"
