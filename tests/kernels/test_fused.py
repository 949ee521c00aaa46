"""The generated perceptron, against NumPy and against JAX's own derivatives of the plain network."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, PartitionSpec

from jaxrl.compiler import Target
from jaxrl.kernels import perceptron
from jaxrl.kernels.perceptron import Perceptron
from jaxrl.networks import fused
from jaxrl.networks.flat import flatten
from jaxrl.networks.layers import MLP


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize(
    "net",
    [
        Perceptron(1, 1, (1, 1), "relu"),
        Perceptron(3, 7, (5, 19, 3, 33), "relu"),
        Perceptron(1, 64, (4, 64, 64, 2), "relu"),
        Perceptron(2, 127, (23, 129, 300, 65, 1), "relu"),
    ],
    ids=str,
)
def test_the_kernels_are_exact_on_whole_numbers_at_ragged_sizes(net, width):
    random, target = np.random.default_rng(width), dataclasses.replace(Target.host(), width=width)

    def draw(*shape):
        return np.float32(random.integers(-1, 2, (2, *shape)))

    x, gradient = draw(net.blocks, net.rows, net.widths[0]), draw(net.blocks, net.rows, net.widths[-1])
    weights, biases = [draw(*shape) for shape in net.layers], [draw(size) for size in net.widths[1:]]
    biases[0][1] -= 9  # Nearly all that instance's values are zero.
    inputs = [x]
    for one, bias in zip(weights, biases, strict=True):
        y = inputs[-1] @ one[:, None] + bias[:, None, None]
        inputs.append(np.maximum(y, 0))
    values = jax.jit(jax.vmap(perceptron.forward(net, target)))(x, *weights, *biases)
    jax.tree.map(np.testing.assert_array_equal, values, [*inputs[1:-1], y])

    found = jax.jit(jax.vmap(perceptron.backward(net, True, True, target)))(*inputs[:-1], *weights, gradient)
    for layer in reversed(range(len(weights))):
        np.testing.assert_array_equal(found[1 + layer], inputs[layer].mT @ gradient)
        np.testing.assert_array_equal(found[1 + len(weights) + layer], gradient.sum(axis=2))
        gradient = gradient @ weights[layer][:, None].mT * (inputs[layer] > 0 if layer else 1)
    np.testing.assert_array_equal(found[0], gradient)


def test_the_activations_are_right_to_a_few_roundings_and_keep_a_nan():
    x = np.float32([np.nan, 0, np.inf, *np.geomspace(1e-30, 1e30, 997), *np.linspace(0, 10, 9000)])
    x = np.stack([x, -x]).reshape(-1, 125, 1)
    elu = np.where(x < 0, np.expm1(np.minimum(np.float64(x), 0)), x)
    for activation, expected in {"tanh": np.tanh(np.float64(x)), "relu": np.maximum(x, 0), "elu": elu}.items():
        kernel = perceptron.forward(Perceptron(*x.shape[:2], (1, 1, 1), activation), Target.host())
        y = jax.jit(kernel)(x, *np.ones((2, 1, 1), np.float32), *np.zeros((2, 1), np.float32))[0]
        np.testing.assert_allclose(y, expected, rtol=5e-7)
        assert activation != "tanh" or np.nanmax(np.abs(y)) == 1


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
    [((200, 170, 130), nn.relu, 191), ((64, 33), jnp.tanh, 1100), ((20, 9), nn.elu, 40), ((), jnp.tanh, 1)],
    ids=["relu", "tanh", "elu", "none"],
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


def test_the_plain_network_serves_those_who_watch_its_layers_or_share_its_weights_among_devices():
    network, loss, params, x = problem((8,), jnp.tanh, 4)
    mesh, specs = Mesh(jax.devices(), ("d",)), (PartitionSpec(), PartitionSpec("d"))
    shared = jax.shard_map(jax.grad(loss), mesh=mesh, in_specs=specs, out_specs=specs[0])
    assert_unchanged_by_fusing(lambda *same: shared(*same), params, x[0], kernels=False)
    assert_unchanged_by_fusing(lambda x: network.apply(params, x, capture_intermediates=True), x[0], kernels=False)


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
