"""One env step of each model against C MuJoCo, from states of random play."""

import jax
import numpy as np
import pytest

from tests.lab.replay import play
from tests.physics.play import errors


def quantiles(name, backend):
    """Of the largest error in a state's positions and velocities: the median, the 90th and the 99th percentile."""
    task, envs = play(name)
    steps = [step for steps in envs for step in steps[::2]]
    state, action = jax.tree.map(
        lambda *rows: np.stack(rows), *((one.before.data.physics, one.action) for one in steps)
    )
    ctrl = task._control(action)
    after = jax.jit(jax.vmap(task.physics.step))(state, ctrl)[0]
    found = errors(task.replace(backend=backend).physics, state, ctrl, np.hstack([after.qpos, after.qvel]))
    print(name, backend, np.quantile(found, [0.5, 0.9, 0.99]))
    return np.quantile(found, [0.5, 0.9, 0.99])


@pytest.mark.parametrize("backend", ["simd", "mjx"])
@pytest.mark.parametrize("name", ["cartpole-force", "humanoid-run", "g1-flat"])
def test_on_level_ground(name, backend):
    assert quantiles(name, backend)[2] <= 1e-3


@pytest.mark.parametrize("name", ["g1-rough", "shadow-cube"])
def test_where_mjx_finds_its_own_contact_points(name):
    assert quantiles(name, "mjx")[0] <= 1e-3
