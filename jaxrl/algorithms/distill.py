"""Distillation by DAgger (Ross et al. 2011): a student plays, and learns what a teacher would have done."""

import functools
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

import jaxrl
from jaxrl import PPO, ConfigError, Policy, parts
from jaxrl.parts import Metrics, OnPolicyMinibatch, OnPolicyState, Spec, Transition, setting

_OF_PPO_ALONE = (
    *("clip_range", "clip_value", "action_penalty", "entropy_coef", "normalize_advantage", "min_advantage_std"),
    *("adapt_lr", "kl_target", "target_kl"),
)


class Teacher(struct.PyTreeNode):
    policy: Policy
    memory: Any = parts.per_env_field(0)


class Distill(PPO):
    """Has PPO's network and minibatches, and trains its critic too, so that PPO can go on from it with `init_from`."""

    teacher: str = setting("", "the run folder whose last policy the student learns to imitate")
    symmetry: str = "off"  # Tied weights cannot imitate a teacher that is lopsided.

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.teacher, str) and self.teacher:  # A resume may start in another folder.
            object.__setattr__(self, "teacher", str(Path(self.teacher).expanduser().absolute()))

    def init(self, key: jax.Array, spec: Spec) -> OnPolicyState:
        teacher = self._teacher
        return super().init(key, spec).replace(variant=Teacher(teacher, teacher.first_memory(spec.num_envs)))

    def update(
        self, state: OnPolicyState, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> tuple[OnPolicyState, Metrics]:
        teacher = state.variant.policy

        def advise(memory: Any, step: Transition) -> tuple[Any, jax.Array]:
            with parts.use_kernels():
                action, memory = teacher.step(teacher.seen_in(step.obs, state.policy), memory)
            return parts.forgotten(step.done, memory), state.policy.to_env.inverse(action)

        memory, advice = jax.lax.scan(advise, state.variant.memory, rollout)
        state = state.replace(variant=Teacher(teacher, memory))
        return super().update(state, rollout.replace(action=advice), key, progress)

    def loss(self, params: Any, network: nn.Module, batch: OnPolicyMinibatch) -> tuple[jax.Array, Metrics]:
        """`batch.action` is the teacher's. The spread of continuous actions is not trained, and only explores."""
        outputs: Any = network.apply(params, batch.obs)
        distribution, value, *_ = outputs
        if jnp.issubdtype(batch.action.dtype, jnp.floating):
            imitation_loss = jnp.square(distribution.mode() - batch.action).mean()
        else:
            imitation_loss = -distribution.log_prob(batch.action).mean()
        value_loss = jnp.square(value - batch.target).mean()
        metrics = {"imitation_loss": imitation_loss, "value_loss": value_loss}
        return imitation_loss + self.value_coef * value_loss, metrics

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if not self.teacher:
            raise ConfigError("algo=distill needs a teacher: add algo.teacher=DIR, the folder of a run")
        if not self._teacher.to_env.fits(spec.action_space):
            raise ConfigError(f"algo.teacher was trained with other actions than {spec.action_space}: use its env")
        student = jax.eval_shape(lambda: PPO.init(self, jax.random.key(0), spec).policy)
        self._teacher.seen_in(student.layout.map(lambda part: jnp.zeros((1, *part.shape))), student)

    def idle_settings_on(self, spec: Spec) -> dict[str, str]:
        return super().idle_settings_on(spec) | dict.fromkeys(_OF_PPO_ALONE, "in distillation: remove it")

    def state_after_restart(self, state: OnPolicyState) -> OnPolicyState:
        teacher = state.variant.replace(memory=jax.tree.map(jnp.zeros_like, state.variant.memory))
        return super().state_after_restart(state).replace(variant=teacher)

    @functools.cached_property
    def _teacher(self) -> Policy:
        try:
            with jax.core.eval_context():
                return jaxrl.load(self.teacher)
        except ConfigError as error:
            raise ConfigError(f"cannot open algo.teacher, which a resume may be given anew: {error}") from None
