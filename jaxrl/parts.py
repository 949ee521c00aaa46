"""The parts that our algorithms are made of, for building your own. docs/parts.md shows how they fit together.

The example in each part's docstring starts from these names:

>>> import jax, jax.numpy as jnp, optax
>>> from flax import struct
>>> from gymnasium import spaces
>>> import jaxrl
>>> from jaxrl import parts
>>> key = jax.random.key(0)
>>> spec = parts.Spec(spaces.Box(-1, 1, (4,)), spaces.Discrete(3), num_envs=2)
>>> policy = jaxrl.PPO(hidden=()).init(key, spec).policy
>>> rollout = parts.Transition.zeros(policy, steps=8, num_envs=2).replace(extras={"log_prob": jnp.zeros((8, 2))})
"""

from jaxrl.algorithms.base import Metrics, Spec, Transition, UpdateSizes
from jaxrl.algorithms.parts.gradient_algorithm import GradientAlgorithm
from jaxrl.algorithms.parts.loops import learn_until
from jaxrl.algorithms.parts.masks import greedy_value, random_actions
from jaxrl.algorithms.parts.minibatches import OnPolicyMinibatch, RolloutSamples, shuffled_minibatches
from jaxrl.algorithms.parts.normalizers import Moments, RewardScaler, standardize
from jaxrl.algorithms.parts.off_policy import OffPolicy, OffPolicyState
from jaxrl.algorithms.parts.on_policy import OnPolicy, OnPolicyState, rollout_values
from jaxrl.algorithms.parts.optimizers import adapt_lr_to_kl, gradient_step, move_target
from jaxrl.algorithms.parts.outliers import RewardCap
from jaxrl.algorithms.parts.preconditioning import preconditioned
from jaxrl.algorithms.parts.q_learning import QLearning
from jaxrl.algorithms.parts.replay import ReplayBuffer, ReplayMinibatch
from jaxrl.algorithms.parts.returns import gae, lambda_returns
from jaxrl.algorithms.parts.roles import counter_field, learned_field, per_env_field
from jaxrl.algorithms.parts.sequences import with_memory_for
from jaxrl.algorithms.parts.shards import device_count, device_mean
from jaxrl.algorithms.parts.symmetry import Symmetry
from jaxrl.algorithms.parts.with_critics import OffPolicyWithCritics
from jaxrl.algorithms.parts.with_memory import WithMemory
from jaxrl.config.fields import setting
from jaxrl.configurable.streams import stream_key
from jaxrl.networks.fused import use_kernels
from jaxrl.networks.layers import MLP
from jaxrl.networks.managed import ManagedNetwork
from jaxrl.networks.memory import forgotten
from jaxrl.networks.off_policy import DeterministicActor, GaussianActor, QNetwork, TwinCritic
from jaxrl.networks.recurrent import RecurrentQNetwork

__all__ = [  # noqa: RUF022  # Each line has one subject.
    "GradientAlgorithm", "OnPolicy", "OffPolicy", "OffPolicyWithCritics", "QLearning", "WithMemory",
    "OnPolicyState", "OffPolicyState", "Spec", "Transition", "Metrics", "UpdateSizes",
    "gae", "lambda_returns", "rollout_values",
    "RolloutSamples", "OnPolicyMinibatch", "shuffled_minibatches", "with_memory_for", "forgotten",
    "ReplayBuffer", "ReplayMinibatch",
    "random_actions", "greedy_value",
    "Moments", "RewardScaler", "RewardCap", "standardize",
    "Symmetry",
    "gradient_step", "learn_until", "adapt_lr_to_kl", "preconditioned", "move_target", "ManagedNetwork",
    "MLP", "GaussianActor", "DeterministicActor", "TwinCritic", "QNetwork", "RecurrentQNetwork", "use_kernels",
    "device_mean", "device_count", "stream_key",
    "setting", "per_env_field", "counter_field", "learned_field",
]  # fmt: skip
