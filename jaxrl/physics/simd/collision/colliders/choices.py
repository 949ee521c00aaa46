"""Choosing among values without branches, since each lane makes its own choice."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from jaxrl.compiler.lanes import Array, Scalar, array, negate, where


def any_of(masks: Iterable[Scalar]) -> Scalar:
    return functools.reduce(operator.or_, masks, False)


def all_of(masks: Iterable[Scalar]) -> Scalar:
    return functools.reduce(operator.and_, masks, True)


def choose(mask: Scalar, then: Any, otherwise: Any) -> Any:
    """Like `where`, also for lists and named tuples, however nested."""
    if not isinstance(then, list | tuple):
        return where(mask, then, otherwise)
    chosen = [choose(mask, *both) for both in zip(then, otherwise, strict=True)]
    return type(then)(*chosen) if hasattr(then, "_fields") else chosen


def pick(masks: Sequence[Scalar], options: Sequence[Any]) -> Any:
    """Returns the first option whose mask is true, or else the last."""
    chosen = options[len(masks) - 1]
    for index in reversed(range(len(masks) - 1)):
        chosen = choose(masks[index], options[index], chosen)
    return chosen


def greatest(scores: Sequence[Scalar]) -> list[Scalar]:
    """Returns a mask for each score, of which only that of the first greatest is true."""
    masks, best = [True], scores[0]
    for score in scores[1:]:
        better = score > best
        masks, best = [*(mask & negate(better) for mask in masks), better], where(better, score, best)
    return masks


def rolled(masks: Sequence[Scalar], items: Array) -> Array:
    """Returns three items in their cyclic order, starting after the one whose mask is true, so that it comes last."""
    return pick(masks, [items[[1, 2, 0]], items[[2, 0, 1]], items])


def signed(sizes: Array, like: Array) -> Array:
    """Returns sizes with the signs of other numbers. Zero counts as positive."""
    return array([where(sign >= 0, size, -size) for size, sign in zip(sizes, like, strict=True)])
