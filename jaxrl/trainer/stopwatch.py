"""Times the real training step, and its first parts alone. Every timing waits for the device."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxrl.algorithms.parts import shards
from jaxrl.algorithms.parts.off_policy import random_actions
from jaxrl.compiler import fusion
from jaxrl.envs import loading
from jaxrl.loop.programs import Programs
from jaxrl.loop.rollout import collect
from jaxrl.loop.state import TrainState
from jaxrl.loop.step import MAX_CHUNK

STAGES = ("env", "env_inference", "train")
_SECONDS = 0.5
"""How long one timing lasts, unless a single iteration takes longer."""


class Stopwatch:
    """Times the stages of an iteration. Making one compiles them, and it must be used within the env's session."""

    def __init__(self, programs: Programs, stages: Sequence[str] = ("train",)) -> None:
        self._programs = programs.compile()
        self._loops: dict[str, Callable[[TrainState, int], TrainState]] = {
            stage: self._train if stage == "train" else programs.compile_loop(functools.partial(_iteration, stage))
            for stage in stages
        }
        state = programs.start()
        self._state = state.replace(agent=state.algo.state_after_warm_up(state.agent))
        self._counts: dict[str, int] = {}

    def seconds(self, stage: str) -> float:
        """Returns the seconds that one iteration takes. The first call warms up, and finds how many to time at once."""
        if stage not in self._counts:
            self._time(stage, 1)
            once = self._time(stage, 1)
            self._counts[stage] = min(max(int(_SECONDS / once), 1), MAX_CHUNK)
            if once >= _SECONDS:  # That was a timing already, and a slow device should not be waited for again.
                return once
        spent, count = 0.0, 0
        while spent < _SECONDS / 2:
            spent, count = spent + self._time(stage, self._counts[stage]), count + self._counts[stage]
        return spent / count

    def _time(self, stage: str, count: int) -> float:
        started = time.perf_counter()
        self._state = self._loops[stage](self._state, count)
        seconds = time.perf_counter() - started
        loading.settle(self._programs.env)
        return seconds

    def _train(self, state: TrainState, count: int) -> TrainState:
        return self._programs.train(state, [False] * self._programs.width, count)[0]


def _iteration(stage: str, state: TrainState) -> TrainState:
    """Runs an iteration of a stage that does not train."""
    key = shards.device_key(jax.random.fold_in(state.key, state.iteration))
    state = _env_alone(state, key) if stage == "env" else collect(state, key)[0]
    return state.replace(iteration=state.iteration + 1)


def _env_alone(state: TrainState, key: jax.Array) -> TrainState:
    """Steps the envs through one rollout of random actions, which are drawn beforehand."""
    (action_key, env_key), policy, steps = jax.random.split(key), state.agent.policy, state.algo.rollout_steps
    actions = random_actions(action_key, policy, steps * state.envs.num_envs)

    @fusion.rows(state.envs.num_envs)
    def one_step(env_state: Any, inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
        return state.envs.step(inputs[0], env_state, policy.to_env(inputs[1]))[0], None

    inputs = jax.random.split(env_key, steps), actions.reshape(steps, -1, *actions.shape[1:])
    return state.replace(env_state=jax.lax.scan(one_step, state.env_state, inputs)[0])
