"""Looks in random play for evidence against an env's mirror. A wrong sign passes every check of the mirror alone."""

from typing import Any

import jax
import numpy as np

from jaxrl.envs.mirror import Mirror

_MOST_FEATURES = 2000
"""A larger observation, such as an image, is not examined."""
_LEAST_GAP = 0.15
"""Two correlations that should be equal are reported if they differ by this much, in the same way in every instance."""
_LEAST_STEPS = 200


def doubt(mirror: Mirror, moves: np.ndarray, obs: Any, ended: np.ndarray) -> str | None:
    """Returns a warning if actions change the observation in ways that the mirror rules out.

    The arguments are [time, instances, ...], and `obs` is what each move led to. Where the task is symmetric, action i
    and the change in observation j correlate as their mirror images do, once both sides have been visited alike.
    """
    if len(mirror.obs.sources) > _MOST_FEATURES or len(moves) < _LEAST_STEPS:
        return None
    gaps = []
    for instance in range(moves.shape[1]):
        own_moves, own_obs = jax.tree.map(lambda leaf, index=instance: leaf[:, index], (moves, obs))
        within = ~ended[:-1, instance]
        if within.sum() < _LEAST_STEPS // 2:
            return None
        causes = _standardized(mirror.action.features(own_moves, np)[1:][within])
        effects = _standardized(np.diff(mirror.obs.features(own_obs, np), axis=0)[within])
        found = causes.T @ effects / len(causes)
        image = found[np.ix_(mirror.action.sources, mirror.obs.sources)]
        gaps.append(found - image * np.outer(mirror.action.signs, mirror.obs.signs))
    # One instance may stay on one side, as a robot does that has fallen over. So all must differ in the same direction.
    mean = np.abs(np.mean(gaps, axis=0))
    clear = np.where((np.min(gaps, axis=0) > mean / 3) | (np.max(gaps, axis=0) < -mean / 3), mean, 0)
    suspects = [index for index in np.argsort(-clear.max(axis=0)) if clear[:, index].max() > _LEAST_GAP]
    if not suspects:
        return None
    names = ", ".join(mirror.obs.name(index, "obs") for index in sorted(suspects[:6]))
    action = mirror.action.name(int(clear[:, suspects[0]].argmax()), "action")
    return (
        f"the env does not behave as its mirror says: {names} respond to actions, mainly to {action}, differently from"
        " their mirror images. Check those entries' signs and places in mirror_obs and mirror_action"
    )


def _standardized(columns: np.ndarray) -> np.ndarray:
    """Returns the columns with mean 0 and spread 1. One that varies only by rounding becomes about 0."""
    return (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-5)
