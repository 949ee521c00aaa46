"""Builds the ONNX model of a whole controller: the task's observation, the policy, and its mapping to targets."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import ConfigError
from jaxrl.envs.mujoco.controller import OnBoard, Sensors
from jaxrl.envs.wrappers import wrapping
from jaxrl.tools.export import model

_ABOUT = (
    "A robot's controller. Call it every `step_dt` seconds, and drive each joint to its target with a PD servo of the"
    " metadata's gains and torque limit. Give `state` zeros at the start, and after that the last `next_state`."
)


def of(policy: Policy, env: Any, name: str, origin: Mapping[str, str]) -> Any:
    """Returns the controller as a checked `onnx.ModelProto`. `name` is what errors call the env."""
    task, wrappers = wrapping.taken_apart(env)
    if not callable(getattr(task, "controller", None)):
        raise ConfigError(
            f"{name} declares no controller: train with env=walk or track, give the task a method `controller`, or"
            " export only its policy with form=policy"
        )
    if wrappers:
        raise ConfigError(
            f"a controller cannot have env.{min(wrappers)}: train without, and keep a history in the notes"
        )
    on_board = OnBoard(task, lambda obs: policy.acting_layout.map(lambda _, leaf: leaf, obs))
    memory = jax.tree.map(lambda leaf: leaf[0], policy.first_memory(1))
    first, unravel = ravel_pytree((list(on_board.first_notes.values()), memory, jnp.zeros(0)))
    size, declared = max(len(first), 1), on_board.declared

    def step(*arrays: jax.Array) -> dict[str, jax.Array]:
        notes, memory, _ = unravel(arrays[-1][: len(first)])
        data = on_board.data(Sensors(*arrays[:-1]), dict(zip(on_board.first_notes, notes, strict=True)))
        action, memory = policy.step(task.observe(data), memory)
        kept = jax.tree.leaves((list(declared.remember(data, action).values()), memory))
        state = jnp.concatenate([one.ravel().astype(np.float32) for one in kept]) if kept else arrays[-1]
        return {"joint_target": declared.targets(data, action), "next_state": state}

    lists = dict(zip(("joint_stiffness", "joint_damping", "joint_effort"), on_board.gains(), strict=True))
    lists |= {"joint_names": declared.joints, "default_joint_pos": declared.pose, "step_dt": [task.dt]}
    lists |= {"command_ranges": np.ravel(declared.command_ranges), **declared.metadata}
    if any("," in joint for joint in declared.joints):
        raise ConfigError("a joint's name has a comma, which separates the names in the file: rename it")
    metadata = {name: ",".join(map(_text, values)) for name, values in lists.items()}
    shapes = {name: (count,) for name, count in (on_board.sizes._asdict() | {"state": size}).items()}
    return model.of_function(step, shapes, _ABOUT, {**origin, **metadata})


def _text(value: Any) -> str:
    return value.replace(",", "%2C") if isinstance(value, str) else f"{float(value):.7g}"
