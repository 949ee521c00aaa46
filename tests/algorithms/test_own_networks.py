"""A user's own network, optimiser and algorithm."""

import functools
import json
import shutil

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import struct

import jaxrl
from jaxrl.config import spelling
from jaxrl.trainer.inheritance import Inheritance
from tests.toys import Aim, Steady, assert_same, small_trainer


class Small(nn.Module):
    width: int = 4
    activation: object = nn.tanh

    @nn.compact
    def __call__(self, obs):
        x = self.activation(nn.Dense(self.width, kernel_init=nn.initializers.orthogonal())(obs))
        log_std = self.param("log_std", nn.initializers.zeros, (1,))
        return jaxrl.Gaussian(nn.Dense(1, name="mean")(x), log_std), nn.Dense(1, name="value")(x)[:, 0]


class Giving(nn.Module):
    outputs: object

    @nn.compact
    def __call__(self, obs):
        return self.outputs(nn.Dense(2)(obs))


def without_the_mean(lr, decay=0.0):
    """It needs the weights, and their names."""

    def labels(params):
        return {"params": {name: "frozen" if name == "mean" else "learning" for name in params["params"]}}

    return optax.multi_transform({"frozen": optax.set_to_zero(), "learning": optax.adamw(lr, decay)}, labels)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own") / "run"
    algo = {"network": Small(width=8), "optimizer": functools.partial(without_the_mean, decay=0.5)}
    trainer = small_trainer(Steady(), algo, total_steps=512, num_seeds=2, num_devices=1, eval_episodes=0)
    return folder, trainer, trainer.run(folder)


def test_the_optimiser_sees_the_layers_of_the_network(run):
    _, trainer, result = run
    first, last = trainer.init(jax.random.key(0)).agent.policy.params["params"], result.policy().params["params"]
    assert last["Dense_0"]["kernel"].shape == (1, 8)
    np.testing.assert_array_equal(first["mean"]["kernel"], last["mean"]["kernel"])
    assert not np.allclose(first["value"]["kernel"], last["value"]["kernel"])


def test_the_run_opens_and_resumes_from_its_import_paths(run, tmp_path):
    moved, obs = shutil.copytree(run[0], tmp_path / "moved"), np.linspace(-1, 1, 5)[:, None]
    assert "network: tests.algorithms.test_own_networks:Small(width=8)" in (moved / "config.yaml").read_text()
    for policy in (jaxrl.load(moved), jaxrl.load(moved, network=Small(8))):
        np.testing.assert_array_equal(policy(obs), run[2].policy()(obs))
    with pytest.raises(jaxrl.ConfigError, match=r"do not fit .*Small"):
        jaxrl.load(moved, network=Small())
    assert jaxrl.Trainer(resume=moved, total_steps=768).run().summary["steps"] == 768
    heir = small_trainer(Steady(), {"network": Small(width=8)}, init_from=moved)
    inherited = Inheritance(heir._plan.request).arrays(heir._first)["agent.policy.params.params.value.kernel"]
    assert_same(inherited, jaxrl.load(moved).params["params"]["value"]["kernel"])
    with pytest.raises(jaxrl.ConfigError, match=r"use its algo and algo\.network"):
        small_trainer(Steady(), init_from=moved).run()


@pytest.mark.parametrize(
    ("text", "cause"),
    [("inside:rule", "inside the run's own folder"), ("builtins:print", "code of Python's own")],
)
def test_a_run_cannot_choose_code_as_its_optimiser(run, tmp_path, monkeypatch, text, cause):
    copy = shutil.copytree(run[0], tmp_path / "copy")
    (copy / "inside.py").write_text("raise SystemExit")
    config = copy / "config.yaml"
    config.write_text(
        config.read_text().replace("tests.algorithms.test_own_networks:without_the_mean(decay=0.5)", text)
    )
    monkeypatch.chdir(copy)
    with pytest.raises(jaxrl.ConfigError, match=cause):
        jaxrl.Trainer(resume=copy)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("inside:Net", "inside the run's own folder"),
        ("builtins:print", "give trust=builtins"),
        ("__main__:Net", r"network=YOURS.* from the script"),
        ("tests.algorithms.test_own_networks:Small(activation=...)", r"network=YOURS.* text cannot make again"),
    ],
)
def test_a_network_that_cannot_be_imported_is_asked_for(run, tmp_path, monkeypatch, text, cause):
    copy = shutil.copytree(run[0], tmp_path / "copy")
    (copy / "inside.py").write_text("raise SystemExit")
    for file in copy.glob("checkpoints/*/*/description/metadata"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"network": {"kind": "custom", "name": text}}))
    monkeypatch.chdir(copy)
    with pytest.raises(jaxrl.ConfigError, match=cause):
        jaxrl.load(copy)


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (optax.adamw, "optax:adamw"),
        (functools.partial(optax.sgd, momentum=0.9, nesterov=True), "optax:sgd(momentum=0.9, nesterov=True)"),
        (Small(), "tests.algorithms.test_own_networks:Small"),
        (Small(width=2, activation=nn.relu), f"{__name__}:Small(width=2, activation=named('jax.nn:relu'))"),
        (Small(activation=lambda x: x), f"{__name__}:Small(activation=...)"),
    ],
)
def test_spelling(given, text):
    assert spelling.reference(given) == text


