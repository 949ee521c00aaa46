"""The policy, which holds all that it takes to turn raw observations into actions."""

import math
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.algorithms.parts.normalizers import Moments
from jaxrl.config.errors import ConfigError
from jaxrl.configurable.tracing import is_ours
from jaxrl.envs.actions import ActionMap
from jaxrl.envs.observations import Layout, Part, channels_first
from jaxrl.networks import own
from jaxrl.networks.distributions import Gaussian
from jaxrl.networks.managed import ManagedNetwork, has_modes, takes_train, unwrapped
from jaxrl.networks.memory import first_memory, is_recurrent
from jaxrl.networks.policy_network import MASK, PolicyNetwork, distribution_of


class Policy(struct.PyTreeNode):
    """A network with its weights, its observation statistics and the env's action bounds. Calling it changes nothing.

    The network maps a batch of observations to a tuple whose first item is an action distribution. A recurrent one
    also takes a memory, and gives that tuple and the next memory.
    """

    network: Any = struct.field(pytree_node=False)
    layout: Layout = struct.field(pytree_node=False)
    params: Any
    """These are all the module's variables: its weights under `params`, and any state, such as `batch_stats`."""
    obs_moments: Any
    """This is nested as the observation is, with `Moments` for each array that is standardised or capped, or None."""
    to_env: ActionMap
    masked_choices: tuple[int, ...] = struct.field(pytree_node=False, default=(), kw_only=True)
    """If the policy obeys the observation's `action_mask`, this counts the choices of each entry of an action."""

    @classmethod
    def create(
        cls,
        key: jax.Array,
        network: nn.Module,
        layout: Layout,
        to_env: ActionMap,
        normalize: bool,
        maskable_choices: tuple[int, ...] = (),
        cap_outliers: bool = False,
    ) -> Self:
        """Returns a policy with new weights. It obeys an `action_mask` over `maskable_choices`, if it observes one."""
        masked = maskable_choices if maskable_choices and _has_mask(layout, sum(maskable_choices)) else ()

        def moments(part: Part) -> Moments | None:
            is_mask = masked and part.path == (MASK,)
            if part.kind != "vector" or is_mask or not (normalize or cap_outliers):
                return None
            return Moments.create(part.shape, cap_outliers).replace(standardizes=normalize)

        module = unwrapped(network)
        policy = cls(module, layout, None, layout.map(moments), to_env, masked_choices=masked)
        maker = module if is_ours(module) and not takes_train(module) else ManagedNetwork(module)
        policy = policy.replace(params=maker.init(key, *policy._inputs()))
        if masked and not is_ours(module) and not hasattr(policy._distribution_of(module), "with_mask"):
            raise ConfigError(
                f"the distribution of {type(module).__name__} has no with_mask(mask), so it could choose actions that"
                f" obs.{MASK} forbids: add that method. If your network applies the mask itself, let it return self"
            )
        return policy.with_network(module)

    def with_network(self, network: nn.Module) -> Self:
        """Returns the policy with this module as its network.

        The module is wrapped if `apply` must see to more than flax does: a `train` argument, state, an action mask, or
        a Gaussian's spread that has a batch axis.
        """
        module, action_ndim = unwrapped(network), None
        given = None if is_ours(module) or self.to_env.kind == "count" else self._distribution_of(module)
        if isinstance(given, Gaussian) and jnp.ndim(given.log_std) > self.to_env.low.ndim:
            action_ndim = self.to_env.low.ndim
        if self.masked_choices or action_ndim is not None or has_modes(module, self.params):
            return self.replace(network=PolicyNetwork(module, bool(self.masked_choices), action_ndim))
        return self.replace(network=module)

    @property
    def acting_layout(self) -> Layout:
        """Returns the layout of the observation without the arrays that only the critic sees."""
        keys = getattr(self.network, "actor_obs", ())
        keys = (*keys, MASK) if keys and self.masked_choices else keys
        return Layout(tuple(part for part in self.layout.parts if not keys or part.path[0] in keys))

    @property
    def standardized_parts(self) -> list[Part]:
        return [part for part in self.layout.parts if (own := part.of(self.obs_moments)) and own.standardizes]

    @property
    def has_modes(self) -> bool:
        """Returns whether the network may do otherwise in a loss than when it acts, as with dropout or BatchNorm."""
        return has_modes(unwrapped(self.network), self.params)

    def action_mask(self, obs: Any) -> jax.Array | None:
        """Returns which actions are allowed, [..., choices], or None. `obs` may be raw or normalised."""
        return obs[MASK] != 0 if self.masked_choices else None

    def fits_network(self) -> bool:
        """Returns whether the weights have the names and shapes of the network's."""
        made = jax.eval_shape(lambda: ManagedNetwork(unwrapped(self.network)).init(jax.random.key(0), *self._inputs()))
        return bool(jax.tree.map(jnp.shape, made) == jax.tree.map(jnp.shape, self.params))

    def check_network(self, methods: tuple[str, ...], second: tuple[int, ...] | None) -> None:
        """Raises ConfigError unless its distribution has these methods, and its second output this shape."""
        own.check_outputs(self.network, self.params, self._inputs(), self.to_env.low, methods, second)

    def __call__(self, obs: Any, *, key: jax.Array | None = None) -> Any:
        """Returns the deterministic action for one raw observation, or for a batch with any leading axes.

        With a random `key`, the action is drawn from the network's distribution. JAX arrays give a JAX array.
        Anything else gives NumPy's, which Gymnasium's envs accept.
        """
        if is_recurrent(self.network):
            raise ValueError("this policy is recurrent: call action, memory = policy.step(obs, memory), from None")
        return self.step(obs, key=key)[0]

    def step(self, obs: Any, memory: Any = None, *, key: jax.Array | None = None) -> tuple[Any, Any]:
        """Returns the action, as a call does, and the next memory, which is None unless the network is recurrent.

        An episode starts with a `memory` of None, or of zeros.
        """
        layout = self.acting_layout
        layout.check_tuples(obs)
        obs = layout.map(self._checked, obs)
        action, memory = _step(self, obs, memory, key)
        if isinstance(action, jax.core.Tracer) or all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(obs)):
            return action, memory
        return np.asarray(action, self.to_env.integer_type)[()], jax.tree.map(np.asarray, memory)

    def first_memory(self, count: int) -> Any:
        """Returns the memory that `count` episodes start with, or None unless the network is recurrent."""
        return first_memory(self.network, count)

    def seen_in(self, obs: Any, other: "Policy") -> Any:
        """Returns what this policy acts on, out of a batch of the `other` one's raw observations.

        Those may have further entries, and may be stacks of vectors, of which it takes the latest.
        """
        theirs = {part.path: part for part in other.layout.parts}

        def own(part: Part) -> jax.Array:
            if (found := theirs.get(part.path)) == part:
                return part.of(obs)
            if found and found.kind == part.kind == "vector" and len(found.shape) > 1:
                if found.shape[1:] == part.shape:
                    return part.of(obs)[:, -1]
                if found.shape[1:] == part.shape[1:] and found.shape[0] > part.shape[0]:
                    return part.of(obs)[:, -part.shape[0] :]
            raise ConfigError(
                f"the teacher acts on {self.acting_layout}, and this env gives {other.layout}: use an env that gives"
                " those too, and choose what the student sees with algo.actor_obs"
            )

        return self.acting_layout.map(own)

    def normalize(self, obs: Any) -> Any:
        """Returns a batch of raw observations as the network takes them: [batch, n], or images [batch, h, w, c]."""
        return self.layout.map(_network_input, obs, self.obs_moments)

    def forward(self, obs: Any) -> Any:
        """Returns the network's outputs for a batch of raw observations."""
        return self.network.apply(self.params, self.normalize(obs))

    def recall(self, obs: Any, memory: Any) -> tuple[Any, Any]:
        """Returns what `forward` does and the next memory, for a network that may be recurrent."""
        if memory is None:
            return self.forward(obs), None
        outputs: Any = self.network.apply(self.params, self.normalize(obs), memory)
        return outputs

    def example(self) -> Any:
        """Returns an input for the network: a batch of one observation of zeros, normalised."""
        return self.normalize(self.layout.map(lambda part: jnp.zeros((1, *part.shape), part.dtype)))

    def observe(self, obs: Any) -> Self:
        """Returns the policy with raw observations [time, envs, ...] taken into its statistics."""

        def update(_: Part, leaf: jax.Array, moments: Moments | None) -> Moments | None:
            return moments and moments.update(jax.lax.collapse(leaf, 0, 2))

        return self.replace(obs_moments=self.layout.map(update, obs, self.obs_moments))

    def _distribution_of(self, module: nn.Module) -> Any:
        return distribution_of(module, self.params, self._inputs())

    def _inputs(self) -> list[Any]:
        return [self.example(), *([self.first_memory(1)] if is_recurrent(self.network) else [])]

    def _checked(self, part: Part, leaf: Any) -> Any:
        array = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf, part.dtype)
        if array.shape[array.ndim - len(part.shape) :] != part.shape:
            raise ValueError(f"this policy takes {part.name} of shape {part.shape}, not {array.shape}")
        return array


