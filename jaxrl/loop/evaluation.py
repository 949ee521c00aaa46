"""Scores a policy by playing episodes in one compiled loop."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.algorithms.policy import Policy
from jaxrl.envs.batched import Batched
from jaxrl.envs.soundness import NO_STRAY

MAX_EPISODE_STEPS = 100_000
"""An episode is scored as it stands after this many steps, so that an env with no time limit cannot hang a run."""
MEMBERS = "members"


class Played(NamedTuple):
    """Holds the return of each episode of an evaluation, and what went wrong in them.

    An episode is `cut` if it had not ended after MAX_EPISODE_STEPS steps, and `nonfinite` if a step that was not finite
    ended it. `strays` has the observed values outside their space, of all the episodes together.
    """

    returns: Any
    cut: Any
    nonfinite: Any
    strays: dict[str, Any]

    def warn(self) -> None:
        """Tells the user of returns that are not those of whole episodes."""
        if self.cut.any():
            warn_of_cut()
        if self.nonfinite.any():
            warnings.warn(
                "an evaluation episode ended early, at a step whose observation or reward was not finite: its return"
                " is that of the steps before",
                stacklevel=1,
            )


def warn_of_cut() -> None:
    warnings.warn(
        f"an episode had not ended after {MAX_EPISODE_STEPS:,} steps, and was cut there: its return is that of those"
        " steps. Give the env a time limit (`truncated`)",
        stacklevel=1,
    )


def key_of(seed: Any) -> jax.Array:
    """Returns the key of a member's evaluations. It folds in a large number, since small ones give training's keys."""
    return jax.random.fold_in(jax.random.key(seed), 2**31 - 1)


def play(policy: Policy, envs: Batched, key: jax.Array, among_members: bool = False) -> Played:
    """Plays one deterministic episode in each env. Later episodes are left out, or short ones would weigh more.

    Set `among_members` under a `vmap` over MEMBERS. The members then stop together, as calls to the host require.
    """
    reset_key, step_key = jax.random.split(key)

    def one_step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        (returns, playing, nonfinite, strays), state, time, memory = carry
        action, memory = policy.step(state.obs, memory)
        state, timestep, ended = envs.step(jax.random.fold_in(step_key, time), state, action)
        returns += jnp.where(playing, timestep.reward, 0)
        nonfinite |= playing & ended.nonfinite
        strays = {name: jnp.maximum(value, ended.strays.get(name, value)) for name, value in strays.items()}
        playing &= ~(timestep.terminated | timestep.truncated)
        return Played(returns, playing, nonfinite, strays), state, time + 1, memory

    def unfinished(carry: tuple[Any, ...]) -> jax.Array:
        playing = carry[0].cut.sum()
        return ((jax.lax.psum(playing, MEMBERS) if among_members else playing) > 0) & (carry[2] < MAX_EPISODE_STEPS)

    playing, returns = jnp.ones(envs.num_envs, bool), jnp.zeros(envs.num_envs, jnp.float32)
    strays = {part.name: jnp.float32(NO_STRAY) for part in policy.layout.parts}
    start = (Played(returns, playing, ~playing, strays), envs.reset(reset_key), 0, policy.first_memory(envs.num_envs))
    return jax.lax.while_loop(unfinished, one_step, start)[0]
