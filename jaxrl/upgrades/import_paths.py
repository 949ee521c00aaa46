"""Translates the import paths of ours that a stored run holds, as in `py(make('jaxrl.envs.terrain:Terrain'))`."""

import json
import re
from typing import Any

_MOVED = {
    "jaxrl.envs.lab": "jaxrl.envs.tasks.isaac_lab",
    "jaxrl.envs.wrapped": "jaxrl.envs.wrappers.jax_wrapper",
    **{
        f"jaxrl.envs.{name}": f"jaxrl.envs.mujoco.{name}"
        for name in ("hooks", "mujoco_task", "randomized", "rotations", "specs", "task_data", "terrain")
    },
}
"""Where each package, module or `module:name` is today. No old path may be used again, so this holds for any format."""
_OLD_PATH = re.compile(rf"(?<![\w./])({'|'.join(map(re.escape, sorted(_MOVED, reverse=True)))})\b")


def upgraded(data: Any) -> Any:
    """Returns JSON or YAML data with today's paths in all its text."""
    return json.loads(_OLD_PATH.sub(lambda old: _MOVED[old[0]], json.dumps(data)))
