"""A run of format 3 keeps the actuators that it was trained with: one on each joint, each as strong as `max_force`."""

import mujoco
import numpy as np
import pytest
import yaml

import jaxrl
from jaxrl import tasks
from jaxrl.envs import loading

PINCER = """
<mujoco><worldbody>
  <body><joint name="lead" actuatorfrcrange="-.5 .5"/><geom size=".1" mass="9"/></body>
  <body pos="1 0 0"><joint name="follow"/><geom size=".1" mass="9"/></body>
</worldbody><equality><joint joint1="follow" joint2="lead"/></equality></mujoco>"""
SMALL = {"num_envs": 4, "eval_episodes": 2, "physics": "mujoco", "algo.rollout_steps": 4, "algo.batch_size": 16}


class Pincer(jaxrl.MujocoTask):
    max_episode_steps: int = 10

    @tasks.hook
    def make_model(self):
        return tasks.add_motors(mujoco.MjSpec.from_string(PINCER), max_force=2)

    def observe(self, data):
        return data.qpos

    def reward(self, before, action, after):
        return after.qvel[0]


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


def test_a_run_of_format_3_is_scored_resumed_and_fine_tuned_in_its_own_env(tmp_path):
    trained = jaxrl.Trainer(Pincer(), total_steps=16, **SMALL, **{"env.former_actuators": True}).run(out=tmp_path)
    config = yaml.safe_load((file := tmp_path / "config.yaml").read_text())
    del config["env"]["former_actuators"]
    file.write_text(yaml.safe_dump(config | {"format": 3}))
    for env in (None, Pincer()):
        score = jaxrl.evaluate(tmp_path, env, eval_episodes=2, physics="mujoco")
        assert score.mean == pytest.approx(trained.summary["members"][0]["eval_return"])
    assert jaxrl.Trainer(Pincer(), init_from=tmp_path, **SMALL).env.model.nu == 2
    assert jaxrl.Trainer(config=file).env.model.nu == 1
    jaxrl.Trainer(resume=tmp_path, total_steps=32).run()
    assert yaml.safe_load(file.read_text())["format"] > 3 and jaxrl.Trainer(resume=tmp_path).env.model.nu == 2
    assert jaxrl.load(tmp_path)(np.zeros(2, np.float32)).shape == (2,)
