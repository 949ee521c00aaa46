import jax
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jaxrl.envs.mujoco import terrain
from tests.envs.isaac_lab.replay import assert_terms, in_c, play, rotation, velocity

KEY, SIDES = jax.random.key(0), ("left", "right")


def ground(model, points):
    """By MuJoCo's own rays."""
    data, down = mujoco.MjData(model), np.array([0.0, 0, -1])
    mujoco.mj_kinematics(model, data)
    floor = model.geom("floor").id
    return np.array([9 - mujoco.mj_rayHfield(model, data, floor, np.array([x, y, 9.0]), down) for x, y, *_ in points])


def test_observation_reward_and_ending():
    task, (steps, *_) = play("g1-flat", spread=2.0)
    model, expected, home = task.model, [], task.model.key("home").qpos[7:]
    names, (low, high) = [model.joint(index).name for index in range(1, 30)], model.jnt_range[1:].T

    def of(values, *words):
        return sum(value for name, value in zip(names, values, strict=True) if any(word in name for word in words))

    for step in steps:
        if step.before.steps == 0:
            touched, times, last = np.ones(2, bool), np.zeros(2), np.zeros(29)
        data, command = in_c(task, step, home + 0.5 * step.action), step.before.data.notes["command"]
        turn, angles, rates = rotation(data.qpos[3:7]), data.qpos[7:], data.qvel[6:]
        gravity, torso = turn.inv().apply([0, 0, -1]), data.body("torso_link")
        planar = Rotation.from_euler("z", -turn.as_euler("ZYX")[0]).apply(data.qvel[:3])[:2]
        touching = np.array([min(data.geom(f"{s}_sole{i}").xpos[2] for i in range(4)) < 0.022 for s in SIDES])
        times, ended = (
            (touching == touched) * times + 0.02,
            min(torso.xpos[2] + torso.xmat[8] * np.array([0.1, 0.38])) < 0.11,
        )
        senses = [*turn.inv().apply(data.qvel[:3]), *data.qvel[3:6], *gravity, *command, *angles - home, *rates]
        obs = [*senses, *step.action, *touching, *np.minimum(times, 1), data.qpos[2]]
        np.testing.assert_allclose(step.timestep.obs["critic"], obs, atol=1e-4)
        assert step.timestep.terminated == ended
        slides = [np.hypot(*velocity(model, data, f"{side}_ankle_roll_link")[0][:2]) for side in SIDES]
        margin = 0.05 * (high - low)
        expected.append(
            {
                "planar_tracking": np.exp(-np.sum((planar - command[:2]) ** 2) / 0.25),
                "yaw_tracking": 2 * np.exp(-((turn.apply(data.qvel[3:6])[2] - command[2]) ** 2) / 0.25),
                "air_time": 6 * min(*times, 0.15) if touching.sum() == 1 and command[0] > 0.1 else 0,
                "ending": -200 * ended,
                "slide": -0.1 * np.dot(slides, touching),
                "ankle_limits": -of(np.abs(angles - np.clip(angles, low + margin, high - margin)), "ankle"),
                "orientation": -gravity[:2] @ gravity[:2],
                "roll_pitch_rate": -0.05 * data.qvel[3:5] @ data.qvel[3:5],
                "action_rate": -0.005 * np.sum((step.action - last) ** 2),
                "joint_acceleration": -1.25e-7 * of(((rates - step.before.data.qvel[6:]) * 50) ** 2, "hip", "knee"),
                "torque": -1.5e-7 * of(data.qfrc_actuator[6:] ** 2, "hip", "knee", "ankle"),
                "hip_deviation": -0.1 * of(np.abs(angles - home), "hip_roll", "hip_yaw"),
                "arm_deviation": -0.1 * np.abs(angles - home)[15:].sum(),
                "torso_deviation": -0.1 * np.abs(angles - home)[12:15].sum(),
            }
        )
        touched, last = touching, step.action
        carried = {model.geom(contact.geom2).name.partition("_")[0] for contact in data.contact}
        assert carried <= {side for side, touches in zip(SIDES, touching, strict=True) if touches}
    assert_terms(steps, expected, 0.02)


def test_the_reward_for_long_steps_has_a_weight_and_a_limit():
    def air_times(**settings):
        envs = play("g1-flat", spread=2.0, **settings)[1]
        return np.array([step.timestep.metrics["reward_air_time"] for steps in envs for step in steps]) / 0.02

    seconds = air_times(air_time_weight=0.25, air_time_limit=0.4) / 0.25
    assert seconds.max() > 0.05 > seconds[seconds > 0].min()
    changed = air_times(air_time_weight=6, air_time_limit=0.05)
    np.testing.assert_allclose(changed, 6 * np.minimum(seconds, 0.05), atol=1e-5)


def test_only_the_policy_has_noise_and_of_the_listed_sizes():
    obs = [step.timestep.obs for steps in play("g1-flat", spread=2.0)[1] for step in steps]
    noise = np.array([one["policy"] - one["critic"][:99] for one in obs])
    sizes = np.repeat([0.1, 0.2, 0.05, 0, 0.01, 1.5, 0], [3, 3, 3, 3, 29, 29, 29])
    np.testing.assert_allclose([noise.max(axis=0), -noise.min(axis=0)], [sizes, sizes], rtol=0.05)


