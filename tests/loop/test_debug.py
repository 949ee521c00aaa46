"""`debug=true`."""

import jax.numpy as jnp
import pytest

import jaxrl
from tests.toys import Steady

SEEN = []


class Branching(Steady):
    """Python's `float` fails on a traced value."""

    logarithm_of: int = 1

    def step(self, key, state, action):
        SEEN.append(float(action[0]))
        state, timestep = super().step(key, state, action)
        return state, timestep.replace(reward=jnp.log(jnp.float32(self.logarithm_of)))


@pytest.mark.headline
def test_the_env_sees_plain_values_in_a_small_run():
    SEEN.clear()
    result = jaxrl.Trainer(Branching(), jaxrl.A2C(hidden=()), total_steps=1e9, num_envs=512, debug=True).run()
    assert result.summary["steps"] == len(SEEN) == 16 and not result.diverged


def test_the_first_nan_is_raised_at_its_line():
    with pytest.raises(FloatingPointError, match="log") as caught:
        jaxrl.Trainer(Branching(logarithm_of=-1), jaxrl.A2C(hidden=()), debug=True).run()
    assert any("jnp.log" in str(entry.statement) for entry in caught.traceback)


def test_it_takes_no_sweep():
    with pytest.raises(jaxrl.ConfigError, match="one member"):
        jaxrl.Trainer(Steady(), num_seeds=2, debug=True)
