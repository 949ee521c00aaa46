"""Flax modules under `use_kernels`, against the same modules in plain JAX."""

import contextlib
import functools
import types

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, PartitionSpec

from jaxrl.networks import fused
from jaxrl.networks.flat import flatten
from jaxrl.networks.layers import MLP, Encoder
from jaxrl.networks.recurrent import GRU


def assert_unchanged_by_fusing(function, *arguments, kernels=True):
    with fused.use_kernels():
        lowered = jax.jit(lambda *same: function(*same)).lower(*arguments)
    plain = jax.jit(function).lower(*arguments)
    assert ("jaxrl_simd" in lowered.as_text(), "jaxrl_simd" in plain.as_text()) == (kernels, False)
    for ours, theirs in zip(*(jax.tree.leaves(one.compile()(*arguments)) for one in (lowered, plain)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max())


def problem(hidden, activation, rows):
    network, x = MLP(hidden, 3, activation), jax.random.normal(jax.random.key(0), (2, rows, 5))
    return network, lambda params, x: (network.apply(params, x) ** 2).sum(), network.init(jax.random.key(1), x[0]), x


@pytest.mark.parametrize(
    "shape",
    [
        ((200, 170, 130), nn.relu, 191),
        ((64, 33), jnp.tanh, 1100),
        ((20, 9), nn.elu, 40),
        ((), jnp.tanh, 1),
        ((9,), jnp.tanh, 2200),
    ],
    ids=["relu", "tanh", "elu", "none", "many blocks"],
)
def test_a_network_has_the_same_values_and_gradients(shape):
    _, loss, params, x = problem(*shape)

    def gradients(params, x):
        return [jax.vmap(jax.value_and_grad(loss, of), (None, 0))(params, x) for of in (0, 1, (0, 1))]

    assert_unchanged_by_fusing(gradients, params, x)


def test_a_loss_may_use_forward_and_higher_derivatives():
    _, loss, params, x = problem((8, 8), jnp.tanh, 4)

    def derivatives(params, x):
        def penalty(params):
            return (jax.grad(loss, 1)(params, x) ** 2).sum() + jax.jvp(loss, (params, x), (params, x))[1]

        return jax.value_and_grad(penalty)(params), jax.jacfwd(loss, 1)(params, x), jax.grad(loss)(params, x)

    assert_unchanged_by_fusing(derivatives, params, x[0])


def test_the_plain_network_serves_those_who_share_its_weights_among_devices():
    _, loss, params, x = problem((8,), jnp.tanh, 4)
    mesh, specs = Mesh(jax.devices(), ("d",)), (PartitionSpec(), PartitionSpec("d"))
    shared = jax.shard_map(jax.grad(loss), mesh=mesh, in_specs=specs, out_specs=specs[0])
    assert_unchanged_by_fusing(lambda *same: shared(*same), params, x[0], kernels=False)


class Written(nn.Module):
    """A user's module, whose body is a function."""

    body: object

    @nn.compact
    def __call__(self, x):
        return self.body(x)


def residual(x):
    x = nn.Dense(24)(x)
    for activation in (nn.relu, nn.gelu, nn.silu, nn.leaky_relu):
        x = x + nn.Dense(24, use_bias=False)(activation(nn.Dense(50)(nn.LayerNorm()(x))))
    return nn.Dense(3)(nn.elu(nn.LayerNorm(use_scale=False, use_bias=False, epsilon=1e-3)(x)))


def convolutions(x):
    x = nn.relu(nn.LayerNorm()(nn.Conv(7, (3, 2), strides=2)(x)))
    x = jnp.tanh(nn.Conv(5, (2, 3), strides=(1, 2), padding="VALID", use_bias=False)(x))
    return nn.Dense(2)(nn.Conv(4, (2, 2), padding=[(1, 0), 1])(x))


def ensemble(x):
    each = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}, "in_axes": None, "axis_size": 3}
    return nn.vmap(Written, **each)(residual)(x)


def tied(x):
    layer = nn.Dense(5)
    return layer(nn.relu(layer(x)))


def read_in_between(x):
    hidden = nn.Dense(4)(x)
    return jnp.sin(hidden) * nn.Dense(4)(nn.relu(hidden)) + hidden


def nearly_known(x):
    """None of these is the activation that it resembles."""
    first, second, third, fourth = (nn.Dense(4)(x) for _ in range(4))
    straight = jax.custom_jvp(lambda x: jnp.maximum(x, 0))
    straight.defjvps(lambda change, *_: change)
    return [nn.elu(first, 0.5), nn.leaky_relu(second, 0.2), 2.0 - third, straight(fourth)]


def unknown_options(x):
    x = nn.Conv(4, (2, 2), kernel_dilation=2)(nn.Conv(4, (3, 3), padding="CIRCULAR")(x))
    return nn.LayerNorm(reduction_axes=(1, 2, 3))(x), nn.Dense(3, dot_general=lambda x, w, *_, **__: 2 * x @ w)(x)


