"""The base of PPO and A2C: an actor and a critic that learn from the latest rollout."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.algorithms.base import Metrics, Spec, Transition
from jaxrl.algorithms.parts import optimizers
from jaxrl.algorithms.parts.normalizers import RewardScaler
from jaxrl.algorithms.parts.symmetry import Symmetry
from jaxrl.algorithms.parts.with_memory import WithMemory
from jaxrl.algorithms.policy import Policy
from jaxrl.algorithms.schedules.counting import metrics_of_schedule
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import setting
from jaxrl.envs import actions
from jaxrl.networks import own
from jaxrl.networks.actor_critic import OPTIONS, ActorCritic
from jaxrl.networks.flat import flatten
from jaxrl.networks.fused import use_kernels
from jaxrl.networks.layers import ACTIVATIONS
from jaxrl.networks.managed import has_modes
from jaxrl.networks.recurrent import RecurrentActorCritic


class OnPolicyState(struct.PyTreeNode):
    """The state of an `OnPolicy` algorithm. `rate` is the learning rate if the algorithm adapts it, and else None.

    >>> jaxrl.A2C(hidden=(), normalize_reward=True).init(key, spec).reward_scaler.returns.shape
    (2,)
    """

    policy: Policy
    optimizer: optax.OptState
    reward_scaler: RewardScaler | None
    rate: jax.Array | None = None
    symmetry: Symmetry | None = struct.field(pytree_node=False, default=None)
    """The env's mirror, if the algorithm uses it."""
    variant: Any = struct.field(default=None, kw_only=True)
    """Any pytree that a subclass keeps. The updates of PPO and A2C pass it on unchanged."""


