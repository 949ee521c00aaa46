"""SAC, TD3 and DQN against Stable-Baselines3's: their defaults, and updates from the same weights, batch and noise."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.algorithms.parts.replay import ReplayMinibatch

sb3, torch = pytest.importorskip("stable_baselines3"), pytest.importorskip("torch")

ENVS = {"SAC": ("hopper", "Hopper-v5"), "TD3": ("hopper", "Hopper-v5"), "DQN": ("cartpole", "CartPole-v1")}
SHARED = {name: name for name in ("buffer_size", "learning_starts", "batch_size", "tau", "gamma", "n_steps")}
SHARED |= {"lr": "learning_rate", "rollout_steps": "train_freq", "gradient_steps": "gradient_steps"}
OWN = {
    "SAC": {},
    "TD3": {
        "policy_delay": "policy_delay",
        "target_noise": "target_policy_noise",
        "target_noise_clip": "target_noise_clip",
    },
    "DQN": {
        "target_interval": "target_update_interval",
        "epsilon_start": "exploration_initial_eps",
        "epsilon_end": "exploration_final_eps",
        "exploration_fraction": "exploration_fraction",
        "max_grad_norm": "max_grad_norm",
    },
}


def pair(name):
    trainer = jaxrl.Trainer(ENVS[name][0], name, preset="sb3", **{"algo.buffer_size": 1000})
    model = getattr(sb3, name)("MlpPolicy", ENVS[name][1], buffer_size=1000, seed=0, device="cpu")
    return trainer.algo, trainer.init(jax.random.key(0)).agent, model.learn(100)  # All of it is warm-up.


def mlp(*modules):
    layers = [layer for module in modules for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
    return {
        f"Dense_{index}": {"kernel": layer.weight.detach().numpy().T.copy(), "bias": layer.bias.detach().numpy().copy()}
        for index, layer in enumerate(layers)
    }


def weights_of(model):
    """The policy's parameters, and the learner's fields that hold others."""

    def critic(module):
        return {"params": {"first": mlp(module.qf0), "second": mlp(module.qf1)}}

    if isinstance(model, sb3.DQN):
        return {"params": {"q": mlp(model.q_net)}}, {"target": {"params": {"q": mlp(model.q_net_target)}}}
    actor = mlp(model.actor)
    if isinstance(model, sb3.TD3):
        others = {"targets": ({"params": {"actor": mlp(model.actor_target)}}, critic(model.critic_target))}
    else:  # Its two heads are one of ours.
        actor["Dense_2"] = jax.tree.map(
            lambda *heads: np.concatenate(heads, -1), actor["Dense_2"], actor.pop("Dense_3")
        )
        others = {
            "target_critic": critic(model.critic_target),
            "log_temperature": np.float64(model.log_ent_coef.item()),
        }
    return {"params": {"actor": actor}}, {"critic": critic(model.critic), **others}


@pytest.mark.parametrize("name", ENVS)
def test_the_sb3_preset_is_sb3s_defaults(name):
    algo = jaxrl.Trainer(ENVS[name][0], name, preset="sb3").algo
    defaults = inspect.signature(getattr(sb3, name)).parameters
    for ours, theirs in (SHARED | OWN[name]).items():
        assert getattr(algo, ours) == defaults[theirs].default, ours
    assert algo == getattr(jaxrl, name)(cap_outliers=False, **({"exploration_noise": 0} if name == "TD3" else {}))
    _, state, model = pair(name)
    params, others = weights_of(model)
    mine = state.policy.params, {field: getattr(state.learner, field) for field in others}
    for a, b in zip(jax.tree.leaves(mine), jax.tree.leaves((params, others)), strict=True):
        assert a.shape == b.shape
        if a.size > 200:
            np.testing.assert_allclose([a.min(), a.max()], [b.min(), b.max()], rtol=0.05)


@pytest.mark.parametrize("name", ENVS)
@jax.enable_x64(True)  # In 32 bits, Adam makes a whole step of a gradient that is only rounding.
def test_updates_agree_with_sb3s(name, monkeypatch):
    algo, state, model = pair(name)
    state = jax.tree.map(lambda leaf: np.float64(leaf) if leaf.dtype == np.float32 else leaf, state)
    model.policy.double()
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)
    params, others = weights_of(model)
    policy, learner = state.policy.replace(params=params), state.learner.replace(**others)
    data = model.replay_buffer.sample(64)
    data = type(data)(*(part.double() for part in data[:5]))
    assert data.dones.any() and not data.dones.all()
    obs, action, next_obs, done, reward = (jnp.asarray(part.numpy()) for part in data[:5])
    action = action[:, 0].astype(int) if name == "DQN" else action
    batch = ReplayMinibatch(obs, action, reward[:, 0], algo.gamma * (1 - done[:, 0]), next_obs)
    noises, learn = [], jax.jit(algo.learn_from_minibatch)
    monkeypatch.setattr(model.replay_buffer, "sample", lambda *_, **__: data)
    monkeypatch.setattr(torch.distributions.normal, "_standard_normal", lambda *_, **__: noises.pop())
    monkeypatch.setattr(torch.Tensor, "normal_", lambda _, mean, std: mean + std * noises.pop())

    for step, key in enumerate(jax.random.split(jax.random.key(1), 4)):
        keys = jax.random.split(key) if name == "SAC" else [key]
        noises[:] = [torch.tensor(np.asarray(jax.random.normal(one, action.shape))) for one in keys]
        model.train(1, 64)
        params, learner, metrics = learn(policy, learner, batch, key, algo.lr)
        policy, logged = policy.replace(params=params), model.logger.name_to_value
        expected = logged["train/loss" if name == "DQN" else "train/critic_loss"]
        assert metrics["critic_loss"] == pytest.approx(expected, rel=1e-4)
        if name == "SAC" or (name == "TD3" and step):
            assert metrics["actor_loss"] == pytest.approx(logged["train/actor_loss"], rel=1e-4)

    mine = params, {field: getattr(learner, field) for field in others}
    for a, b in zip(jax.tree.leaves(mine), jax.tree.leaves(weights_of(model)), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-6)
