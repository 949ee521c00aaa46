"""`jaxrl doctor` prints what on this machine would slow training down."""

import json
from collections.abc import Sequence
from typing import Any

from jaxrl.cli import devices, words
from jaxrl.config.errors import ConfigError

HELP = """\
usage: jaxrl doctor [--json]

Says what on this machine would slow training down, with the fix for each, and times a small run on each device."""


def main(arguments: Sequence[str]) -> int:
    """Returns the status 1 only if nothing can run."""
    if strays := [word for word in arguments if word != "--json"]:
        raise ConfigError(f"`jaxrl doctor` takes only --json, and was given {strays[0]!r}")

    from jaxrl.tools.doctor import examine

    with devices.started():
        found = examine()
    print(json.dumps(found, indent=2) if arguments else "\n".join(_lines(found)))
    return int(any(finding["severity"] == "error" for finding in found["findings"]))


def _lines(found: dict[str, Any]) -> list[str]:
    kinds, cache, timing = [device["kind"] for device in found["devices"]], found["cache"], found["timing"]
    speeds = ", ".join(f"{speed:,.0f} steps/s on {name}" for name, speed in timing["steps_per_second"].items())
    facts = {
        "versions": ", ".join(f"{name} {version}" for name, version in found["versions"].items()),
        "system": found["hardware"]["system"],
        "hardware": words.describe_hardware(found["hardware"]),
        "devices": ", ".join(f"{kinds.count(kind)} x {kind}" for kind in dict.fromkeys(kinds)) or "none",
        "cache": f"{cache['folder']}: {cache['entries']:,} entries, {cache['bytes'] / 1e6:,.1f} MB",
        "timing": f"{timing['env']} with {timing['algo']}: {speeds or 'not run'}",
    }
    told = ["{severity} ({id}): {message}\n  fix: {fix}".format(**finding) for finding in found["findings"]]
    return [*(told or ["No findings: all is well."]), "", *(f"{name:10}{fact}" for name, fact in facts.items())]