@pytest.mark.parametrize(
    ("algo", "message"),
    [
        (jaxrl.PPO(network=Giving(lambda x: x)), r"a tuple that starts with \(distribution, values\)"),
        (jaxrl.PPO(network=Giving(lambda x: (x, x[:, 0]))), "a distribution with mode, sample"),
        (jaxrl.PPO(network=Giving(lambda x: (jaxrl.Categorical(x), x[:, 0]))), r"float32\[1\], not int32\[\]"),
        (jaxrl.PPO(network=Giving(lambda x: (jaxrl.Gaussian(x[:, :1], x[0, :1]), x))), r"\[batch\], not \[batch, 2\]"),
        (jaxrl.PPO(network=Giving(lambda x: nn.BatchNorm(False)(x))), "such as batch_stats, outside training"),
        (jaxrl.SAC(network=Small()), "with sample_and_log_prob"),
        (jaxrl.PPO(network="tests.algorithms.test_own_networks:Small(wide=1)"), "unexpected keyword argument 'wide'"),
        (jaxrl.PPO(network="Small"), "must be package.module:name"),
        (jaxrl.PPO(network=Small(), memory_size=4), "for the built-in network"),
        (jaxrl.PPO(optimizer="optax:adamww"), "did you mean `adamw`"),
        (jaxrl.PPO(optimizer="optax:adamw(decay=1)"), "unexpected keyword argument 'decay'"),
        (jaxrl.PPO(optimizer=abs), "it gives a float"),
        (jaxrl.PPO(optimizer=optax.adam(1e-3), lr=1e-2), "no effect on a finished optimiser"),
    ],
)
def test_mistakes_are_named_before_compiling(algo, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.Trainer(Steady(), algo)


@pytest.mark.parametrize(
    ("env", "algo"),
    [
        ("pendulum", jaxrl.SAC(network=Giving(lambda x: (jaxrl.SquashedGaussian(x[:, :1], x[:, 1:]),)))),
        ("pendulum", jaxrl.TD3(network=Giving(lambda x: (jaxrl.Point(nn.tanh(x[:, :1])),)), policy_delay=1)),
        ("cartpole", jaxrl.DQN(network=Giving(lambda x: (jaxrl.Categorical(x), x)))),
    ],
    ids=["sac", "td3", "dqn"],
)
def test_off_policy_algorithms_take_a_network_and_a_finished_optimiser(env, algo):
    """This optimiser only halves the weights, whatever the gradient."""
    halving = optax.stateless(lambda _, params: jax.tree.map(lambda weights: -weights / 2, params))
    sizes = {"buffer_size": 64, "batch_size": 4, "learning_starts": 0, "gradient_steps": 1}
    sizes |= {"hidden": (4,)} if algo.uses_builtin_layers else {}
    trainer = jaxrl.Trainer(env, algo.replace(optimizer=halving, **sizes), num_envs=1, preset="sb3")
    before = trainer.init(jax.random.key(0))
    after, metrics = trainer.step(before)
    assert_same(jax.tree.map(lambda weights: weights / 2, before.agent.policy.params), after.agent.policy.params)
    assert "train/lr" not in metrics


class State(struct.PyTreeNode):
    policy: jaxrl.Policy


class Reinforce(jaxrl.Algorithm):
    def init(self, key, spec):
        return State(self.make_policy(key, spec, Small()))

    def act(self, state, memory, obs, key):
        return state.policy.forward(obs)[0].sample(key), memory, None

    def update(self, state, rollout, key, progress):
        def gain(params):
            distribution = state.policy.replace(params=params).forward(rollout.obs[0])[0]
            return (distribution.log_prob(rollout.action[0]) * (rollout.reward[0] - rollout.reward.mean())).mean()

        policy = state.policy.observe(rollout.obs)
        return State(policy.replace(params=jax.tree.map(self.ascend, policy.params, jax.grad(gain)(policy.params)))), {}

    def ascend(self, weights, gradient):
        return weights + self.lr * gradient


def test_an_algorithm_of_ones_own_learns_and_is_stored(tmp_path):
    algo = Reinforce(lr=0.1, normalize_obs=True)
    with pytest.raises(jaxrl.ConfigError, match="does not average"):
        jaxrl.Trainer(Aim(), algo, num_envs=256, num_devices=2)
    result = jaxrl.Trainer(Aim(), algo, num_envs=256, total_steps=60_000).run(tmp_path)
    assert result.summary["members"][0]["eval_return"] > -0.05  # Standing still scores -0.25.
    assert jaxrl.load(tmp_path)([0.3, 0]) == pytest.approx(0.3, abs=0.1)


@pytest.mark.parametrize("name", ["PPO", "A2C", "SAC", "TD3", "DQN", "PQN"])
def test_layer_norm_reaches_every_hidden_layer_of_the_built_in_networks(name):
    env, networks = ("pendulum", 3) if name in ("SAC", "TD3") else ("cartpole", 1 if "Q" in name else 2)
    trainer = jaxrl.Trainer(env, getattr(jaxrl, name)(hidden=(5, 7), layer_norm=True))
    agent = jax.eval_shape(trainer.init, jax.random.key(0)).agent
    weights = agent.policy.params, agent.learner.critic if networks == 3 else None
    scales = [leaf.size for path, leaf in jax.tree.leaves_with_path(weights) if path[-1].key == "scale"]
    assert scales == [5, 7] * networks


def test_layer_norm_is_refused_where_no_network_is_built_in():
    with pytest.raises(jaxrl.ConfigError, match="layer_norm has no effect on a network of your own"):
        jaxrl.Trainer("cartpole", jaxrl.DQN(network=Giving(lambda x: (jaxrl.Categorical(x), x)), layer_norm=True))
