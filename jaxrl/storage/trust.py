"""Keeps a run folder from choosing the code that opening it runs.

A folder names code by import path, and gives it arguments. Unchecked, one from a stranger could name a file inside
itself, or `os:system`. `check` is given a member's final settings just before they are turned into objects, so it does
not matter which file or section a setting came from. What the user gives again on opening the run is not checked.
Each `_objection` function returns the words that say why something is refused, or None if it is allowed.
"""

import enum
import functools
import inspect
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import flax.linen as nn
import gymnasium
import numpy as np

from jaxrl.algorithms.base import Algorithm
from jaxrl.algorithms.schedules import text as schedule_text
from jaxrl.config import expressions, paths, references, sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import literal
from jaxrl.config.registry import check_importable, import_module, import_name, split_adapter
from jaxrl.config.request import Request
from jaxrl.envs.base import Env
from jaxrl.upgrades.settings import ACTUATORS

_NUMERICAL = ("jax", "jaxlib", "flax", "optax", "math")
"""The packages whose functions a setting may hold."""
_CODE_FILES = (".py", ".pyc", ".so", ".dll", ".dylib", ".sh", ".pkl", ".pickle", ".joblib", ".pt", ".pth")


class Untrusted(ConfigError):
    """A run names code that only the user may choose."""


def check(request: Request, keys: Iterable[str] | None = None) -> None:
    """Checks the settings that came from a run: all that belong to the env and the algorithm, or only `keys`."""
    for origin in request.origins:
        stored = {key: value for key, value in request.values.items() if key not in origin.given}
        options = {key: value for key, value in stored.items() if key.startswith("env.") and key != ACTUATORS}
        for key in sorted(stored.keys() if keys is None else stored.keys() & keys):
            if key.partition(".")[0] in ("env", "algo"):
                for value in sweeps.each(stored[key]):
                    check_setting(key, value, origin.path, options)


def check_setting(
    key: str, value: Any, run: Path, options: Mapping[str, Any] | None = None, *, trusted: frozenset[str] = frozenset()
) -> None:
    """Checks one stored value. `options` are the stored `env.KEY` settings, which an env's function is called with."""
    value = value.text if isinstance(value, references.Spelt) else value
    if key == "algo.lr" and schedule_text.names_code(value):
        cause = next(filter(None, (_schedule_objection(text, run) for text in schedule_text.within(value))), None)
    elif key in ("env", "algo"):
        cause = _name_objection(key, value, run, options or {})
    elif key in ("algo.network", "algo.critic", "algo.optimizer") and isinstance(value, str):
        cause = _part_objection(key, value, run) if value.lower() not in ("", "none", "null") else None
    else:
        cause = next(filter(None, _value_objections(key, value, run)), None)
    if cause:
        typed = sweeps.typed(value)
        raise Untrusted(
            f"{str(run)!r} names {key}={typed}, {cause}. Opening a run never runs code that it brings:"
            f" if you trust this one, give {paths.word(key, typed)} yourself"
        )


def _name_objection(kind: str, name: str, run: Path, options: Mapping[str, Any]) -> str | None:
    adapter, path = split_adapter(name)
    if ":" not in path:
        return None
    check_importable(path, f"{kind} {name!r}")
    what = "env" if kind == "env" else "algorithm"
    if cause := _import_objection(path.rpartition(":")[0], run, what):
        return cause
    if adapter:
        return None
    found = import_name(path, f"{kind} {name!r}")
    if kind == "algo":
        return None if _is_class(found, Algorithm) else "which is no algorithm"
    if isinstance(found, Env) or _is_class(found, Env | gymnasium.Env):
        return None
    if found is gymnasium.make and str(options.get("env.id")) in gymnasium.registry:
        return None  # It can do no more than gymnasium/ID does.
    with_text = any(_has_text(key, value) for key, value in options.items())
    return _call_objection(found, with_text, what, ("gymnasium", "jaxrl"))


def _part_objection(key: str, text: str, run: Path) -> str | None:
    """Checks a network or an optimiser. Only a network's import matters, since only a flax module is ever called."""
    path, keywords = references.split(key, text)
    if key != "algo.optimizer":
        return _import_objection(path.rpartition(":")[0], run, f"network: {key} takes a flax.linen.Module")
    if cause := _import_objection(path.rpartition(":")[0], run, "optimiser"):
        return cause
    found = references.load(key, text)[0]
    if _package(found) == "optax":
        return None
    return _call_objection(found, _has_text(key, list(keywords.values())), "optimiser", ("optax",))


def _schedule_objection(text: str, run: Path) -> str | None:
    """Checks a function that will be called for a learning rate. Of optax's, only those that make schedules may be."""
    path, keywords = references.split("algo.lr", text)
    if cause := _import_objection(path.rpartition(":")[0], run, "schedule"):
        return cause
    found = references.load("algo.lr", text)[0]
    if _package(found) == "optax":
        return None if schedule_text.is_from_optax(found) else "which is no schedule"
    return _call_objection(found, _has_text("algo.lr", list(keywords.values())), "optax schedule", ("optax",))


def _value_objections(key: str, value: Any, run: Path) -> Iterator[str | None]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _value_objections(key, item, run)
    elif expressions.is_expression(value):
        yield from (_text_objection(text, run) for text in expressions.texts(key, value))
        yield from (_use_objection(use, run) for use in expressions.uses(key, value))
    elif isinstance(value, str):
        read = literal(value)
        yield from _value_objections(key, read, run) if isinstance(read, list) else [_text_objection(value, run)]


