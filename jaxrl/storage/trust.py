"""Keeps a run folder from choosing the code that opening it runs.

A folder names code by import path, and gives it arguments. Unchecked, one from a stranger could name a file inside
itself, or `os:system`. The rule goes by where the code is:

- Code inside the run's folder is always refused.
- The user's own modules, which are those outside site-packages and Python's library, are allowed.
- An installed package may be imported, but a function or class of it is allowed only if `_is_listed`, or if the user
  gives `trust=PACKAGE`. jaxrl counts as installed. Python's library is not even imported without `trust`.

`check` is given a member's final settings just before they are turned into objects, so it does not matter which file or
section a setting came from. What the user gives again on opening the run is not checked.
"""

import contextlib
import dataclasses
import enum
import functools
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NoReturn

import flax.linen as nn
import gymnasium
import jax.numpy as jnp
import numpy as np

from jaxrl.algorithms.base import Algorithm
from jaxrl.config import expressions, paths, spelling, sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import literal
from jaxrl.config.registry import check_importable, import_module, import_name, split_adapter
from jaxrl.config.request import Request
from jaxrl.envs.base import Env

_LISTED_MODULES = (
    *("optax", "flax.linen", "math"),
    *("jax.numpy", "jax.scipy", "jax.nn", "jax.lax", "jax.ops", "jax.random", "jax.image"),
)
_LISTED_CLASSES = (Env, Algorithm, nn.Module, gymnasium.Env, gymnasium.Space, enum.Enum, np.generic)
_OPENS_FILES = ("load", "save", "savez", "fromfile")
"""These are all such functions of `jax.numpy`."""
_CODE_KEYS = ("algo.network", "algo.critic", "algo.optimizer")
_CODE_FILES = (".py", ".pyc", ".so", ".dll", ".dylib", ".sh", ".pkl", ".pickle", ".joblib", ".pt", ".pth")


class Untrusted(ConfigError):
    """A run names code that only the user may choose."""


def check(request: Request, keys: Iterable[str] | None = None) -> None:
    """Checks the settings that came from a run: all that belong to the env and the algorithm, or only `keys`."""
    for origin in request.origins:
        stored = {key: value for key, value in request.values.items() if key not in origin.given}
        ids = sweeps.each(stored["env.id"]) if "env.id" in stored else ()
        is_registered = all(str(one) in gymnasium.registry for one in ids)
        for key in sorted(stored.keys() if keys is None else stored.keys() & keys):
            if key.partition(".")[0] in ("env", "algo"):
                for value in sweeps.each(stored[key]):
                    _Setting(key, value, origin.path, request.trust, key == "env" and is_registered).check()


def check_setting(key: str, value: Any, run: Path, *, trusted: frozenset[str]) -> None:
    """Checks one stored value."""
    _Setting(key, value, run, trusted).check()


