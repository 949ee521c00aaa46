"""Unsigned integers and random numbers in a kernel, against JAX's own."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random

from jaxrl.compiler import cached_kernel, cached_program, compile_kernel, expansions, tracing
from jaxrl.compiler.simplify import SimplifyingGraph
from tests.compiler.reference import flatten, run_in_numpy

KEYS = random.split(random.PRNGKey(7), 500)
EDGES = np.uint32([0, 1, 2, 31, 32, 33, 2**24 + 1, 2**31 - 1, 2**31, 2**31 + 129, 2**32 - 2, 2**32 - 1])
FLOATS = np.float32([np.nan, np.inf, -np.inf, -1, -0.5, 0.9, 2.0**31, 3e9, 2.0**32, 2.0**32 - 256, 1e20, 7.5])


def with_typed_keys(function):
    """Returns the function for a raw first argument and raw results, as a kernel takes and gives them."""

    def raw(key, *others):
        results = function(random.wrap_key_data(key), *others)
        return jax.tree.map(lambda leaf: random.key_data(leaf) if expansions.is_key(leaf) else leaf, results)

    return raw


def both(function, *batch):
    """Returns the results of a kernel and of JAX for a batch, after checking that their shapes and types are equal."""
    kernel = compile_kernel(function, [leaf[0] for leaf in batch])
    ours, theirs = (jax.jit(jax.vmap(one))(*batch) for one in (kernel, function))
    assert jax.eval_shape(lambda: ours) == jax.eval_shape(lambda: theirs)
    return jax.device_get((ours, theirs))


def assert_same_bits(ours, theirs):
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


def unsigned(a, b, x):
    signed, table = a.astype(jnp.int32), jnp.arange(10, 14)
    return {
        "arithmetic": (a + b, a - b, a * b, -a, lax.div(a, b), lax.rem(a, b), a // 7, a % 7, lax.sign(a), a**3),
        "bits": (a & b, a | b, a ^ b, ~a, a << b, a >> b, lax.shift_right_arithmetic(a, b), signed >> b.astype(int)),
        "order": (a < b, a <= b, a > b, a >= b, a == b, a != b, jnp.maximum(a, b), jnp.minimum(a, b)),
        "conversions": (a.astype(float), signed, signed.astype(a.dtype), a.astype(bool), x.astype(a.dtype)),
        "bitcasts": (x.view(jnp.uint32), x.view(jnp.int32), (a >> 9 | 0x3F800000).view(jnp.float32)),
        "indices": (lax.dynamic_slice(table, [a % 9], [2]), table.at[a].get(mode="fill"), table.at[a % 9].set(0)),
        "memory": lax.fori_loop(0, (b % 4).astype(int), lambda _, total: total * a + 1, b),
    }


def test_unsigned_integers_are_jaxs_at_the_edges_and_between_them():
    rng = np.random.default_rng(0)
    a, b = (np.append(grid, rng.integers(2**32, size=156, dtype=np.uint32)) for grid in np.meshgrid(EDGES, EDGES))
    x = np.resize(FLOATS, len(a))
    ours, theirs = both(unsigned, a, b, x)
    assert_same_bits(ours, theirs)
    for row in range(0, len(a), 29):  # With constants for arguments, the compiler works it all out by itself.
        folded = run_in_numpy(
            SimplifyingGraph(), lambda row=row: unsigned(*lax.optimization_barrier((a[row], b[row], x[row])))
        )
        assert folded == [leaf for leaves in jax.tree.leaves(theirs) for leaf in np.ravel(leaves[row])]


def exact_draws(key):
    a, b, c, d, e, f, g, h = random.split(key, 8)
    count, weights = random.randint(a, (), 1, 1000), random.uniform(b, (5,))
    return {
        "split": (random.split(key), random.split(a, (2, 3)), jax.vmap(random.split)(random.split(b, 3))),
        "fold_in": (random.fold_in(key, 2**32 - 1), jax.vmap(random.fold_in, (None, 0))(key, count * jnp.arange(3))),
        "bits": (random.bits(c, (3,)), random.bits(random.key(count)), random.key_data(random.clone(d))),
        "uniform": (weights, random.uniform(c, (2, 3)), random.uniform(d, minval=-1, maxval=1)),
        "randint": (random.randint(e, (3,), -3, count), random.randint(f, (3,), -(2**31), 2**31 - 1)),
        "bernoulli": (random.bernoulli(g, 0.3, (4,)), random.bernoulli(h, weights)),
        "choices": (random.choice(a, 7, (3,)), random.categorical(g, weights)),
    }


def test_keys_and_discrete_draws_are_jaxs_bit_for_bit():
    assert_same_bits(*both(with_typed_keys(exact_draws), KEYS))


def test_raw_keys_draw_as_in_jax():
    def draws(key):
        return random.split(key), random.fold_in(key, 3), random.uniform(key, (3,)), random.randint(key, (3,), 0, 9)

    assert_same_bits(*both(draws, KEYS))


def test_draws_that_compute_with_floats_are_jaxs_up_to_rounding():
    def draws(key):
        return random.normal(key, (40,)), random.exponential(key, (9,)), random.uniform(key, (9,), float, 0.3, 2.9)

    ours, theirs = both(draws, KEYS)
    assert abs(theirs[0]).max() > 3.5  # The inverse of the error function has another polynomial for the tails.
    jax.tree.map(lambda a, b: np.testing.assert_array_max_ulp(a, b, 4), ours, theirs)


def test_typed_keys_can_be_moved_selected_and_carried():
    fixed = random.wrap_key_data(KEYS[:2])

    def shuffled(key, index):
        many = random.split(key, 4)
        moved = many[index], many[::-1].reshape(2, 2).T, many.at[index].set(key), jnp.concatenate([many, fixed])
        chosen = jnp.where(index > 1, key, fixed[0]), lax.cond(index > 0, random.split, lambda _: fixed, key)
        looped = lax.fori_loop(0, index, lambda _, key: random.split(key)[1], key)
        scanned = lax.scan(lambda key, other: (random.fold_in(other, random.bits(key)), key), key, many)
        return moved, chosen, looped, scanned, jnp.take(many, jnp.array([index, 9]))

    assert_same_bits(*both(with_typed_keys(shuffled), KEYS[:40], np.arange(40, dtype=np.int32) % 4))


def test_a_cached_kernel_follows_jaxs_way_of_drawing_bits():
    def draw(key):
        return random.split(key, 3), random.uniform(key, (5,))

    drawn = []
    for partitionable in (True, False):
        with jax.threefry_partitionable(partitionable):
            kernel = cached_kernel(b"draw", draw, [KEYS[0]], jax.eval_shape(draw, KEYS[0]))
            drawn.append(kernel(KEYS[0]))
            assert_same_bits(drawn[-1], draw(KEYS[0]))
    assert flatten(drawn[0]) != flatten(drawn[1])


def test_a_kernel_that_computes_in_float64_draws_the_same_numbers():
    def draw(key):
        return random.uniform(key, (3,)).view(jnp.uint32)

    program, result = tracing.from_jax(draw, [KEYS[0]]), jax.eval_shape(draw, KEYS[0])
    kernel = cached_program(b"draw in float64", program, [KEYS[0]], result, double=True)
    np.testing.assert_array_equal(jax.vmap(kernel)(KEYS), jax.vmap(draw)(KEYS))
