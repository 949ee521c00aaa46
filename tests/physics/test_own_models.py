"""A user's MujocoTask against plain C MuJoCo: walls, loose objects, delays, edited files and wrappers."""

import itertools
import os
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from mujoco import batch

import jaxrl
from jaxrl.envs.mujoco import centring, task_physics
from jaxrl.physics import backends, models, support
from jaxrl.physics.base import rest
from jaxrl.physics.check import verification
from jaxrl.physics.mujoco.backend import MujocoPhysics
from jaxrl.tools.evaluate import Scorer
from jaxrl.tools.play import pictures

KEY = jax.random.key(0)
SMALL = {"num_envs": 4, "total_steps": 64, "eval_episodes": 1, "algo.rollout_steps": 16, "algo.batch_size": 32}

CART = """
<mujoco>
  <option timestep=".01"/>
  <worldbody>
    <geom type="plane" size="5 5 .1"/>
    <body pos="0 0 .2"><joint name="rail" type="slide" axis="1 0 0" {joint}/><geom size=".1" mass="1"/></body>
    {world}
  </worldbody>
  <actuator><motor joint="rail" ctrlrange="-1 1" gear="{gear}" {motor}/></actuator>
</mujoco>
"""
WALL = '<geom type="box" size=".1 1 1" pos=".613 0 0"/>'
BALL = '<body pos=".43 0 .2" gravcomp="1"><freejoint/><geom size=".1" mass="1"/></body>'


class Cart(jaxrl.MujocoTask):
    path: str = ""
    max_episode_steps: int = 60

    reads = ("xpos",)

    @property
    def model_file(self):
        return self.path

    def observe(self, data):
        return jnp.concatenate([data.qvel, (data.xpos[-1] - data.xpos[1])[:1]])

    def reward(self, before, action, after):
        return after.qpos[0] - before.qpos[0]


class CentredCart(Cart):
    centred_axes = 1


@pytest.fixture
def cart(tmp_path):
    def write(name="cart.xml", **parts):
        (tmp_path / name).write_text(CART.format(**{"joint": "", "world": "", "motor": "", "gear": 5} | parts))
        return str(tmp_path / name)

    return write


def episode(env, actions):
    def one(state, action):
        return env.step(KEY, state, action)

    return jax.jit(lambda: jax.lax.scan(one, env.reset(KEY)[0], np.float32(actions)[:, None]))()


def in_c(path, actions):
    model = mujoco.MjModel.from_xml_path(path)
    data, rows = mujoco.MjData(model), []
    for data.ctrl in actions:
        mujoco.mj_step(model, data)
        rows.append([*data.qvel, data.xpos[-1, 0] - data.xpos[1, 0]])
    return np.array(rows), data.qpos[0]


@pytest.mark.parametrize(
    ("parts", "anchored"),
    [
        ({}, False),
        ({"world": BALL}, False),
        ({"world": WALL}, True),
        ({"world": '<geom type="plane" size="1 1 1" pos=".513 0 0" zaxis="-1 0 0"/>'}, True),
        ({"joint": 'range="-1 .413"'}, True),
        ({"joint": 'stiffness="10"'}, True),
    ],
)
def test_a_centred_robot_meets_what_it_would_in_c(cart, parts, anchored):
    task, actions = CentredCart(path=cart(**parts), backend="mujoco"), np.ones(70)
    (state, steps), (expected, place) = episode(task, actions), in_c(task.path, actions)
    np.testing.assert_allclose(steps.obs, expected, atol=1e-3)
    assert (steps.reward.sum(), state.origin[0], state.data.qpos[0]) == pytest.approx((place, place, 0), abs=1e-4)
    assert task_physics.centring_of(task).anchored == anchored and (place < 1) == bool(parts)


def test_centred_axes_that_are_no_position_are_refused(cart):
    class TooMany(Cart):
        centred_axes = 2

    with pytest.raises(jaxrl.ConfigError, match=r"centred_axes=2 needs .* set centred_axes to 0"):
        jaxrl.Trainer(TooMany(path=cart(world=BALL)))


def test_the_centred_axes_may_be_slides_of_nested_bodies():
    model = mujoco.MjModel.from_xml_string("""
    <mujoco><worldbody><body>
      <joint type="slide" axis="0 1 0"/><geom size=".1"/>
      <body><joint type="slide" axis="1 0 0"/><geom size=".1"/></body>
    </body></worldbody></mujoco>""")
    assert centring.of(model, 2).in_world.tolist() == [[0, 1, 0], [1, 0, 0]]


def test_pushes_move_the_robot_and_no_loose_object(cart, tmp_path):
    _, steps = episode(Cart(path=cart(world=BALL), backend="mujoco", push_every=1, push_speed=0.1), np.zeros(3))
    assert np.all(steps.obs[:, 0] != 0) and np.abs(steps.obs[:, 1:7]).max() < 1e-6
    (tmp_path / "arm.xml").write_text((tmp_path / "cart.xml").read_text().replace('type="slide"', ""))
    with pytest.raises(jaxrl.ConfigError, match="push_every needs a robot"):
        jaxrl.Trainer(Cart(path=str(tmp_path / "arm.xml"), push_every=5))


@pytest.mark.parametrize("parts", [{"motor": 'delay=".03" nsample="5"'}, {"joint": 'stiffness="50" springyield=".3"'}])
def test_all_of_cs_state_is_in_the_envs_state(cart, parts):
    """Two episodes that take turns on one simulation each follow C, so nothing of one is left for the other."""
    task, actions = Cart(path=cart(**parts), backend="mujoco"), np.random.default_rng(0).uniform(-1, 1, (2, 80, 1))
    step, states, seen = jax.jit(task.step), [task.reset(KEY)[0]] * 2, [[], []]
    for time in range(80):
        for index in (0, 1):
            states[index], timestep = step(KEY, states[index], np.float32(actions[index, time]))
            seen[index].append(timestep.obs)
    for index in (0, 1):
        np.testing.assert_allclose(seen[index], in_c(task.path, actions[index])[0], atol=1e-5)


