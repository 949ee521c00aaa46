"""Shuffles without sorting. `jax.random.permutation` sorts, which on a CPU takes a fifth of a PPO iteration."""

import jax
import jax.numpy as jnp

_ROUNDS = 8


def permutations(key: jax.Array, count: int, size: int) -> jax.Array:
    """Returns `count` independent permutations of range(size), as [count, size].

    Each is a Feistel network with random round keys, which permutes the numbers below a power of two. A number that
    lands outside the range goes through again until it is inside (Black and Rogaway 2002).
    """
    bits = max((size - 1).bit_length(), 4)
    round_keys = jax.random.bits(key, (_ROUNDS, count, 1), jnp.uint32)

    def encrypt(x: jax.Array) -> jax.Array:
        low = bits // 2
        for round_key in round_keys:
            left, right, high = x >> low, x & (2**low - 1), bits - low
            x, low = (right << high) | ((left + _mix(right ^ round_key)) & (2**high - 1)), high
        return x

    x = encrypt(jnp.broadcast_to(jnp.arange(size, dtype=jnp.uint32), (count, size)))
    if size < 2**bits:
        x = jax.lax.while_loop(lambda x: (x >= size).any(), lambda x: jnp.where(x >= size, encrypt(x), x), x)
    return x.astype(jnp.int32)


def _mix(x: jax.Array) -> jax.Array:
    """Multiplies by MurmurHash3's two constants, and folds each product so that its low bits depend on all bits."""
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        x = x * jnp.uint32(multiplier)
        x = x ^ (x >> 16)
    return x