def _use_objection(use: expressions.Use, run: Path) -> str | None:
    """Checks a class that a setting is made from, or a function that the setting holds for the env to call."""
    module, what = use.path.rpartition(":")[0], "part of an env or an algorithm"
    if module != "math" and (cause := _import_objection(module, run, what)):
        return cause
    found = import_name(use.path, repr(use.path))
    if isinstance(found, Env | np.ufunc | enum.Enum) or _is_class(found, np.generic):
        return None
    if _is_class(found, Env | Algorithm | nn.Module | gymnasium.Env | gymnasium.Space):
        return None
    if _package(found) in _NUMERICAL and not use.with_text and getattr(found, "__name__", "") != "load":
        return None
    return _call_objection(found, use.with_text, what, ("gymnasium", "jaxrl"))


def _text_objection(text: str, run: Path) -> str | None:
    """Checks plain text, since an env may import or load what it names, as `gymnasium.make` does with `module:ID`."""
    if text.lower().endswith(_CODE_FILES) and _is_inside(os.path.expanduser(text), run):  # noqa: PTH111
        return "which is code inside the run's own folder"
    if not (named := re.fullmatch(r"(?:gymnasium/)?([^\W\d][\w.]*)(:[^\W\d][\w./-]*)?", text)):
        return None
    if any(_is_inside(file, run) for file in _files(named[1])):
        return "which names a module inside the run's own folder"
    module, _, function = named[1].rpartition(".")
    is_code = named[2] or callable(getattr(sys.modules.get(module), function, None))
    return "which names code of Python's own" if is_code and _is_pythons(named[1]) else None


def _import_objection(module: str, run: Path, what: str) -> str | None:
    """Checks where a module is, since importing runs it. It then imports it, never from the run's folder."""
    if any(_is_inside(file, run) for file in _files(module)):
        return "which is inside the run's own folder"
    if _is_pythons(module) or module.endswith(".__main__"):
        return f"which is no {what}"
    import_module(module, repr(module), also_here=not _is_inside(Path.cwd(), run))
    return None


def _call_objection(found: Any, with_text: bool, what: str, libraries: tuple[str, ...]) -> str | None:
    """Checks a function that will be called. The user's own is allowed, and an installed one that uses `libraries`."""
    while isinstance(found, functools.partial):
        found = found.func
    if _is_pythons(_package(found)) or _package(found) == "jaxrl":
        return f"which is no {what}"
    if not _is_installed(found):
        return None
    if with_text:  # Text could be a command, or the path of a pickle.
        return "a function of an installed package, with text for it"
    if _packages_used_by(found).isdisjoint(libraries):
        return f"a function of an installed package that shows no sign of making an {what}"
    return None


def _packages_used_by(function: Any) -> set[str]:
    """Returns the packages that the function imports, and those that the other names in its module come from."""
    packages = set(getattr(getattr(inspect.unwrap(function), "__code__", None), "co_names", ()))
    for neighbour in getattr(inspect.getmodule(function), "__dict__", {}).values():
        if inspect.ismodule(neighbour):
            packages.add(neighbour.__name__.partition(".")[0])
        elif inspect.isclass(neighbour) or inspect.isfunction(neighbour):
            packages.update(map(_package, getattr(neighbour, "__mro__", [neighbour])))
    return {name.partition(".")[0] for name in packages}


def _files(module: str) -> Iterator[str]:
    """Yields the files that the module and its packages would be imported from, without importing any."""
    search: Any = [*sys.path, str(Path.cwd())]
    for part in module.split("."):
        if not (search and (spec := PathFinder.find_spec(part, search))):
            return
        if spec.origin:
            yield spec.origin
        search = list(spec.submodule_search_locations or ())


def _is_inside(path: str | Path, run: Path) -> bool:
    """Returns whether a path leads through the run's folder, also by a link into the folder or out of it."""
    if "\0" in str(path):
        return False
    place, folder = Path(path).absolute(), run.resolve()
    way = [step for step in (place, *place.parents) if ".." not in place.relative_to(step).parts]
    return any(Path(os.path.realpath(step)).is_relative_to(folder) for step in way)


def _is_pythons(module: str) -> bool:
    """Returns whether a module is in the standard library, whose own list of names leaves out the package `test`."""
    package = module.partition(".")[0]
    if package == "test":
        return any(Path(file).is_relative_to(sysconfig.get_path("stdlib")) for file in _files(package))
    return package in sys.stdlib_module_names


def _is_installed(function: Any) -> bool:
    module = inspect.getmodule(function)
    if getattr(module, "__name__", None) == "__main__":  # In a notebook that module has no file.
        return False
    file = getattr(module, "__file__", None)
    homes = (*map(sysconfig.get_path, ("purelib", "stdlib")), *site.getsitepackages(), site.getusersitepackages())
    return file is None or any(Path(file).is_relative_to(home) for home in homes)


def _is_class(found: Any, kind: Any) -> bool:
    return isinstance(found, type) and issubclass(found, kind)


def _package(found: Any) -> str:
    return str(getattr(found, "__module__", None) or type(found).__module__).partition(".")[0]


def _has_text(key: str, value: Any) -> bool:
    if expressions.is_expression(value):
        return bool(expressions.texts(key, value) or expressions.uses(key, value))
    value = literal(list(value.values) if isinstance(value, sweeps.Sweep) else value)
    if isinstance(value, list | tuple):
        return any(_has_text(key, item) for item in value)
    return isinstance(value, str | bytes | dict | set)
