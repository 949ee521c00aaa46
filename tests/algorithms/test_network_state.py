"""Networks with BatchNorm, dropout and other state, and critics of one's own, against plain flax and optax."""

import functools
import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import parts
from jaxrl.algorithms.parts.shards import AXIS
from tests.toys import Steady, assert_same

KEY = jax.random.key(0)
X = np.float32(np.random.default_rng(0).normal(3, 2, (8, 2)))
BOX = spaces.Box(-1, 1, (1,))
HEADS = {
    "PPO": lambda x: (jaxrl.Gaussian(x[:, :1], jnp.zeros(1)), x[:, 1]),
    "A2C": lambda x: (jaxrl.Gaussian(x[:, :1], jnp.zeros(1)), x[:, 1]),
    "SAC": lambda x: (jaxrl.SquashedGaussian(x[:, :1], x[:, 1:]),),
    "TD3": lambda x: (jaxrl.Point(nn.tanh(x[:, :1])),),
    "DQN": lambda x: (jaxrl.Categorical(x), x),
    "PQN": lambda x: (jaxrl.Categorical(x), x),
}
COLLECTIONS = ("params", "batch_stats", "counts")
SMALL = {"hidden": (4,), "buffer_size": 16, "batch_size": 4, "learning_starts": 0, "rollout_steps": 2}


class Normed(nn.Module):
    """It also counts the calls in training."""

    head: str = ""
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x, train):
        calls = self.variable("counts", "calls", lambda: jnp.int32(0))
        if train:
            calls.value += 1
        x = nn.BatchNorm(use_running_average=not train, momentum=0.5, name="norm")(x)
        x = nn.Dense(2)(nn.Dropout(self.dropout, deterministic=not train)(x))
        return HEADS[self.head](x) if self.head else x


class NormedCritic(nn.Module):
    @nn.compact
    def __call__(self, obs, action, train):
        return Normed(dropout=0.1, name="inner")(jnp.concatenate([obs, action], axis=1), train)[:, 0]


class Dropping(nn.Module):
    @nn.compact
    def __call__(self, x, *_, train):
        return nn.Dropout(0.5, deterministic=not train)(x * self.param("scale", nn.initializers.ones, ()))


def assert_close(tree, other):
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6), tree, other)


def test_steps_are_those_of_plain_flax_and_optax():
    module, adamw = Normed(), optax.adamw(0.1, weight_decay=0.5)
    network, first = parts.ManagedNetwork(module), module.init(KEY, X, False)

    def ours(carry, x):
        return parts.gradient_step(lambda params: (jnp.cos(network.apply(params, x)).mean(), {}), adamw, *carry)[:2], 0

    def plain(carry, x):
        def loss(weights):
            y, state = module.apply(carry[0] | {"params": weights}, x, True, mutable=["batch_stats", "counts"])
            return jnp.cos(y).mean(), state

        gradient, state = jax.grad(loss, has_aux=True)(carry[0]["params"])
        updates, optimizer = adamw.update(gradient, carry[1], carry[0]["params"])
        return ({"params": optax.apply_updates(carry[0]["params"], updates), **state}, optimizer), 0

    batches = np.stack([X, 2 * X, X - 1])
    learned = jax.lax.scan(ours, (first, adamw.init(first)), batches)[0][0]
    assert_close(learned, jax.lax.scan(plain, (first, adamw.init(first["params"])), batches)[0][0])
    assert_close(network.apply(learned, X), module.apply(learned, X, False))


def test_only_the_trained_weights_are_in_training_and_calls_follow_each_other():
    network, sgd = parts.ManagedNetwork(Normed()), optax.sgd(0.0)
    first = network.init(KEY, X)

    def loss(pair):
        outputs = [network.apply(pair[0], X), network.apply(pair[0], X), network.apply(pair[1], X, train=False)]
        return sum(outputs).sum(), {"target": network.apply(first, X)}

    (twice, never), _, metrics = jax.jit(lambda pair: parts.gradient_step(loss, sgd, pair, sgd.init(pair)))(
        (first,) * 2
    )
    assert_close(twice["batch_stats"]["norm"], {"mean": 0.75 * X.mean(0), "var": 0.25 + 0.75 * X.var(0)})
    assert_same(never, first)
    assert_close(metrics["target"], Normed().apply(first, X, False))


