"""Examines the machine for `jaxrl doctor`: what would slow training down, what is installed, and how fast it trains."""

import contextlib
from typing import Any

import jax

from jaxrl.compiler import cache
from jaxrl.config.errors import ConfigError
from jaxrl.config.request import Request
from jaxrl.machine import description, findings, hardware
from jaxrl.trainer import device_race
from jaxrl.trainer.combinations import UserObjects
from jaxrl.trainer.plan import Plan

_TIMED = {"env": "cartpole", "algo": "ppo"}


def examine() -> dict[str, Any]:
    """Returns the object that `jaxrl doctor --json` prints."""
    folder, writable, sizes = str(cache.root()), cache.is_writable(), [entry.size for entry in cache.entries()]
    here, devices, timings = description.describe(for_warp=True), [], {}
    found = findings.check(here) + findings.check_warp(here) + findings.check_kernels()
    if not writable:
        message = f"the cache {folder!r} cannot be written, so every launch compiles anew"
        found += [findings.Finding("cache", message, "set JAXRL_CACHE_DIR to a folder of your own")]
    # The default device is timed, and the CPU too if that is another. JAX that refused to start has neither.
    names = ["auto"] if here.backend == "cpu" else ["auto", "cpu"]
    for name in names if here.backend else ():
        with contextlib.suppress(ConfigError):  # JAX_PLATFORMS may leave out the CPU.
            request = Request.read({**_TIMED, "eval_episodes": 0, "device": name})
            (population,) = Plan(request, UserObjects()).populations
            timings[population.device.platform] = device_race.pace(population).steps_per_second
            devices += jax.devices(population.device.platform)
    return {
        "findings": [finding._asdict() for finding in found],
        "versions": hardware.versions(),
        "hardware": hardware.hardware(),
        "devices": [{"platform": device.platform, "kind": device.device_kind} for device in devices],
        "cache": {"folder": folder, "writable": writable, "entries": len(sizes), "bytes": sum(sizes)},
        "timing": {**_TIMED, "steps_per_second": timings},
    }
