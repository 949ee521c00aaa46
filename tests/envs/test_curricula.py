"""What a task carries from one episode to the next, in training's batch and in a vector env."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jaxrl
from jaxrl.envs import loading, placing
from jaxrl.envs.interface import check_interface
from jaxrl.tasks import hook


class Ladder(jaxrl.MujocoTask):
    """Sees its level, which rises by one after each episode. A push above 0.5 makes the step's state NaN."""

    model = mujoco.MjSpec.from_string("""
    <mujoco><worldbody><body><joint name="j"/><geom size=".1"/></body></worldbody>
    <actuator><motor joint="j" ctrlrange="-1 1"/></actuator></mujoco>""")
    max_episode_steps: int = 1

    @hook
    def first_notes(self, key, last):
        return {"level": 0.0 if last is None else last.notes["level"] + 1 + 0 * last.qpos[0]}

    def step(self, key, state, action):
        physics = state.data.physics._replace(qpos=jnp.where(action > 0.5, jnp.nan, state.data.qpos))
        return super().step(key, state.replace(data=state.data.replace(physics=physics)), action)

    def observe(self, data):
        return data.notes["level"] + 0 * data.qpos

    def reward(self, before, action, after):
        return 0.0


class Around(jaxrl.Env):
    task = Ladder()
    observation_space, action_space = task.observation_space, task.action_space

    def reset(self, key):
        state, obs = self.task.reset(key)
        return {"inner": state}, obs

    def step(self, key, state, action):
        state, timestep = self.task.step(key, state["inner"], action)
        return {"inner": state}, timestep


@pytest.mark.parametrize("cls", [Ladder, Around])
def test_a_level_rises_also_in_a_wrapper_and_a_blow_up_does_not_spoil_it(cls):
    envs, key = loading.batch(placing.place(cls(), "mujoco", "cpu")[0], 2), jax.random.key(0)
    state, step, levels = envs.reset(key), jax.jit(envs.step), []
    vector, seen = jaxrl.make_vec(cls, 2, physics="mujoco", autoreset_mode="same_step"), []
    vector.reset()
    for push in (0, 1, 0):
        state = step(key, state, actions := np.float32([[push], [0]]))[0]
        levels.append(state.obs[:, 0].tolist())
        seen.append(vector.step(actions)[0][:, 0].tolist())
    assert levels == [[1, 1], [0, 2], [1, 3]] and seen == [[1, 1], [2, 2], [3, 3]]


def test_a_wrapper_that_would_lose_a_curriculum_is_refused():
    def around(task, **members):
        def reset(self, key):
            return task.reset(key)

        def step(self, key, state, action):
            return task.step(key, state, action)

        spaces = {"observation_space": task.observation_space, "action_space": task.action_space}
        return type("Loose", (jaxrl.Env,), {"reset": reset, "step": step, **spaces, **members})

    class Level(Ladder):
        def first_notes(self, key, last):
            return {"level": jax.random.uniform(key)}

    with pytest.raises(jaxrl.ConfigError, match="Ladder has a curriculum, which Loose would restart"):
        jaxrl.check_env(around(Ladder(backend="mujoco")))
    passed_on = around(Ladder(), next_episode=lambda self, key, state: Ladder().next_episode(key, state))
    for cls in (Around, around(Level()), passed_on):
        check_interface(placing.place(cls(), "mujoco", "cpu")[0], new=True)