def test_dropout_differs_between_calls_keys_and_critics():
    critics, sgd, ones = jaxrl.SAC(critic=Dropping()).critic_network(), optax.sgd(0.0), jnp.ones(2000)
    params = critics.init(KEY, ones)

    @jax.jit
    def outputs(key):
        def loss(params):
            return 0.0, {"y": jnp.array([critics.apply(params, ones) for _ in range(2)])}

        return parts.gradient_step(loss, sgd, params, sgd.init(params), key=key)[2]["y"]

    rows = np.reshape([outputs(KEY), outputs(jax.random.key(1))], (8, -1))
    np.testing.assert_allclose(np.cov(rows), np.eye(8), atol=0.1)  # Each entry is 0 or 2, so its variance is 1.
    np.testing.assert_array_equal(critics.apply(params, ones), 1)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda network, params: jax.jit(network.apply)(params, X), "inside a transformation"),
        (lambda network, params: network.apply({name: params[name] for name in COLLECTIONS}, X), "pass them on whole"),
        (lambda network, params: jax.vmap(lambda x: network.apply(params, x))(X[None]), "inside a transformation"),
        (lambda _, params: parts.ManagedNetwork(Normed(dropout=0.5)).apply(params, X), "give gradient_step a key"),
    ],
)
def test_a_loss_that_would_lose_the_mode_or_the_state_is_refused(use, message):
    network, sgd = parts.ManagedNetwork(Normed()), optax.sgd(0.1)

    def step():
        params = network.init(KEY, X)
        return parts.gradient_step(lambda params: (use(network, params).sum(), {}), sgd, params, sgd.init(params))

    with pytest.raises(jaxrl.ConfigError, match=message):
        jax.eval_shape(step)


def updated(algo, action_space=BOX):
    """Returns the states before and after one update on a rollout in which every observation is 4."""

    @jax.jit
    def both():
        state = algo.init(KEY, parts.Spec(BOX, action_space, 2))
        rollout = parts.Transition.zeros(state.policy, 2, 2)
        extras = algo.act(state, state.policy.first_memory(2), rollout.obs[0], KEY)[2]
        rollout = rollout.replace(obs=rollout.obs + 4, extras=jax.tree.map(lambda one: jnp.stack([one] * 2), extras))
        return state, algo.update(state, rollout, KEY, 0.0)[0]

    return both()


@pytest.mark.parametrize(
    ("name", "settings", "steps"),
    [
        ("PPO", {"rollout_steps": 2, "batch_size": 2, "epochs": 1}, 2),
        ("A2C", {"optimizer": functools.partial(optax.adamw, weight_decay=100)}, 1),
        ("SAC", SMALL | {"gradient_steps": 2, "critic": NormedCritic, "num_critics": 3, "tau": 0.25}, 2),
        ("TD3", SMALL | {"gradient_steps": 2, "critic": NormedCritic, "tau": 0.25, "precondition": True}, 1),
        ("DQN", SMALL | {"double_q": True}, 1),
        ("PQN", {"rollout_steps": 2, "batch_size": 2, "epochs": 1}, 2),
    ],
)
def test_each_algorithm_moves_the_state_once_in_each_gradient_step(name, settings, steps):
    algo = getattr(jaxrl, name)(network=Normed(name, dropout=0.1), **settings)
    before, after = updated(algo, spaces.Discrete(2) if name in ("DQN", "PQN") else BOX)
    assert jax.tree.map(jnp.result_type, before) == jax.tree.map(jnp.result_type, after)
    assert after.policy.params["counts"]["calls"] == steps
    assert_close(after.policy.params["batch_stats"]["norm"], {"mean": 4 - 4 / 2**steps, "var": 1 / 2**steps})
    if name == "SAC":  # The critics' means were 2 and then 3, and the target went a quarter of the way to each.
        critic, target = after.learner.critic, after.learner.target_critic
        assert_close(critic["batch_stats"]["inner"]["norm"]["mean"], np.array([[3, 0]] * 3))
        assert_close(target["batch_stats"]["inner"]["norm"]["mean"], np.array([[1.125, 0]] * 3))
        assert target["counts"]["inner"]["calls"].tolist() == [2] * 3
    if name == "TD3":
        actor, critic = (target["batch_stats"] for target in after.learner.targets)
        assert_close((actor["norm"]["mean"], critic["copy_1"]["inner"]["norm"]["mean"]), (0.5, np.array([0.75, 0])))
        assert after.learner.critic["params"]["copy_1"]["inner"]["Dense_0"]["kernel"].shape == (2, 2)


