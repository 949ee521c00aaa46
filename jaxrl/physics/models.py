"""Loads MuJoCo models, and keeps C MuJoCo quiet."""

import contextlib
import functools
import importlib.util
import threading
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import mujoco

from jaxrl.config import extras
from jaxrl.config.errors import ConfigError

_LOCK = threading.RLock()


@functools.cache
def load(path: Path) -> mujoco.MjModel:
    """The model in an MJCF file. Everyone gets the same object, so copy it before a change."""
    try:
        with quietly():
            return mujoco.MjModel.from_xml_path(str(path))
    except ValueError as error:
        raise ConfigError(f"cannot load the model {str(path)!r}: {' '.join(str(error).split())}") from None


def gymnasium_model(name: str) -> Path:
    """The path of a model that the gymnasium package ships."""
    return Path(str(resources.files("gymnasium") / "envs" / "mujoco" / "assets" / f"{name}.xml"))


def robot_model(module: str, path: str) -> Path:
    """The path of a model that a package of the extra `robots` ships. Importing one could start a download."""
    extras.require("robots", "this env", module)
    spec: Any = importlib.util.find_spec(module)
    return Path(spec.origin).parent / path


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Without a handler, MuJoCo prints each warning and appends it to MUJOCO_LOG.TXT in the current folder.

    The handler is global, so one thread is let in at a time.
    """
    with _LOCK:
        previous = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(lambda _: None)
        try:
            yield
        finally:
            mujoco.set_mju_user_warning(previous)
