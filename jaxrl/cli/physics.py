"""`jaxrl physics` prints which back end runs a model, how closely it follows C MuJoCo, and how fast."""

import json
from collections.abc import Sequence
from typing import Any

from jaxrl.config.errors import ConfigError

HELP = """\
usage: jaxrl physics MODEL.xml [--json]

Says which back end physics=auto takes for an MJCF or URDF model on this machine and why, its largest error against
C MuJoCo after one step, and its speed over that of C on one thread."""


def main(arguments: Sequence[str]) -> int:
    files = [word for word in arguments if word != "--json"]
    if flags := [word for word in files if word.startswith("-")]:
        raise ConfigError(f"`jaxrl physics` takes only --json, and was given {flags[0]!r}")
    if len(files) != 1:
        raise ConfigError(f"`jaxrl physics` takes one model file and was given {len(files)}: jaxrl physics MODEL.xml")
    found = _examine(files[0])
    print(json.dumps(found, indent=2, allow_nan=False) if "--json" in arguments else "\n".join(_lines(found)))
    return 0


def _examine(file: str) -> dict[str, Any]:
    from jaxrl.machine import backend
    from jaxrl.physics import backends, models
    from jaxrl.physics.check import verification

    model = models.compiled(file)
    backend.silence()
    backend.share_gpu_memory()
    choice = backends.load(model, 1, "auto")
    if choice.physics.name == "mujoco":  # That is C itself.
        error, speedup = 0.0, 1.0
    else:
        error, speedup = choice.error or 0.0, choice.speedup or verification.speedup(choice.physics)
    reason = f"{choice.reason[0].upper()}{choice.reason[1:].rstrip('.')}."
    return {"physics": choice.physics.name, "reason": reason, "error": error, "speedup": speedup}


def _lines(found: dict[str, Any]) -> list[str]:
    facts = {"physics": found["physics"], "reason": found["reason"]}
    if found["physics"] == "mujoco":
        facts |= {"error": "0, as it is C MuJoCo", "speed": "1x C MuJoCo, on each thread"}
    else:
        facts["error"] = f"{found['error']:.1e}, the largest relative error against C MuJoCo after one step"
        facts["speed"] = f"{found['speedup']:.1f}x C MuJoCo on one thread"
    return [f"{name:9}{fact}" for name, fact in facts.items()]