@dataclasses.dataclass(frozen=True)
class _Setting:
    """One stored setting. Each method raises Untrusted if the part of it that it is given breaks the rule."""

    key: str
    value: Any
    run: Path
    trusted: frozenset[str]
    allows_gymnasium_make: bool = False
    """With a registered ID, `gymnasium.make` can do no more than `env=gymnasium/ID` does."""

    def check(self) -> None:
        value = self.value.text if isinstance(self.value, spelling.HasText) else self.value
        if self.key in ("env", "algo"):
            adapter, path = split_adapter(value)
            if ":" in path and adapter:
                self._module(path.rpartition(":")[0])
            elif ":" in path:
                self._path(path, f"{self.key} {value!r}")
        elif self.key in _CODE_KEYS and isinstance(value, str) and value.lower() not in ("", "none", "null"):
            self._code(value)
        else:
            self._data(value)

    def _data(self, value: Any) -> None:
        if isinstance(value, list | tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                self._data(item)
        elif expressions.is_expression(value):
            self._code(value)
        elif isinstance(value, str) and isinstance(items := literal(value), list):
            self._data(items)
        elif isinstance(value, str):
            self._text(value)

    def _code(self, text: str) -> None:
        """Checks an expression or a reference."""
        for path in expressions.paths(self.key, text):
            self._path(path, f"{self.key} {path!r}")
        for inner in expressions.texts(self.key, text):
            self._text(inner)

    def _text(self, text: str) -> None:
        """Checks text, since what is given it may import or load what it names, as `gymnasium.make` does."""
        if self.key == "algo.lr" and expressions.is_reference(text):
            self._code(text)
            return
        if text.lower().endswith(_CODE_FILES) and _is_inside(os.path.expanduser(text), self.run):  # noqa: PTH111
            self._refuse_as_inside("is code")
        if self.key == "algo.teacher" and _is_inside(os.path.expanduser(text), self.run):  # noqa: PTH111
            self._refuse_as_inside("is a run")
        if not (named := re.fullmatch(r"(?:gymnasium/)?([^\W\d][\w.]*)(:[^\W\d][\w./-]*)?(\(.*)?", text, re.S)):
            return
        module, name, arguments = named.groups()
        if any(_is_inside(file, self.run) for file in _files(module)):
            self._refuse_as_inside("names a module")
        parent, _, function = module.rpartition(".")
        if not name and _is_pythons(parent) and callable(getattr(sys.modules.get(parent), function, None)):
            self._module(parent)
        if name and (_is_pythons(module) or any(map(_is_in_site_packages, _files(module)))):
            with _unless_it_names_nothing():
                self._path(module + name, text)
        if name and arguments:
            with _unless_it_names_nothing():
                self._code(text)

    def _path(self, path: str, wanted: str) -> None:
        """Checks `package.module:name`. What cannot be called is only data."""
        check_importable(path, wanted)
        self._module(module := path.rpartition(":")[0])
        found = import_name(path, wanted)
        while isinstance(found, functools.partial):
            found = found.func
        home = _home(found)
        if not callable(found) or _is_users(home) or _is_listed(found):
            return
        if not (found is gymnasium.make and self.allows_gymnasium_make):
            # Python's library defines much in modules that nobody types, such as `posix` for `os`.
            package = (module if _is_pythons(home) and _is_pythons(module) else home).partition(".")[0]
            self._require(package, f"which calls a function of the installed package {package}")

    def _module(self, module: str) -> None:
        """Checks where a module is, since importing runs it. It then imports it, never from the run's folder."""
        if any(_is_inside(file, self.run) for file in _files(module)):
            self._refuse_as_inside("is")
        if (_is_pythons(module) and module != "math") or module.endswith(".__main__"):
            what = "code of Python's own" if _is_pythons(module) else "a package's main program"
            self._require(module.partition(".")[0], f"which is {what}")
        import_module(module, repr(module), also_here=not _is_inside(Path.cwd(), self.run))

    def _require(self, package: str, cause: str) -> None:
        if package not in self.trusted:
            word = f"trust={','.join(sorted({*self.trusted, package}))}"
            self._refuse(f"{cause}. Opening a run calls only what you allow: if you trust this one, give {word}")

    def _refuse_as_inside(self, verb: str) -> NoReturn:
        self._refuse(
            f"which {verb} inside the run's own folder. Opening a run never runs code that it brings:"
            f" if you trust this one, give {paths.word(self.key, sweeps.typed(self.value))} yourself"
        )

    def _refuse(self, reason: str) -> NoReturn:
        raise Untrusted(f"{str(self.run)!r} names {self.key}={sweeps.typed(self.value)}, {reason}")


@contextlib.contextmanager
def _unless_it_names_nothing() -> Iterator[None]:
    """Lets text pass that only looks like a reference, such as `ale_py:ALE/Pong-v5`."""
    try:
        yield
    except Untrusted:
        raise
    except ConfigError:
        pass


def _is_listed(found: Any) -> bool:
    """Returns whether an installed function or class is on our list. None of those reaches beyond its arguments."""
    home, name = _home(found).replace("._src", ""), getattr(found, "__name__", "")
    classes = (*_LISTED_CLASSES, getattr(sys.modules.get("flax.nnx"), "Module", nn.Module))
    if isinstance(found, np.ufunc) or (isinstance(found, type) and issubclass(found, classes)):
        return True
    if home.partition(".")[0] == "jaxrl":  # Our records hold data, such as a policy, or a task's terrain.
        return isinstance(found, type) and expressions.is_record(found)
    if home == "numpy" and hasattr(jnp, name):
        home = "jax.numpy"
    return name not in _OPENS_FILES and any(f"{home}.".startswith(f"{listed}.") for listed in _LISTED_MODULES)


def _home(found: Any) -> str:
    """Returns the name of the module that defines a function, a class, or an object's class."""
    return str(getattr(found, "__module__", None) or type(found).__module__)


def _is_users(module: str) -> bool:
    """Returns whether an imported module is the user's own. In a notebook, `__main__` has no file."""
    if _is_pythons(module) or module.partition(".")[0] == "jaxrl":
        return False
    file = getattr(sys.modules.get(module), "__file__", None)
    return module == "__main__" or (file is not None and not _is_in_site_packages(file))


def _is_in_site_packages(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def _is_pythons(module: str) -> bool:
    """Returns whether a module is in the standard library, whose own list of names leaves out the package `test`."""
    package = module.partition(".")[0]
    if package == "test":
        return any(Path(file).is_relative_to(sysconfig.get_path("stdlib")) for file in _files(package))
    return package in sys.stdlib_module_names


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
