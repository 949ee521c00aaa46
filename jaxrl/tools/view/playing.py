"""Plays one env without end, a step at a time, and lets a person steer, push and reset it."""

import collections
from typing import Any

import jax
import numpy as np

from jaxrl.config.errors import ConfigError, counted
from jaxrl.envs.adapters.playground.env import PlaygroundState
from jaxrl.envs.batched import AutoReset
from jaxrl.envs.mujoco.randomized import level_dofs
from jaxrl.envs.wrappers import steering, wrapping
from jaxrl.loop.evaluation import key_of
from jaxrl.physics.base import PhysicsState
from jaxrl.tools.evaluate import Player
from jaxrl.tools.play import camera, episodes, pictures

_PLOTTED_SECONDS = 5


class Playing:
    """Set `policy` or `command` at any time between steps. Use it within `on(player.device)`."""

    def __init__(self, player: Player) -> None:
        task, wrappers = wrapping.taken_apart(player.env)
        if not (found := pictures.poses_of(task)):
            raise ConfigError(
                f"{player.request.env} is no MuJoCo task that runs in JAX, so it cannot be shown live: name one that"
                " has the same spaces with env=, or use `jaxrl play`"
            )
        self.policy, self._env, self._is_wrapped = player.policy, player.env, bool(wrappers)
        self._simulated, self.model, self._pose_of = found
        self.dt = self._simulated.dt * wrappers.get("action_repeat", 1)
        self.command_ranges, self.command = steering.command_ranges(player.env), np.zeros(3)
        self.pushed_dofs = level_dofs(self._simulated.model)
        self.rewards: collections.deque[dict[str, float]] = collections.deque(
            maxlen=round(_PLOTTED_SECONDS / self.dt) + 2
        )
        """The terms of the latest steps' rewards, or the whole reward of a task that has no terms."""
        self.last_ending = "none has ended yet"
        self._key, self._time = key_of(player.request.get("seed")), 0
        self._rng = np.random.default_rng(player.request.get("seed"))
        self._state: Any
        self._memory: Any
        self._start()

    def step(self) -> None:
        self._time += 1
        stepped = episodes.step(self.policy, self._envs, self._key, self._time, self._state, self._memory)
        self._state, self._memory = stepped[:2]
        timestep, ended = jax.device_get(stepped[2:])
        terms = {
            name[7:]: float(one[0]) for name, one in timestep.metrics.items() if name[:7] in ("reward_", "reward/")
        }
        self.rewards.append(terms or {"reward": float(timestep.reward[0])})
        if timestep.terminated[0] or timestep.truncated[0]:
            why = (
                "the task ended it, as by a fall" if timestep.terminated[0] else "it reached a limit of time or ground"
            )
            self._note("the physics blew up" if ended.nonfinite[0] else why, ended.length[0], ended.total_reward[0])
            self._memory = self.policy.first_memory(1)

    def reset(self) -> None:
        self._note("you reset it", self._state.episode_length[0], self._state.episode_return[0])
        self._time += 1
        self._start()

    def push(self, speed: float) -> None:
        """Changes the robot's speed along the ground by this much, in a random direction."""
        change = np.zeros(self._simulated.model.nv, np.float32)
        direction = self._rng.normal(size=len(self.pushed_dofs))
        change[self.pushed_dofs] = speed * direction / np.linalg.norm(direction)

        def pushed(part: Any) -> Any:
            if isinstance(part, PlaygroundState):
                return part.replace(task=part.task | {"data_qvel": part.task["data_qvel"] + change})
            return part._replace(qvel=part.qvel + change) if isinstance(part, PhysicsState) else part

        self._state = jax.tree.map(
            pushed, self._state, is_leaf=lambda part: isinstance(part, PlaygroundState | PhysicsState)
        )

    @property
    def pose(self) -> camera.Pose:
        """The fields of MjData that place the bodies in the world."""
        inner = jax.tree.map(lambda leaf: leaf[0], jax.device_get(self._state.inner))
        return self._pose_of(inner.inner if self._is_wrapped else inner)

    @property
    def _envs(self) -> AutoReset:
        return AutoReset(self._env if self.command_ranges is None else steering.steered(self._env, self.command), 1)

    def _start(self) -> None:
        self._state = jax.jit(AutoReset.reset)(self._envs, jax.random.fold_in(self._key, self._time))
        self._memory = self.policy.first_memory(1)

    def _note(self, why: str, steps: Any, total: Any) -> None:
        self.last_ending = f"{why}, after {counted(int(steps), 'step')} and with a return of {float(total):,.1f}"
