"""Decides where a run goes: its devices, and the back end of its physics."""

import contextlib
import math
import warnings
from typing import Any

import jax

from jaxrl.config.errors import ConfigError, counted
from jaxrl.envs import placing
from jaxrl.envs.loading import AnyEnv, on_host
from jaxrl.loop.sharding import Spread
from jaxrl.machine import backend, description, findings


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
        backends = {task.backend for task in placing.simulated_in(env)}
        count = 1 if backends & {"mujoco", "mjx", "warp"} else min(len(devices), description.cores())
    if stacked:  # A device is left out if the busiest one would have no fewer members with it.
        count = math.ceil(members / math.ceil(members / count))
    return Spread(tuple(devices[:count]), stacked)


def check_physics(env: AnyEnv, name: str, physics: str) -> None:
    if physics != "auto" and not placing.simulated_in(env):
        raise ConfigError(f"physics={physics} is for MuJoCo tasks on our back ends, and {name} is not one")


def place(env: AnyEnv, physics: str, device: Any) -> tuple[AnyEnv, dict[str, Any]]:
    """Loads the env's physics, which may compile a kernel. Returns the env on it, and what runs where."""
    env, choices = placing.place(env, physics, device.platform)
    notes = list(dict.fromkeys(choice.note for choice in choices if choice.note))
    for note in notes:
        warnings.warn(note, stacklevel=1)
    # If one of a wrapper's tasks fell back to C MuJoCo, that names the run's physics, since it can run them all.
    names = sorted((choice.physics.name for choice in choices), key=lambda name: name != "mujoco")
    where = {"device": device.platform, "device_kind": device.device_kind}
    return env, where | {"physics": names[0] if names else None, "physics_note": "; ".join(notes) or None}
