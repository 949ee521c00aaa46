"""Scores a policy by playing episodes in one compiled loop."""

import warnings
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp

from jaxrl.algorithms.policy import Policy
from jaxrl.compiler import fusion
from jaxrl.configurable.streams import stream_key
from jaxrl.envs.adapters.gymnasium.host_env import HostEnv
from jaxrl.envs.batched import Batched, where_each, zero_unless
from jaxrl.envs.out_of_space import NO_STRAY
from jaxrl.envs.wrappers.jax_wrapper import bare

MAX_EPISODE_STEPS = 100_000
"""An evaluation's episodes have this time limit unless the env states a longer one, so that none can hang a run."""
MEMBERS = "members"


class Played(NamedTuple):
    """Holds what each episode of an evaluation gave, and what went wrong in them.

    An episode is `cut` if it had not ended at the `step_limit`, and `nonfinite` if a step that was not finite ended it.
    That step counts in its length and in nothing else. `strays` has the observed values outside their space, of all the
    episodes together.
    """

    returns: Any
    lengths: Any
    terminated: Any
    cut: Any
    nonfinite: Any
    metric_sums: dict[str, Any]
    final_metrics: dict[str, Any]
    strays: dict[str, Any]

    def warn(self) -> None:
        """Tells the user of returns that are not those of whole episodes."""
        if self.cut.any():
            warn_of_cut(int(self.lengths.max()))
        if self.nonfinite.any():
            warnings.warn(
                "an evaluation episode ended early, at a step whose observation or reward was not finite: it counts for"
                " no more than the worst whole episode, and may leave the policy without a score",
                stacklevel=1,
            )


def warn_of_cut(steps: int) -> None:
    warnings.warn(
        f"an episode had not ended after {steps:,} steps, and was cut there: its return is that of those steps. Give"
        " the env a time limit (`truncated`), and state a longer one as its `max_episode_steps`",
        stacklevel=1,
    )


def stated_limit(env: Any) -> int:
    """Returns the time limit that an env states as `max_episode_steps`, or 0."""
    env = env.host.example if isinstance(env, HostEnv) else bare(env)
    owners = [env.spec, env.unwrapped] if isinstance(env, gymnasium.Env) else [env]
    stated = [getattr(owner, "max_episode_steps", None) for owner in owners]
    return max([0, *(steps for steps in stated if isinstance(steps, int))])


def step_limit(env: Any) -> int:
    """Returns the most steps that an episode of this env is played for."""
    return min(max(MAX_EPISODE_STEPS, stated_limit(env)), 2**31 - 1)


def key_of(seed: Any) -> jax.Array:
    """Returns the key of a member's evaluations."""
    return stream_key(jax.random.key(seed), "evaluation")


def play(policy: Policy, envs: Batched, key: jax.Array, among_members: bool = False) -> Played:
    """Plays one deterministic episode in each env. Later episodes are left out, or short ones would weigh more.

    Set `among_members` under a `vmap` over MEMBERS. The members then stop together, as calls to the host require.
    """
    if not (size := envs.pool_size):
        return _play(policy, envs, key, among_members, jnp.ones(envs.num_envs, bool))
    # A vector env has a size of its own, so it plays as many rounds as it takes.
    wanted = (jnp.arange(-(-envs.num_envs // size) * size) < envs.num_envs).reshape(-1, size)
    rounds = jax.random.split(key, len(wanted)), wanted
    played = jax.lax.map(lambda one: _play(policy, envs.replace(num_envs=size), one[0], among_members, one[1]), rounds)
    joined = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[: envs.num_envs], played._replace(strays={}))
    return joined._replace(strays=jax.tree.map(jnp.max, played.strays))


def _play(policy: Policy, envs: Batched, key: jax.Array, among_members: bool, wanted: jax.Array) -> Played:
    reset_key, step_key = jax.random.split(key)
    first = envs.reset(reset_key)
    envs = envs.for_one_episode(first)

    @jax.jit  # This lets one trace serve both for the metrics' shapes and for the loop.
    def act(state: Any, time: jax.Array, memory: Any) -> tuple[Any, ...]:
        action, memory = policy.step(state.obs, memory)
        with fusion.rows(envs.num_envs):
            return *envs.step(jax.random.fold_in(step_key, time), state, action), memory

    def one_step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        before, state, time, memory = carry
        state, timestep, ended, memory = act(state, time, memory)
        playing, done = before.cut, timestep.terminated | timestep.truncated
        counts = playing & ~ended.nonfinite
        after = Played(
            returns=jnp.where(playing, jnp.where(done, ended.total_reward, state.episode_return), before.returns),
            lengths=before.lengths + playing,
            terminated=before.terminated | (playing & timestep.terminated),
            cut=playing & ~done,
            nonfinite=before.nonfinite | (playing & ended.nonfinite),
            metric_sums=jax.tree.map(jnp.add, before.metric_sums, zero_unless(counts, ended.metrics)),
            final_metrics=where_each(counts, zero_unless(counts, ended.last_metrics), before.final_metrics),
            strays={name: jnp.maximum(value, ended.strays.get(name, value)) for name, value in before.strays.items()},
        )
        return after, state, time + 1, memory

    def unfinished(carry: tuple[Any, ...]) -> jax.Array:
        playing = carry[0].cut.sum()
        return ((jax.lax.psum(playing, MEMBERS) if among_members else playing) > 0) & (carry[2] < step_limit(envs.env))

    start = first, jnp.int32(0), policy.first_memory(envs.num_envs)
    metrics = jax.tree.map(lambda one: jnp.zeros(one.shape, jnp.float32), act.eval_shape(*start)[2].metrics)
    zeros, no = jnp.zeros(envs.num_envs, jnp.float32), jnp.zeros(envs.num_envs, bool)
    strays = {part.name: jnp.float32(NO_STRAY) for part in policy.layout.parts}
    nothing = Played(zeros, zeros.astype(jnp.int32), no, wanted, no, metrics, metrics, strays)
    return jax.lax.while_loop(unfinished, one_step, (nothing, *start))[0]