def test_a_recurrent_network_has_state_too():
    class Remembering(nn.Module):
        memory_size: int = 2

        @nn.compact
        def __call__(self, obs, memory, train):
            memory = nn.tanh(memory + Normed(dropout=0.1, name="inner")(obs, train))
            return HEADS["A2C"](memory), memory

    _, after = updated(jaxrl.A2C(network=Remembering(), rollout_steps=2))
    assert_close(after.policy.params["batch_stats"]["inner"]["norm"], {"mean": 2.0, "var": 0.5})


def test_the_state_is_averaged_over_devices():
    network, sgd = parts.ManagedNetwork(Normed()), optax.sgd(0.1)
    first, split = network.init(KEY, X), jax.sharding.PartitionSpec(AXIS)

    def step(x):
        params = parts.gradient_step(lambda params: (network.apply(params, x).sum(), {}), sgd, first, sgd.init(first))[
            0
        ]
        return params["batch_stats"]["norm"]["mean"][None], params["counts"]["calls"][None]

    mesh = jax.sharding.Mesh(jax.devices()[:2], tuple(split))
    means, calls = jax.jit(jax.shard_map(step, mesh=mesh, in_specs=split, out_specs=split, check_vma=False))(X)
    assert_close(means, np.stack([X.mean(axis=0) / 2] * 2))
    assert calls.tolist() == [1, 1]


@pytest.mark.slow
def test_a_run_with_state_and_its_own_critics_is_stored_resumed_and_exported(tmp_path):
    onnxruntime, here = pytest.importorskip("onnxruntime"), __name__
    small = {name: value for name, value in SMALL.items() if name != "hidden"}
    algo = jaxrl.SAC(network=Normed("SAC", 0.1), critic=f"{here}:NormedCritic", num_critics=3, **small)
    sizes = {"preset": "sb3", "num_envs": 2, "num_devices": 2, "eval_episodes": 2}
    whole = jaxrl.Trainer(Steady(), algo, total_steps=64, **sizes).run()
    jaxrl.Trainer(Steady(), algo, total_steps=32, **sizes).run(tmp_path / "run")
    assert_same(jaxrl.Trainer(resume=tmp_path / "run", total_steps=64).run().state.agent, whole.state.agent)

    policy, obs = jaxrl.load(tmp_path / "run"), X[:, :1]
    expected = Normed("SAC").apply(whole.policy().params, obs, False)[0].mode()
    assert policy.params["counts"]["calls"] == 16
    assert_close(policy(obs), expected)
    model = onnxruntime.InferenceSession(jaxrl.export(tmp_path / "run", tmp_path / "policy.onnx").path)
    assert_close(model.run(None, {"obs": obs})[0], expected)

    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy")
    config = copy / "config.yaml"
    config.write_text(config.read_text().replace(f"{here}:NormedCritic", "builtins:print"))
    with pytest.raises(jaxrl.ConfigError, match=r"algo\.critic=builtins:print, which is code of Python's own"):
        jaxrl.Trainer(resume=copy)


@pytest.mark.parametrize("name", ["SAC", "TD3"])
def test_the_target_is_the_lowest_of_all_the_critics(name):
    algo = getattr(jaxrl, name)(num_critics=3, **SMALL | {"hidden": ()})
    values, one = np.float32([5, 2, 7]), jnp.ones((1, 1))

    @jax.jit
    def metrics():
        state = algo.init(KEY, parts.Spec(BOX, BOX, 2))
        critic = {"params": {"q": {"Dense_0": {"kernel": jnp.zeros((3, 2, 1)), "bias": jnp.array(values)[:, None]}}}}
        if name == "SAC":
            learner = state.learner.replace(critic=critic, target_critic=critic, log_temperature=-jnp.inf)
        else:
            learner = state.learner.replace(critic=critic, targets=(state.policy.params, critic), waited=1)
        batch = parts.ReplayMinibatch(one, one, reward=one[0] / 2, discount=one[0] / 2, next_obs=one)
        return algo.learn_from_minibatch(state.policy, learner, batch, KEY, 0.0)[2]

    found, errors = metrics(), np.square(values - (0.5 + 0.5 * 2))
    assert found["critic_loss"] == pytest.approx(errors.mean() if name == "SAC" else errors.sum())
    assert found["actor_loss"] == pytest.approx(-2 if name == "SAC" else -5)


