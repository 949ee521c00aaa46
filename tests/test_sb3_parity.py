"""PPO against Stable-Baselines3's: its defaults, and a whole update from the same weights and experience."""

import inspect

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.algorithms.base import Transition

sb3 = pytest.importorskip("stable_baselines3")


def test_the_sb3_preset_is_sb3s_defaults():
    ours, theirs = jaxrl.Trainer("hopper", preset="sb3"), sb3.PPO("MlpPolicy", "Hopper-v5", device="cpu")
    defaults = {name: parameter.default for name, parameter in inspect.signature(sb3.PPO).parameters.items()}
    names = {"lr": "learning_rate", "rollout_steps": "n_steps", "epochs": "n_epochs"}
    names |= {"entropy_coef": "ent_coef", "value_coef": "vf_coef"}
    for name in (*names, "gamma", "gae_lambda", "clip_range", "max_grad_norm", "batch_size", "normalize_advantage"):
        assert getattr(ours.algo, name) == defaults[names.get(name, name)], name
    assert ours.algo == jaxrl.PPO()
    state = ours.init(jax.random.key(0))
    assert state.envs.num_envs == theirs.n_envs
    # Orthogonal weights are known by their singular values, which are all the layer's gain.
    for mine, other in zip(
        jax.tree.leaves(state.agent.policy.params), jax.tree.leaves(weights_of(theirs)), strict=True
    ):
        assert mine.shape == other.shape
        spectra = [np.linalg.svd(x, compute_uv=False) if x.ndim == 2 else x for x in (mine, other)]
        np.testing.assert_allclose(*spectra, rtol=1e-4)


def weights_of(model):
    policy = model.policy

    def mlp(hidden, head):
        return {
            f"Dense_{index}": {
                "kernel": layer.weight.detach().numpy().T.copy(),
                "bias": layer.bias.detach().numpy().copy(),
            }
            for index, layer in enumerate([*hidden[::2], head])
        }

    params = {
        "actor": mlp(policy.mlp_extractor.policy_net, policy.action_net),
        "critic": mlp(policy.mlp_extractor.value_net, policy.value_net),
    }
    return {
        "params": params | ({"log_std": policy.log_std.detach().numpy().copy()} if hasattr(policy, "log_std") else {})
    }


class Recorded(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.steps = []

    def step(self, action):
        result = super().step(action)
        self.steps.append(result[:4])
        return result


@pytest.mark.parametrize(("ours", "theirs"), [("hopper", "Hopper-v5"), ("cartpole", "CartPole-v1")])
def test_an_update_agrees_with_sb3s(ours, theirs):
    # One batch holds the whole rollout, so the order of the samples cannot matter.
    env = Recorded(gymnasium.make(theirs, max_episode_steps=20))
    model = sb3.PPO(
        "MlpPolicy", env, 3e-3, n_steps=256, batch_size=256, n_epochs=8, ent_coef=0.01, seed=0, device="cpu"
    )
    before = weights_of(model)
    model.learn(256)
    buffer, logged = model.rollout_buffer, model.logger.name_to_value
    next_obs, reward, terminated, truncated = (jnp.asarray(np.array(x))[:, None] for x in zip(*env.steps, strict=True))
    assert terminated.any() and truncated.any() and logged["train/clip_fraction"] > 0
    action = buffer.actions[:, None] if ours == "hopper" else buffer.actions.astype(int)
    extras = {"log_prob": buffer.log_probs}
    rollout = Transition(buffer.observations[:, None], action, extras, reward, next_obs, terminated, truncated)

    algo = jaxrl.PPO(lr=3e-3, rollout_steps=256, batch_size=256, epochs=8, entropy_coef=0.01)
    trainer = jaxrl.Trainer(ours, algo, preset="sb3")
    state = trainer.init(jax.random.key(0)).agent
    state = state.replace(policy=state.policy.replace(params=before))
    state, metrics = jax.jit(trainer.algo.update)(state, rollout, jax.random.key(0), 0.0)

    assert metrics["policy_loss"] == pytest.approx(logged["train/policy_gradient_loss"], rel=1e-3)
    assert metrics["value_loss"] == pytest.approx(logged["train/value_loss"], rel=1e-5)
    assert metrics["entropy"] == pytest.approx(-logged["train/entropy_loss"], rel=1e-5)
    assert metrics["clip_fraction"] == pytest.approx(logged["train/clip_fraction"], abs=1e-3)
    for mine, other in zip(jax.tree.leaves(state.policy.params), jax.tree.leaves(weights_of(model)), strict=True):
        np.testing.assert_allclose(mine, other, atol=1e-5)
