"""Where modules have gone whose paths a stored run or a command may name, as in `env=jaxrl.envs.lab.g1:G1Flat`."""

_MOVED = {"jaxrl.envs.lab": "jaxrl.envs.tasks.isaac_lab", "jaxrl.envs.terrain": "jaxrl.envs.mujoco.terrain"}


def current(module: str) -> str:
    """Returns the path that a module has today."""
    for old, new in _MOVED.items():
        if module == old or module.startswith(f"{old}."):
            return new + module.removeprefix(old)
    return module
