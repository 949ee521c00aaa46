"""Defines `make_vec`, which gives any env to another trainer as a Gymnasium vector env."""

import functools
from typing import Any

from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from jaxrl.config import sources
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.registry import ENVS
from jaxrl.config.request import Request
from jaxrl.config.sweeps import Sweep
from jaxrl.envs import loading, placing
from jaxrl.envs.adapters.gymnasium.nonfinite_guard import guarded
from jaxrl.envs.adapters.gymnasium.vector_env import JaxVectorEnv
from jaxrl.envs.base import Env
from jaxrl.envs.interface import check_own
from jaxrl.loop.programs import on
from jaxrl.trainer import idle
from jaxrl.trainer.placement import check_physics, settle
from jaxrl.trainer.trainer import describe


def make_vec(
    env: Any, num_envs: int = 1, *, autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP, **settings: Any
) -> VectorEnv:
    """Returns `num_envs` instances of an env as a `gymnasium.vector.VectorEnv`, which takes and gives NumPy arrays.

    Args:
        env: Any env that `Trainer` takes.
        num_envs: How many instances to step together. Our physics is fastest with a thousand or more.
        autoreset_mode: One of Gymnasium's `AutoresetMode`, or `next_step`, `same_step` or `disabled`.
        **settings: `physics`, `device`, and the env's own settings as `KEY` or `env.KEY`.

    Raises:
        ConfigError: A setting is unknown or cannot work, or the env has a mistake.
    """
    mode, (given, values) = _mode(autoreset_mode), describe(ENVS, env)
    if "seed" in settings:
        raise ConfigError("make_vec takes no seed: give it to reset, as in envs.reset(seed=0)")
    named = {key if _is_whole_name(key) else f"env.{key}": value for key, value in settings.items()}
    request = Request.read(values | sources.flatten(named) | {"num_envs": num_envs})
    if swept := [key for key, value in request.values.items() if isinstance(value, Sweep)]:
        raise ConfigError(f"a vector env takes one value of {swept[0]}: make one for each")
    made, _ = loading.make_env(request.env, request.env_values, given)
    idle.check_env(request, made, given)
    check_physics(made, request.env, request.get("physics"))
    if loading.pool_size(made):
        raise ConfigError(f"{request.env} is a vector env already: use it as it is")
    if not isinstance(made, Env):
        if made.host.worker_count or request.get("device") not in ("auto", "cpu"):
            raise ConfigError(
                f"{request.env} is a Gymnasium env, which make_vec steps in this process: remove workers and device, or"
                " use gymnasium.vector.AsyncVectorEnv"
            )
        return SyncVectorEnv(
            [functools.partial(guarded, made.host.make)] * request.get("num_envs"), autoreset_mode=mode
        )
    placed: Any
    placed, device, _ = settle(made, request)
    with on(device):
        check_own(placed)
        placing.check_curricula(placed)
    return JaxVectorEnv(placed, request.get("num_envs"), mode, functools.partial(on, device))


def _is_whole_name(key: str) -> bool:
    return key in ("physics", "device") or key.startswith("env.")


def _mode(given: AutoresetMode | str) -> AutoresetMode:
    for mode in AutoresetMode:
        if given in (mode, mode.value, mode.name.lower()):
            return mode
    raise unknown("autoreset_mode", str(given), [mode.name.lower() for mode in AutoresetMode])
