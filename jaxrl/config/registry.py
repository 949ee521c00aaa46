"""The short names of envs and algorithms. Classes are named by import path, so a name is checked without JAX."""

import dataclasses
import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxrl.config.errors import ConfigError, unknown


class Entry(NamedTuple):
    path: str
    about: str


@dataclasses.dataclass(frozen=True)
class Registry:
    """The classes of one kind: ours by short name, and users' by `package.module:Class`."""

    kind: str
    base: str
    entries: Mapping[str, Entry]

    def canonical(self, name: Any) -> str:
        """The one spelling of `name`. Imports nothing."""
        if not isinstance(name, str) or "," in name:
            raise ConfigError(f"{self.kind} takes one name, such as {next(iter(self.entries))}, not {name!r}")
        if ":" in name:
            return next((short for short, entry in self.entries.items() if entry.path == name), name)
        if name.lower() not in self.entries:
            raise unknown(self.kind, name, self.entries)
        return name.lower()

    def name_of(self, instance: object) -> str:
        """The name under which a run stores the class of `instance`."""
        cls = self.checked(type(instance), repr(instance))
        return self.canonical(f"{cls.__module__}:{cls.__qualname__}")

    def load(self, name: str) -> type:
        """Imports the class that a canonical name stands for."""
        if name in self.entries:
            return _import(self.entries[name].path)
        try:
            found = _import(name)
        except (ModuleNotFoundError, AttributeError) as error:
            raise ConfigError(f"cannot import {self.kind} {name!r} ({error}): check package.module:Class") from None
        return self.checked(found, repr(name))

    def checked(self, found: Any, shown: str) -> type:
        base = _import(self.base)
        if not (isinstance(found, type) and issubclass(found, base)):
            raise ConfigError(f"{self.kind} must be a name from `jaxrl list` or an {base.__name__}, not {shown}")
        return found


def _import(path: str) -> Any:
    module, _, name = path.partition(":")
    if not all(part.isidentifier() for part in module.split(".")):
        raise ModuleNotFoundError(f"{module!r} is not a module name")
    return getattr(importlib.import_module(module), name)


ENVS = Registry(
    "env",
    "jaxrl.envs.base:Env",
    {
        "hopper": Entry("jaxrl.envs.hopper:Hopper", "Gymnasium's Hopper-v5: hop forward on one leg (MuJoCo)"),
        "cartpole": Entry("jaxrl.envs.cartpole:CartPole", "CartPole-v1, from gymnax: balance a pole with two actions"),
    },
)
ALGORITHMS = Registry(
    "algo",
    "jaxrl.algorithms.base:Algorithm",
    {"ppo": Entry("jaxrl.algorithms.ppo:PPO", "proximal policy optimisation, for continuous and discrete actions")},
)
