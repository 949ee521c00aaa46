"""Decides where an env runs: the device, and the back end of its physics."""

import warnings
from typing import Any

import jax

from jaxrl.config.errors import ConfigError
from jaxrl.envs.loading import AnyEnv
from jaxrl.envs.simulated import Simulated


def find_device(name: str) -> Any:
    try:
        return jax.devices(None if name == "auto" else name)[0]
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise ConfigError(f"device={name} is not available: use device=cpu, or fix what JAX reports: {cause}") from None


def check_physics(env: AnyEnv, name: str, physics: str) -> None:
    if physics != "auto" and not isinstance(env, Simulated):
        raise ConfigError(f"physics={physics} is for MuJoCo tasks on our back ends, and {name} is not one")


def place(env: AnyEnv, physics: str, device: Any) -> tuple[AnyEnv, dict[str, Any]]:
    """Loads the env's physics, which may compile a kernel. Returns the env on it, and what runs where."""
    where = {"device": device.platform, "device_kind": device.device_kind, "physics": None, "physics_note": None}
    if not isinstance(env, Simulated):
        return env, where
    chosen, note = env.choose_physics(physics, device.platform)
    if note:
        warnings.warn(note, stacklevel=1)
    return env.replace(backend=chosen.name), where | {"physics": chosen.name, "physics_note": note}
