"""The degrees of freedom that move one link against another, for loops in the kernel."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from jaxrl.compiler.control import count
from jaxrl.compiler.lanes import Array, Scalar
from jaxrl.compiler.memory import Field, Records, Table
from jaxrl.physics.simd.algebra import motion_at
from jaxrl.physics.simd.kinematics import Pose, ancestors


class Lists:
    """Lists of numbers, of different lengths."""

    def __init__(self, lists: list[list[Any]]) -> None:
        self._starts = Table(np.cumsum([0, *map(len, lists)]))
        self._items = Table([item for items in lists for item in items])

    def each(self, number: Scalar) -> Iterator[tuple[Scalar, Any]]:
        """Loops over one list, and gives each item's place in it and the item."""
        start = self._starts[number]
        for index in count(start, self._starts[number + 1]):
            yield index - start, self._items[index]


class Paths:
    """For each of `link_pairs`, the degrees of freedom between its two links. Call `store` before `each`."""

    def __init__(self, pose: Pose, link_pairs: list[tuple[int, int]]) -> None:
        self.pose, model = pose, pose.m.source
        signed = [_between(model, *links) for links in link_pairs]
        self.dofs = [[dof for dof, _ in path] for path in signed]
        self._lists = Lists(signed)
        self.joints = Records(model.nv, origin=Field((3,)), axis=Field((6,)))

    def store(self) -> None:
        for number, dof in enumerate(self.pose.dofs):
            self.joints.write(number, origin=dof.origin, axis=dof.axis)

    def each(self, pair: Scalar, origin: Array) -> Iterator[tuple[Scalar, Scalar, Array]]:
        """Loops over a path, and gives the place in it, the degree of freedom, and the motion that this makes."""
        for number, (dof, sign) in self._lists.each(pair):
            joint = self.joints[dof]
            yield number, dof, motion_at(joint.axis, origin - joint.origin) * sign


def _between(model: mujoco.MjModel, low: int, high: int) -> list[tuple[int, float]]:
    """Lists the degrees of freedom that move `high` against `low`, each with its sign."""
    below, above = (set(ancestors(model, link)) for link in (low, high))
    return [(dof, 1.0 if dof in above else -1.0) for dof in sorted(below ^ above)]
