"""A variant of PPO whose network also learns to predict how the observation changes.

python experiments/examples/auxiliary_loss.py
"""

import flax.linen as nn
import jax.numpy as jnp

import jaxrl


class Predicting(nn.Module):
    """Its third output is the change that it expects from each action, [batch, actions, observation]."""

    actions: int = 2

    @nn.compact
    def __call__(self, obs):
        x = nn.tanh(nn.Dense(64)(nn.tanh(nn.Dense(64)(obs))))
        changes = nn.Dense(self.actions * obs.shape[1])(x).reshape(-1, self.actions, obs.shape[1])
        return jaxrl.Categorical(nn.Dense(self.actions)(x) / 100), nn.Dense(1)(x)[:, 0], changes


class PredictingPPO(jaxrl.PPO):
    prediction_coef: float = 1.0

    def loss(self, params, network, batch):
        loss, metrics = super().loss(params, network, batch)
        change = network.apply(params, batch.obs)[2][jnp.arange(len(batch.action)), batch.action]
        error = jnp.square(batch.obs + change - batch.next_obs).mean()
        return loss + self.prediction_coef * error, {**metrics, "prediction_error": error}


if __name__ == "__main__":
    result = jaxrl.Trainer("cartpole", PredictingPPO(network=Predicting()), total_steps=100_000).run()
    errors = result.metrics["train/prediction_error"][0]
    print("return:", result.summary["members"][0]["eval_return"], "prediction error:", errors[0], "to", errors[-1])
