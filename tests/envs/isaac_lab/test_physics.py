"""One env step of each model against C MuJoCo, from states of random play."""

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.config.registry import ENVS
from jaxrl.physics import backends
from jaxrl.physics.base import STATE, nominal
from jaxrl.physics.check import reference
from jaxrl.physics.mjx.backend import MjxPhysics
from tests.envs.isaac_lab.replay import play

slow = pytest.mark.slow


def played(name):
    """The task, and the state and the controls at every other step of its play."""
    task, envs = play(name)
    inputs = [
        (step.before.data.physics, task.control(step.before.data, step.action)) for steps in envs for step in steps[::2]
    ]
    return task, *jax.tree.map(lambda *rows: np.stack(rows), *inputs)


def error(physics, state, ctrl, spared=0):
    """The largest against C. What a task gives beside the controls, such as a marker's pose, is the model's."""
    given = {name: nominal(physics.model, name) for name in physics.given}
    after, derived = jax.device_get(jax.jit(jax.vmap(physics.step, (0, 0, None)))(state, ctrl, given))
    states = {field: getattr(state, field) for field in STATE} | {"ctrl": ctrl}
    in_c = reference.Reference(reference.converged(physics.model), physics.substeps, physics.reads)
    return in_c.compare(states, after._asdict() | derived, spared=spared).error


@pytest.mark.headline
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
    assert error(choice.physics, state, ctrl) <= (1e-4 if name == "cartpole-force" else 1e-3)


@slow
@pytest.mark.parametrize("name", ["g1-rough", "shadow-cube"])
def test_a_policy_that_trains_on_simd_scores_the_same_on_c_mujoco(name, tmp_path):
    trainer = jaxrl.Trainer(name, total_steps=200_000, eval_episodes=0, device="cpu")
    assert trainer.run(tmp_path).summary["physics"] == "simd"
    ours, theirs = (jaxrl.evaluate(tmp_path, physics=one, eval_episodes=64) for one in ("simd", "mujoco"))
    assert (ours.physics, theirs.physics) == ("simd", "mujoco")
    assert ours.ci[0] <= theirs.iqm <= ours.ci[1]


@pytest.mark.parametrize(
    "name", ["cartpole-force", *(pytest.param(one, marks=slow) for one in ("humanoid-run", "g1-flat"))]
)
def test_a_step_of_mjx_agrees(name):
    """As in the product's check, a robot may miss at 1% of the states, where MJX's solver stops early in float32."""
    task, state, ctrl = played(name)
    spared, tolerance = (0, 1e-4) if name == "cartpole-force" else (len(ctrl) // 100, 1e-3)
    assert error(MjxPhysics(task.model, task.substeps), state, ctrl, spared) <= tolerance


@pytest.mark.parametrize(("name", "shapes"), [("g1-rough", "hfield with sphere"), ("shadow-cube", "box with box")])
def test_mjx_is_known_to_differ_on_the_other_models(name, shapes):
    assert shapes in backends.known_difference(ENVS.load(name)().model, "mjx", None)