class OnPolicy(WithMemory):
    """The base of an actor-critic that learns from each rollout once. A subclass writes only `update`.

    The base makes the network, which maps observations to an action distribution and values [batch]. It acts by
    sampling, and keeps each action's `log_prob` [time, envs] and the recurrent `memory` in the rollout's extras.

    >>> class Watching(parts.OnPolicy):
    ...     def update(self, state, rollout, key, progress):
    ...         return state, {"value": parts.rollout_values(state.policy, rollout)[0].mean()}
    >>> algo = Watching(hidden=())
    >>> algo.update(algo.init(key, spec), rollout, key, 0.0)[1]["value"].item()
    0.0
    """

    gae_lambda: float = setting(0.95, "the advantage's trade of bias (0) for variance (1)", minimum=0, maximum=1)
    entropy_coef: float = setting(0.0, "weight of the entropy bonus")
    value_coef: float = setting(0.5, "weight of the value loss", minimum=0)
    max_grad_norm: float = setting(0.5, "limit on the norm of the whole gradient", above=0)
    kernel_decay: float = setting(0.0, optimizers.ABOUT_DECAY, minimum=0)
    log_std_init: float = setting(0.0, "log of the first standard deviation of continuous actions")
    zero_first_values: bool = setting(False, "start the critic at 0, so that nothing is learned before any reward")
    scale_actions: bool = setting(False, "stretch continuous actions from ±1 to the env's bounds, if those are finite")
    normalize_advantage: bool = setting(True, "standardise the advantages in each minibatch")
    min_advantage_std: float = setting(0.0, "the least spread by which standardising divides advantages", minimum=0)
    normalize_reward: bool = setting(False, "divide rewards by the spread of the discounted return")
    activation: str = setting("tanh", "the activation of the hidden layers", choices=tuple(ACTIVATIONS))
    critic_obs: tuple[str, ...] = setting((), "the keys of a dictionary observation that the critic sees; [] for all")
    center_images: bool = setting(False, "subtract from each channel of an image its mean over that image")

    def init(self, key: jax.Array, spec: Spec) -> OnPolicyState:
        sizes = self.hidden, spec.action_shape, spec.action_choices
        options = {name: getattr(self, name) for name in OPTIONS}
        if self.network:
            network = own.resolve(self.network)
        elif self.memory_size:
            network = RecurrentActorCritic(*sizes, self.memory_size, **options)
        else:
            network = ActorCritic(*sizes, **options)
        policy = self.make_policy(key, spec, network, self.scale_actions)
        if self.network:
            policy.check_network(("sample", "log_prob", "entropy"), ())
        else:
            heads = policy.params["params"].get("heads", policy.params["params"])
            if not spec.action_choices:
                heads["log_std"] += self.log_std_init
            if self.zero_first_values:  # Random values give random advantages, which standardising makes large.
                heads["critic"][f"Dense_{len(self.hidden)}"]["kernel"] *= 0
        scaler = RewardScaler.create(spec.num_envs, self.cap_outliers) if self.normalize_reward else None
        return OnPolicyState(policy, self.optimizer_at_rate(self.lr).init(policy.params), scaler)

    @use_kernels()
    def act(self, state: OnPolicyState, memory: Any, obs: Any, key: jax.Array) -> tuple[jax.Array, Any, Metrics]:
        (distribution, *_), next_memory = state.policy.recall(obs, memory)
        action = distribution.sample(key)
        return action, next_memory, {"log_prob": distribution.log_prob(action), "memory": memory}

    def optimizer_at_rate(self, lr: Any) -> optax.GradientTransformation:
        clipping = optax.chain(optax.clip_by_global_norm(self.max_grad_norm), super().optimizer_at_rate(lr))
        return clipping if self.optimizer or self.precondition else optax.flatten(clipping)

    def decayed_params(self, params: Any, optimizer_state: Any, lr: Any, steps: Any) -> Any:
        """Returns the weights after the `kernel_decay` of this many gradient steps. It is applied once in an update."""
        rate = metrics_of_schedule(lr, optimizer_state).get("lr", 0) if callable(lr) else lr
        kept, kernels = jnp.exp(-rate * self.kernel_decay * steps), optimizers.kernel_paths(params)
        return jax.tree.map_with_path(
            lambda path, one: (kept * one).astype(one.dtype) if path in kernels else one, params
        )

    def flatten_for_optimizer(self, params: Any) -> tuple[Any, Callable[[Any], Any]]:
        """Returns the weights as one vector, on which gradient steps are faster, and the function that undoes that.

        The weights stay as they are for a user's optimiser, which may treat layers differently by name, and for
        preconditioning, which needs their shapes. So do those of a network with state or a `train` argument, since
        `gradient_step` marks them with its mode.
        """
        whole = self.optimizer or self.precondition or (self.network and has_modes(own.resolve(self.network), params))
        return (params, lambda same: same) if whole else flatten(params)

    def check(self, spec: Spec) -> None:
        if not spec.action_choices and self.scale_actions:
            actions.warn_if_wide(type(self).__name__, spec.action_space, "algo.scale_actions=false")
        if self.network and self.critic_obs:
            raise ConfigError("algo.critic_obs is for the built-in network: set algo.critic_obs=[], and pick in yours")
        super().check(spec)

    def idle_settings_on(self, spec: Spec) -> dict[str, str]:
        idle = super().idle_settings_on(spec)
        if self.network:
            switches = [name for name in ("center_images", "zero_first_values") if getattr(self, name)]
            names = ("activation", "log_std_init", *switches)
            idle |= dict.fromkeys(names, "on a network of your own: remove it, and build it into that")
        elif not self.hidden:
            idle["activation"] = "without hidden layers: remove it, or give algo.hidden some"
        if self.center_images and not spec.observes("image"):
            idle["center_images"] = "on an observation without images: remove it"
        if spec.action_choices:
            idle["log_std_init"] = "on discrete actions: remove it, and use algo.entropy_coef to explore more"
        if self.scale_actions and actions.ActionMap.create(spec.action_space, scale=True).kind != "scale":
            idle["scale_actions"] = "unless the actions are continuous, and all their bounds finite: remove it"
        if not self.normalize_advantage:
            idle["min_advantage_std"] = "without algo.normalize_advantage=true: add that, or remove it"
        if self.rollout_steps == 1 or self.gamma == 0:
            idle["gae_lambda"] = "while algo.rollout_steps is 1 or algo.gamma is 0: raise that, or remove it"
        if self.cap_outliers and not (self.normalize_reward or spec.observes("vector")):
            idle["cap_outliers"] = "on images and discrete observations: add algo.normalize_reward=true, or remove it"
        return idle

    def state_after_restart(self, state: OnPolicyState) -> OnPolicyState:
        scaler = state.reward_scaler
        return state.replace(reward_scaler=scaler and scaler.replace(returns=jnp.zeros_like(scaler.returns)))


@use_kernels()
def rollout_values(policy: Policy, rollout: Transition) -> tuple[jax.Array, jax.Array]:
    """Returns the critic's values of a rollout's `obs` and of its `next_obs`, each [time, envs].

    A recurrent network sees `next_obs` with the memory that the step left, also where a time limit ended the episode.

    >>> [values.shape for values in parts.rollout_values(policy, rollout)]
    [(8, 2), (8, 2)]
    """

    def values(steps: Transition) -> tuple[jax.Array, jax.Array]:
        outputs, memory = policy.recall(steps.obs, steps.extras.get("memory"))
        return outputs[1], policy.recall(steps.next_obs, memory)[0][1]

    if any(part.kind == "image" for part in policy.layout.parts):
        # Convolving a whole rollout at once would take many times the rollout's own memory.
        return jax.lax.map(values, rollout)
    value, next_value = values(jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), rollout))
    return value.reshape(rollout.reward.shape), next_value.reshape(rollout.reward.shape)
