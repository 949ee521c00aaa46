"""Runs a task's own code as a robot's controller would: from its sensors and its command to the joints' targets."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.envs.mujoco import task_episode, task_physics
from jaxrl.envs.mujoco.commands import NOTE
from jaxrl.envs.mujoco.task_data import Data, Notes
from jaxrl.envs.mujoco.terms import TermTask
from jaxrl.physics.base import blank_derived

if TYPE_CHECKING:
    from jaxrl.envs.mujoco.mujoco_task import MujocoTask

_PROBES = 4


class Controller(NamedTuple):
    """What a task's method `controller` returns, so that `jaxrl export form=controller` can put its code in the file.

    Both functions get data that has only what a robot knows: these joints' angles and speeds, the base's orientation
    and angular velocity, the note "command", the notes that `remember` gives, and the `zero_notes`.

    Attributes:
        joints: The names of the joints that have servos, in the order of the file's inputs and outputs.
        pose: Their angles as the robot starts.
        command_ranges: The least and the greatest command: forward, to the left, and turning.
        targets: Returns the joints' targets for the data and the action.
        remember: Returns the notes for the next step, from the data that was acted on and the action. The task's
            `next_notes` must give the same, and its `first_notes` zeros. The file's `state` has them in this order.
        zero_notes: The notes that stand for a real robot's faults, such as its sensors' biases, and are 0 on one.
        metadata: More lists for the file's metadata, by their names.
    """

    joints: Sequence[str]
    pose: Sequence[float]
    command_ranges: Sequence[tuple[float, float]]
    targets: Callable[[Data, jax.Array], jax.Array]
    remember: Callable[[Data, jax.Array], Notes] = lambda data, action: {}
    zero_notes: Sequence[str] = ()
    metadata: Mapping[str, Any] = {}


class Sensors(NamedTuple):
    joint_pos: Any
    joint_vel: Any
    gyro: Any
    orientation: Any
    command: Any


class OnBoard:
    """A task's controller. `acted_on(obs)` must return the arrays of an observation that the policy reads."""

    def __init__(self, task: "MujocoTask", acted_on: Callable[[Any], Any]) -> None:
        self.task, self.declared, model = task, task.controller(), task.model  # type: ignore[attr-defined]
        known = [model.joint(joint).name for joint in range(model.njnt)]
        for name in set(self.declared.joints) - set(known):
            raise unknown("joint in the task's controller", name, known)
        self._joints = np.array([known.index(name) for name in self.declared.joints])
        self._free = model.body_jntadr[model.body_rootid[model.jnt_bodyid[self._joints[0]]]]
        self._blank, self._action = task_physics.blank_data(task), task_episode.idle_action(task)
        if model.jnt_type[self._free] != mujoco.mjtJoint.mjJNT_FREE:
            raise ConfigError("a controller is for a robot with a free base: export this policy with form=policy")
        if NOTE in self._blank.notes and jnp.shape(self._blank.notes[NOTE]) != (3,):
            raise ConfigError(
                f"a controller's command has 3 numbers: give the note {NOTE!r} that many, or another name"
            )
        kept = self.declared.remember(self._blank, self._action)
        self.first_notes = {name: jnp.zeros_like(self._blank.notes[name]) for name in kept}
        self._check(acted_on)

    @property
    def sizes(self) -> Sensors:
        return Sensors(len(self._joints), len(self._joints), 3, 4, 3)

    def data(self, sensors: Sensors, remembered: Notes, others: Data | None = None) -> Data:
        """Returns what the task's code gets. All that a robot cannot know is that of `others`, by default zeros."""
        model, others = self.task.model, others or jax.tree.map(np.zeros_like, self._blank)
        root, root_dof = model.jnt_qposadr[self._free], model.jnt_dofadr[self._free]
        qpos = _with(
            others.qpos,
            [*model.jnt_qposadr[self._joints], *range(root + 3, root + 7)],
            sensors.joint_pos,
            sensors.orientation,
        )
        qvel = _with(
            others.qvel,
            [*model.jnt_dofadr[self._joints], *range(root_dof + 3, root_dof + 6)],
            sensors.joint_vel,
            sensors.gyro,
        )
        zeros = {name: np.zeros(np.shape(others.notes[name]), np.float32) for name in self.declared.zero_notes}
        notes = others.notes | zeros | remembered | {NOTE: sensors.command}
        return others.replace(physics=others.physics._replace(qpos=qpos, qvel=qvel), notes=notes)

    def gains(self) -> np.ndarray:
        """Returns each joint's stiffness, damping and torque limit in the task's model, as [3, joints]."""
        model, found = self.task.model, []
        for joint in self._joints:
            own = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT) & (model.actuator_trnid[:, 0] == joint)
            stiffness, damping = -(model.actuator_gear[own, 0] ** 2 @ model.actuator_biasprm[own, 1:3])
            if not stiffness > 0:
                raise ConfigError(
                    f"a controller gives targets, and {model.joint(joint).name!r} has no servo: use add_servos"
                )
            limits = (abs(model.actuator_forcerange).min(axis=1) * abs(model.actuator_gear[:, 0]))[
                own & model.actuator_forcelimited
            ]
            of_joint = abs(model.jnt_actfrcrange[joint]).min() if model.jnt_actfrclimited[joint] else np.inf
            found.append([stiffness, damping, min([of_joint, *limits])])
        return np.array(found).T

    def _check(self, acted_on: Callable[[Any], Any]) -> None:
        """Refuses code whose results change with what a robot cannot know, and notes that a step keeps otherwise."""
        task, declared, rng = self.task, self.declared, np.random.default_rng(0)

        def drawn(tree: Any) -> Any:
            return jax.tree.map(lambda leaf: rng.normal(size=np.shape(leaf)).astype(leaf.dtype), tree)

        def results(data: Data, action: jax.Array) -> dict[str, Any]:
            terms = task.observation_terms() if isinstance(task, TermTask) else []
            seen = acted_on(task.observe(data))
            found = {
                f"the term {one.name!r}": one.read(data)
                for one in terms
                if isinstance(seen, dict) and seen.keys() & one.keys
            }
            found |= {"the observation": seen, "`targets`": declared.targets(data, action)}
            return {
                what: ravel_pytree(one)[0]
                for what, one in (found | {"`remember`": declared.remember(data, action)}).items()
            }

        compute = jax.jit(
            lambda sensors, notes, others, action: (one := self.data(sensors, notes, others), results(one, action))
        )
        sensors, notes, action = drawn((Sensors(*map(jnp.zeros, self.sizes)), self.first_notes, self._action))
        (before, first), *rest = (compute(sensors, notes, drawn(self._blank), action) for _ in range(_PROBES))
        for what in sorted(first, key=lambda what: not what.startswith("the term")):
            if not all(np.allclose(first[what], other[what], equal_nan=True) for _, other in rest):
                raise ConfigError(
                    f"{what} of {type(task).__name__} reads what a robot's controller does not have: use only the"
                    " joints and the base's orientation and spin in qpos and qvel, the command, and remembered notes"
                )
        after = before.replace(derived=blank_derived(task.model, task.reads))
        after = after.with_substeps(*jax.tree.map(lambda leaf: leaf[None], (after.physics, after.derived)))
        both = jax.jit(
            lambda: (task.next_notes(jax.random.key(0), before, action, after), declared.remember(before, action))
        )()
        starts = [task_episode.fresh_notes(task, jax.random.key(seed)) for seed in range(2)]
        for name, kept in both[1].items():
            if (
                name not in both[0]
                or not np.allclose(both[0][name], kept, atol=1e-6)
                or any(one[name].any() for one in starts)
            ):
                raise ConfigError(
                    f"the note {name!r} would differ on the robot: let `first_notes` give zeros for it, and"
                    " `next_notes` what the controller's `remember` gives for `before`"
                )


def _with(whole: Any, places: Sequence[int], *parts: jax.Array) -> jax.Array:
    """Returns the array with the parts' entries at these places. It gathers, since ONNX files here have no scatter."""
    sources = np.arange(len(whole))
    sources[list(places)] = len(whole) + np.arange(len(places))
    return jnp.concatenate([whole, *parts])[sources]
