"""One env step of each model against C MuJoCo, from states of random play. docs/results.md gives the tolerances."""

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.physics.base import STATE, nominal
from jaxrl.physics.check import reference
from tests.envs.isaac_lab.replay import play

slow = pytest.mark.slow


def stepped(physics, state, ctrl):
    """What a task gives beside the controls, such as the pose of its goal's marker, stays as the model has it."""
    given = {name: nominal(physics.model, name) for name in physics.given}
    return jax.device_get(jax.jit(jax.vmap(physics.step, (0, 0, None)))(state, ctrl, given))


def played(name):
    """The task, and the state and the controls at every other step of its play."""
    task, envs = play(name)
    inputs = [
        (step.before.data.physics, task.control(step.before.data, step.action)) for steps in envs for step in steps[::2]
    ]
    return task, *jax.tree.map(lambda *rows: np.stack(rows), *inputs)


@pytest.mark.parametrize(
    "name",
    [
        "cartpole-force",
        "g1-rough",
        *(pytest.param(one, marks=slow) for one in ("g1-flat", "humanoid-run", "shadow-cube")),
    ],
)
def test_a_cpu_takes_simd_which_agrees_at_every_state(name):
    task, state, ctrl = played(name)
    choice = task.choose_physics("auto", "cpu")
    assert (choice.physics.name, choice.note) == ("simd", None)
    after, derived = stepped(choice.physics, state, ctrl)
    states = {field: getattr(state, field) for field in STATE} | {"ctrl": ctrl}
    in_c = reference.Reference(reference.converged(task.model), task.substeps, task.reads)
    assert in_c.compare(states, after._asdict() | derived).error <= (1e-4 if name == "cartpole-force" else 1e-3)


@slow
@pytest.mark.parametrize("name", ["g1-rough", "shadow-cube"])
def test_a_policy_that_trains_on_simd_scores_the_same_on_c_mujoco(name, tmp_path):
    trainer = jaxrl.Trainer(name, total_steps=200_000, eval_episodes=0, device="cpu")
    assert trainer.run(tmp_path).summary["physics"] == "simd"
    ours, theirs = (jaxrl.evaluate(tmp_path, physics=one, eval_episodes=64) for one in ("simd", "mujoco"))
    assert (ours.physics, theirs.physics) == ("simd", "mujoco")
    assert ours.ci[0] <= theirs.iqm <= ours.ci[1]


def mjx_errors(name, change=lambda qpos: qpos):
    """For each state, the largest in its positions and the largest in its velocities."""
    task, state, ctrl = played(name)
    theirs, ours = (
        stepped(task.replace(backend=one).physics, state._replace(qpos=change(state.qpos)), ctrl)[0]
        for one in ("mujoco", "mjx")
    )
    return np.abs(ours.qpos - theirs.qpos).max(axis=1), np.abs(ours.qvel - theirs.qvel).max(axis=1)


@pytest.mark.parametrize(
    ("name", "share", "tolerance"),
    [
        ("cartpole-force", 1, 1e-4),
        pytest.param("humanoid-run", 0.99, 1e-3, marks=slow),
        pytest.param("g1-flat", 0.9, 1e-3, marks=slow),
        pytest.param("g1-rough", 0.9, 1e-2, marks=slow),
    ],
)
def test_a_step_of_mjx_agrees(name, share, tolerance):
    assert np.quantile(np.maximum(*mjx_errors(name)), share) <= tolerance


@slow
def test_on_mjx_the_hand_agrees_and_the_cube_does_as_far_as_other_contact_points_allow():
    lifted = np.eye(31, dtype=np.float32)[26]
    assert np.quantile(np.maximum(*mjx_errors("shadow-cube", lambda qpos: qpos + lifted)), 0.9) <= 1e-2
    assert (np.quantile(mjx_errors("shadow-cube"), 0.9, axis=1) <= [1e-2, 1]).all()
