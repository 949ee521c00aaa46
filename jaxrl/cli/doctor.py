"""`jaxrl doctor`."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from jaxrl.config.errors import ConfigError
from jaxrl.config.request import Request
from jaxrl.config.settings import LaunchSettings

_HELP = """\
usage: jaxrl doctor [--json]

Says what on this machine would slow training down, with the fix for each, and times a small run on each device."""
_TIMED = {"env": "cartpole", "algo": "ppo", "eval_episodes": 0}


def main(arguments: Sequence[str]) -> int:
    """The status is 1 only if nothing can run."""
    if {"-h", "--help"} & set(arguments):
        print(_HELP)
        return 0
    if strays := [word for word in arguments if word != "--json"]:
        raise ConfigError(f"`jaxrl doctor` takes only --json, and was given {strays[0]!r}")
    found = _examine()
    print(json.dumps(found, indent=2) if arguments else "\n".join(_lines(found)))
    return int(any(finding["severity"] == "error" for finding in found["findings"]))


def _examine() -> dict[str, Any]:
    import jax

    from jaxrl.cli import devices, xla_cache
    from jaxrl.machine import description, findings, hardware
    from jaxrl.trainer import measuring
    from jaxrl.trainer.plan import Plan, UserObjects

    cache, seen, timings = _cache(), [], {}
    xla_cache.enable()
    with devices.started(LaunchSettings()):
        here = description.describe()
        found = findings.check(here) + findings.check_kernels()
        if not cache["writable"]:
            message = f"the cache {cache['folder']!r} cannot be written, so every launch compiles anew"
            found += [findings.Finding("cache", "warning", message, "set JAXRL_CACHE_DIR to a folder of your own")]
        for name in ("auto", "cpu")[: bool(here.backend) + (here.backend not in ("", "cpu"))]:
            with contextlib.suppress(ConfigError):  # JAX_PLATFORMS may leave out the CPU.
                population = Plan(Request.read({**_TIMED, "device": name}), UserObjects()).populations[0]
                timings[population.device.platform] = measuring.pace(population).steps_per_second
                seen += jax.devices(population.device.platform)
    return {
        "findings": [finding._asdict() for finding in found],
        "versions": hardware.versions(),
        "hardware": hardware.hardware(),
        "devices": [{"platform": device.platform, "kind": device.device_kind} for device in seen],
        "cache": cache,
        "timing": {"env": _TIMED["env"], "algo": _TIMED["algo"], "steps_per_second": timings},
    }


def _cache() -> dict[str, Any]:
    from jaxrl.compiler import cache

    sizes = [entry.size for entry in cache.entries()]
    return {"folder": str(cache.root()), "writable": cache.is_writable(), "entries": len(sizes), "bytes": sum(sizes)}


def _lines(found: dict[str, Any]) -> list[str]:
    from jaxrl.cli.words import describe_hardware

    kinds, cache, timing = [device["kind"] for device in found["devices"]], found["cache"], found["timing"]
    speeds = ", ".join(f"{speed:,.0f} steps/s on {name}" for name, speed in timing["steps_per_second"].items())
    facts = {
        "versions": ", ".join(f"{name} {version}" for name, version in found["versions"].items()),
        "system": found["hardware"]["system"],
        "hardware": describe_hardware(found["hardware"]),
        "devices": ", ".join(f"{kinds.count(kind)} x {kind}" for kind in dict.fromkeys(kinds)) or "none",
        "cache": f"{cache['folder']}: {cache['entries']:,} entries, {cache['bytes'] / 1e6:,.1f} MB",
        "timing": f"{timing['env']} with {timing['algo']}: {speeds or 'not run'}",
    }
    told = ["{severity} ({id}): {message}\n  fix: {fix}".format(**finding) for finding in found["findings"]]
    return [*(told or ["No findings: all is well."]), "", *(f"{name:10}{fact}" for name, fact in facts.items())]
