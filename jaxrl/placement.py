"""Decides where a run goes: its devices, and the back end of its physics."""

import contextlib
import warnings
from typing import Any

import jax

from jaxrl.config.errors import ConfigError
from jaxrl.diagnostics import backend, findings, machine
from jaxrl.envs.loading import AnyEnv, on_host
from jaxrl.envs.simulated import Simulated
from jaxrl.training.sharding import Spread


def find_device(name: str) -> Any:
    """After one refusal JAX would hand out the CPU as its default, so `auto` does not ask again."""
    if backend.start().platform or name == "cpu":
        with contextlib.suppress(RuntimeError, AssertionError):
            return jax.local_devices(backend=None if name == "auto" else name)[0]
    here = machine.describe()
    if name == "cpu":
        raise ConfigError(f"device=cpu is not available, because JAX_PLATFORMS={here.jax_platforms}: unset that")
    if name == "tpu":
        cause = here.backend_error or "JAX finds no TPU"
        raise ConfigError(f'device=tpu is not available: {cause}. Fix: pip install "jax[tpu]", or use device=cpu')
    raise ConfigError(f"device={name} is not available: {findings.why_no_gpu(here)}")


def warn_of_findings(device: str) -> list[findings.Finding]:
    """The platform check."""
    found = findings.check(machine.describe(), device)
    for finding in found:
        warnings.warn(str(finding), stacklevel=1)
    return found


def choose_spread(device: Any, wanted: int, members: int, stacked: bool, env: AnyEnv) -> Spread:
    """`wanted` is `num_devices`, with 0 for `auto`, and `members` is how many train side by side."""
    devices = jax.devices(device.platform)
    if wanted > len(devices):
        force = f", or split the CPU with JAX_NUM_CPU_DEVICES={wanted}" * (device.platform == "cpu")
        raise ConfigError(
            f"num_devices={wanted} is more than the {len(devices)} {device.platform} device{'s' * (len(devices) > 1)}"
            f" here: use num_devices={len(devices)}{force}"
        )
    if jax.process_count() > 1:
        if wanted not in (0, len(devices)):
            raise ConfigError(f"a run on several hosts takes all their {len(devices)} devices: use num_devices=auto")
        return Spread(tuple(devices), stacked)
    # Envs on the host, and C MuJoCo, which has its own threads, take one call at a time. So does MJX on a CPU, where
    # two of jaxlib's batched factorisations at once can deadlock.
    in_program = not on_host(env) and getattr(env, "backend", None) not in ("mujoco", "mjx")
    count = wanted or (min(len(devices), machine.cores()) if stacked and device.platform == "cpu" and in_program else 1)
    if stacked:  # The fewest devices that leave none with more members.
        count = -(-members // -(-members // count))
    return Spread(tuple(devices[:count]), stacked)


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
