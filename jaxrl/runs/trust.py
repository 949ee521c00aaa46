"""Keeps a run folder from choosing the code that opening it runs.

A folder names its env, algorithm, network and optimiser by import path, and gives them arguments. Unchecked, one from a
stranger could name a file inside itself, or `os:system`. What the user names again on opening it is not checked.
"""

import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import gymnasium

from jaxrl.algorithms.base import Algorithm
from jaxrl.config import references, sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import literal
from jaxrl.config.registry import ALGORITHMS, Registry, split_adapter
from jaxrl.config.request import PINNED, Request
from jaxrl.envs.base import Env


def check(registry: Registry, stored: Request, run: Path) -> None:
    """Checks the envs or the algorithms that a run names."""
    sections = [stored.values, *stored.values.get(PINNED, ())]
    options = [value for section in sections for key, value in section.items() if key.startswith("env.")]
    for name in sweeps.each(stored.values.get(registry.kind, "")):
        if ":" in name and (cause := _objection(registry, name, options, run)):
            raise _refusal(run, registry.kind, name, cause)


def check_part(key: str, text: str, run: Path) -> None:
    """Checks a network or an optimiser. A network is only ever made from a flax module's class."""
    path, keywords = references.split(key, text)
    cause = _inside(path, run)
    if not cause and key == "algo.optimizer" and not path.startswith("optax:"):
        cause = _function_objection(references.load(key, text)[0], list(keywords.values()), "optimiser")
    if cause:
        raise _refusal(run, key, text, cause)


def _refusal(run: Path, key: str, name: str, cause: str) -> ConfigError:
    return ConfigError(
        f"{str(run)!r} names {key}={name}, {cause}. Opening a run never runs code that it brings:"
        f" if you trust this one, give {key}={name} yourself"
    )


def _objection(registry: Registry, name: str, options: list[Any], run: Path) -> str | None:
    adapter, path = split_adapter(name)
    if (cause := _inside(path, run)) or adapter:
        return cause
    found = registry.load(name)
    if isinstance(found, Env) or (isinstance(found, type) and issubclass(found, Env | gymnasium.Env | Algorithm)):
        return None
    return "which is no algorithm" if registry is ALGORITHMS else _function_objection(found, options, "env")


def _inside(path: str, run: Path) -> str | None:
    modules = {path.partition(":")[0], path.rpartition(":")[0]}
    inside = any(file.is_relative_to(run.resolve()) for module in modules for file in _files(module))
    return "which is inside the run's own folder" if inside else None


def _function_objection(found: Any, options: list[Any], kind: str) -> str | None:
    if str(getattr(found, "__module__", "")).partition(".")[0] in (*sys.stdlib_module_names, "jaxrl"):
        return f"which is no {kind}"
    if _is_installed(found) and any(map(_has_text, options)):  # Text could be a command, or the path of a pickle.
        return "a function of an installed package, with text for it"
    return None


def _files(module: str) -> Iterator[Path]:
    """Where the module and its packages would be imported from, found without importing any."""
    search: Any = [*sys.path, str(Path.cwd())]
    for part in module.split("."):
        if not (search and (spec := PathFinder.find_spec(part, search))):
            return
        yield from [Path(spec.origin).resolve()] if spec.origin else []
        search = list(spec.submodule_search_locations or ())


def _is_installed(function: Any) -> bool:
    file = getattr(inspect.getmodule(function), "__file__", None)
    homes = (sysconfig.get_path("purelib"), *site.getsitepackages(), site.getusersitepackages())
    return file is None or any(Path(file).is_relative_to(home) for home in homes)


def _has_text(value: Any) -> bool:
    value = literal(list(value.values) if isinstance(value, sweeps.Sweep) else value)
    if isinstance(value, list | tuple):
        return any(map(_has_text, value))
    return isinstance(value, str | bytes | dict | set)
