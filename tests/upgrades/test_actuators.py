"""A run of format 3 keeps the actuators that it was trained with: one on each joint, each as strong as `max_force`."""

import mujoco
import pytest

import jaxrl
from jaxrl import tasks
from jaxrl.envs import loading
from tests.upgrades.own import PINCER, Pincer


class MadeAtImport(jaxrl.MujocoTask):
    model = tasks.add_floor(tasks.add_motors(mujoco.MjSpec.from_string(PINCER), max_force=2))
    observe, reward = Pincer.observe, Pincer.reward


class Linkage(Pincer):
    @tasks.hook
    def make_model(self):
        closed = PINCER.replace("<body pos", '<body name="b" pos').replace("<body>", '<body name="a">')
        closed = closed.replace(
            '<joint joint1="follow" joint2="lead"/>', '<connect body1="a" body2="b" anchor="0 1 0"/>'
        )
        return tasks.add_motors(mujoco.MjSpec.from_string(closed), max_force=2)


class Holder(jaxrl.Env):
    task = Pincer()
    observation_space = property(lambda self: self.task.observation_space)
    action_space = property(lambda self: self.task.action_space)

    def reset(self, key):
        return self.task.reset(key)

    def step(self, key, state, action):
        return self.task.step(key, state, action)


@pytest.mark.parametrize("cls", [Pincer, MadeAtImport, Linkage, Holder])
def test_each_joint_has_its_former_motor_and_new_envs_are_not_affected(cls):
    env, stored = loading.make_env("env", {"former_actuators": "auto", "frame_stack": 2}, cls)
    task = getattr(env.inner, "task", env.inner)
    assert task.model.actuator_gear[:, 0].tolist() == [2, 2] and stored["former_actuators"] == "auto"
    assert cls is Linkage or cls().action_space.shape == (1,)


def test_the_setting_is_stored_and_accepted_only_where_it_has_an_effect():
    assert "former_actuators" not in loading.make_env("hopper", {"former_actuators": "auto"})[1]
    with pytest.raises(jaxrl.ConfigError, match="has no effect"):
        jaxrl.Trainer("hopper", **{"env.former_actuators": True})
