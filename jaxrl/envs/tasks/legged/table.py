"""Says in a short table what is known of a robot, under the names of the settings that change it."""

import numpy as np

from jaxrl.config.errors import counted
from jaxrl.envs.tasks.legged.anatomy import Anatomy


def of(known: Anatomy) -> list[str]:
    scene, own = known.scene, known.settings
    twins = dict(zip([own.joints[place] for place in known.moved], own.mirror, strict=False))
    rows = [["joints", "pose", "stiffness", "damping", "action_scale", "torque limit", "mirror" if twins else ""]]
    for place, name in enumerate(own.joints):
        numbers = [f"{values[place]:.4g}" for values in (own.pose, own.stiffness, own.damping)]
        scale, limit = "held" if name in own.held else f"{own.action_scale[place]:g}", known.efforts[place]
        rows.append([name, *numbers, scale, f"{limit:.4g}" if np.isfinite(limit) else "none", twins.get(name, "")])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        f"{scene.model.body_subtreemass[scene.base]:.3g} kg on {counted(len(own.feet), 'leg')}, with its base"
        f" {known.height:.2f} m up (up={own.up} forward={own.forward})"
        + "".join(f", and {added} added" for added in scene.added),
        *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
    ]
