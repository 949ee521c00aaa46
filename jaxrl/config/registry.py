"""Checks the names of envs and algorithms, and imports what they name. Checking a name imports no JAX."""

import dataclasses
import importlib
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from jaxrl.config.errors import ConfigError, unknown

ADAPTERS = {
    "gymnax/ID": "any gymnax env, such as gymnax/Breakout-MinAtar",
    "brax/NAME": "brax's own task on our physics, such as brax/reacher",
    "playground/NAME": "MuJoCo Playground's own task on our physics, such as playground/CheetahRun (extra `robots`)",
    "jumanji/ID": "a task of Jumanji, such as jumanji/Snake-v1 (needs the package jumanji)",
    "pgx/ID": "a game of Pgx for one player, such as pgx/2048 (needs the package pgx)",
    "gymnasium/ID": "any Gymnasium env, stepped on the host; gymnasium/module:ID first imports the module",
    "module:factory": "your own class or function, which gives an env of ours, of these libraries, or a vector env",
}
UNSTORED = ".<object>"
"""A run stores this after the name of an env or an algorithm that was given as an object which cannot be imported."""
_PREFIXES = ("gymnax", "brax", "playground", "jumanji", "pgx", "gymnasium")


class BuiltIn(NamedTuple):
    path: str
    about: str
    gymnasium_id: str = ""  # This is Gymnasium's name for the same task, if it has one.


@dataclasses.dataclass(frozen=True)
class Registry:
    """All the envs, or all the algorithms. Ours have short names, and a user's is named `package.module:name`."""

    kind: str
    entries: Mapping[str, BuiltIn]

    def canonical(self, name: Any) -> str:
        """Checks a name and returns its standard spelling, without importing anything."""
        if not isinstance(name, str) or "," in name:
            raise ConfigError(f"{self.kind} takes one name, such as {next(iter(self.entries))}, not {name!r}")
        prefix, slash, rest = name.partition("/")
        if self.kind == "env" and slash and (prefix.lower() in _PREFIXES or ":" not in name):
            if prefix.lower() == "gym":
                raise ConfigError(f"unknown adapter {prefix!r}: did you mean `gymnasium`?")
            if prefix.lower() not in _PREFIXES:
                hint = unknown("adapter", prefix, _PREFIXES)
                raise ConfigError(f"{hint} (Gymnasium's {name} would be gymnasium/{name})")
            return f"{prefix.lower()}/{rest}"
        if ":" in name:
            return next((short for short, entry in self.entries.items() if entry.path == name), name)
        for short, entry in self.entries.items():
            if name and name.lower() == entry.gymnasium_id.lower():
                both = f"`{short}` (ours, compiled) or `gymnasium/{entry.gymnasium_id}` (stepped on the host)"
                raise ConfigError(f"unknown env {name!r}: did you mean {both}?")
        if name.lower() not in self.entries:
            raise unknown(self.kind, name, self.entries)
        return name.lower()

    def name_of(self, given: Any) -> str:
        """Returns the name under which a run stores a function, a class, or the class of an instance."""
        named = given if hasattr(given, "__qualname__") else type(given)
        return self.canonical(f"{named.__module__}:{named.__qualname__}")

    def stored_name(self, name: str, given: Any, is_instance: bool) -> str:
        """Returns `name`, with `UNSTORED` added if importing it would not give `given`, or that instance's class."""
        if given is None or name in self.entries or "<" in name:
            return name
        # A class that was defined again, as in a notebook, is still the one that its name means.
        found, is_class = already_imported(name), is_instance or isinstance(given, type)
        return name if found is given or (is_class and isinstance(found, type)) else name + UNSTORED

    def load(self, name: str) -> Any:
        """Imports what a short name or an import path stands for."""
        return import_name(self.entries[name].path if name in self.entries else name, f"{self.kind} {name!r}")


def split_adapter(name: str) -> tuple[str | None, str]:
    """Splits a name such as `brax/ant` into its adapter and the rest. A name such as `hopper` has the adapter None."""
    prefix, slash, rest = name.partition("/")
    return (prefix, rest) if slash and prefix in _PREFIXES else (None, name)


def already_imported(path: str) -> Any:
    """Returns what `package.module:name` stands for, or None if that module is not imported or lacks the name."""
    module, _, name = path.partition(":")
    found: Any = sys.modules.get(module)
    for attribute in name.split("."):
        found = getattr(found, attribute, None)
    return found


def import_name(path: str, wanted: str) -> Any:
    """Imports `package.module:name`, where the name may be `Class.attribute`. `wanted` is what errors call it."""
    check_importable(path, wanted)
    module, _, name = path.rpartition(":")
    if "/" in name or "\\" in name:  # A Windows path has a colon of its own.
        raise _no_import_path(wanted)
    found: Any = import_module(module, wanted)
    for index, attribute in enumerate(name.split(".")):
        if index and (not isinstance(found, type) or attribute.startswith("__")):
            raise _no_import_path(wanted)
        if not hasattr(found, attribute):
            hint = unknown("name", attribute, [key for key in vars(found) if not key.startswith("_")])
            raise ConfigError(f"cannot import {wanted}: {hint}")
        found = getattr(found, attribute)
    return found


