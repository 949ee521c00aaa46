"""Finds the mistakes in an env's shapes and types, which would otherwise show as errors deep in JAX."""

import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import jax

from jaxrl.config.errors import ConfigError
from jaxrl.envs import actions
from jaxrl.envs.base import Env, TimeStep
from jaxrl.envs.observations import Layout


def check_interface(env: Env) -> None:
    """Traces `reset` and `step`, which compiles nothing, and raises ConfigError for all that is wrong with them."""
    layout, key = Layout.from_space(env.observation_space), jax.eval_shape(jax.random.key, 0)
    state, first_obs = _traced(env.reset, "reset", "(state, observation)", key)
    after, timestep = _traced(
        env.step, "step", "(state, jaxrl.TimeStep)", key, state, actions.bounds(env.action_space)[0]
    )
    if not isinstance(timestep, TimeStep):
        raise ConfigError(f"the env's step must return (state, jaxrl.TimeStep), not a {type(timestep).__name__} second")
    problems = [*_obs_problems(layout, first_obs, "reset"), *_obs_problems(layout, timestep.obs, "step")]
    scalars = {"reward": timestep.reward, "terminated": timestep.terminated, "truncated": timestep.truncated}
    for name, value in {**scalars, **{f"metrics[{name!r}]": value for name, value in timestep.metrics.items()}}.items():
        if getattr(value, "shape", None) != ():
            problems.append(f"{name} must be a scalar, not of shape {getattr(value, 'shape', None)}")
    structures: Any = jax.tree.structure(state), jax.tree.structure(after)
    if structures[0] != structures[1]:
        problems.append("reset's state is {} and step's is {}".format(*structures))
    else:
        for (path, old), new in zip(jax.tree.leaves_with_path(state), jax.tree.leaves(after), strict=True):
            if (old.shape, old.dtype) != (new.shape, new.dtype):
                types = f"{old.dtype}{list(old.shape)} from reset and {new.dtype}{list(new.shape)} from step"
                problems.append(f"state{jax.tree_util.keystr(path)} is {types}: give both one shape and type")
    if problems:
        raise ConfigError(f"the env has mistakes: {'; '.join(problems)}")


def _traced(function: Any, name: str, returns: str, *arguments: Any) -> tuple[Any, Any]:
    try:
        result = jax.eval_shape(function, *arguments)
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        ours = getattr(sys.modules[type(function.__self__).__module__], "__file__", None)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == ours]
        where = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        fix = "use jax.numpy and jnp.where in place of NumPy, `if`, `and`, `or`, float() and int()"
        raise ConfigError(f"the env's {name} needs the value of a traced array{where}: {fix}") from error
    if not (isinstance(result, tuple) and len(result) == 2):
        raise ConfigError(f"the env's {name} must return the pair {returns}")
    return result


def _obs_problems(layout: Layout, obs: Any, source: str) -> Iterator[str]:
    for part in layout.parts:
        leaf = obs
        for key in part.path:
            leaf = leaf.get(key) if isinstance(leaf, Mapping) else None
        if getattr(leaf, "shape", None) != part.shape:
            given = f"of shape {leaf.shape}" if hasattr(leaf, "shape") else "that is missing or no array"
            yield f"{source} gives {part.name} {given}, and observation_space has {part.shape}"
