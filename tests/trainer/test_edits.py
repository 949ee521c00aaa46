"""A stored run is evaluated where it ran, and says when its task is no longer the one that it was trained on."""

import shutil
import warnings

import jax.numpy as jnp
import mujoco
import pytest

import jaxrl
import jaxrl.tasks
from jaxrl.physics import Simulator
from jaxrl.trainer import placement
from tests.toys import Steady, small_trainer

SOURCE = {"stiffness": 50, "bonus": 1.0}
"""What a user would edit in the classes below."""


class Servo(jaxrl.MujocoTask):
    kilograms: int = 1
    max_episode_steps: int = 5

    @jaxrl.tasks.hook
    def make_model(self):
        return mujoco.MjModel.from_xml_string(f"""
            <mujoco><worldbody><body name="arm"><joint name="j"/><geom size="0.1" mass="{self.kilograms}"/></body>
            </worldbody><actuator><position name="servo" joint="j" kp="{SOURCE["stiffness"]}" ctrlrange="-1 1"/>
            </actuator></mujoco>""")

    def observe(self, data):
        return data.qpos

    def reward(self, before, action, after):
        return -jnp.abs(after.qpos[0] - 1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    small_trainer(Servo(), total_steps=256, physics="mujoco").run(folder := tmp_path_factory.mktemp("run"))
    return folder


@pytest.fixture
def edited(monkeypatch):
    monkeypatch.setitem(SOURCE, "stiffness", 5)
    monkeypatch.setattr("jaxrl.envs.mujoco.task_model._MADE", {})


def test_the_runs_physics_is_kept_and_a_setting_is_no_edit(run):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        scores = [jaxrl.evaluate(run), jaxrl.evaluate(run, Servo()), jaxrl.evaluate(run, Servo(kilograms=2))]
    assert {(score.physics, score.device, score.edits) for score in scores} == {("mujoco", "cpu", ())}


@pytest.mark.parametrize("given", [{}, {"env": Servo()}, {"env.kilograms": 2}])
def test_an_edit_is_named(run, edited, given):
    with pytest.warns(UserWarning, match="was trained on: .*actuator_gainprm of 'servo' was 50 and is 5"):
        score = jaxrl.evaluate(run, **given)
    assert [phrase.split()[0] for phrase in score.edits] == ["actuator_biasprm", "actuator_gainprm"]


class AroundASimulator(Steady):
    def step(self, key, state, action):
        simulator = Simulator(Servo().model, physics="mujoco")
        state, timestep = super().step(key, state, action)
        return state, timestep.replace(reward=simulator.step(simulator.make_data().replace(ctrl=[1])).qpos[0])


def test_an_edit_of_a_simulators_model_is_named(tmp_path, request):
    small_trainer(AroundASimulator(), total_steps=256).run(tmp_path)
    assert not jaxrl.evaluate(tmp_path).edits
    request.getfixturevalue("edited")
    with pytest.warns(UserWarning, match="actuator_gainprm of 'servo' was 50 and is 5"):
        jaxrl.evaluate(tmp_path)


def test_a_resume_names_an_edit_and_stores_the_new_model(run, edited, tmp_path):
    shutil.copytree(run, folder := tmp_path / "run")
    with pytest.warns(UserWarning, match="actuator_gainprm of 'servo' was 50 and is 5. Training goes on"):
        jaxrl.Trainer(resume=folder, total_steps=512).run()
    assert not jaxrl.evaluate(folder).edits


@pytest.mark.parametrize("named", [True, False])
def test_a_run_from_a_gpu_opens_without_one(run, tmp_path, named, recwarn):
    config = shutil.copytree(run, tmp_path / "run") / "config.yaml"
    text = config.read_text().replace("device: cpu", "device: gpu").replace("physics: mujoco", "physics: warp")
    text = text.replace(placement.machine(), "gpu Linux x86_64")
    config.write_text(text.replace("settings:\n  - device", f"settings: {[] if named else ['device', 'physics']}"))
    score = jaxrl.evaluate(config.parent)
    assert score.device == "cpu" and score.physics in ("simd", "mujoco")
    told = [str(one.message).partition(",")[0] for one in recwarn if "the run had" in str(one.message)]
    assert told == (["the run had device=gpu", "the run had physics=warp"] if named else [])


class Paid(Steady):
    def step(self, key, state, action):
        state, timestep = super().step(key, state, action)
        return state, timestep.replace(reward=SOURCE["bonus"])


def test_an_edit_outside_the_model_shows_in_the_score(tmp_path, monkeypatch):
    small_trainer(Paid(), total_steps=256).run(tmp_path)
    monkeypatch.setitem(SOURCE, "bonus", 0.2)
    with pytest.warns(UserWarning, match="scored 5 on episodes that now give 1: its env has changed"):
        jaxrl.evaluate(tmp_path, eval_episodes=5)