def check_importable(path: str, wanted: str) -> None:
    """Refuses what a run stored in place of an object that has no import path."""
    module, _, name = path.partition(":")
    if "<" in name or path == "functools:partial":
        raise ConfigError(
            f"{wanted} was given as an object that the run could not store: give it again from Python, or name another"
        )
    if module == "__main__" and not hasattr(sys.modules[module], name.partition(".")[0]):
        raise ConfigError(
            f"{wanted} is from the script that trained the run: give the object itself from Python, or move it into a"
            f" module and name it as module:{name}"
        )


def import_module(module: str, wanted: str, also_here: bool = True) -> ModuleType:
    """Imports a module, and looks in the current folder last. Only a missing package becomes a ConfigError."""
    if module.endswith(".py") or not all(part.isidentifier() for part in module.split(".")):
        raise _no_import_path(wanted)
    try:
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError:
            if str(Path.cwd()) in sys.path or not also_here:
                raise
            sys.path.append(str(Path.cwd()))  # It stays: the module may import more later, and so do worker processes.
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigError(f"cannot import {wanted} ({error}): install it, or run from the folder that has it") from None


def _no_import_path(wanted: str) -> ConfigError:
    return ConfigError(f"cannot import {wanted}: write package.module:name, with dots and without .py")


def _task(path: str, gymnasium_id: str, about: str) -> BuiltIn:
    return BuiltIn(f"jaxrl.envs.tasks.{path}", f"{gymnasium_id}: {about}", gymnasium_id)


def _lab(path: str, about: str) -> BuiltIn:
    return BuiltIn(f"jaxrl.envs.tasks.isaac_lab.{path}", f"after Isaac Lab: {about}")


ENVS = Registry(
    "env",
    {
        "hopper": _task("hopper:Hopper", "Hopper-v5", "hop forward on one leg (MuJoCo)"),
        "halfcheetah": _task("halfcheetah:HalfCheetah", "HalfCheetah-v5", "run in a plane (MuJoCo)"),
        "walker2d": _task("walker2d:Walker2d", "Walker2d-v5", "walk in a plane on two legs (MuJoCo)"),
        "ant": _task("ant:Ant", "Ant-v5", "run on four legs (MuJoCo)"),
        "humanoid": _task("humanoid:Humanoid", "Humanoid-v5", "run on two legs (MuJoCo)"),
        "cartpole": _task("classic:CartPole", "CartPole-v1", "balance a pole, with two actions"),
        "acrobot": _task("classic:Acrobot", "Acrobot-v1", "swing two links up, with three actions"),
        "pendulum": _task("classic:Pendulum", "Pendulum-v1", "swing a pendulum up, with a continuous torque"),
        "mountaincar": _task("classic:MountainCar", "MountainCar-v0", "drive out of a valley, with three actions"),
        "walk": BuiltIn("jaxrl.envs.tasks.legged.walk:Walk", "any legged robot follows commands: add env.robot=FILE"),
        "track": BuiltIn("jaxrl.envs.tasks.legged.track:Track", "it tracks a clip: add env.robot=FILE env.motion=FILE"),
        "go1-flat": BuiltIn("jaxrl.envs.tasks.go1:Go1Flat", "a Unitree Go1 follows velocity commands (extra `robots`)"),
        "go1-rough": BuiltIn("jaxrl.envs.tasks.go1:Go1Rough", "the same, on rough ground (extra `robots`)"),
        "cartpole-force": _lab("cartpole:CartpoleForce", "balance a pole, with a continuous force"),
        "cartpole-camera": _lab("cartpole:CartpoleCamera", "the same, from one 100×100 RGB frame"),
        "humanoid-run": _lab("humanoid:HumanoidRun", "run to a far target, with 21 torques (extra `robots`)"),
        "g1-flat": _lab("g1:G1Flat", "a Unitree G1 follows velocity commands (extra `robots`)"),
        "g1-rough": _lab("g1_rough:G1Rough", "the same, on stairs, boxes, noise and slopes (extra `robots`)"),
        "shadow-cube": _lab("shadow:ShadowCube", "a Shadow hand turns a cube to a goal (extra `robots`)"),
    },
)
ALGORITHMS = Registry(
    "algo",
    {
        "ppo": BuiltIn("jaxrl.algorithms.ppo:PPO", "proximal policy optimisation, for any actions"),
        "sac": BuiltIn("jaxrl.algorithms.sac:SAC", "soft actor-critic, for continuous actions"),
        "td3": BuiltIn("jaxrl.algorithms.td3:TD3", "twin delayed DDPG, for continuous actions"),
        "dqn": BuiltIn("jaxrl.algorithms.dqn:DQN", "deep Q-learning, for discrete actions"),
        "pqn": BuiltIn("jaxrl.algorithms.pqn:PQN", "Q-learning on many envs without replay, for discrete actions"),
        "a2c": BuiltIn("jaxrl.algorithms.a2c:A2C", "advantage actor-critic, for any actions"),
        "distill": BuiltIn("jaxrl.algorithms.distill:Distill", "a student learns to act as algo.teacher=DIR does"),
    },
)
