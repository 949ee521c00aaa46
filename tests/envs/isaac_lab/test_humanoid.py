import mujoco
import numpy as np
import pytest

from tests.envs.isaac_lab.replay import assert_terms, in_c, play, rotation


def wrench(model, data, foot):
    """Summed over the contacts, about the foot and in its frame."""
    total, one = np.zeros((2, 3)), np.zeros(6)
    for index, contact in enumerate(data.contact):
        sign = np.diff(1 * (model.geom_bodyid[contact.geom] == model.body(foot).id))[0]
        mujoco.mj_contactForce(model, data, index, one)
        force = sign * one[:3] @ contact.frame.reshape(3, 3)
        total += force, np.cross(contact.pos - data.body(foot).xpos, force)
    return (total @ data.body(foot).xmat.reshape(3, 3)).ravel()


def test_observation_reward_and_ending():
    task, (steps, *_) = play("humanoid-run")
    model, expected = task.model, []
    low, high = model.jnt_range[1:].T
    joints = [model.joint(model.actuator(index).name) for index in range(21)]
    strength = model.actuator_gear[:, 0] / 120
    for step in steps:
        data, start = in_c(task, step, step.action), np.float64(step.before.origin[:2])
        way = [1000, 0] - (start + data.qpos[:2])
        turn, scaled = rotation(data.qpos[3:7]), (2 * data.qpos[7:] - low - high) / (high - low)
        (yaw, _, roll), up = turn.as_euler("ZYX"), turn.as_matrix()[2, 2]
        heading, ended = turn.apply([1, 0, 0])[:2] @ way / np.linalg.norm(way), data.qpos[2] < 0.8
        to_target = np.angle(complex(*way) / np.exp(1j * yaw))
        base = [data.qpos[2], *turn.inv().apply(data.qvel[:3]), *data.qvel[3:6], yaw, roll, to_target, up, heading]
        feet = [0.01 * wrench(model, data, f"{side}_foot") for side in ("right", "left")]
        obs = np.concatenate([base, scaled, 0.1 * data.qvel[6:], *feet, step.action])
        np.testing.assert_allclose(step.timestep.obs, obs, atol=1e-3)
        assert step.timestep.terminated == ended
        beyond = np.maximum(np.abs(scaled[[joint.id - 1 for joint in joints]]) - 0.98, 0) / 0.02
        expected.append(
            {
                "progress": (np.linalg.norm([1000, 0] - start) - np.linalg.norm(way)) * 60,
                "alive": 2 * (not ended),
                "upright": 0.1 * (up > 0.93),
                "heading": 0.5 * (1 if heading > 0.8 else heading / 0.8),
                "action": -0.01 * step.action @ step.action,
                "energy": -0.005 * np.abs(step.action * data.qvel[[joint.dofadr[0] for joint in joints]]) @ strength,
                "joint_limits": -0.25 * beyond @ strength,
            }
        )
    assert_terms(steps, expected, 1 / 60)
    assert any(step.timestep.terminated for step in steps) and any(step.timestep.obs[54:66].any() for step in steps)
    assert task.max_episode_steps * task.dt == pytest.approx(16)
