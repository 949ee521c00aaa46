"""The rule for `env.action_repeat`. It works on NumPy's arrays and JAX's, and imports no JAX."""

from typing import Any, NamedTuple

from jaxrl.envs.nonfinite import Limits, Outcome


class Tally(NamedTuple):
    """The steps for which one action has been held. They count up to and including one that ends the episode."""

    reward: Any = 0.0
    steps: Any = 0
    going: Any = True
    """Whether a further step would count."""

    def add(self, step: Outcome, limits: Limits, xp: Any) -> "Tally":
        """Returns the tally after another step. `xp` is NumPy or `jax.numpy`."""
        reward = self.reward + xp.where(self.going, step.reward, 0)
        return Tally(reward, self.steps + self.going, self.going & ~limits.ends_episode(step, xp))
