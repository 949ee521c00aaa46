"""Lets an on-policy algorithm learn both sides of a task at once, from the mirror that its env declares."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from jaxrl.algorithms.base import Spec, Transition
from jaxrl.algorithms.parts.normalizers import Moments
from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.envs.mirror import Mirror, Reflection
from jaxrl.envs.observations import Part
from jaxrl.networks import twins
from jaxrl.networks.managed import unwrapped
from jaxrl.networks.memory import is_recurrent
from jaxrl.networks.twins import Twins

_METHODS = ("auto", "weights", "data", "off")


@dataclasses.dataclass(frozen=True)
class Symmetry:
    """An env's mirror M, and one of two ways to learn from it. It is hashable, so a state holds it in a static field.

    If it `ties_weights`, the built-in network's weights stay equal in pairs. Then π(M a | M s) = π(a | s) and
    V(M s) = V(s) exactly, at no cost for each sample, and the policy is still an ordinary network. Otherwise the
    algorithm should learn from the `mirrored` rollout as well, which suits any network that has no memory.

    >>> class Cart(jaxrl.Env):
    ...     observation_space, action_space, reset, step = spaces.Box(-1, 1, (4,)), spaces.Discrete(3), None, None
    ...     def mirror_obs(self, obs):
    ...         return -obs
    ...     def mirror_action(self, action):
    ...         return 2 - action
    >>> symmetry = parts.Symmetry.create(parts.Spec.of(Cart(), num_envs=2), policy)
    >>> tied, obs = symmetry.first_policy(policy), jnp.array([0.1, 0.2, 0.3, 0.4])
    >>> (tied(obs) + tied(-obs)).item(), symmetry.mirrored(rollout, policy).action[0].tolist()
    (2, [2, 2])
    """

    mirror: Mirror
    ties_weights: bool

    @classmethod
    def create(cls, spec: Spec, policy: Policy, method: str = "auto") -> Self | None:
        """Returns the symmetry to learn with, or None. Raises ConfigError if a `method` that is named cannot work.

        `method` is `weights`, `data`, `off`, or `auto` for the first of those that suits the env and the network.
        """
        if method not in _METHODS:
            raise unknown("algo.symmetry", method, _METHODS)
        if method == "off" or (method == "auto" and spec.mirror is None):
            return None
        if spec.mirror is None:
            raise ConfigError(
                f"algo.symmetry={method} needs an env with a mirror: give the env mirror_obs and mirror_action, or"
                " remove the setting"
            )
        mirror = Mirror.read(spec.mirror, spec.observation_space, spec.action_space)
        obstacle, recurrent = _obstacle_to_tying(mirror, policy), is_recurrent(policy.network)
        if method != "data" and not obstacle:
            return cls(mirror, ties_weights=True)
        if method != "weights" and not recurrent:
            return cls(mirror, ties_weights=False)
        if method == "auto":
            warnings.warn(
                f"the env's mirror is not used, since the policy has a memory and its weights cannot be tied"
                f" {obstacle}: algo.symmetry=off says that this is meant",
                stacklevel=1,
            )
            return None
        cause = f"tie weights {obstacle}" if method == "weights" else "mirror the memory of a recurrent network"
        other = "off" if obstacle and recurrent else "auto"
        raise ConfigError(f"algo.symmetry={method} cannot {cause}: use algo.symmetry={other}")

    def first_policy(self, policy: Policy) -> Policy:
        """Returns a new policy with one weight of each pair copied to the other. A mean would narrow their spread."""
        if not self.ties_weights:
            return policy
        (flat, unravel), (sources, signs) = ravel_pytree(policy.params), self._twins(policy)
        own = np.arange(len(sources))
        factors = np.where(own < sources, 1, np.where(own == sources, signs > 0, signs))
        return policy.replace(params=unravel(flat[np.minimum(own, sources)] * factors.astype(flat.dtype)))

    def applies_to(self, policy: Policy) -> jax.Array:
        """Returns False if weights should be tied and this policy's are not, as when it learned without the mirror.

        Its hidden units have no twins, so tying would destroy what it knows. The other methods leave it as it is.
        """
        if not self.ties_weights:
            return jnp.array(True)
        flat = ravel_pytree(policy.params)[0]
        return (flat == _reflected(flat, self._twins(policy))).all()

    def gradient_tying(self, policy: Policy) -> Callable[[optax.GradientTransformation], optax.GradientTransformation]:
        """Returns a function that makes an optimiser give both weights of a pair their mean gradient.

        The optimiser's state is unchanged. Call this once for each update, with the policy that it starts from.
        """
        if not self.ties_weights:
            return lambda optimizer: optimizer
        tie = self._tying(policy)
        return lambda optimizer: optax.GradientTransformation(
            optimizer.init, lambda gradient, state, params=None: optimizer.update(tie(gradient), state, params)
        )

    def evened(self, policy: Policy, before: Policy) -> Policy:
        """Ends an update that began with `before`. The statistics become those of the observations and their images.

        Normalising then commutes with the mirror. Tied weights also lose any difference that rounding has left.
        """
        params = self._tying(before)(policy.params) if self.ties_weights else policy.params
        return policy.replace(params=params, obs_moments=self._even_moments(policy, self.applies_to(before)))

    def mirrored(self, rollout: Transition, policy: Policy) -> Transition:
        """Returns the rollout's mirror image. Each `log_prob` stays, since the image was as likely to be collected."""

        def reflect(reflection: Reflection, steps: Any) -> Any:
            rows = reflection(jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), steps))
            return jax.tree.map(lambda new, old: new.reshape(old.shape), rows, steps)

        first = policy.to_env.low if policy.to_env.kind == "count" else 0  # An algorithm counts its choices from 0.
        return rollout.replace(
            obs=reflect(self.mirror.obs, rollout.obs),
            next_obs=reflect(self.mirror.obs, rollout.next_obs),
            action=reflect(self.mirror.action, rollout.action + first) - first,
        )

    def _twins(self, policy: Policy) -> Twins:
        network, action = policy.network, self.mirror.action
        inputs: list[Any] = [_seen(self.mirror.obs, keys) for keys in (network.actor_obs, network.critic_obs)]
        return twins.of_weights(network, inputs[0], inputs[1], Twins(np.array(action.sources), np.array(action.signs)))

    def _tying(self, policy: Policy) -> Callable[[Any], Any]:
        """Returns a function that puts the mean of each pair in both, for weights or gradients, flat or in a tree."""
        applies, pairs = self.applies_to(policy), self._twins(policy)

        def tie(weights: Any) -> Any:
            flat, unravel = ravel_pytree(weights)
            return unravel(jnp.where(applies, (flat + _reflected(flat, pairs)) / 2, flat))

        return tie

    def _even_moments(self, policy: Policy, wanted: jax.Array) -> Any:
        obs, layout = self.mirror.obs, policy.layout
        if not jax.tree.leaves(policy.obs_moments):
            return policy.obs_moments

        def joined(name: str) -> jax.Array:
            found = [(part.of(policy.obs_moments), obs.span(part)) for part in layout.parts]
            return jnp.concatenate(
                [getattr(own, name).ravel() if own else jnp.zeros(span.stop - span.start) for own, span in found]
            )

        sources, mean, var = np.array(obs.sources, int), joined("mean"), joined("var")
        other_mean = _reflected(mean, Twins(sources, np.array(obs.signs)))
        var = jnp.where(wanted, (var + var[sources]) / 2 + jnp.square((mean - other_mean) / 2), var)
        mean = jnp.where(wanted, (mean + other_mean) / 2, mean)

        def pooled(part: Part, own: Moments | None) -> Moments | None:
            span = obs.span(part)
            return own and own.replace(mean=mean[span].reshape(part.shape), var=var[span].reshape(part.shape))

        return layout.map(pooled, policy.obs_moments)


def _reflected(vector: jax.Array, mirror: Twins) -> jax.Array:
    moved = vector.at[mirror.sources.astype(np.int32)].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return moved * mirror.signs.astype(vector.dtype)


def _seen(obs: Reflection, keys: tuple[str, ...]) -> Twins | None:
    """Returns the mirror of the features under these keys, or None if it takes some of them from other keys."""
    features = np.arange(len(obs.sources))
    seen = np.concatenate([features[obs.span(part)] for part in obs.layout.parts if not keys or part.path[0] in keys])
    sources = np.array(obs.sources, int)[seen]
    return (
        Twins(np.searchsorted(seen, sources), np.array(obs.signs, int)[seen]) if np.isin(sources, seen).all() else None
    )


def _obstacle_to_tying(mirror: Mirror, policy: Policy) -> str | None:
    if not twins.can_pair(unwrapped(policy.network)):
        return "in a network of your own"
    if any(part.kind == "image" for part in policy.layout.parts):
        return "in a network that sees images"
    for name in ("actor_obs", "critic_obs"):
        if _seen(mirror.obs, getattr(policy.network, name)) is None:
            return f"while the mirror swaps a key in algo.{name} with one that is not in it"
    return None
