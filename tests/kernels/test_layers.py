"""The generated kernels, against NumPy and against plain JAX, for each vector width."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from scipy.special import expit

from jaxrl.compiler import Target
from jaxrl.kernels import plain
from jaxrl.kernels.backward import Wanted, backward
from jaxrl.kernels.forward import forward
from jaxrl.kernels.program import Layer, Program, Window
from tests.kernels.programs import perceptron


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize(
    ("blocks", "rows", "widths"),
    [(1, 1, (1, 1)), (3, 7, (5, 19, 3, 33)), (1, 64, (4, 64, 64, 2)), (2, 127, (23, 129, 300, 65, 1))],
    ids=str,
)
def test_the_products_are_exact_on_whole_numbers_at_ragged_sizes(blocks, rows, widths, width):
    random, target = np.random.default_rng(width), dataclasses.replace(Target.host(), width=width)

    def draw(*shape):
        return np.float32(random.integers(-1, 2, (2, *shape)))

    program, x, gradient = perceptron(widths, "relu"), draw(blocks, rows, widths[0]), draw(blocks, rows, widths[-1])
    weights, biases = [draw(*shape) for shape in itertools.pairwise(widths)], [draw(size) for size in widths[1:]]
    biases[0][1] -= 9  # Nearly all that instance's values are zero.
    inputs = [x]
    for one, bias in zip(weights, biases, strict=True):
        y = inputs[-1] @ one[:, None] + bias[:, None, None]
        inputs.append(np.maximum(y, 0))
    values = jax.jit(jax.vmap(forward(program, blocks, rows, target)))(x, *weights, *biases)
    jax.tree.map(np.testing.assert_array_equal, values, [*inputs[1:-1], y])

    wanted = Wanted(program.outputs[:-1], program.outputs[-1:], tuple(range(len(program.operands))))
    kernel = backward(program, wanted, blocks, rows, target)
    found = jax.jit(jax.vmap(kernel))(x, *weights, *biases, *inputs[1:-1], gradient)
    for layer in reversed(range(len(weights))):
        np.testing.assert_array_equal(found[1 + layer], inputs[layer].mT @ gradient)
        np.testing.assert_array_equal(found[1 + len(weights) + layer], gradient.sum(axis=2))
        gradient = gradient @ weights[layer][:, None].mT * (inputs[layer] > 0 if layer else 1)
    np.testing.assert_array_equal(found[0], gradient)


EXACT = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x),
    "leaky_relu": lambda x: np.where(x < 0, 0.01 * x, x),
    "sigmoid": expit,
    "silu": lambda x: x * expit(x),
    "gelu": lambda x: x * expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
}


@pytest.mark.parametrize("kind", EXACT)
def test_an_activation_is_right_to_a_few_roundings_and_keeps_a_nan(kind):
    gated = kind in ("silu", "gelu")  # They make a NaN of minus infinity, as JAX's do.
    x = np.float32([np.nan, 0, 1 if gated else np.inf, *np.geomspace(1e-30, 1e30, 997), *np.linspace(0, 20, 9000)])
    x = np.stack([x, -x]).reshape(-1, 125, 1)
    kernel = forward(Program(((1,),), (Layer(kind, (0,), (1,)),), (1,)), *x.shape[:2], Target.host())
    (y,) = jax.jit(kernel)(x)
    # A sigmoid is made of tanh, so near 0 it is right to a rounding of 1 and not of itself.
    np.testing.assert_allclose(
        y, EXACT[kind](np.float64(x)), rtol=5e-7, atol=3e-6 if gated else 2e-7 * (kind == "sigmoid")
    )
    assert kind != "tanh" or np.nanmax(np.abs(y)) == 1


def random_program(random):
    """Every kind of layer reads any earlier value, or a new operand. Values are numbered once all are known."""
    operands, layers = [], []

    def new(*shape):
        operands.append(shape)
        return ("operand", len(operands) - 1), shape

    def sizes(*most):
        return tuple(int(random.integers(1, one + 1)) for one in most)

    first = new(*[sizes(70), sizes(12, 12, 9)][random.integers(2)])
    values = []
    for _ in range(random.integers(3, 12)):
        x, shape = values[-random.integers(1, min(len(values), 3) + 1)] if values else first
        kinds = ["dense", "layer_norm", "convolution" if len(shape) == 3 else "columns", "add", "multiply"]
        kind, option, others = str(random.choice([*kinds, random.choice(list(plain.ELEMENTWISE))])), None, []
        if kind == "layer_norm" and shape[-1] < 3:  # Its gradient would be all rounding.
            kind = "dense"
        if kind == "dense":
            inner, shape = shape[-1], (*shape[:-1], *sizes(70))
            others = [new(inner, shape[-1])[0], new(shape[-1])[0]]
        elif kind == "convolution":
            option = Window(sizes(min(shape[0], 4), min(shape[1], 4)), sizes(3, 3))
            inner, shape = np.prod(option.size).item() * shape[2], (*option.positions(shape), *sizes(40))
            others = [new(inner, shape[-1])[0], new(shape[-1])[0]]
        elif kind == "layer_norm":
            option, others = 1e-2, [new(shape[-1])[0], new(shape[-1])[0]]
        elif kind == "columns":
            option = int(random.integers(shape[0]))
            shape = sizes(shape[0] - option)
        elif kind in ("add", "multiply"):
            alike = [one for one, its_shape in values if its_shape == shape]
            others = [alike[random.integers(len(alike))] if alike and random.random() < 0.8 else new(*shape)[0]]
        layers.append(Layer(kind, (x, *others), shape, option))
        values.append((("layer", len(layers) - 1), shape))

    def numbered(layer):
        return layer._replace(inputs=tuple(index + len(operands) * (side == "layer") for side, index in layer.inputs))

    outputs = {len(layers) - 1, int(random.integers(len(layers)))}
    return Program(tuple(operands), tuple(map(numbered, layers)), tuple(len(operands) + one for one in outputs))


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 300))])
def test_a_random_program_has_the_values_and_gradients_of_plain_jax(seed):
    random, target = np.random.default_rng(seed), dataclasses.replace(Target.host(), width=4 << seed % 3)
    program, rows = random_program(random), int(random.integers(1, 20))
    moving = tuple(value for value in range(len(program.operands)) if random.random() < 0.7) or (0,)
    kept = program.kept_for_gradients(moving)

    def draw(value):
        shape = program.shape(value)
        scale = shape[0] ** -0.5 if value in program.weights and len(shape) == 2 else 1
        return np.float32(random.normal(0, scale, shape if value in program.weights else (2, rows, *shape)))

    operands, given = list(map(draw, range(len(program.operands)))), list(map(draw, program.outputs))

    @jax.jit
    def ours():
        saved = forward(program._replace(outputs=kept), 2, rows, target)(*operands) if kept else []
        found = backward(program, Wanted(kept, program.outputs, moving), 2, rows, target)(*operands, *saved, *given)
        sums = [one.sum(axis=0) if value in program.weights else one for value, one in zip(moving, found, strict=True)]
        return forward(program, 2, rows, target)(*operands), sums

    @jax.jit
    def theirs():
        axes = [None if value in program.weights else 0 for value in range(len(operands))]
        values, pull_back = jax.vjp(jax.vmap(lambda *same: plain.run(program, same), axes), *operands)
        gradients = pull_back(given)
        return values, [gradients[value] for value in moving]

    for one, other in zip(*map(jax.tree.leaves, (ours(), theirs())), strict=True):
        np.testing.assert_allclose(one, other, atol=2e-5 * max(np.abs(other).max(), 1))