@pytest.mark.parametrize(
    ("body", "shape", "calls"),
    [
        (residual, (150, 5), 1),
        (ensemble, (9, 5), 1),
        (tied, (4, 2, 5), 1),
        (lambda x: GRU()(x, x[:, :3]), (6, 5), 1),
        (lambda x: nn.GRUCell(3)(x[:, :3], x)[1], (6, 5), 1),
        (convolutions, (3, 11, 13, 2), 2),
        (lambda x: Encoder(layer_norm=True)(x), (2, 38, 41, 3), 2),
        (read_in_between, (3, 5), 2),
        (nearly_known, (3, 5), 4),
        (lambda x: nn.Dense(600)(x), (3, 600), 0),
        (unknown_options, (2, 6, 6, 2), 0),
    ],
    ids=[
        "residual",
        "ensemble",
        "tied",
        "our GRU",
        "flax's GRU",
        "convolutions",
        "ours",
        "read",
        "near",
        "wide",
        "other",
    ],
)
def test_a_users_layers_are_joined_into_few_kernels_with_the_same_values_and_gradients(body, shape, calls):
    network, x = Written(body), jax.random.normal(jax.random.key(0), shape)
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, jax.random.key(1), x)
    params = jax.tree.map(lambda one: np.float32(random.normal(0, 0.3, one.shape)), shapes)

    def loss(params, x):
        return sum(jnp.sin(one).sum() for one in jax.tree.leaves(network.apply(params, x)))

    with fused.use_kernels():
        assert str(jax.make_jaxpr(lambda x: loss(params, x))(x)).count("jaxrl_layers[") == calls
    assert_unchanged_by_fusing(jax.value_and_grad(loss, (0, 1)), params, x, kernels=calls > 0)


class Pair(nn.Module):
    first: nn.Module
    second: nn.Module

    def setup(self):
        self.head = nn.Sequential([nn.remat(nn.Dense)(4), nn.relu, nn.Dense(2)])

    def __call__(self, x):
        return self.head(self.second(nn.relu(self.first(x))))


class Lifted(nn.Module):
    @functools.partial(nn.vmap, variable_axes={"params": 0}, split_rngs={"params": True}, in_axes=None, axis_size=2)
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(nn.relu(nn.Dense(3)(x)))


@pytest.mark.parametrize("rngs", [None, {"dropout": np.zeros(2, np.uint32)}], ids=["joined", "one by one"])
@pytest.mark.parametrize("make", [lambda: Pair(*[nn.Dense(5, name="shared")] * 2), Lifted], ids=["shared", "lifted"])
def test_shared_and_transformed_modules_keep_their_meaning(make, rngs):
    network, x = make(), jax.random.normal(jax.random.key(0), (3, 5))
    params = jax.jit(network.init)(jax.random.key(1), x)
    assert_unchanged_by_fusing(jax.grad(lambda params: jnp.sin(network.apply(params, x, rngs=rngs)).sum()), params)


def test_state_dropout_and_watched_layers_keep_their_meaning():
    network = Written(lambda x: nn.Dense(2)(nn.Dropout(0.5, deterministic=False)(nn.BatchNorm(False)(nn.Dense(6)(x)))))
    key, x = jax.random.key(0), jax.random.normal(jax.random.key(1), (8, 3))
    variables, options = network.init(key, x), {"mutable": ["batch_stats"], "capture_intermediates": True}
    assert_unchanged_by_fusing(lambda x: network.apply(variables, x, rngs={"dropout": key}, **options), x)


@pytest.mark.parametrize("outside", [True, False])
def test_another_interceptor_sees_each_call_once(outside):
    network, _, params, x = problem((8,), jnp.tanh, 4)

    def doubling(call, arguments, keywords, context):
        result = call(*arguments, **keywords)
        return 2 * result if context.method_name == "__call__" else result

    def doubled(first, second):
        with first, second:
            return jax.jit(lambda x: network.apply(params, x))(x[0])

    contexts = [nn.intercept_methods(doubling), fused.use_kernels()]
    expected = doubled(nn.intercept_methods(doubling), contextlib.nullcontext())
    np.testing.assert_allclose(doubled(*contexts[:: 1 if outside else -1]), expected, rtol=1e-5)


def test_a_module_may_return_what_is_no_array():
    network, x = Written(lambda x: types.SimpleNamespace(y=nn.Dense(2)(x))), jnp.ones((3, 4))
    params = network.init(jax.random.key(0), x)
    assert_unchanged_by_fusing(lambda x: network.apply(params, x).y, x)


def test_flat_weights_give_the_same_loss_and_gradient_for_each_member():
    _, loss, params, x = problem((7, 2), jnp.tanh, 4)
    vector, unflatten = flatten(params)
    np.testing.assert_array_equal(vector, ravel_pytree(params)[0])

    def each(unflatten):
        return jax.jit(jax.vmap(jax.value_and_grad(lambda one: loss(unflatten(one), x[0]))))

    members = jnp.stack([vector, -2 * vector, vector + 1])
    assert "jaxrl_simd" in each(unflatten).lower(members).as_text()
    jax.tree.map(
        lambda *both: np.testing.assert_allclose(*both, rtol=1e-5),
        *(each(way)(members) for way in (unflatten, ravel_pytree(params)[1])),
    )
