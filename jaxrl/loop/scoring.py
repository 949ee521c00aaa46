"""Turns the episodes that an evaluation played into their figures, on the host."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxrl.envs.adapters.gymnasium import infos
from jaxrl.loop.evaluation import Played


class Episodes(NamedTuple):
    """Each array has an entry for each episode of one evaluation. A metric is NaN where no step gave it."""

    returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    cut: np.ndarray
    nonfinite: np.ndarray
    metrics: dict[str, np.ndarray]
    final_metrics: dict[str, np.ndarray]


def returns(played: Played, stated_limit: int) -> np.ndarray:
    """Returns what each episode counts for. The last axis has the episodes of one evaluation.

    One that blew up must gain nothing by it. So it counts for no more than the worst whole episode, and where steps
    cost something it also pays for those that it missed, up to the time limit and at the worst rate of any episode.
    That limit is the one that the whole episodes show, or else the `stated_limit`. It counts for −∞ if no episode is
    whole, or if it must pay and there is neither.
    """
    earned, lengths, whole = played.returns.astype(np.float64), played.lengths, ~played.nonfinite
    steps = lengths - played.nonfinite
    worst = earned.min(axis=-1, where=whole, initial=np.inf, keepdims=True)
    rate = (earned / np.maximum(steps, 1)).min(axis=-1, initial=0, keepdims=True)
    longest = lengths.max(axis=-1, keepdims=True)
    ran_longest = whole & (lengths == longest)
    count = whole.sum(axis=-1, keepdims=True)
    all_alike = (ran_longest.sum(axis=-1, keepdims=True) == count) & (count > 1)
    shows_limit = all_alike | (ran_longest & ~played.terminated).any(axis=-1, keepdims=True)
    limit = np.where(shows_limit, longest, np.maximum(longest, stated_limit))
    bound = np.minimum(earned + rate * (limit - steps), worst)
    is_bounded = shows_limit | (rate == 0) | bool(stated_limit)
    return np.where(whole, earned, np.where((count > 0) & is_bounded, bound, -np.inf))


def episodes(played: Played, stated_limit: int, columns: infos.Columns | None) -> Episodes:
    """Returns the figures of one member's episodes. `columns` names the metrics of a Gymnasium env."""
    steps = played.lengths - played.nonfinite
    metrics, final = _means(played.metric_sums, steps, columns), _means(played.final_metrics, steps > 0, columns)
    terminated, cut, nonfinite = map(np.array, (played.terminated, played.cut, played.nonfinite))
    return Episodes(
        returns(played, stated_limit), played.lengths.astype(np.int64), terminated, cut, nonfinite, metrics, final
    )


def _means(sums: Mapping[str, np.ndarray], steps: np.ndarray, columns: infos.Columns | None) -> dict[str, np.ndarray]:
    named = columns.named(sums[infos.TABLE]) if columns else ((name, total, None) for name, total in sums.items())
    with np.errstate(invalid="ignore"):
        return {name: total.astype(np.float64) / (steps if given is None else given) for name, total, given in named}
