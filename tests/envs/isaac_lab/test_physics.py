"""One env step of each model against C MuJoCo, from states of random play. docs/results.md gives the tolerances."""

import jax
import numpy as np
import pytest

from tests.envs.isaac_lab.replay import play

slow = pytest.mark.slow


def errors(name, backend, change=lambda qpos: qpos):
    """For each state, the largest in its positions and the largest in its velocities."""
    task, envs = play(name)
    inputs = [(step.before.data.physics, task._control(step.action)) for steps in envs for step in steps[::2]]
    state, ctrl = jax.tree.map(lambda *rows: np.stack(rows), *inputs)
    theirs, ours = (
        jax.jit(jax.vmap(task.replace(backend=one).physics.step))(state._replace(qpos=change(state.qpos)), ctrl)[0]
        for one in ("mujoco", backend)
    )
    return np.abs(ours.qpos - theirs.qpos).max(axis=1), np.abs(ours.qvel - theirs.qvel).max(axis=1)


@pytest.mark.parametrize(
    ("name", "backend", "share", "tolerance"),
    [
        ("cartpole-force", "simd", 1, 1e-4),
        ("cartpole-force", "mjx", 1, 1e-4),
        ("g1-flat", "simd", 0.99, 1e-3),
        pytest.param("humanoid-run", "simd", 0.99, 1e-3, marks=slow),
        pytest.param("humanoid-run", "mjx", 0.99, 1e-3, marks=slow),
        pytest.param("g1-flat", "mjx", 0.9, 1e-3, marks=slow),
        pytest.param("g1-rough", "mjx", 0.9, 1e-2, marks=slow),
    ],
)
def test_a_step_agrees(name, backend, share, tolerance):
    assert np.quantile(np.maximum(*errors(name, backend)), share) <= tolerance


@slow
def test_the_hand_agrees_and_the_cube_does_as_far_as_other_contact_points_allow():
    lifted = np.eye(31, dtype=np.float32)[26]
    assert np.quantile(np.maximum(*errors("shadow-cube", "mjx", lambda qpos: qpos + lifted)), 0.9) <= 1e-2
    assert (np.quantile(errors("shadow-cube", "mjx"), 0.9, axis=1) <= [1e-2, 1]).all()
