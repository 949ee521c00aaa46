"""Fused code against the same code in XLA. The arrays are square, so that a wrong axis would show."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback

from jaxrl.compiler import Target, Unsupported, crew, fusion, pipeline
from jaxrl.compiler.fusion import groups
from tests.compiler.programs import PROGRAMS, draw

ROWS = 9
ORDER = np.array([3, 0, 8, 8, 1, 5, 2, 7, 4])


def marked(function, rows=ROWS):
    return fusion.rows(rows)(function)


def kernels_in(function, *arguments):
    return str(jax.make_jaxpr(fusion.fused(function))(*arguments)).count("ffi_call")


def assert_same(function, *arguments, under=lambda same: same, tolerance=1e-5):
    actual, expected = (jax.jit(under(one))(*arguments) for one in (fusion.fused(function), function))
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if jnp.issubdtype(ours.dtype, jnp.floating):
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            assert (ours == theirs).all()


def square(seed, *leading):
    return np.random.default_rng(seed).normal(size=(*leading, ROWS, ROWS)).astype(np.float32)


# Each maps two square matrices to one. About half mix the rows.
MOVES = [
    lambda x, y: x.T,
    lambda x, y: x * y + 1,
    lambda x, y: x + y[0],
    lambda x, y: x + y[:, :1],
    lambda x, y: x - y.mean(0),
    lambda x, y: x - y.max(1, keepdims=True),
    lambda x, y: x[::-1],
    lambda x, y: x[:, ::-1],
    lambda x, y: x[ORDER],
    lambda x, y: x[:, ORDER],
    lambda x, y: x[jnp.argmax(y, 1)],
    lambda x, y: x[jnp.argmax(y, 1) * 3 - 12],
    lambda x, y: x.at[jnp.argmax(y, 0)].get(mode="clip")[jnp.argmin(y, 1)],
    lambda x, y: x + jnp.take_along_axis(y, jnp.argmax(y, 1)[:, None], 1),
    lambda x, y: x.at[:, 2].set(y[:, 4]),
    lambda x, y: x.at[2].add(y[4]),
    lambda x, y: jax.vmap(lambda row, other: row.at[jnp.argmin(other)].add(2))(x, y),
    lambda x, y: jnp.cumsum(x, 0),
    lambda x, y: jnp.cumsum(x, 1),
    lambda x, y: x @ y / 3,
    lambda x, y: jnp.einsum("ij,ik->ij", x, y) / 3,
    lambda x, y: x.reshape(ROWS, 3, 3).transpose(0, 2, 1).reshape(ROWS, ROWS),
    lambda x, y: x.reshape(3, ROWS, 3).sum(0).repeat(3, 1),
    lambda x, y: x.reshape(3, 3, ROWS).transpose(1, 0, 2).reshape(ROWS, ROWS),
    lambda x, y: jnp.concatenate([x[:4], y[4:]]),
    lambda x, y: jnp.concatenate(jnp.split(x, [4], 1)[::-1], 1),
    lambda x, y: jnp.stack([x, y]).min(0),
    lambda x, y: jnp.stack([x, y], 1)[:, 1] + x,
    lambda x, y: jnp.pad(x, [(1, 0), (0, 0)])[:-1],
    lambda x, y: jnp.pad(x, [(0, 0), (1, 0)])[:, :-1],
    lambda x, y: x + lax.broadcasted_iota(jnp.float32, x.shape, 0),
    lambda x, y: x + lax.broadcasted_iota(jnp.float32, x.shape, 1),
    lambda x, y: lax.dynamic_update_slice(x, lax.dynamic_slice(y, (1, jnp.argmax(y[0])), (ROWS, 2)), (0, 3)),
    lambda x, y: jnp.sort(x, 1),
    lambda x, y: jnp.where(y > 0, x, jax.nn.elu(x)),
    lambda x, y: lax.cond(y[0, 0] > 0, lambda: jnp.sin(x) * y + 1, lambda: x),
    lambda x, y: lax.scan(lambda z, row: (jnp.sin(z) * row + y, z[0]), x, y)[1],
    lambda x, y: lax.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, jnp.cos(c[1]) * y + 1), (0, x))[1],
]


@pytest.mark.parametrize("first", range(0, len(MOVES), 4))
def test_each_move_between_two_stretches_of_arithmetic(first):
    def function(x, y):
        x, y = jnp.tanh(x * 2 + 1), jnp.tanh(y * 3 - 1) + y
        return [jnp.abs(move(x, y) * 2 - 1) + 3 for move in MOVES[first : first + 4]]

    assert kernels_in(marked(function), square(0), square(1))
    assert_same(marked(function), square(0), square(1))


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 150))])
def test_random_programs_alone_and_for_several_members(seed):
    def function(*values):
        random = np.random.default_rng(seed)
        for _ in range(12):
            x, y = values[-1], values[random.integers(len(values))]
            values += (jnp.sin(MOVES[random.integers(len(MOVES))](x, y)) * 0.5 + values[0],)
        return values[-1], values[7], values[4].sum(1)

    assert_same(marked(function), square(seed), square(seed + 1), tolerance=1e-4)
    assert_same(marked(function), square(seed, 3), square(seed + 1, 3), under=jax.vmap, tolerance=1e-4)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("rows", [1, 3, 21])
def test_the_compilers_own_programs_under_vmap(name, rows):
    assert_same(marked(jax.vmap(PROGRAMS[name]), rows), *draw(0, rows), tolerance=1e-4)


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_members_with_batches_as_short_as_their_other_axes(rows):
    def function(weights, table, picks):
        x = jnp.tanh(table.at[picks].get(mode="clip") * weights + weights[0])
        return jnp.exp(x).reshape(rows, 1, -1) * x.sum(1)[:, None, None] + x.mean(0), jnp.abs(x.T @ x + 1) * 2

    arguments = square(0, 4)[:, 0, :rows], square(1, 4)[..., :rows], np.int32([ORDER[i : i + rows] for i in range(4)])
    assert kernels_in(jax.vmap(fusion.fused(marked(function, rows))), *arguments)
    assert_same(marked(function, rows), *arguments, under=jax.vmap)


def test_random_numbers_are_jaxs_bit_for_bit():
    def function(key):
        one, other = jax.random.split(key)
        keys = jax.random.split(one, ROWS)
        each = jax.vmap(lambda key: jax.random.randint(jax.random.fold_in(key, 3), (4,), 0, 1000))(keys)
        return keys, each, jax.random.bits(other, (ROWS, 5)), jax.random.normal(other, (ROWS, 2))

    assert "threefry" not in str(jax.make_jaxpr(fusion.fused(marked(function)))(jax.random.key(0)))
    assert_same(marked(function), jax.random.key(4))
    assert_same(marked(function), jax.random.split(jax.random.key(4), 3), under=jax.vmap)
    assert_same(marked(function), jax.random.key(4, impl="rbg"))


def loss(scale, x, y):
    return jnp.square(jax.nn.relu(x * jnp.exp(scale)) - y).sum(1).mean()


def test_a_gradient_is_fused_and_fused_code_has_a_gradient():
    arguments = np.float32(0.3), square(0), square(1)
    assert kernels_in(marked(jax.grad(loss, (0, 1))), *arguments)
    assert_same(marked(jax.grad(loss, (0, 1))), *arguments)
    assert_same(marked(loss), *arguments, under=jax.grad)


def test_only_marked_batches_get_kernels():
    arguments = np.float32(0.3), square(0), square(1)
    assert kernels_in(marked(loss), *arguments) == 1
    assert kernels_in(loss, *arguments) == kernels_in(marked(fusion.rows()(loss)), *arguments) == 0
    assert kernels_in(marked(loss, 4), *arguments) == 0


@pytest.mark.parametrize(
    "edited",
    [
        lambda x: jnp.sin(x[:, 1:3] * 2) + np.float32([1, 3]),
        lambda x: jnp.sin(x[:, 1:3] * 3) + np.float32([1, 2]),
        lambda x: jnp.cos(x[:, 1:3] * 2) + np.float32([1, 2]),
        lambda x: jnp.sin(x[:, 2:4] * 2) + np.float32([1, 2]),
    ],
)
def test_edited_code_never_finds_the_kernel_of_the_old(edited):
    assert_same(marked(lambda x: jnp.sin(x[:, 1:3] * 2) + np.float32([1, 2])), square(0))
    assert_same(marked(edited), square(0))


def test_calls_of_the_host_keep_their_order():
    seen = []

    def function(x):
        io_callback(lambda _: seen.append("first"), None, jnp.sin(x * 2 + 1), ordered=True)
        later = io_callback(lambda: seen.append("second") or square(1), jax.typeof(x), ordered=True)
        return jnp.cos(later * 2 + 1)

    np.testing.assert_allclose(jax.jit(fusion.fused(marked(function)))(square(0)), np.cos(square(1) * 2 + 1), atol=1e-6)
    assert seen == ["first", "second"]


def test_what_is_left_to_xla_is_named(monkeypatch):
    def function(x):
        return jnp.sin(jnp.sort(x * 2 + 1, axis=1)) * 2 + 1

    assert fusion.left_to_xla(marked(function), square(0)) == ["`sort`"]
    assert fusion.left_to_xla(marked(lambda x: jnp.sin(x) * 2 + 1), square(0)) == []
    monkeypatch.setattr(groups, "MOST_OPERATIONS", 5)
    assert fusion.left_to_xla(marked(lambda x: jnp.sin(x) * 2 + 1), square(0)) == ["more code than a kernel takes"]


def test_without_a_compiler_the_results_are_the_same(monkeypatch):
    def refuse(*_):
        raise Unsupported("this machine")

    monkeypatch.setattr(pipeline, "cached_rows_kernel", refuse)
    assert_same(marked(lambda x, y: jnp.sin(x[jnp.argmax(y, 1)] * y[0] + 1) * 2), square(0), square(1))


@pytest.mark.parametrize("width", [4, 8])
def test_other_widths_of_vector(width, monkeypatch):
    host = Target.host()
    monkeypatch.setattr(Target, "host", lambda: Target(host.triple, host.cpu, host.features, width))
    function = marked(lambda x, y: jnp.sin(x[jnp.argmax(y, 1)] * y[0, :1] + y[:, 0, None]) * 2)
    assert_same(function, square(0, 3), square(1, 3), under=jax.vmap)


def test_threads_change_no_bit():
    x = np.random.default_rng(0).normal(size=(5003, 40)).astype(np.float32)
    function, results = jax.jit(fusion.fused(marked(lambda x: jnp.exp(jnp.tanh(x) * x[0]).sum(1), len(x)))), []
    for threads in (1, 2, 64):
        crew.limit(threads)
        results.append(np.asarray(function(x)))
    assert (results[0] == results[1]).all() and (results[0] == results[2]).all()


@pytest.mark.parametrize("under", [lambda same: same, jax.vmap])
@pytest.mark.parametrize("partitionable", [True, False])
@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_draws_outside_any_mark_give_jaxs_bits(under, partitionable, generator):
    def draws(seed):
        key = jax.random.key(seed, impl=generator)
        with jax.threefry_partitionable(partitionable):
            keys = jax.random.split(key, (3, 2))
            each = jax.vmap(jax.vmap(lambda key: (jax.random.bits(key, (5, 4)), jax.random.split(key))))(keys)
            folded = jax.random.fold_in(key, seed - 7), jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(4))
            others = jax.random.bits(key), jax.random.bits(key, (7,), jnp.uint8), jax.random.bits(key, (0,))
        return keys, each, folded, others

    seeds = np.int32(3 if under is not jax.vmap else [3, 9])
    assert_same(draws, seeds, under=under)
    assert bool(kernels_in(under(draws), seeds)) == (partitionable and generator == "threefry2x32")


@pytest.mark.parametrize("kind", [np.int32, np.uint32])
def test_integer_division_is_exact_just_beside_multiples(kind):
    random, most = np.random.default_rng(0), np.iinfo(kind).max
    divisor = (random.integers(1, most, 4096) >> random.integers(0, 31, 4096)) * random.choice([1, -1], 4096)
    dividend = most // np.maximum(abs(divisor), 1) * divisor + random.integers(-1, 2, 4096)

    def divided(a, b):
        return lax.div(a, b), lax.rem(a, b), lax.rem(b, a)

    arguments = dividend.astype(kind), divisor.astype(kind)
    assert kernels_in(marked(divided, 4096), *arguments) == 1
    assert_same(marked(divided, 4096), *arguments)
