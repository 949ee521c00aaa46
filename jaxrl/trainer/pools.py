"""Refuses the settings that a vector env cannot serve, since it has a fixed number of instances."""

from typing import TYPE_CHECKING

import jax

from jaxrl.config.errors import ConfigError
from jaxrl.envs.adapters.gymnasium.host_env import HostEnv

if TYPE_CHECKING:
    from jaxrl.trainer.plan import Population


def check(population: "Population") -> None:
    env, settings = population.unplaced_env, population.settings
    if not (isinstance(env, HostEnv) and (size := env.host.pool_size)):
        return
    if settings.debug:
        raise ConfigError("debug=true needs two instances of an env, and a vector env has its own number: remove it")
    if settings.num_envs != size:
        raise ConfigError(
            f"num_envs={settings.num_envs} differs from the vector env's {size} instances: remove it, and set the"
            " number where the vector env is made"
        )
    if settings.num_devices > len(population.members) or jax.process_count() > 1:
        raise ConfigError("a vector env cannot be split over devices or processes: use one of each")
    needs = {
        "a sweep or num_seeds": len(population.members) > 1,
        "eval_every or target_return": population.evaluation_interval,
    }
    for what, is_asked in needs.items():
        if is_asked and env.host.is_only_pool:
            raise ConfigError(
                f"{what} needs more than the one vector env that was given: give a function that makes it, such as"
                " `lambda: gymnasium.make_vec(ID, 8)`"
            )
