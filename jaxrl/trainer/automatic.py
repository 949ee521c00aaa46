"""Chooses a stored run's device and physics again where they were `auto` and the machine is of another kind.

On the same kind of machine the stored choices stand, so that a resume gives the same bits as an unbroken run.
"""

import dataclasses
import platform

from jaxrl.config.errors import ConfigError
from jaxrl.config.request import AUTOMATIC, Request
from jaxrl.machine import backend
from jaxrl.trainer.placement import find_device


def machine() -> str:
    """Returns the kind of machine that `auto` chooses for: JAX's default platform, the system and the architecture."""
    return f"{backend.start().platform} {platform.system()} {platform.machine()}"


def stored_settings(request: Request) -> frozenset[str]:
    """Returns the settings whose values `auto` chose for a stored run, and that the user has not given now."""
    return request.values[AUTOMATIC].settings if AUTOMATIC in request.values else frozenset()


def settings(request: Request) -> set[str]:
    """Returns the settings that are `auto` now, or were for the stored run."""
    return {key for key in ("device", "physics") if request.get(key) == "auto"} | stored_settings(request)


def chosen_again(request: Request) -> Request:
    """Returns the request with `auto` in place of the stored choices that no longer hold."""
    if not (stored := request.values.get(AUTOMATIC)):
        return request
    values, moved = dict(request.values), stored.machine not in ("", machine())
    if "device" in stored.settings and (moved or not _is_available(stored.device)):
        values["device"] = "auto"
    if "physics" in stored.settings and (moved or find_device(values.get("device", "auto")).platform != stored.device):
        values["physics"] = "auto"
    return dataclasses.replace(request, values=values)


def _is_available(device: str) -> bool:
    try:
        find_device(device)
    except ConfigError:
        return False
    return True