def _has_mask(layout: Layout, choices: int) -> bool:
    """Returns whether the observation has an action mask. Raises ConfigError if it does not fit the choices."""
    found = [part for part in layout.parts if part.path[:1] == (MASK,)]
    if found and [(part.path, part.kind, part.shape) for part in found] != [((MASK,), "vector", (choices,))]:
        raise ConfigError(
            f"obs.{MASK} must be a Box or a MultiBinary of shape ({choices},), with a flag for each choice of each"
            f" entry of the action in turn, and this env has {Layout(tuple(found))}: reshape it, or set"
            " algo.use_action_mask=false if it is no such mask"
        )
    return bool(found)


def _network_input(part: Part, leaf: jax.Array, moments: Moments | None) -> jax.Array:
    if part.kind == "discrete" and isinstance(part.low, tuple):  # Each entry is one-hot, and they are joined.
        values = [np.arange(low, high + 1, dtype=np.int32) for low, high in zip(part.low, part.high, strict=True)]
        entries = np.repeat(np.arange(len(values)), [len(own) for own in values])
        return (leaf.reshape(len(leaf), len(values))[:, entries] == np.concatenate(values)).astype(jnp.float32)
    if part.kind == "discrete":
        return jax.nn.one_hot(leaf - part.low, part.high - part.low + 1, dtype=jnp.float32)
    if part.kind == "image":
        image = jnp.moveaxis(leaf, 1, -1) if channels_first(part.shape) else leaf
        return image.reshape(*image.shape[:3], -1).astype(jnp.float32) / part.high
    return (leaf if moments is None else moments.normalize(leaf)).reshape(len(leaf), math.prod(part.shape))


