"""From a robot's file to a run that opens anywhere, and to a controller that acts as the policy did in training."""

import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import onnxruntime
import pytest
import yaml

import jaxrl
from jaxrl import ConfigError, tasks
from jaxrl.cli.main import main
from tests import robots

sys.path.insert(0, str(Path(__file__).parents[2] / "experiments"))
import any_robot

TINY = {"total_steps": 64, "num_envs": 4, "eval_episodes": 2, "physics": "mujoco", "algo.hidden": [8], "algo.lr": 0.03}
EXACT = {f"env.{name}": 0 for name in ("obs_noise_scale", "bias_scale")}
SHELL = "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def files_in(folder):
    """Returns a robot whose scene includes its body, which has a mesh in another folder, and a folder of clips."""
    for name in ("model", "meshes", "clips"):
        (folder / name).mkdir(parents=True)
    shell = '<geom type="mesh" mesh="shell" contype="0" mass="0"/>'
    (folder / "model" / "body.xml").write_text(robots.legged().xml.replace("<freejoint/>", "<freejoint/>" + shell))
    (folder / "meshes" / "shell.obj").write_text(SHELL)
    parts = '<include file="body.xml"/><asset><mesh file="../meshes/shell.obj"/></asset><keyframe><key/></keyframe>'
    (robot := folder / "model" / "scene.xml").write_text(f"<mujoco>{parts}</mujoco>")
    for name, seconds in (("a", 0.3), ("b", 0.5), ("c", 0.2)):
        np.savez(folder / "clips" / name, qpos=robots.sway(tasks.Walk(robot=str(robot)).anatomy, seconds), fps=50)
    return robot, folder / "clips"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Both runs have been moved, and their files are gone."""
    home = tmp_path_factory.mktemp("runs")
    robot, clips = files_in(home / "files")
    walk = {"name": "walk", "robot": robot, "max_episode_steps": 30, "history": 2}
    jaxrl.Trainer(walk, **TINY, **{"algo.memory_size": 4}).run(home / "first" / "walk")
    tiny = {key: value for key, value in TINY.items() if key != "eval_episodes"}
    jaxrl.Trainer({"name": "track", "robot": robot, "motion": clips}, **tiny).run(home / "first" / "track")
    shutil.rmtree(home / "files")
    return (home / "first").rename(home / "moved")


def session_of(folder, tmp_path):
    return onnxruntime.InferenceSession(jaxrl.export(folder, tmp_path / "controller.onnx", form="controller").path)


def test_config_has_what_was_worked_out(runs):
    stored = yaml.safe_load((runs / "walk" / "config.yaml").read_text())["env"]
    assert [len(stored[name]) for name in ("joints", "pose", "stiffness", "mirror", "feet", "gait")] == [12] * 4 + [
        4
    ] * 2
    assert min(stored[name] for name in ("max_speed", "fall_height", "step_height")) > 0


@pytest.mark.parametrize("name", ["walk", "track"])
def test_a_moved_run_is_scored_on_its_own_copy_in_c_mujoco(runs, name):
    score = jaxrl.evaluate(runs / name, eval_episodes=3)
    assert (score.physics, score.edits) == ("mujoco", ())
    assert {"fell", "velocity_error" if name == "walk" else "body_error"} <= score.metrics.keys()
    assert sum(key.startswith("peak_torque/") and values.min() > 0 for key, values in score.final_metrics.items()) == 12


def test_evaluations_play_each_clip_equally_often(runs):
    assert yaml.safe_load((runs / "track" / "config.yaml").read_text())["eval_episodes"] == 21
    with pytest.warns(UserWarning, match="only some of the 3 clips"):
        jaxrl.evaluate(runs / "track", eval_episodes=2)


def test_a_moved_run_goes_on_and_starts_another(runs, tmp_path):
    shutil.copytree(runs / "track", tmp_path / "run")
    assert jaxrl.Trainer(resume=tmp_path / "run", total_steps=128).run().summary["steps"] == 128
    jaxrl.Trainer(config=tmp_path / "run" / "config.yaml", eval_episodes=0).run(tmp_path / "next")
    shutil.rmtree(tmp_path / "run")
    assert jaxrl.evaluate(tmp_path / "next", eval_episodes=3).edits == ()


def test_a_file_that_is_named_again_is_read_again(runs):
    motion = yaml.safe_load((runs / "track" / "config.yaml").read_text())["env"]["motion"]
    with pytest.raises(ConfigError, match="No such file"):
        jaxrl.evaluate(runs / "track", **{"env.motion": motion})


@pytest.mark.parametrize(("name", "clip"), [("walk", 0), ("track", 0), ("track", 1)])
def test_the_controller_gives_the_targets_that_the_task_does(runs, tmp_path, name, clip):
    session, policy = session_of(runs / name, tmp_path), jaxrl.load(runs / name)
    task = jaxrl.Trainer(config=runs / name / "config.yaml", **EXACT, **{"env.max_latency_ms": 0}).env._for_scoring()
    task = task.replace(push_every=0, push_speed=0)
    (state, obs), step, memory = task._with(_number=clip).reset(jax.random.key(4)), jax.jit(task.step), None
    own = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
    if name == "track":
        own[0, 0] = session.get_modelmeta().custom_metadata_map["clip_starts"].split(",")[clip]
    for time in range(14):
        data, (action, memory) = state.data, policy.step(obs, memory)
        sensors = {"joint_pos": data.qpos[7:], "joint_vel": data.qvel[6:], "gyro": data.qvel[3:6]}
        sensors |= {"orientation": data.qpos[3:7], "command": data.notes.get("command", np.zeros(3))}
        target, own = session.run(None, {key: np.float32([one]) for key, one in sensors.items()} | {"state": own})
        np.testing.assert_allclose(target[0], task.control(data, action), atol=1e-4)
        state, timestep = step(jax.random.key(time), state, action)
        obs = timestep.obs
    assert abs(action).max() > 0.02


def test_the_controller_has_the_agreed_names_and_takes_a_batch(runs, tmp_path):
    session = session_of(runs / "walk", tmp_path)
    inputs, about = {one.name: one for one in session.get_inputs()}, session.get_modelmeta().custom_metadata_map
    assert list(inputs) == ["joint_pos", "joint_vel", "gyro", "orientation", "command", "state"]
    assert [one.name for one in session.get_outputs()] == ["joint_target", "next_state"]
    assert {one.type for one in (*inputs.values(), *session.get_outputs())} == {"tensor(float)"}
    results = session.run(None, {name: np.full((5, one.shape[1]), 0.5, np.float32) for name, one in inputs.items()})
    assert [one.shape for one in results] == [(5, 12), (5, inputs["state"].shape[1])]
    stored = yaml.safe_load((runs / "walk" / "config.yaml").read_text())["env"]
    for key, name in {"joint_stiffness": "stiffness", "joint_damping": "damping", "default_joint_pos": "pose"}.items():
        np.testing.assert_allclose(np.array(about[key].split(","), float), stored[name], rtol=1e-5)
    assert (about["joint_names"].split(","), about["step_dt"]) == (stored["joints"], "0.02")
    assert about["command_ranges"].split(",")[:2] == [str(-stored["max_speed"]), str(stored["max_speed"])]
    model = mujoco.MjModel.from_xml_string(robots.legged().xml)
    np.testing.assert_allclose(np.array(about["joint_effort"].split(","), float), model.actuator_ctrlrange[:, 1], 1e-5)


def test_a_tracker_plays_its_clip_at_the_heading_that_the_robot_has(runs, tmp_path):
    session, rng = session_of(runs / "track", tmp_path), np.random.default_rng(0)
    inputs = {one.name: np.zeros((2, one.shape[1]), np.float32) for one in session.get_inputs()}
    for time in range(30):
        tilt = tasks.from_rotation_vector(0.2 * rng.normal(size=3))
        inputs["orientation"] = np.float32([tilt, tasks.compose(tasks.about_z(2.0), tilt)])
        targets, inputs["state"] = session.run(None, inputs)
        np.testing.assert_allclose(*targets, atol=1e-4)
        assert inputs["state"][0, 0] == min(time + 1, 15)


class Own(tasks.TermTask):
    """A user's task, which declares its controller."""

    mirror_obs = None
    cheats: bool = False
    forgets: bool = False
    max_episode_steps: int = 5

    def make_model(self):
        return tasks.add_servos(mujoco.MjSpec.from_string(robots.legged().xml), 30, 1)

    def first_notes(self, key, last):
        return {"last": jnp.zeros(12)}

    def next_notes(self, key, before, action, after):
        return {"last": action * (2 if self.forgets else 1)}

    def observation_terms(self):
        return [
            tasks.Term("speeds", 3, lambda data: data.qvel[:3] if self.cheats else data.qvel[3:6], [1] * 3),
            tasks.Term("last", 12, lambda data: data.notes["last"], [1] * 12),
        ]

    def reward(self, before, action, after):
        return after.qpos[2]

    def controller(self):
        joints = [self.model.joint(number).name for number in range(1, 13)]
        return tasks.Controller(joints, [0] * 12, [(0, 0)] * 3, self.control, lambda data, action: {"last": action})


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, ""),
        ({"env.cheats": True}, "the term 'speeds'.*does not have"),
        ({"env.forgets": True}, "'last' would differ"),
    ],
)
def test_a_users_task_declares_its_controller_and_is_held_to_it(tmp_path, settings, words):
    jaxrl.Trainer(f"{__name__}:Own", **TINY | {"eval_episodes": 0}, **settings).run(tmp_path / "run")
    if words:
        with pytest.raises(ConfigError, match=words):
            session_of(tmp_path / "run", tmp_path)
        return
    session = session_of(tmp_path / "run", tmp_path)
    inputs = {one.name: np.full((1, one.shape[1]), 0.25, np.float32) for one in session.get_inputs()}
    expected = jaxrl.load(tmp_path / "run")(dict.fromkeys(("policy", "critic"), np.full(15, 0.25, np.float32)))
    np.testing.assert_allclose(session.run(None, inputs), [[expected]] * 2, atol=1e-5)


def test_an_env_without_a_controller_says_so(tmp_path):
    jaxrl.Trainer("cartpole", total_steps=64, eval_episodes=0).run(tmp_path / "run")
    with pytest.raises(ConfigError, match=r"declares no controller.*form=policy"):
        session_of(tmp_path / "run", tmp_path)


@pytest.mark.parametrize(("name", "words"), [("walk", ["command=[0.3,0,0.2]"]), ("track", [])])
def test_play_records_a_robot(runs, tmp_path, name, words):
    assert main(["play", str(runs / name), f"out={tmp_path / 'clip.gif'}", "width=64", "height=48", *words]) == 0
    assert (tmp_path / "clip.gif").read_bytes().startswith(b"GIF")


@pytest.mark.headline
@pytest.mark.optimised
def test_a_robot_that_is_new_follows_commands_on_its_own_file(tmp_path):
    file = robots.written(tmp_path, 4, 7.0, 11)
    jaxrl.Trainer({"name": "walk", "robot": file}, eval_episodes=0, num_devices=1).run(tmp_path / "run")
    assert any_robot.passes(record := any_robot.score(tmp_path / "run", file)), record
