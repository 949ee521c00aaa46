import jax
import numpy as np
import pytest

from tests.envs.isaac_lab.replay import Step, assert_terms, in_c, play, rotation, velocity

TIPS = [f"robot0:{finger}distal" for finger in ("ff", "mf", "rf", "lf", "th")]


def changed(task, step, goal=None, cube=None):
    data = step.before.data
    qpos = data.qpos if cube is None else np.float32([*data.qpos[:24], *cube, *data.qpos[27:]])
    notes = data.notes if goal is None else data.notes | {"goal": goal}
    before = step.before.replace(data=data.replace(physics=data.physics._replace(qpos=qpos), notes=notes))
    following, timestep = jax.device_get(jax.jit(type(task).step)(task, jax.random.key(0), before, step.action))
    return Step(before, step.action, timestep, following)


def test_observation_reward_goals_and_ending():
    task, (steps, *_) = play("shadow-cube", steps=40)
    model, expected = task.model, []
    (low, high), (weakest, strongest) = model.jnt_range[:24].T, model.actuator_ctrlrange.T
    steps = [*steps, changed(task, steps[0], goal=steps[0].before.data.qpos[27:])]
    steps += [changed(task, steps[0], cube=[1, 0.87, 0.18 - depth]) for depth in (0.23, 0.25)]
    for step in steps:
        data = in_c(task, step, (weakest + strongest + step.action * (strongest - weakest)) / 2)
        place, turn, goal = data.qpos[24:27], rotation(data.qpos[27:]), step.before.data.notes["goal"]
        distance, error = np.linalg.norm(place - [1, 0.87, 0.18]), (turn * rotation(goal).inv()).magnitude()
        shown = step.timestep.obs[64:68]
        assert np.array_equal(shown, goal * np.sign(goal[0])) == (error > 0.1)
        assert step.timestep.terminated == (distance >= 0.24)
        joints = [(2 * data.qpos[:24] - low - high) / (high - low), 0.2 * data.qvel[:24]]
        cube = [
            place,
            turn.as_quat(canonical=True, scalar_first=True),
            data.qvel[24:27],
            0.2 * turn.apply(data.qvel[27:]),
        ]
        goals = [[1, 0.87, 0.18], shown, (turn * rotation(shown).inv()).as_quat(canonical=True, scalar_first=True)]
        poses = [getattr(data.body(tip), field) for field in ("xpos", "xquat") for tip in TIPS]
        speeds = [velocity(model, data, tip)[part] for part in (0, 1) for tip in TIPS]
        obs = np.concatenate([*joints, *cube, *goals, *poses, *speeds, step.action])
        np.testing.assert_allclose(step.timestep.obs, obs, atol=1e-4)
        cost = -0.0002 * step.action @ step.action
        expected.append(
            {"distance": -10 * distance, "rotation": 1 / (error + 0.1), "action": cost, "goal": 250 * (error <= 0.1)}
        )
    assert_terms(steps, expected)
    assert [step.timestep.terminated for step in steps[-2:]] == [False, True] and len(obs) == 157
    assert task.max_episode_steps * task.dt == pytest.approx(10)


def test_a_still_hand_holds_the_cube():
    _, envs = play("shadow-cube", steps=120, envs=8, spread=0.0)
    assert np.median([steps[-1].timestep.metrics["reward_distance"] / -10 for steps in envs]) < 0.05
    assert sum(step.timestep.terminated for steps in envs for step in steps) <= 2