@jax.jit
def _step(policy: Policy, obs: Any, memory: Any, key: jax.Array | None) -> tuple[jax.Array, Any]:
    seen = policy.acting_layout.parts
    batch_shape = seen[0].of(obs).shape[: seen[0].of(obs).ndim - len(seen[0].shape)]
    count = math.prod(batch_shape)

    def rows(part: Part) -> jax.Array:
        return part.of(obs).reshape(count, *part.shape) if part in seen else jnp.zeros((count, *part.shape), part.dtype)

    flat, zeros = policy.layout.map(rows), policy.first_memory(count)
    if memory is not None and zeros is not None:
        zeros = jax.tree.map(lambda like, given: given.reshape(like.shape).astype(like.dtype), zeros, memory)
    outputs, memory = policy.recall(flat, zeros)
    results = policy.to_env(_chosen(outputs[0], key)), memory
    return jax.tree.map(lambda result: result.reshape(batch_shape + result.shape[1:]), results)


def _chosen(distribution: Any, key: jax.Array | None) -> Any:
    """Returns the mode, or with a key a sample. A deterministic policy has only its mode."""
    if key is not None and hasattr(distribution, "sample"):
        return distribution.sample(key)
    if key is not None and hasattr(distribution, "sample_and_log_prob"):
        return distribution.sample_and_log_prob(key)[0]
    return distribution.mode()
