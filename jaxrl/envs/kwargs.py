"""The rule for an `env.KEY` that no signature names, and that only `**kwargs` takes.

Nothing shows whether a function reads such a key. So the key must show in the env that the function returns, or else
the user vouches for it in `env.from_kwargs`.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from jaxrl import configurable
from jaxrl.config import equality, options
from jaxrl.config.fields import Rule, Setting
from jaxrl.envs.base import Env

NAME = "from_kwargs"
FROM_KWARGS = Setting(tuple[str, ...], (), Rule("the settings that the env reads from its **kwargs"))


def vouched(values: Mapping[str, Any]) -> tuple[str, ...]:
    """Returns the names in `env.from_kwargs`, given all the `env.KEY` settings."""
    return FROM_KWARGS.parse(f"env.{NAME}", options.typed({NAME: values.get(NAME, ())})[NAME])


def has_arrived(env: Env | gymnasium.Env, name: str, value: Any) -> bool:
    """Returns whether an env holds the value under this name.

    A JAX env must have it as a field. A Gymnasium env may have it as an attribute, in its `spec`, or among the
    arguments that `gymnasium.make` has recorded, if its class names that one.
    """
    if isinstance(env, Env):
        is_given = name in configurable.given_settings(env)
        return is_given and equality.same(getattr(env, name), getattr(env.replace(**{name: value}), name))
    held = [env.get_wrapper_attr(name)] if env.has_wrapper_attr(name) else []
    held += [getattr(env.spec, name)] if hasattr(env.spec, name) else []
    if (spec := env.unwrapped.spec) and name in spec.kwargs and name in options.argument_names(type(env.unwrapped)):
        held.append(spec.kwargs[name])
    same = np.array_equal if isinstance(value, int | float | list | tuple) else equality.same
    return any(same(one, value) for one in held)
