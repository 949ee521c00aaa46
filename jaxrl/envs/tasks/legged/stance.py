"""Finds a pose to stand in: the feet level and flat, and the knees bent. One that has all that stays as it is."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize

from jaxrl.envs.tasks.legged.skeleton import Leg, Skeleton, mean_length
from jaxrl.envs.tasks.legged.symmetry import JointMirror

_TRIES = 12
_NEAR_ENOUGH = 0.02
"""A foot counts as being at its place within this share of the leg's length."""


def is_flat(sole: np.ndarray, leg: Leg) -> bool:
    """Returns whether a sole is long enough to balance on."""
    return bool(np.linalg.norm(np.ptp(sole[:, :3], axis=0)) > 0.1 * leg.length)


def from_reference(
    skeleton: Skeleton, legs: Sequence[Leg], reference: np.ndarray, joints: Sequence[int], mirror: JointMirror | None
) -> np.ndarray | None:
    """Returns the `qpos` of a stance near the reference, in which only `joints` differ. `mirror` is of those."""
    model, is_biped = skeleton.model, len(legs) == 2
    places, (low, high) = model.jnt_qposadr[list(joints)], skeleton.ranges[list(joints)].T
    margin = 0.05 * np.minimum(high - low, 2)
    skeleton.at(reference)
    soles, targets, flat = zip(*(_wanted(skeleton, leg, is_biped) for leg in legs), strict=True)
    goal, facing = np.array(targets), [skeleton.rotation(leg.foot) for leg in legs]
    goal[:, 2] = goal[:, 2].mean()
    length = mean_length(legs)

    def posed(move: np.ndarray) -> np.ndarray:
        qpos = reference.copy()
        qpos[places] += mirror.evened(move) if mirror else move
        return qpos

    def errors(move: np.ndarray) -> np.ndarray:
        skeleton.at(posed(move))
        feet = np.array([skeleton.in_world(leg.foot, sole).mean(axis=0) for leg, sole in zip(legs, soles, strict=True)])
        feet[:, 2] = [
            one[2] if is_level else skeleton.lowest(leg.foot)[2]
            for leg, one, is_level in zip(legs, feet, flat, strict=True)
        ]
        ahead = skeleton.data.subtree_com[skeleton.scene.base, 0] - goal[:, 0].mean() if is_biped else 0
        turns = [
            (skeleton.rotation(leg.foot) - was).ravel() * is_level
            for leg, was, is_level in zip(legs, facing, flat, strict=True)
        ]
        # A leg with few joints cannot reach every place, and its height matters most.
        misses = (feet - goal - [ahead, 0, 0]) / length * ([1, 1, 3] if is_biped else [0.3, 0.3, 3])
        return np.concatenate([misses[:, 2], misses[:, :2].ravel(), *turns, 0.01 * move])

    bounds = low + margin - reference[places], high - margin - reference[places]
    rng, best = np.random.default_rng(0), None
    for attempt in range(_TRIES):  # A straight leg is a saddle, from which each start leads to one way of bending it.
        start = np.clip(rng.normal(0, 0.5 * (attempt > 0), len(places)), *bounds)
        found = optimize.least_squares(errors, start, bounds=bounds, max_nfev=60, ftol=1e-4)
        best = found if best is None or found.cost < best.cost else best
        if abs(best.fun[: len(legs)]).max() < _NEAR_ENOUGH:
            break
    assert best
    return posed(best.x) if np.ptp(best.fun[: len(legs)]) < 3 * _NEAR_ENOUGH else None


def _wanted(skeleton: Skeleton, leg: Leg, is_biped: bool) -> tuple[np.ndarray, np.ndarray, bool]:
    """Returns the part of a foot that is to touch the ground, where that is to be, and whether it must stay flat."""
    hip, sole = skeleton.hip(leg), skeleton.sole(leg)
    reach = skeleton.in_world(leg.foot, sole).mean(axis=0) - hip
    if reach[2] > -0.35 * leg.length:  # It is stretched out sideways, as an insect's often is, or folded up.
        sole = skeleton.tip(leg)
        outward = skeleton.in_world(leg.foot, sole)[0, :2] - hip[:2]
        outward *= min(1, 0.6 * leg.length / max(float(np.linalg.norm(outward)), 1e-9))
        return sole, hip + np.append(outward, -0.5 * leg.length), False
    straight, bent = (0.965, 0.95) if is_biped else (0.85, 0.72)
    if (extent := max(float(np.linalg.norm(reach)) / leg.length, float(-reach[2]) / leg.depth * is_biped)) > straight:
        reach[2] *= bent / extent
        reach[:2] *= bent / extent if np.linalg.norm(reach[:2]) > 0.4 * leg.length else 1
    return sole, hip + reach, is_flat(sole, leg) and len(leg.joints) >= 3