@pytest.mark.headline
def test_a_run_whose_delays_were_dropped_and_never_stored_resumes_on_c_mujoco(cart, tmp_path):
    """As version 0.1.0 trained it: on `simd`, with a state that has no place for the delayed controls."""
    task = Cart(path=cart(motor='delay=".02" nsample="4"'))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(support, "lacking", lambda *_: [])
        patch.setattr(verification, "verdict", lambda *_: verification.Verdict(0, "qvel"))
        patch.setattr(backends, "_CHOSEN", {})
        patch.setattr(task_physics, "rest", lambda model, *_: rest(model)._replace(engine=None))
        assert jaxrl.Trainer(task, stagger=False, **SMALL).run(tmp_path / "run").summary["physics"] == "simd"
    with pytest.warns(UserWarning, match="slower `mujoco` physics.*actuator_delay"):
        result = jaxrl.Trainer(task, resume=str(tmp_path / "run"), total_steps=128).run()
    assert (result.summary["physics"], result.summary["steps"]) == ("mujoco", 128)
    times = np.asarray(result.state.env_state.inner.data.physics.engine).view(np.float64)[:, 0]
    assert times == pytest.approx([0.16] * 4)


def test_c_mujoco_keeps_to_the_cpus_that_it_may_use(cart, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3}, raising=False)
    assert MujocoPhysics(models.load(Path(cart())), 1)._batch(8, stepping=True, reads=()).nthread == 1
    assert batch.Batch(models.load(Path(cart())), 8).nthread == min(8, os.cpu_count())


def speed_after_a_step(env):
    return float(jax.jit(type(env).step)(env, KEY, env.reset(KEY)[0], jnp.ones(1))[1].obs[0])


def test_a_new_run_sees_an_edited_model_and_a_running_one_does_not(cart, tmp_path):
    (tmp_path / "scene.xml").write_text('<mujoco><include file="cart.xml"/></mujoco>')
    cart(gear=5)
    task = Cart(path=str(tmp_path / "scene.xml"))
    first = jaxrl.Trainer(task, physics="mujoco").env
    cart(gear=7)
    second = jaxrl.Trainer(task, physics="mujoco").env
    assert [speed_after_a_step(env) for env in (first, second)] == pytest.approx([0.05, 0.07])
    task.model.actuator_gear[0, 0] = 9
    assert speed_after_a_step(jaxrl.Trainer(task, physics="mujoco").env) == pytest.approx(0.09)


def test_a_model_with_no_actuators_is_refused(tmp_path):
    inertia = '<mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/>'
    link = f'<link name="{{}}"><inertial>{inertia}</inertial></link>'
    joint = '<joint name="j" type="continuous"><parent link="a"/><child link="b"/></joint>'
    (tmp_path / "arm.urdf").write_text(f'<robot name="r">{link.format("a")}{link.format("b")}{joint}</robot>')
    with pytest.raises(jaxrl.ConfigError, match=r"arm\.urdf' has no actuators.*<motor"):
        jaxrl.Trainer(Cart(path=str(tmp_path / "arm.urdf")))


class Wrapper(jaxrl.Env):
    """Makes its task anew on each use, so that no field holds it."""

    path: str = ""
    scale: float = 2.0

    inner = property(lambda self: Cart(path=self.path))
    observation_space = property(lambda self: self.inner.observation_space)
    action_space = property(lambda self: self.inner.action_space)

    def reset(self, key):
        state, obs = self.inner.reset(key)
        return {"task": state}, obs

    def step(self, key, state, action):
        state, timestep = self.inner.step(key, state["task"], action)
        return {"task": state}, timestep.replace(reward=self.scale * timestep.reward)


def test_a_wrapped_task_takes_the_runs_physics(cart):
    for physics, on_host in [("auto", False), ("mujoco", True)]:
        env = jaxrl.Trainer(Wrapper(path=cart()), physics=physics).env
        program = str(jax.make_jaxpr(env.step)(KEY, env.reset(KEY)[0], jnp.ones(1)))
        assert ("pure_callback" in program) == on_host != ("jaxrl_simd" in program)


def test_a_wrapped_task_reports_its_fallback_and_can_be_rendered(cart, tmp_path):
    env = Wrapper(path=cart(joint='stiffness="1" springyield="9"'))
    with pytest.warns(UserWarning, match="slower `mujoco` physics.*jnt_springyield") as caught:
        result = jaxrl.Trainer(env, **SMALL).run()
    assert len(caught) == 1 and result.summary["physics"] == "mujoco"
    assert "jnt_springyield" in result.summary["physics_note"]
    with warnings.catch_warnings(action="ignore"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(pictures.opengl, "render", lambda model, poses, *_: poses)
        with pictures.renderable(Scorer(env, {}).player(result.policy()), (64, 64)) as subject:
            poses = subject.frames(itertools.islice(subject.moments, 20))
    assert len(poses) == 20 and poses[0]["qpos"] == [0] and poses[-1]["qpos"] != [0]


def test_a_task_that_is_used_without_a_trainer_warns_of_its_fallback(cart):
    with pytest.warns(UserWarning, match="slower `mujoco` physics.*actuator_history"):
        Cart(path=cart(motor='nsample="2"')).reset(KEY)
