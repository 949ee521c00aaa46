"""Puts an env where a stored run ran, as far as this machine and the user's own settings allow."""

import warnings
from typing import Any

from jaxrl.config.errors import ConfigError
from jaxrl.config.request import Request
from jaxrl.envs import placing
from jaxrl.envs.loading import AnyEnv
from jaxrl.trainer import placement
from jaxrl.trainer.placement import find_device, place, settle


def as_the_run(env: AnyEnv, request: Request, run: Request | None, same_task: bool) -> tuple[AnyEnv, Any, Any]:
    """Returns what `settle` does, with the `run`'s device and physics where `request` gives none.

    What `auto` chose for the run is chosen again on another kind of machine, and its physics also unless this is the
    `same_task`. What the run named and this machine lacks draws a warning.
    """
    given: dict[str, Any] = {key: request.values[key] for key in ("device", "physics") if key in request.values}
    if run is None:
        return settle(env, Request(given))
    chosen, again = placement.stored_auto_settings(run), placement.chosen_again(run)
    if "device" not in given and not ("physics" in given and "device" in chosen):
        given["device"] = _available(again.get("device"))
    physics = again.get("physics")
    if "physics" in given or physics == "auto" or not placing.simulated_in(env):
        return settle(env, Request(given))
    device, is_named = find_device(given["device"]), "physics" not in chosen
    has_moved = device.platform != (run.automatic.device if run.automatic else run.get("device"))
    cause = f"which is not for a {device.platform.upper()}"
    # Warp can run on a CPU, but it compiles for minutes there.
    still_suits = not (has_moved and physics == "warp") if is_named else same_task and not has_moved
    if still_suits:
        try:
            placed, where = place(env, physics, device, kept=is_named)
        except ConfigError as error:
            cause = f"which cannot be used here ({error})"
        else:
            return placed, device, where
    env, device, where = settle(env, Request(given))
    if is_named:
        _tell(f"physics={physics}, {cause}", f"physics={where['physics']}")
    return env, device, where


def _available(device: str) -> str:
    try:
        find_device(device)
    except ConfigError:
        _tell(f"device={device}, which this machine lacks", f"device={find_device('auto').platform}")
        return "auto"
    return device


def _tell(had: str, taken: str) -> None:
    warnings.warn(f"the run had {had}: using {taken}", stacklevel=1)