def test_commands_fill_their_ranges_and_change_every_ten_seconds():
    task, (steps, *_) = play("g1-flat", spread=2.0)
    commands = jax.vmap(lambda key: task.first_notes(key, None)["command"])(jax.random.split(KEY, 1000))
    np.testing.assert_allclose([commands.min(axis=0), commands.max(axis=0)], [[0, 0, -1], [1, 0, 1]], atol=0.02)
    state, step = steps[0].before, jax.jit(task.step)
    for age in (498, 499, 500):
        aged = state.replace(data=state.data.replace(notes=state.data.notes | {"age": np.int32(age)}))
        same = np.array_equal(step(KEY, aged, steps[0].action)[0].data.notes["command"], state.data.notes["command"])
        assert same == (age != 499)


def test_the_height_scan_is_what_mujocos_rays_find():
    task, envs = play("g1-rough", steps=20, envs=8)
    spreads = []
    for step in (steps[-1] for steps in envs):
        data = in_c(task, step, task.model.key("home").qpos[7:] + 0.5 * step.action)
        grid = np.stack(np.meshgrid(np.linspace(-0.8, 0.8, 17), np.linspace(-0.5, 0.5, 11), [0]), -1).reshape(-1, 3)
        points = data.qpos[:3] + Rotation.from_euler("z", rotation(data.qpos[3:7]).as_euler("ZYX")[0]).apply(grid)
        scan = step.timestep.obs["critic"][99:286]
        np.testing.assert_allclose(scan, data.qpos[2] - ground(task.model, points) - 0.5, atol=1e-3)
        spreads.append(np.ptp(scan))
    assert max(spreads) > 0.03


def test_robots_start_just_above_the_ground_of_their_tile():
    task, envs = play("g1-rough", steps=20, envs=8)
    for start in (steps[0].before.data for steps in envs):
        data = mujoco.MjData(task.model)
        data.qpos = start.qpos
        mujoco.mj_kinematics(task.model, data)
        soles = np.array([data.geom(f"{side}_sole{index}").xpos for side in SIDES for index in range(4)])
        assert -0.005 < (soles[:, 2] - 0.02 - ground(task.model, soles)).min() < 0.06
        middle = 8 * np.array([start.notes["level"], start.notes["column"]]) - 36
        assert np.abs(start.qpos[:2] - middle).max() <= 0.5 and start.notes["level"] <= 5


def test_the_tiles_have_their_shares_and_get_harder():
    tiles = terrain.generate(0)[80:-81, 80:-81].reshape(10, 160, 10, 160).swapaxes(1, 2)
    rises = np.abs(np.diff(tiles[:, :, 80], axis=-1)).max(axis=-1)
    lows = 0.05 + 0.018 * np.arange(10)
    assert ((rises[:4] >= lows) & (rises[:4] <= lows + 0.018)).all()
    assert (np.abs(rises[8:] / 0.05 - 0.04 * (np.arange(10) + 0.5)) <= 0.0201).all()
    assert (np.diff(tiles[4:8, ::3].std(axis=(2, 3))) > 0).all()
    np.testing.assert_array_equal(np.sign(tiles[[0, 1, 2, 3, 8, 9], 9, 80, 80]), [1, 1, -1, -1, 1, -1])


def test_the_curriculum_and_the_edge_of_the_world():
    task, envs = play("g1-rough", steps=20, envs=8)
    state, restart = envs[0][0].before, jax.jit(jax.vmap(task.next_episode, (0, None)))

    def after(level, way, speed):
        notes = state.data.notes | {
            "level": np.int32(level),
            "column": np.int32(3),
            "command": np.float32([speed, 0, 0]),
        }
        physics = state.data.physics._replace(qpos=np.float32([8 * level - 36 + way, -12, *state.data.qpos[2:]]))
        return state.replace(data=state.data.replace(physics=physics, notes=notes))

    def levels(*case):
        notes = restart(jax.random.split(KEY, 100), after(*case))[0].data.notes
        assert set(notes["column"].tolist()) == {3}
        return set(notes["level"].tolist())

    assert [levels(4, 4.1, 1), levels(4, 3.9, 0.3), levels(4, 2.9, 0.3), levels(0, 0, 1)] == [{5}, {4}, {3}, {0}]
    assert levels(9, 4.1, 1) == set(range(10))
    assert [bool(task.truncated(after(9, way, 1).data)) for way in (6.9, 7.1)] == [False, True]


def test_a_restart_in_a_batch_keeps_the_column():
    _, envs = play("g1-rough", steps=6, envs=8, max_episode_steps=2)
    for steps in envs:
        assert len({int(step.before.data.notes["column"]) for step in steps}) == 1
        levels = [step.timestep.metrics["terrain_level"] for step in steps]
        assert levels[0] == pytest.approx(levels[1]) and np.abs(np.diff(levels)).max() <= 1
