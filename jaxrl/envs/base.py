"""The env protocol."""

import abc
import copy
from typing import Any, ClassVar, Self

import jax
from flax import struct
from gymnasium import spaces

from jaxrl.configurable import Configurable


class TimeStep(struct.PyTreeNode):
    """What one step gives.

    Attributes:
        obs: The observation that the step led to, also when it ended the episode.
        reward: A scalar.
        terminated: The task itself ended, so nothing more can be earned.
        truncated: The episode was cut short, as by a time limit, so its last state still has a value.
        metrics: Scalars to log: as `env/NAME`, averaged over steps, and as `episode/NAME`, at an episode's last step.
    """

    obs: Any
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    metrics: dict[str, jax.Array] = struct.field(default_factory=dict)


class RepeatedStep(TimeStep):
    """Several of an env's steps as one. Its `metrics` are their means, and `last_metrics` are those of the last."""

    last_metrics: dict[str, jax.Array] = struct.field(default_factory=dict)


class Env(Configurable, abc.ABC):
    """One instance of a task, as pure functions. It never resets itself, and every episode must end.

    A task that is the same on its left and its right may also define `mirror_obs(obs)` and `mirror_action(action)`,
    which return the mirror image of one observation and of one action. PPO then learns both sides at once.
    """

    _resets_slowly: ClassVar[bool] = False
    """Whether a reset runs the physics for many steps, which is slow and may blow up."""
    _last_state: ClassVar[Any] = None
    """During `next_episode`, the state in which the last episode ended. For a task in a wrapper it is the wrapper's."""
    _shared: ClassVar[Any] = None
    _number: ClassVar[Any] = 0
    """During the first `reset` of an env that has several `_cases`, its place in the batch."""

    @property
    def _cases(self) -> int:
        """How many episodes an evaluation needs to play each of the task's cases, such as its clips."""
        return 1

    @property
    def _effort(self) -> float:
        """A factor on the `fast` preset's `total_steps`, for a task whose size its files decide."""
        return 1

    @property
    def _step_counter(self) -> tuple[type, int] | None:
        """The class of a state whose field `steps` serves only the time limit, and that limit. It allows `stagger`."""
        return None

    @property
    def _steps_counted(self) -> int:
        """How much that field grows in one step."""
        return 1

    @property
    def _preset_name(self) -> str | None:
        """The name by which a preset knows another library's env, which a run knows only by its class or function."""
        return None

    @property
    @abc.abstractmethod
    def observation_space(self) -> spaces.Space:
        """A Gymnasium `Box`, `Discrete`, `MultiDiscrete` or `MultiBinary`, or a `Dict` or `Tuple` of those."""

    @property
    @abc.abstractmethod
    def action_space(self) -> spaces.Space:
        """A Gymnasium `Box`, `Discrete`, `MultiDiscrete` or `MultiBinary`."""

    @abc.abstractmethod
    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        """Returns the first state, which is any pytree of arrays, and its observation."""

    @abc.abstractmethod
    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        """Returns the next state and what the step gave."""

    def next_episode(self, key: jax.Array, state: Any) -> tuple[Any, Any]:
        """Starts the episode after one that ended in `state`. A curriculum overrides it to keep its level.

        By default it calls `reset`, and a task in one of this env's fields or class attributes keeps its curriculum.
        """
        return self._with(_last_state=state).reset(key)

    def first_shared(self) -> Any:
        """Returns the first `shared_state`, a pytree of arrays. By default the envs share nothing."""
        return None

    def next_shared(self, shared: Any, steps: TimeStep) -> Any:
        """Returns the shared state after a rollout. `steps` are all envs', as [steps, envs], without `obs`."""
        return shared

    def shared_state(self) -> Any:
        """Returns what all of a member's envs share. Outside training, that is what `first_shared` gives."""
        return self.first_shared() if self._shared is None else self._shared

    def _with(self, **attributes: Any) -> Self:
        """Returns a copy that has these attributes, as does each env in a field or a class attribute."""
        env = copy.copy(self)
        vars(env).update({name: inner._with(**attributes) for name, inner in self._inner_envs().items()}, **attributes)
        return env

    def _inner_envs(self) -> dict[str, "Env"]:
        attributes = {name: one for owner in (*type(self).__mro__[::-1], self) for name, one in vars(owner).items()}
        inner = {name: one for name, one in attributes.items() if isinstance(one, Env)}
        # A class may hold an instance of itself, which would hold itself in turn.
        return {name: one for name, one in inner.items() if getattr(type(one), name, None) is not one}

    def _last(self, kind: type) -> Any:
        """Returns the part of `_last_state` that has this type, or None unless there is exactly one."""
        parts = jax.tree.leaves(self._last_state, is_leaf=lambda part: isinstance(part, kind))
        found = [part for part in parts if isinstance(part, kind)]
        return found[0] if len(found) == 1 else None

    def _for_scoring(self) -> Self:
        """Returns the env that evaluations play, if that is not the one to train on. It has the same traced fields."""
        return self

    def _kept_files(self) -> dict[str, bytes]:
        """Returns the copies that a run folder keeps of the files which its settings name, by their places in it."""
        return {}

    def _loses_curriculum(self) -> bool:
        """Returns whether `reset` would carry something over from the last episode, and cannot find its state."""
        return False
