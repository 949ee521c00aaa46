"""Flax NNX modules as networks and critics."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from flax import nnx

import jaxrl
from jaxrl import ConfigError, parts
from jaxrl.networks import own
from tests.toys import assert_same, small_trainer

OBS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


class Net(nnx.Module):
    def __init__(self, inputs, width=16, *, rngs):
        self.body = nnx.Sequential(nnx.Linear(inputs, width, rngs=rngs), nnx.LayerNorm(width, rngs=rngs), nnx.relu)
        self.actor, self.critic = nnx.Linear(width, 2, use_bias=False, rngs=rngs), nnx.Linear(width, 1, rngs=rngs)
        self.scale = jnp.array([1.0, 2.0])

    def __call__(self, obs):
        x = self.body(obs)
        return jaxrl.Categorical(self.actor(x) * self.scale), self.critic(x)[:, 0]


class Noisy(Net):
    def __init__(self, *, rngs):
        super().__init__(4, rngs=rngs)
        self.norm, self.drop = nnx.BatchNorm(4, momentum=0.5, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, obs):
        return super().__call__(self.drop(self.norm(obs)))


class Seeing(nnx.Module):
    def __init__(self, *, rngs):
        self.plain = nnx.Conv(2, 8, (3, 3), strides=2, rngs=rngs)
        self.dilated = nnx.Conv(8, 8, (2, 2), kernel_dilation=2, rngs=rngs)

    def __call__(self, x):
        return self.dilated(nnx.relu(self.plain(x)))


class Critic(nnx.Module):
    def __init__(self, *, rngs):
        self.first, self.last = nnx.Linear(4, 16, rngs=rngs), nnx.Linear(16, 1, rngs=rngs)

    def __call__(self, obs, action):
        return self.last(nnx.relu(self.first(jnp.hstack([obs, action]))))[:, 0]


def network_of(given):
    network = parts.ManagedNetwork(own.resolve(given))
    return network, network.init(jax.random.key(0), OBS)


@pytest.mark.parametrize("given", [Net(4, rngs=nnx.Rngs(3)), Seeing(rngs=nnx.Rngs(3))], ids=["dense", "convolution"])
def test_with_kernels_an_instance_gives_its_own_outputs_and_gradients(given):
    x = OBS if isinstance(given, Net) else jax.random.normal(jax.random.key(0), (3, 9, 9, 2))
    network = own.resolve(given)
    variables = network.init(jax.random.key(0), x)

    def total(outputs):
        return sum(jnp.square(leaf).sum() for leaf in jax.tree.leaves(outputs))

    with parts.use_kernels():
        loss = jax.value_and_grad(lambda params: total(network.apply(variables | {"params": params}, x)))
        assert "jaxrl_layers" in str(jax.make_jaxpr(loss)(variables["params"]))
        ours = jax.jit(loss)(variables["params"])
    theirs = nnx.value_and_grad(lambda module: total(module(x)))(given)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize(
    "given", [f"{__name__}:Net(inputs=4)", functools.partial(Net, 4), nnx.bridge.to_linen(Net, inputs=4)]
)
def test_a_class_learns_is_stored_resumed_and_exported(given, tmp_path):
    result = small_trainer("cartpole", {"network": given}, total_steps=20_480).run(run := tmp_path / "run")
    assert result.summary["members"][0]["eval_return"] > 60
    assert f"{__name__}:Net(inputs=4)" in (run / "config.yaml").read_text()
    assert_same(jaxrl.load(run).forward(OBS), result.policy().forward(OBS))
    jaxrl.export(run, tmp_path / "policy.onnx")
    action = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"obs": OBS})[0]
    np.testing.assert_array_equal(action, result.policy()(OBS))
    assert jaxrl.Trainer(resume=run, total_steps=20_736).run().summary["steps"] == 20_736


def test_each_seed_of_a_class_gets_new_weights_and_an_instance_keeps_its_own(tmp_path):
    def first_kernels(network, out=None, **settings):
        result = small_trainer("cartpole", {"network": network, "lr": 0.0}, total_steps=256, **settings).run(out)
        return result.state.agent.policy.params["params"]["actor"]["kernel"]

    assert not np.allclose(*first_kernels(functools.partial(Net, 4), num_seeds=2))
    instance = Net(4, rngs=nnx.Rngs(0))
    with pytest.warns(UserWarning, match="store"):
        np.testing.assert_array_equal(first_kernels(instance, tmp_path), instance.actor.kernel[...])
    instance.actor.kernel[...] += 1
    with pytest.warns(UserWarning, match="every seed starts from the same weights"):
        np.testing.assert_array_equal(first_kernels(instance, num_seeds=2)[1], instance.actor.kernel[...])
    with pytest.raises(ConfigError, match="network=YOURS"):
        jaxrl.load(tmp_path)
    loaded = jaxrl.load(tmp_path, network=instance).params["params"]["actor"]["kernel"]
    np.testing.assert_allclose(loaded + 1, instance.actor.kernel[...], atol=1e-6)


def test_dropout_and_batch_norm_act_only_in_training_and_with_new_keys():
    network, variables = network_of(Noisy)
    assert_same(network.apply(variables, OBS), network.apply(variables, OBS))

    def step(seed):
        def loss(params):
            return (value := network.apply(params, OBS)[1].sum()), {"value": value}

        optimizer = jaxrl.PPO().optimizer_at_rate(0.0)
        return parts.gradient_step(loss, optimizer, variables, optimizer.init(variables), key=jax.random.key(seed))

    (learned, _, first), second = step(0), step(1)[2]
    assert first["value"] != second["value"]
    np.testing.assert_allclose(learned["batch_stats"]["norm"]["mean"], OBS.mean(0) / 2, atol=1e-6)
    assert not small_trainer("cartpole", {"network": Noisy}, total_steps=512).run().diverged


def test_subclasses_of_param_learn_and_keys_may_be_digits():
    class Adapted(Net):
        def __init__(self, *, rngs):
            super().__init__(4, rngs=rngs)
            self.extras = nnx.Dict({"0": nnx.LoRA(4, 2, 4, rngs=rngs)})

        def __call__(self, obs):
            return super().__call__(obs + self.extras["0"](obs))

    learned = small_trainer("cartpole", {"network": Adapted}, total_steps=512).run().policy().params
    assert learned["params"]["extras"]["0"]["lora_b"].all()


def test_the_copies_of_a_critic_that_is_an_instance_differ():
    critic = Critic(rngs=nnx.Rngs(0))
    state = jaxrl.Trainer("pendulum", jaxrl.SAC(critic=critic, buffer_size=256)).init(jax.random.key(0))
    first, second = state.agent.learner.critic["params"]["first"]["kernel"]
    assert np.array_equal(first, critic.first.kernel[...]) and not np.allclose(first, second)


def test_a_critic_gets_copies_of_its_own_and_resumes(tmp_path):
    algo = jaxrl.SAC(critic=Critic, hidden=(8,), learning_starts=32, batch_size=16, buffer_size=256)
    result = jaxrl.Trainer("pendulum", algo, total_steps=128, eval_episodes=1).run(tmp_path)
    assert not np.allclose(*result.state.agent.learner.critic["params"]["first"]["kernel"])
    assert not jaxrl.Trainer(resume=tmp_path, total_steps=256).run().diverged


def test_a_class_that_lacks_arguments_is_told_how_to_get_them():
    with pytest.raises(ConfigError, match=r"inputs.*functools\.partial"):
        jaxrl.Trainer("cartpole", jaxrl.PPO(network=Net))


def test_a_wrong_output_is_reported_under_the_modules_own_name():
    class Bare(nnx.Linear):
        pass

    with pytest.raises(ConfigError, match="the network Bare must return"):
        jaxrl.Trainer("cartpole", jaxrl.PPO(network=functools.partial(Bare, 4, 2)))
    assert isinstance(own.resolve(functools.partial(Bare, 4, 2)), nn.Module)
