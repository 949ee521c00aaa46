"""What `env=walk` makes of a robot's file, against robots whose anatomy is known and against C MuJoCo."""

import jax
import mujoco
import numpy as np
import pytest
import yaml

import jaxrl
from jaxrl import ConfigError, tasks
from jaxrl.envs.batched import AutoReset
from tests import robots

MASSES = [0.5, 3.0, 15.0, 80.0]
ARM = """<mujoco><worldbody><body><joint axis="0 1 0"/><geom size=".1"/>
  <body pos="0 0 .3"><joint axis="0 1 0"/><geom size=".1"/></body></body></worldbody></mujoco>"""
WHEEL = """<body pos="{} {} -.05"><joint name="steer{n}" axis="0 0 1" range="-30 30"/><geom size=".02"/>
  <body><joint name="roll{n}" axis="0 1 0"/><geom type="cylinder" size=".1 .02" zaxis="0 1 0"/></body></body>"""
WHEELS = "".join(WHEEL.format(0.3 * (n // 2) - 0.15, 0.4 * (n % 2) - 0.2, n=n) for n in range(4))
CAR = f"""<mujoco><worldbody><body pos="0 0 .2"><freejoint/><geom type="box" size=".2 .1 .03"/>{WHEELS}</body>
  </worldbody></mujoco>"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return written_with(tmp_path_factory.mktemp("robot"), 'cone="elliptic" impratio="10"')


def written_with(folder, option):
    text = robots.legged(4, 12.0, 1, option=option).xml.replace('conaffinity="0"/>', 'conaffinity="0" friction="1.3"/>')
    (folder / "robot.xml").write_text(text)
    return folder / "robot.xml"


def plain(file, **settings):
    """Returns the task without noise, pushes or randomisation."""
    none = dict.fromkeys(("obs_noise_scale", "bias_scale", "servo_spread", "push_every", "push_speed"), 0)
    even = {"mass_scale": (1,), "friction_scale": (1,), "reset_noise_scale": 0, "max_latency_ms": 0}
    return tasks.Walk(robot=str(file), backend="mujoco", **none | even | settings)


def stepped(task, actions, seed=0):
    state, step, states = jax.jit(task.reset)(jax.random.key(seed))[0], jax.jit(task.step), []
    for action in actions:
        states.append(state)
        state, timestep = step(jax.random.key(1), state, np.float32(action))
    return [*states, state], timestep


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("legs", [2, 4, 6])
def test_a_random_robot_is_understood(tmp_path, legs, seed):
    robot = robots.legged(legs, MASSES[seed % 4], seed)
    task = tasks.Walk(robot=str(robots.written(tmp_path, legs, MASSES[seed % 4], seed)))
    assert set(task.feet) == set(robot.feet)
    assert dict(zip(task.joints, task.mirror, strict=True)) == robot.twins
    lags = {tuple(robot.feet[foot].round(6)): lag for foot, lag in zip(task.feet, task.gait, strict=True)}
    left, right = ([lags[hip] for hip in sorted(lags) if side * hip[1] > 0] for side in (1, -1))
    assert (abs(np.subtract(left, right)) == 0.5).all()
    assert (abs(np.diff(left)) == 0.5).all()

    model, data = task.anatomy.scene.model, mujoco.MjData(task.anatomy.scene.model)
    data.qpos = task.anatomy.qpos
    data.qpos[2] -= 0.02 * task.anatomy.leg_length
    mujoco.mj_forward(model, data)
    assert {model.body(model.geom_bodyid[contact.geom[1]]).name for contact in data.contact} == set(robot.feet)
    assert legs > 2 or np.sort(np.abs(task.pose))[-2] > 0.4  # The knees are bent.
    assert 0 < task.fall_height < data.qpos[2]


def with_base_turned(text, quat):
    """Returns the same robot in the same pose, whose base has a frame that is turned by `quat`."""
    back = np.multiply(quat, [1, -1, -1, -1])
    turn, undo = (" ".join(map(str, one)) for one in (quat, back))
    text = text.replace("><freejoint/>", f' quat="{turn}"><freejoint/><frame quat="{undo}">')
    return text.replace("</body></worldbody>", "</frame></body></worldbody>")


@pytest.mark.parametrize("legs", [2, 4])
@pytest.mark.parametrize(
    ("quat", "up", "axis"), [([1, 0, 0, -1], "z", "y"), ([1, 1, 0, 0], "y", "x"), ([0, 1, 0, 0], "-z", "x")]
)
def test_a_base_with_other_axes_gives_the_same_task(tmp_path, legs, quat, up, axis):
    usual = plain(robots.written(tmp_path, legs, 12.0, 1))
    (tmp_path / "turned.xml").write_text(with_base_turned(robots.legged(legs, 12.0, 1).xml, quat))
    turned, actions = plain(tmp_path / "turned.xml"), np.random.default_rng(0).normal(size=(4, len(usual.joints)))
    assert (turned.up, turned.forward, turned.mirror) == (up, axis, usual.mirror)
    for ours, theirs in zip(*(jax.tree.leaves(stepped(one, actions)[1]) for one in (turned, usual)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.01)


def changed(folder, legs, **replacements):
    text = robots.legged(legs, 12.0, odd=False).xml
    for old, new in replacements.values():
        assert old in text
        text = text.replace(old, new)
    (folder / "changed.xml").write_text(text)
    return tasks.Walk(robot=str(folder / "changed.xml"))


def test_coupled_fingers_leave_the_knees_bent(tmp_path):
    finger = '<body pos="0 {} .1"><joint name="{}" range="-1 1"/><geom size=".01" pos=".02 0 0"/></body>'
    fingers = "<freejoint/>", "<freejoint/>" + finger.format(0.02, "a") + finger.format(-0.02, "b")
    coupled = "<actuator>", '<equality><joint joint1="a" joint2="b"/></equality><actuator>'
    np.testing.assert_allclose(changed(tmp_path, 4, a=fingers, b=coupled).pose, changed(tmp_path, 4).pose, atol=0.01)


def test_a_toe_is_no_foot_and_touches_the_floor_too(tmp_path):
    spec = mujoco.MjSpec.from_string((robot := robots.legged(2, 12.0, odd=False)).xml)
    for foot in map(spec.body, robot.feet):
        size, place = foot.geoms[0].size, foot.geoms[0].pos
        toe = foot.add_body(pos=place + np.array([1.2 * size[0], 0, 0]))
        toe.add_joint(axis=[0, 1, 0], stiffness=10)
        toe.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=size * [0.2, 1, 1], contype=1, conaffinity=0)
    (tmp_path / "robot.xml").write_text(spec.to_xml())
    task = tasks.Walk(robot=str(tmp_path / "robot.xml"))
    assert (set(task.feet), task.model.npair) == (set(robot.feet), 4)


def test_a_robot_starts_where_its_file_has_it(tmp_path):
    crate = "<light", '<geom type="box" size="1 1 1" conaffinity="1"/><light'
    task = changed(tmp_path, 4, a=crate, b=('name="trunk" pos="0 0', 'name="trunk" pos="-3 1'))._for_scoring()
    np.testing.assert_array_equal(task.start(jax.random.key(0))[0][:2], [-3, 1])


def test_a_run_keeps_the_meshes_of_an_attached_model(tmp_path):
    (tmp_path / "parts").mkdir()
    corners = "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    (tmp_path / "parts" / "head.obj").write_text(corners)
    text = robots.legged(floor=False).xml.replace("<default>", '<asset><mesh file="head.obj"/></asset><default>')
    (tmp_path / "parts" / "dog.xml").write_text(
        text.replace("<freejoint/>", '<freejoint/><geom type="mesh" mesh="head"/>')
    )
    (tmp_path / "scene.xml").write_text(
        '<mujoco><asset><model name="dog" file="parts/dog.xml"/></asset>'
        '<worldbody><frame><attach model="dog" body="trunk" prefix="dog/"/></frame></worldbody></mujoco>'
    )
    (tmp_path / "copy.zip").write_bytes(*tasks.Walk(robot=str(tmp_path / "scene.xml"))._kept_files().values())
    (tmp_path / "parts" / "head.obj").unlink()
    assert tasks.Walk(robot=str(tmp_path / "copy.zip")).anatomy.scene.model.nmeshvert == 4


def test_a_urdf_gets_a_free_base_and_a_floor(tmp_path):
    (tmp_path / "dog.urdf").write_text(robots.urdf())
    task = plain(tmp_path / "dog.urdf")
    assert task.feet == ("FL_calf", "FR_calf", "RL_calf", "RR_calf")
    assert "a free base added, and a floor added" in task.describe()
    np.testing.assert_array_equal(task.anatomy.efforts, 25)
    states, timestep = stepped(task, np.zeros((50, 12)))
    assert not timestep.terminated
    assert states[-1].data.qpos[2] > 0.8 * task.anatomy.height


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ARM, "free base.*freejoint"),
        (CAR, "is no foot.*env.feet"),
        (CAR.replace('axis="0 0 1" range="-30 30"', 'type="slide" range="-.1 .1"'), "is no foot"),
        (CAR.replace("<worldbody>", '<option gravity="0 0 0"/><worldbody>'), "gravity"),
        ("<mujoco/>", "free base"),
        ("robot", "robot.xml"),
    ],
)
def test_what_is_no_legged_robot_is_refused(tmp_path, text, words):
    (tmp_path / "robot.xml").write_text(text)
    with pytest.raises(ConfigError, match=words):
        tasks.Walk(robot=str(tmp_path / "robot.xml"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"robot": ""}, "add env.robot=FILE"),
        ({"robot": "nowhere.xml"}, "no such file"),
        ({"stiffness": [0.5]}, "sinks down: raise env.stiffness"),
        ({"stiffness": [20, 30]}, "one number, or one for each"),
        ({"pose": [45]}, "outside its range.*radians"),
        ({"feet": ["trunk"]}, "two to eight legs"),
        ({"feet": ["trunc", "x"]}, "trunk"),
        ({"forward": "z"}, "which is up"),
        ({"fall_height": 2}, "below the standing base"),
        ({"mirror": ["a"]}, "twin of each"),
    ],
)
def test_a_setting_that_cannot_work_is_named(file, settings, words):
    with pytest.raises(ConfigError, match=words):
        tasks.Walk(**{"robot": str(file)} | settings)


def test_what_is_worked_out_follows_what_is_given(file):
    task = tasks.Walk(robot=str(file))
    stiffer = task.replace(stiffness=[2 * task.stiffness[0]], max_speed=0.3)
    assert stiffer.damping[0] > task.damping[0]
    assert (stiffer.max_speed, stiffer.max_turn) == (0.3, task.max_turn)
    np.testing.assert_allclose(stiffer.model.actuator_gainprm[:, 0], 2 * task.stiffness[0])


def test_training_keeps_the_files_friction_cone_masses_and_torque_limits(file):
    own, model = mujoco.MjModel.from_xml_path(str(file)), tasks.Walk(robot=str(file)).model
    assert (model.opt.cone, model.opt.impratio) == (own.opt.cone, 10)
    np.testing.assert_allclose(model.pair_friction[:, 0], 1.3)
    np.testing.assert_allclose(model.body_mass, own.body_mass)
    np.testing.assert_allclose(model.actuator_forcerange, own.actuator_ctrlrange)


def test_an_evaluation_steps_as_a_pd_loop_on_the_untouched_file_does(file):
    task, actions = plain(file)._for_scoring(), np.random.default_rng(0).uniform(-2, 2, (10, 12))
    states, timestep = stepped(task, actions)
    model = mujoco.MjModel.from_xml_path(str(file))
    data, peaks = mujoco.MjData(model), np.zeros(12)
    data.qpos = states[0].data.qpos
    for action in np.repeat(actions, 10, axis=0):
        data.ctrl = (
            task.stiffness * (task.pose + task.action_scale * action - data.qpos[7:]) - task.damping * data.qvel[6:]
        )
        mujoco.mj_step(model, data)
        peaks = np.maximum(peaks, abs(data.qfrc_actuator[6:]))
    np.testing.assert_allclose(states[-1].data.qpos, data.qpos, atol=1e-4)
    np.testing.assert_allclose([timestep.metrics[f"peak_torque/{name}"] for name in task.joints], peaks, rtol=1e-3)


def test_a_motors_torque_falls_with_its_speed(file):
    task = plain(file, max_joint_speed=[10])
    model, effort = task.model, task.anatomy.efforts[0]
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    for _ in range(20):
        data.qpos[2], data.qvel[6:], targets = 2, rng.uniform(-10, 10, 12), rng.uniform(-2, 2, 12)
        data.ctrl = targets[task._places.controls]
        mujoco.mj_forward(model, data)
        speeds, wanted = data.qvel[6:], task.stiffness * (targets - data.qpos[7:]) - task.damping * data.qvel[6:]
        low, high = np.clip(effort * (np.array([[-1], [1]]) - speeds / 10), -effort, effort)
        np.testing.assert_allclose(data.qfrc_actuator[6:], np.clip(wanted, low, high), atol=1e-4)


def test_a_target_arrives_as_late_as_the_episodes_delay(file):
    task = plain(file, max_latency_ms=50)
    states, _ = stepped(task, np.arange(1, 4)[:, None] * np.ones(12), seed=3)
    delay = states[-1].data.notes["delay"]
    assert 0 < delay < 2.5
    expected = task.pose + (4 - float(delay)) * np.array(task.action_scale)
    np.testing.assert_allclose(task.control(states[-1].data, np.full(12, 4.0)), expected, atol=1e-5)


def test_the_mirror_image_of_a_step_is_a_step(file):
    task, actions = (
        plain(file, max_speed=1e-6, max_side_speed=0, max_turn=0),
        np.random.default_rng(0).normal(size=(6, 12)),
    )
    obs, image = (stepped(task, own)[1].obs for own in (actions, [task.mirror_action(one) for one in actions]))
    for key, values in task.mirror_obs(obs).items():
        np.testing.assert_allclose(values, image[key], atol=0.02)
    assert abs(obs["policy"] - image["policy"]).max() > 1


def test_on_rough_ground_a_robot_starts_on_it_and_stands(file):
    task = tasks.Walk(robot=str(file), terrain="rough", push_every=0, push_speed=0)
    assert task.model.nhfield == task._for_scoring().model.nhfield == 1
    envs = AutoReset(task, 32)
    state, step = jax.jit(envs.reset)(jax.random.key(0)), jax.jit(envs.step)
    assert np.ptp(state.inner.data.qpos[:, 2]) > 0.1
    for time in range(25):
        state, timestep = step(jax.random.key(time), state, np.zeros((32, 12), np.float32))[:2]
        assert not timestep.terminated.any()
    assert np.median(abs(state.inner.data.notes["lifts"])) < 0.02


def test_a_subclass_drops_a_term_in_a_line(file):
    class Blind(tasks.Walk):
        def observation_terms(self):
            return [term for term in super().observation_terms() if term.name != "rates"]

    sizes = [kind(robot=str(file)).observation_space["policy"].shape[0] for kind in (tasks.Walk, Blind)]
    assert sizes[0] - sizes[1] == 12


def test_a_sweep_over_robots_stores_each(tmp_path):
    files = []
    for seed in range(2):
        (tmp_path / str(seed)).mkdir()
        files.append(str(robots.written(tmp_path / str(seed), 4, 5.0 + 20 * seed, seed)))
    tiny = {"total_steps": 64, "num_envs": 4, "eval_episodes": 0, "physics": "mujoco", "env.max_episode_steps": 5}
    jaxrl.Trainer("walk", **tiny, sweep={"env.robot": files}).run(tmp_path / "run")
    assert "stiffness" not in yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())["env"]
    for seed in range(2):
        (tmp_path / str(seed) / "robot.xml").unlink()
    peaks = [jaxrl.evaluate(tmp_path / "run", member=member, eval_episodes=1).final_metrics for member in range(2)]
    assert peaks[0].keys() != peaks[1].keys()
