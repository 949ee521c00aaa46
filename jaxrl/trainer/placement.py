"""Decides by rule where a run goes: its devices, and the back end of its physics. `device_race` times the rest."""

import contextlib
import dataclasses
import math
import platform
import warnings
from typing import Any

import jax

from jaxrl.config.errors import ConfigError, counted
from jaxrl.config.request import Request
from jaxrl.envs import placing
from jaxrl.envs.loading import AnyEnv, on_host
from jaxrl.loop.sharding import Spread
from jaxrl.machine import backend, cores, description, findings
from jaxrl.physics import backends


def find_device(name: str) -> Any:
    """Returns the first device of the named kind, or raises ConfigError with the reason why there is none."""
    # After one refusal to start, JAX would hand out the CPU as its default, so `auto` must not ask it again.
    if backend.start().platform or name == "cpu":
        with contextlib.suppress(RuntimeError, AssertionError):
            return jax.local_devices(backend=None if name == "auto" else name)[0]
    here = description.describe()
    if name == "cpu":
        raise ConfigError(f"device=cpu is not available, because JAX_PLATFORMS={here.jax_platforms}: unset that")
    if name == "tpu":
        cause = here.backend_error or "JAX finds no TPU"
        fix = findings.install_jax("tpu")
        raise ConfigError(f"device=tpu is not available: {cause}. Fix: {fix}, or use device=cpu")
    raise ConfigError(f"device={name} is not available: {findings.why_no_gpu(here)}")


def belongs_on_cpu(env: AnyEnv, physics: str, accelerator: Any) -> bool:
    """Returns whether `device=auto` leaves the accelerator for the sake of the env's physics. It may compile for both.

    It does for `simd`: if that is named, or if it runs a model for which the accelerator would have to call C MuJoCo.
    """
    if accelerator.platform == "cpu" or physics not in ("auto", "simd") or not placing.simulated_in(env):
        return False

    def needs_c(where: str) -> bool:
        return any(choice.physics.name == "mujoco" for choice in placing.place(env, physics, where)[1])

    return _is_available("cpu") and (physics == "simd" or (needs_c(accelerator.platform) and not needs_c("cpu")))


def settle(env: AnyEnv, request: Request) -> tuple[AnyEnv, Any, dict[str, Any]]:
    """Chooses the device and the physics for a command that does not train. Otherwise it is as `place`."""
    device, physics = find_device(request.get("device")), request.get("physics")
    if request.get("device") == "auto" and belongs_on_cpu(env, physics, device):
        device = find_device("cpu")
    env, where = place(env, physics, device, keeps_physics(request))
    return env, device, where


def keeps_physics(request: Request) -> bool:
    """Returns whether the request goes on with the physics that a stored run named, which is then never refused."""
    if not request.origins or "physics" in stored_auto_settings(request):
        return False
    return bool(request.get("resume")) or not any("physics" in origin.given for origin in request.origins)


def choose_spread(device: Any, wanted: int, members: int, stacked: bool, env: AnyEnv) -> Spread:
    """Chooses the devices for a group of `members`. `wanted` is the setting `num_devices`, with 0 for `auto`."""
    devices = jax.devices(device.platform)
    if wanted > len(devices):
        force = f", or split the CPU with JAX_NUM_CPU_DEVICES={wanted}" if device.platform == "cpu" else ""
        here = counted(len(devices), f"{device.platform} device")
        raise ConfigError(f"num_devices={wanted} is more than the {here} here: use num_devices={len(devices)}{force}")
    if jax.process_count() > 1:
        if wanted not in (0, len(devices)):
            raise ConfigError(f"a run on several hosts takes all their {len(devices)} devices: use num_devices=auto")
        return Spread(tuple(devices), stacked)
    # Envs on the host, and C MuJoCo, which has its own threads, take one call at a time. So does Warp, and MJX on a
    # CPU, where two of jaxlib's batched factorisations at once can deadlock.
    count = wanted or 1
    if stacked and not wanted and device.platform == "cpu" and not on_host(env):
        names = {task.backend for task in placing.simulated_in(env)}
        count = 1 if names & {"mujoco", "mjx", "warp"} else min(len(devices), cores.usable())
    if stacked:  # A device is left out if the busiest one would have no fewer members with it.
        count = math.ceil(members / math.ceil(members / count))
    return Spread(tuple(devices[:count]), stacked)


def check_physics(env: AnyEnv, name: str, physics: str) -> None:
    if physics != "auto" and not placing.simulated_in(env):
        raise ConfigError(f"physics={physics} is for MuJoCo tasks on our back ends, and {name} is not one")


def place(env: AnyEnv, physics: str, device: Any, kept: bool = False) -> tuple[AnyEnv, dict[str, Any]]:
    """Loads the env's physics, which may compile a kernel. Returns the env on it, and what runs where.

    It refuses a back end that differs from C MuJoCo, unless that is `kept` from a stored run.
    """
    env, choices = placing.place(env, physics, device.platform)
    notes = _judge(choices, kept)
    # If one of a wrapper's tasks fell back to C MuJoCo, that names the run's physics, since it can run them all.
    names = sorted((choice.physics.name for choice in choices), key=lambda name: name != "mujoco")
    where = {"device": device.platform, "device_kind": device.device_kind}
    return env, where | {"physics": names[0] if names else None, "physics_note": "; ".join(notes) or None}


def check_batch(env: AnyEnv, device: Any, envs: int, kept: bool) -> None:
    """Checks Warp against C with as many envs as a device will step at once, since it picks kernels by their number."""
    choices = placing.checked_for_batch(env, device.platform, envs)
    _judge([choice for choice in choices if not choice.agrees], kept)


def _judge(choices: list[backends.Choice], kept: bool) -> list[str]:
    """Refuses a choice that gives wrong results. Warns of the notes of the others, and returns them."""
    for choice in () if kept else choices:
        choice.refuse_if_wrong()
    notes = list(dict.fromkeys(choice.note for choice in choices if choice.note))
    for note in notes:
        warnings.warn(note, stacklevel=1)
    return notes


def machine() -> str:
    """Returns the kind of machine that `auto` chooses for: JAX's default platform, the system and the architecture."""
    return f"{backend.start().platform} {platform.system()} {platform.machine()}"


def stored_auto_settings(request: Request) -> frozenset[str]:
    """Returns the settings whose values `auto` chose for a stored run, and that the user has not given now."""
    return request.automatic.settings if request.automatic else frozenset()


def auto_settings(request: Request) -> set[str]:
    """Returns the settings that are `auto` now, or were for the stored run."""
    return {key for key in ("device", "physics") if request.get(key) == "auto"} | stored_auto_settings(request)


def chosen_again(request: Request) -> Request:
    """Returns the request with `auto` in place of the stored choices that no longer hold.

    On the same kind of machine they stand, so that a resume gives the same bits as an unbroken run.
    """
    if not (stored := request.automatic):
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
