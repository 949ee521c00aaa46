"""JAX's typed random keys. A kernel holds each as its two uint32 words, along a last axis, as a raw key has them."""

from typing import Any

import jax
import numpy as np

from jaxrl.compiler.graph import Unsupported

GENERATOR, WORDS = "threefry2x32", 2
"""JAX's default generator, which is the one that the compiler takes."""


def is_key(value: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(value, "dtype", np.float32), jax.dtypes.prng_key)


def word_types(tree: Any) -> Any:
    """Returns the shapes and dtypes of a pytree's arrays, with those of its words in place of each key's."""

    def of_leaf(leaf: Any) -> Any:
        if not is_key(leaf):
            return leaf
        if str(leaf.dtype) != "key<fry>":
            raise Unsupported(f"the type {leaf.dtype}, a key of another generator than {GENERATOR}")
        return jax.ShapeDtypeStruct((*leaf.shape, WORDS), np.uint32)

    return jax.tree.map(of_leaf, tree)


def to_words(value: Any) -> Any:
    return jax.random.key_data(value) if is_key(value) else value


def from_words(words: jax.Array, like: Any) -> jax.Array:
    return jax.random.wrap_key_data(words, impl=GENERATOR) if is_key(like) else words