class Valuing(nn.Module):
    outputs: object

    @nn.compact
    def __call__(self, obs, action):
        return self.outputs(nn.Dense(1)(obs + action))


@pytest.mark.parametrize(
    ("algo", "message"),
    [
        (jaxrl.SAC(critic=Valuing(lambda x: x)), r"\[batch\], not \[batch, 1\]"),
        (jaxrl.TD3(critic=Valuing(lambda x: (x[:, 0], x[:, 0]))), "not a tuple: it is one critic"),
        (jaxrl.SAC(critic=Valuing(lambda x: nn.Dropout(0.5, deterministic=False)(x[:, 0]))), "an argument `train`"),
        (jaxrl.SAC(critic=Normed()), r"must take \(obs, action\)"),
        (jaxrl.SAC(critic="optax:adam"), r"algo\.critic takes a Flax"),
        (jaxrl.SAC(critic=NormedCritic(), critic_obs=("a",)), "for the built-in critic"),
    ],
)
def test_mistakes_in_a_critic_are_named_before_compiling(algo, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.Trainer(Steady(), algo)


def scale_after_one_step(apply, key=KEY):
    """Returns the scale of a `Dropping` after a step of 1 on the sum of what `apply(network, params, x)` gives."""
    network, sgd = parts.ManagedNetwork(Dropping()), optax.sgd(1.0)
    params = network.init(KEY, X)
    moved = parts.gradient_step(lambda own: (apply(network, own, X).sum(), {}), sgd, params, sgd.init(params), key=key)
    assert list(moved[0]) == ["params"]
    return moved[0]["params"]["scale"]


def test_the_mode_travels_with_the_weights_through_transformations_and_copies():
    apply = parts.ManagedNetwork.apply
    direct, jitted = scale_after_one_step(apply), jax.jit(apply, static_argnums=0)
    assert abs(direct - (1 - X.sum())) > 1
    np.testing.assert_array_equal(jitted(parts.ManagedNetwork(Dropping()), {"params": {"scale": jnp.ones(())}}, X), X)
    for changed in (
        jitted,  # It has been traced for acting, with the same shapes.
        jax.checkpoint(apply, static_argnums=0),
        lambda network, params, x: apply(network, jax.tree.map(lambda one: one + 0, params), x),
        lambda network, params, x: apply(network, params | {"params": dict(params["params"])}, x),
    ):
        assert_close(scale_after_one_step(changed), direct)


def test_dropout_that_cannot_be_trained_is_refused_unless_the_call_turns_it_off():
    def rebuilt(network, params, x, **options):
        return network.apply({"params": params["params"]}, x, **options)

    with pytest.raises(jaxrl.ConfigError, match="give gradient_step a key"):
        scale_after_one_step(parts.ManagedNetwork.apply, key=None)
    with pytest.raises(jaxrl.ConfigError, match="pass them on whole"):
        scale_after_one_step(rebuilt)
    assert_close(scale_after_one_step(functools.partial(rebuilt, train=False), key=None), 1 - X.sum())


def test_only_a_network_with_modes_adds_an_entry_to_the_weights():
    def step(network):
        first, sgd = network.init(KEY, X), optax.sgd(1.0)

        def loss(params):
            return network.apply(params, X).sum() + optax.tree.norm(jax.tree.map(jnp.subtract, params, first)), {}

        return parts.gradient_step(loss, sgd, first, sgd.init(first), key=KEY)

    jax.eval_shape(lambda: step(parts.ManagedNetwork(nn.Dense(2))))
    with pytest.raises(ValueError, match=r'take \["params"\] of each'):
        jax.eval_shape(lambda: step(parts.ManagedNetwork(Dropping())))


def test_a_plain_network_learns_the_same_beside_a_frozen_one_that_has_modes():
    plain, frozen, sgd = parts.MLP((4,), 2), parts.ManagedNetwork(Normed(dropout=0.5)), optax.sgd(0.1)
    first, fixed = plain.init(KEY, X), frozen.init(KEY, X)

    def step(judge):
        def loss(params):
            return jnp.square(judge(plain.apply(params, X))).mean(), {}

        return jax.jit(lambda: parts.gradient_step(loss, sgd, first, sgd.init(first), key=KEY)[0])()

    assert_close(step(lambda y: frozen.apply(fixed, y)), step(lambda y: frozen.module.apply(fixed, y, False)))
