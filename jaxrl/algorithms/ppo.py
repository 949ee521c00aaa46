"""Proximal policy optimisation (Schulman et al. 2017), with Stable-Baselines3's losses and defaults."""

import warnings
from collections.abc import Callable
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl import ConfigError, Gaussian, Policy, parts
from jaxrl.parts import Metrics, OnPolicyMinibatch, OnPolicyState, Spec, Transition, setting

_Loss = Callable[[Any, jax.Array, jax.Array], tuple[jax.Array, Metrics]]
"""A function of the weights, the indices of a minibatch and a random key."""


class PPO(parts.OnPolicy):
    """PPO for any actions. In a `Trainer`, settings that are left out come from the preset."""

    rollout_steps: int = 2048
    batch_size: int = setting(64, "samples in one gradient step", minimum=1)
    epochs: int = setting(10, "passes over each rollout", minimum=1)
    clip_range: float = setting(0.2, "how far an action's probability ratio may move from 1", above=0)
    clip_value: bool = setting(False, "let a value gain nothing by moving more than clip_range from the rollout's")
    action_penalty: float = setting(0.0, "weight of the squared length of actions, before they are clipped", minimum=0)
    adapt_lr: bool = setting(False, "after each gradient step, move the rate to hold the KL near kl_target")
    kl_target: float = setting(0.01, "for adapt_lr: the KL divergence from the rollout's policy", above=0)
    target_kl: float = setting(
        None, "end an update early once the KL divergence passes 1.5 times this", above=0, optional=True
    )  # type: ignore[assignment]
    symmetry: str = setting(
        "auto", "use the env's mirror to tie weights or to double the data", choices=("auto", "weights", "data", "off")
    )

    def update(
        self, state: OnPolicyState, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> tuple[OnPolicyState, Metrics]:
        policy, scaler, reward = state.policy, state.reward_scaler, rollout.reward
        if scaler is not None:
            scaler, reward = scaler(reward, rollout.done, self.gamma)

        # 1. Estimate the advantage of each step, with the critic as it was during the rollout.
        value, next_value = parts.rollout_values(policy, rollout)
        advantage = parts.gae(
            reward, value, next_value, rollout.terminated, rollout.truncated, self.gamma, self.gae_lambda
        )
        samples = parts.RolloutSamples(policy, rollout, advantage, advantage + value, self.steps_in_sequence)

        # 2. In each epoch, shuffle the samples and cut them into minibatches.
        minibatches = samples.shuffled_indices(key, self.epochs, self.batch_size)
        keys = jax.random.split(parts.stream_key(key, "gradient_steps"), len(minibatches))

        # 3. Take one gradient step on the loss of each minibatch in turn.
        learned, metrics = self._descend(state, self._loss_on(samples, state.symmetry), (minibatches, keys), progress)

        # 4. Only now move the observation statistics, so that the loss saw the observations as the rollout did.
        learned = learned.replace(policy=learned.policy.observe(rollout.obs), reward_scaler=scaler)
        return _kept_symmetric(state, learned, {"explained_variance": samples.explained_variance(), **metrics})

    def loss(self, params: Any, network: nn.Module, batch: OnPolicyMinibatch) -> tuple[jax.Array, Metrics]:
        """Returns the negated clipped objective (equation 9 of the paper), and the metrics to log."""
        outputs: Any = network.apply(params, batch.obs)
        distribution, value, *_ = outputs
        log_ratio = distribution.log_prob(batch.action) - batch.log_prob
        chex.assert_equal_shape([log_ratio, value, batch.advantage, batch.target])

        ratio = jnp.exp(log_ratio)
        advantage = batch.advantage
        if self.normalize_advantage:
            advantage = parts.standardize(advantage, self.min_advantage_std)
        clipped = jnp.clip(ratio, 1 - self.clip_range, 1 + self.clip_range)
        policy_loss = -jnp.minimum(ratio * advantage, clipped * advantage).mean()

        value_errors = jnp.square(value - batch.target)
        if self.clip_value:
            old_value = batch.target - batch.advantage
            clipped_value = old_value + jnp.clip(value - old_value, -self.clip_range, self.clip_range)
            value_errors = jnp.maximum(value_errors, jnp.square(clipped_value - batch.target))
        value_loss = value_errors.mean()

        entropy = distribution.entropy().mean()
        is_continuous = jnp.issubdtype(batch.action.dtype, jnp.floating)
        penalty = self.action_penalty * _mean_square(distribution) if is_continuous else 0
        regularizer = penalty - self.entropy_coef * entropy
        return policy_loss + self.value_coef * value_loss + regularizer, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": (ratio - 1 - log_ratio).mean(),
            "clip_fraction": (ratio != clipped).mean(),
        }

    def _loss_on(self, samples: parts.RolloutSamples, symmetry: parts.Symmetry | None) -> _Loss:
        """Returns `loss` on a minibatch of these samples. With `symmetry=data`, their mirror images count for half."""
        if symmetry is None or symmetry.ties_weights:
            return lambda params, indices, key: self.loss(params, *samples.take(indices, key))
        mirrored = samples.transformed(symmetry.mirrored)

        def both(params: Any, indices: jax.Array, key: jax.Array) -> tuple[jax.Array, Metrics]:
            # The metrics leave the mirror image out, since its KL shows the policy's asymmetry, not its change.
            loss, metrics = self.loss(params, *samples.take(indices, key))
            return (loss + self.loss(params, *mirrored.take(indices, key))[0]) / 2, metrics

        return both

    def _descend(
        self, state: OnPolicyState, loss: _Loss, steps: tuple[jax.Array, jax.Array], progress: jax.Array
    ) -> tuple[OnPolicyState, Metrics]:
        """Takes a gradient step for each row of `steps`. The KL divergence may adapt their rate, or end them early."""
        weights, unflatten = self.flatten_for_optimizer(state.policy.params)
        tied = state.symmetry.gradient_tying(state.policy) if state.symmetry else lambda optimizer: optimizer

        def learn(carry: tuple[Any, Any, Any], step: Any) -> tuple[tuple[Any, Any, Any], Metrics]:
            (before, optimizer_state, rate), (indices, key) = carry, step
            optimizer = tied(self.optimizer_at_rate(self.lr_at_progress(progress, rate)))
            weights, optimizer_state, metrics = parts.gradient_step(
                lambda weights: loss(unflatten(weights), indices, key), optimizer, before, optimizer_state, key=key
            )
            if state.policy.has_modes and (self.adapt_lr or self.target_kl is not None):
                # Dropout's noise is no change of the policy, so the KL is measured as the network acts.
                metrics |= {"approx_kl": parts.device_mean(_kl(loss(unflatten(before), indices, key)[1]))}
            if self.adapt_lr:
                rate = parts.adapt_lr_to_kl(rate, _kl(metrics), self.kl_target)
            return (weights, optimizer_state, rate), metrics

        start = weights, state.optimizer, state.rate
        if self.target_kl is None:
            learned, metrics = jax.lax.scan(learn, start, steps)
            updates = jnp.int32(len(steps[0]))
        else:
            learned, metrics, updates = parts.learn_until(
                lambda metrics: _kl(metrics) > 1.5 * self.target_kl, learn, start, steps
            )
        weights, optimizer_state, rate = learned
        lr = self.lr_at_progress(progress, rate)
        policy = state.policy.replace(params=self.decayed_params(unflatten(weights), optimizer_state, lr, updates))
        metrics = {**jax.tree.map(jnp.mean, metrics), **self.metrics_of_lr(lr), "updates": updates}
        return state.replace(policy=policy, optimizer=optimizer_state, rate=rate), metrics

    def init(self, key: jax.Array, spec: Spec) -> OnPolicyState:
        state = super().init(key, spec).replace(rate=jnp.float32(self.lr) if self.adapt_lr else None)
        if symmetry := parts.Symmetry.create(spec, state.policy, self.symmetry):
            policy = symmetry.first_policy(state.policy)
            optimizer_state = self.optimizer_at_rate(self.lr).init(policy.params)
            state = state.replace(policy=policy, optimizer=optimizer_state, symmetry=symmetry)
        return state

    def state_with_policy(self, state: OnPolicyState, policy: Policy) -> OnPolicyState:
        if state.symmetry is not None and not state.symmetry.applies_to(policy):
            cause = "the weights of init_from are not tied to the env's mirror"
            if self.symmetry != "auto":
                raise ConfigError(f"{cause}: use algo.symmetry=data or algo.symmetry=off")
            warnings.warn(f"{cause}, so this run learns without it: algo.symmetry=data would use it", stacklevel=1)
        return super().state_with_policy(state, policy)

    def check_network_and_optimizer(self, spec: Spec, lr_given: bool) -> None:
        super().check_network_and_optimizer(spec, lr_given)
        if self.symmetry in ("weights", "data") or (self.symmetry == "auto" and spec.mirror):
            self.check(spec)
            jax.eval_shape(lambda: self.init(jax.random.key(0), spec))

    def idle_settings_on(self, spec: Spec) -> dict[str, str]:
        idle = super().idle_settings_on(spec)
        if spec.action_choices and self.action_penalty:
            idle["action_penalty"] = "on choices, since it is for continuous actions: remove it"
        if not self.adapt_lr:
            idle["kl_target"] = "without algo.adapt_lr=true: add that, or use algo.target_kl to end an update early"
        if self.clip_value and self.value_coef == 0:
            idle["clip_value"] = "while algo.value_coef is 0: raise that, or remove it"
        if self.normalize_advantage and self.batch_size == 1:
            idle["normalize_advantage"] = "on a minibatch of one sample: raise algo.batch_size, or remove it"
        steps = self.epochs * (spec.num_envs * self.rollout_steps // self.batch_size)
        if steps == 1 and not (self.network or spec.mirror):  # Dropout and mirror images have ratios other than 1.
            names = ["clip_range", *(name for name in ("clip_value", "target_kl") if getattr(self, name))]
            idle |= dict.fromkeys(names, "on the only gradient step of an update: raise algo.epochs, or remove it")
        return idle

    def builtin_optimizer(self, lr: Any) -> optax.GradientTransformation:
        if self.precondition:  # Along most of its axes the gradients are far below 1e-5.
            return super().builtin_optimizer(lr)
        return optax.adam(lr, eps=1e-5)

    def sizes_of_update(self) -> parts.UpdateSizes:
        return parts.UpdateSizes(self.batch_size, self.steps_in_sequence, self.epochs)

    def check(self, spec: Spec) -> None:
        super().check(spec)
        spec.require_minibatch(self.batch_size, self.rollout_steps)
        if self.adapt_lr and isinstance(self.optimizer, optax.GradientTransformation):
            raise ConfigError("algo.adapt_lr has no effect on a finished optimiser: give a function of the rate")


def _kept_symmetric(before: OnPolicyState, after: OnPolicyState, metrics: Metrics) -> tuple[OnPolicyState, Metrics]:
    """Ends an update. If it used the env's mirror, the weights and the statistics are made symmetric again."""
    if (symmetry := before.symmetry) is None:
        return after, metrics
    policy = symmetry.evened(after.policy, before.policy)
    return after.replace(policy=policy), metrics | {"symmetry": jnp.float32(symmetry.applies_to(before.policy))}


def _kl(metrics: Metrics) -> jax.Array:
    if "approx_kl" not in metrics:
        raise ConfigError("algo.adapt_lr and algo.target_kl need the metric approx_kl: return that from your loss")
    return metrics["approx_kl"]


def _mean_square(distribution: Any) -> jax.Array:
    """Returns the mean of the actions' squared lengths. A distribution that is no `Gaussian` counts only its mode."""
    mode = distribution.mode()
    variance = jnp.exp(2 * distribution.log_std) if isinstance(distribution, Gaussian) else 0.0
    return (jnp.square(mode) + variance).sum() / len(mode)
