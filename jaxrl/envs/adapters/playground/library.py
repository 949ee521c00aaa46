"""Imports a private copy of Playground's modules, in which MJX and a few functions are ours.

The copy is not in `sys.modules` and has its own `import`, so other code in the process finds Playground, MJX and JAX as
they were. The package's own `__init__` is skipped, since it imports PyTorch and brax's trainer.
"""

import builtins
import importlib.util
import threading
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import mujoco

from jaxrl.config import extras
from jaxrl.config.errors import unknown
from jaxrl.envs.adapters.playground import meshes, stand_ins
from jaxrl.physics import models
from jaxrl.physics.mjx import private as mjx_private

_PACKAGE = "mujoco_playground"
_SUITES = ("dm_control_suite", "locomotion", "manipulation")
_MODULES: dict[str, Any] = {}
_LOCK = threading.RLock()


class Entry(NamedTuple):
    """What Playground's registry has for one task."""

    build: Callable[..., Any]
    default_config: Callable[[], Any]
    randomize: Callable[..., Any] | None


def folder() -> Path:
    extras.require("robots", "env=playground/NAME", _PACKAGE)
    return models.robot_model(_PACKAGE, "")


def names() -> list[str]:
    return [name for suite in _SUITES for name in _module(f"{_PACKAGE}._src.{suite}")._envs]


def entry(name: str) -> Entry:
    """Looks a task up. Playground's own `load` is never called, since it would clone Menagerie."""
    for suite in (_module(f"{_PACKAGE}._src.{suite}") for suite in _SUITES):
        if name in suite._envs:
            return Entry(suite._envs[name], suite._cfgs[name], vars(suite).get("_randomizer", {}).get(name))
    raise unknown("env", f"playground/{name}", [f"playground/{known}" for known in names()])


class _Overlay(types.ModuleType):
    """A module with some of its names replaced."""

    def __init__(self, module: Any, **replaced: Any) -> None:
        super().__init__(module.__name__)
        vars(self).update(replaced, _underneath=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._underneath, name)


def _clip(x: Any, *bounds: Any, **named: Any) -> jax.Array:
    """Is `jax.numpy.clip`, with the names `a_min` and `a_max` that JAX has dropped and two tasks still use."""
    return jax.numpy.clip(x, *bounds, **{name.removeprefix("a_"): bound for name, bound in named.items()})


_OVERLAYS = {
    "mujoco": _Overlay(mujoco, mjx=_Overlay(mjx_private.mjx, **stand_ins.FOR_MJX)),
    "jax": _Overlay(jax, numpy=_Overlay(jax.numpy, clip=_clip)),
}


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0) -> Any:
    """Is `__import__` for the copy. Playground imports its own modules only as `from package import name`."""
    if name.partition(".")[0] != _PACKAGE:
        module = builtins.__import__(name, globals, locals, fromlist, level)
        return _OVERLAYS.get(module.__name__, module)
    module = _module(name)
    for item in fromlist:
        if item not in vars(module):
            setattr(module, item, _module(f"{name}.{item}"))
    return module


def _module(name: str) -> Any:
    with _LOCK:
        if name in _MODULES:
            return _MODULES[name]
        path = folder().joinpath(*name.split(".")[1:])
        spec: Any = importlib.util.spec_from_file_location(
            name, path / "__init__.py" if path.is_dir() else f"{path}.py"
        )
        module: Any = importlib.util.module_from_spec(spec)
        module.__builtins__ = vars(builtins) | {"__import__": _import}
        _MODULES[name] = module  # A package's modules import each other through it while it is still loading.
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del _MODULES[name]
            raise
        if name == f"{_PACKAGE}._src.mjx_env":
            module.step, module.MENAGERIE_PATH = stand_ins.step, meshes.Menagerie(Path(module.MENAGERIE_PATH))
            del module.ensure_menagerie_exists
        return module
