"""One of Playground's tasks as pure functions of named arrays, around any physics.

The arrays come in groups. "state" has the leaves of Playground's `State` that a later step needs, and "model" has the
env's own values of the randomised fields. `reset` takes a "key", and gives those two and the "obs". `step` takes
them and the "action". It gives the next "state" and "obs", the "metrics", and the reward and end flag as its "outcome".
"""

import contextlib
import copy
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco

from jaxrl.envs.adapters.playground import stand_ins
from jaxrl.envs.adapters.playground.dataflow import Flow, Name, Named, group, named
from jaxrl.envs.adapters.playground.stand_ins import Simulate
from jaxrl.physics.base import INPUTS, READABLE, STATE

WHOLE = ""
"""The name of a group's one array, such as an observation that is no dictionary."""
POSE = {field: f"data_{field}" for field in ("qpos", "mocap_pos", "mocap_quat")}
"""The fields of MjData that a render needs, and their names in the state."""


class Task:
    """Wraps an env from the private copy of Playground. Making one traces it, to find what it uses.

    Attributes:
        calls: For "reset" and "step", the physics steps in each of its calls to the physics. A `forward` has 0.
        reads: The derived fields that the task uses.
        given: The inputs that it writes, such as `mocap_pos`, and the fields of the model that it randomises.
        shapes: The shapes and types of all that `reset` and `step` take and give.
    """

    def __init__(self, env: Any, randomize: Callable[..., Any] | None) -> None:
        self._env, self._randomize = env, randomize
        self.model: mujoco.MjModel = env.mjx_model.source
        self.calls: dict[str, list[int]] = {}
        blank = vars(jax.eval_shape(lambda: stand_ins.make_data(self.model)))
        results = named(results={name: blank[name] for name in (*STATE, *READABLE)})
        key = named(key={WHOLE: jax.eval_shape(jax.random.PRNGKey, 0)})
        action = named(action={WHOLE: jax.ShapeDtypeStruct((env.action_size,), jnp.float32)})
        with stand_ins.recording_writes() as written:
            reset = Flow(lambda inputs: self._around("reset", inputs), key | results)
            first = {name: like for name, like in reset.outputs.items() if name[0] in ("state", "model")}
            step = Flow(lambda inputs: self._around("step", inputs), first | action | results)
        # As in a `scan`, a number that `reset` gives as a Python integer may turn into a float.
        self._all_of_state = group(step.outputs, "state")
        self.given = (*(name for name in INPUTS if name in written - {"time"}), *group(first, "model"))

        outputs = reset.outputs | step.outputs
        arguments = {name for name in outputs if self._is_argument(name)}
        wanted = {name for name in outputs if name[0] in ("model", "obs", "metrics", "outcome")}
        wanted |= {("state", name) for field, name in POSE.items() if field in (*STATE, *self.given)}
        while carried := {name for name in step.needs(wanted | arguments) if name[0] == "state"} - wanted:
            wanted |= carried
        used = step.needs(wanted | arguments) | reset.needs(wanted | arguments)
        self.reads = tuple(name for name in READABLE if ("results", name) in used)
        self.shapes: Named = {name: like for name, like in outputs.items() if name in wanted} | key | action

    @property
    def substeps(self) -> int:
        return self.calls["step"][0]

    def reset(self, simulate: Simulate, inputs: Named) -> Named:
        return self._kept(self._reset(simulate, inputs))

    def step(self, simulate: Simulate, inputs: Named) -> Named:
        return self._kept(self._step(simulate, inputs))

    def _is_argument(self, name: Name) -> bool:
        return name[0].startswith("arguments") and name[1] in (*STATE, "ctrl", *self.given)

    def _kept(self, values: Named) -> Named:
        """Leaves out what is never used, and gives the rest its type."""
        return {name: jnp.asarray(values[name], like.dtype) for name, like in self.shapes.items() if name in values}

    def _around(self, method: str, inputs: Named) -> Named:
        """Is `reset` or `step` with no physics: its call N gives "arguments N" as outputs, and gets the "results"."""
        counts: list[int] = []
        arguments: dict[str, stand_ins.Arrays] = {}

        def simulate(count: int, fields: stand_ins.Arrays) -> stand_ins.Arrays:
            arguments[f"arguments {len(counts)}"] = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), fields)
            counts.append(count)
            return {name: value for name, value in group(inputs, "results").items() if count or name not in STATE}

        outputs = (self._reset if method == "reset" else self._step)(simulate, inputs)
        self.calls[method] = counts
        return outputs | named(**arguments)

    def _reset(self, simulate: Simulate, inputs: Named) -> Named:
        key, own = inputs["key", WHOLE], {}
        if self._randomize:
            # The task gets the key itself. With its bits flipped, it is a key that has nothing to do with that one.
            own = {name: value[0] for name, value in self._randomize(self._env.mjx_model, ~key[None])[0].own.items()}
        with self._wired(simulate, own) as env:
            state = env.reset(key)
        leaves = leaves_of(state)
        self._names, self._structure = list(leaves), jax.tree.structure(state)
        return named(state=leaves, model=own, obs=_parts(state.obs))

    def _step(self, simulate: Simulate, inputs: Named) -> Named:
        kept = group(inputs, "state")
        leaves = [kept[name] if name in kept else jnp.zeros_like(self._all_of_state[name]) for name in self._names]
        with self._wired(simulate, group(inputs, "model")) as env:
            state = env.step(jax.tree.unflatten(self._structure, leaves), inputs["action", WHOLE])
        metrics = {name: jnp.mean(jnp.asarray(value, jnp.float32)) for name, value in state.metrics.items()}
        outcome = {"reward": jnp.asarray(state.reward, jnp.float32), "done": state.done > 0}
        return named(state=leaves_of(state), obs=_parts(state.obs), metrics=metrics, outcome=outcome)

    @contextlib.contextmanager
    def _wired(self, simulate: Simulate, own: stand_ins.Arrays) -> Iterator[Any]:
        env = copy.copy(self._env)
        env._mjx_model = stand_ins.Model(self.model, own, simulate)
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            yield env


def leaves_of(state: Any) -> stand_ins.Arrays:
    """Names each leaf by its path, as in `data_qpos` and `info_command`. Checkpoints store them under these names."""
    paths = jax.tree.leaves_with_path(state)
    return {"_".join(re.findall(r"\w+", jax.tree_util.keystr(path))): jnp.asarray(leaf) for path, leaf in paths}


def _parts(obs: Any) -> stand_ins.Arrays:
    return obs if isinstance(obs, dict) else {WHOLE: obs}
