"""A flax network and an optax optimiser of your own.

python experiments/examples/own_network.py
"""

import functools

import flax.linen as nn
import optax

import jaxrl


class Residual(nn.Module):
    """The actor and the critic share a trunk."""

    actions: int
    width: int = 32

    @nn.compact
    def __call__(self, obs):
        x = nn.Dense(self.width)(obs)
        x = x + nn.Dense(self.width)(nn.gelu(nn.LayerNorm()(x)))
        return jaxrl.Categorical(nn.Dense(self.actions, kernel_init=nn.initializers.zeros)(x)), nn.Dense(1)(x)[:, 0]


if __name__ == "__main__":
    algo = jaxrl.PPO(network=Residual(actions=2), optimizer=functools.partial(optax.adamw, weight_decay=0.01))
    result = jaxrl.Trainer("cartpole", algo, total_steps=100_000).run()
    print("return:", result.summary["members"][0]["eval_return"])
