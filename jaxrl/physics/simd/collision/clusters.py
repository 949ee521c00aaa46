"""Rules out many pairs of geoms at once, by spheres around clusters of them."""

import itertools
from collections.abc import Iterator

import numpy as np

from jaxrl.compiler.control import count, when
from jaxrl.compiler.lanes import Scalar, maximum
from jaxrl.compiler.memory import Field, Records, Table, Variable
from jaxrl.physics.simd.algebra import norm

_LEAST_GEOMS = 4


class Clusters:
    """Cuts a list of geoms into runs of whole links. MuJoCo numbers bodies along branches, so a run lies together."""

    def __init__(self, links: list[int]) -> None:
        starts, place = [0], 0
        for _, run in itertools.groupby(links):
            if place - starts[-1] >= _LEAST_GEOMS:
                starts.append(place)
            place += len(list(run))
        self._starts = np.array([*starts, len(links)])

    def of(self, member: int) -> int:
        return int(np.searchsorted(self._starts, member, side="right")) - 1

    def spheres(self, positions: Table, radii: Table) -> Records:
        starts, length = Table(self._starts), len(self._starts) - 1
        spheres = Records(length, centre=Field((3,)), radius=Field())
        for cluster in count(length):
            start, stop = starts[cluster], starts[cluster + 1]
            centre, radius = (positions[start] + positions[stop - 1]) * 0.5, Variable(0.0)
            for member in count(start, stop):
                radius.value = maximum(radius.value, norm(positions[member] - centre) + radii[member])
            spheres.write(cluster, centre=centre, radius=radius.value)
        return spheres


def near_pairs(clusters: list[tuple[int, int]], spheres: list[Records], reach: Scalar) -> Iterator[Scalar]:
    """Loops over the pairs whose two clusters are within reach in some lane. `clusters` has those of each, sorted."""
    blocks, starts = np.unique(clusters, axis=0, return_index=True)
    members, bounds = Table(blocks), Table(np.append(starts, len(clusters)))
    for block in count(len(blocks)):
        first, second = (side[cluster] for side, cluster in zip(spheres, members[block], strict=True))
        apart = second.centre - first.centre
        with when(apart @ apart <= (first.radius + second.radius + reach) ** 2):
            yield from count(bounds[block], bounds[block + 1])
