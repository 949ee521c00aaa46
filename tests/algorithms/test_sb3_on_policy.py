"""PPO and A2C against Stable-Baselines3's: their defaults, and a whole update from the same weights and experience."""

import inspect

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.algorithms.base import Transition

sb3 = pytest.importorskip("stable_baselines3")


@pytest.mark.parametrize(("algo", "own"), [("PPO", ("epochs", "clip_range", "batch_size")), ("A2C", ())])
def test_the_sb3_preset_is_sb3s_defaults(algo, own):
    ours, theirs = (
        jaxrl.Trainer("hopper", algo, preset="sb3"),
        getattr(sb3, algo)("MlpPolicy", "Hopper-v5", device="cpu"),
    )
    defaults = {name: parameter.default for name, parameter in inspect.signature(type(theirs)).parameters.items()}
    names = {"lr": "learning_rate", "rollout_steps": "n_steps", "entropy_coef": "ent_coef", "value_coef": "vf_coef"}
    for name in (*names, "gamma", "gae_lambda", "max_grad_norm", "normalize_advantage", *own):
        assert getattr(ours.algo, name) == defaults[{**names, "epochs": "n_epochs"}.get(name, name)], name
    assert ours.algo == getattr(jaxrl, algo)(cap_outliers=False)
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


@pytest.mark.parametrize(("name", "stop"), [("PPO", {}), ("PPO", {"target_kl": 0.004}), ("A2C", {})])
@pytest.mark.parametrize(("ours", "theirs"), [("hopper", "Hopper-v5"), ("cartpole", "CartPole-v1")])
def test_an_update_agrees_with_sb3s(name, stop, ours, theirs):
    # One batch holds the whole rollout, so the order of the samples cannot matter.
    env = Recorded(gymnasium.make(theirs, max_episode_steps=20))
    batches = {"batch_size": 256, **stop} if name == "PPO" else {}
    model = getattr(sb3, name)("MlpPolicy", env, 3e-3, n_steps=256, ent_coef=0.01, seed=0, device="cpu", **batches)
    before = weights_of(model)
    model.learn(256)
    buffer, logged = model.rollout_buffer, model.logger.name_to_value
    next_obs, reward, terminated, truncated = (jnp.asarray(np.array(x))[:, None] for x in zip(*env.steps, strict=True))
    assert terminated.any() and truncated.any()
    action = buffer.actions[:, None] if ours == "hopper" else buffer.actions.astype(int)
    extras = {"log_prob": buffer.log_probs}
    rollout = Transition(buffer.observations[:, None], action, extras, reward, next_obs, terminated, truncated)

    algo = getattr(jaxrl, name)(lr=3e-3, rollout_steps=256, entropy_coef=0.01, **batches)
    trainer = jaxrl.Trainer(ours, algo, preset="sb3")
    state = trainer.init(jax.random.key(0)).agent
    state = state.replace(policy=state.policy.replace(params=before))
    state, metrics = jax.jit(trainer.algo.update)(state, rollout, jax.random.key(0), 0.0)

    policy_loss = logged["train/policy_gradient_loss" if name == "PPO" else "train/policy_loss"]
    assert metrics["policy_loss"] == pytest.approx(policy_loss, rel=1e-3)
    assert metrics["value_loss"] == pytest.approx(logged["train/value_loss"], rel=1e-5)
    assert metrics["entropy"] == pytest.approx(-logged["train/entropy_loss"], rel=1e-5)
    if stop:  # SB3 also counts the epoch that it stops in.
        assert 1 <= metrics["updates"] == logged["train/n_updates"] - 1 < 9
    if name == "PPO":
        assert 0 < metrics["clip_fraction"] == pytest.approx(logged["train/clip_fraction"], abs=1e-3)
    for mine, other in zip(jax.tree.leaves(state.policy.params), jax.tree.leaves(weights_of(model)), strict=True):
        np.testing.assert_allclose(mine, other, atol=1e-5)
