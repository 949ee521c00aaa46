"""Finds the contacts. Each kind of pair has one loop, in which a pair that is far apart costs a distance test."""

import functools
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from jaxrl.compiler.control import count, when
from jaxrl.compiler.lanes import Array, Scalar, array, identity, is_known, largest, zeros
from jaxrl.compiler.memory import Table
from jaxrl.physics.colliders import SLACK
from jaxrl.physics.models import pairs
from jaxrl.physics.simd.algebra import norm
from jaxrl.physics.simd.collision import c_colliders, clusters, colliders, materials
from jaxrl.physics.simd.collision.colliders.meeting import Geom, Meeting
from jaxrl.physics.simd.collision.history import History
from jaxrl.physics.simd.collision.materials import Material
from jaxrl.physics.simd.collision.slots import Slots
from jaxrl.physics.simd.kinematics import Pose, links
from jaxrl.physics.simd.parameters import Parameters

_MANY_PAIRS = 200
"""From this many pairs of a kind on, it pays to test clusters of geoms first."""


class Candidates:
    """The pairs of geoms that may touch, and all about them that does not depend on the pose."""

    def __init__(self, m: Parameters) -> None:
        model, self.m = m.source, m
        self.pairs = [pair for pair in pairs.may_touch(model) if c_colliders.exists(model, pair.geoms)]
        self.of_body = np.array(links(model))
        self.links = [tuple(self.of_body[model.geom_bodyid[list(pair.geoms)]].tolist()) for pair in self.pairs]
        self.link_pairs = sorted({(min(both), max(both)) for both in self.links})
        self.condims = sorted({pair.condim for pair in self.pairs})
        self.most_contacts = sum(mujoco.mj_maxContact(model, *pair.geoms, -1) for pair in self.pairs)
        self.bounds = {geom: _bounds(m, geom) for geom in {geom for pair in self.pairs for geom in pair.geoms}}
        by_shapes: dict[tuple[str, str], list[int]] = {}
        for rank, pair in enumerate(self.pairs):
            by_shapes.setdefault(pair.shapes, []).append(rank)
        self.kinds = [_Kind(self, shapes, ranks) for shapes, ranks in by_shapes.items()]
        self.histories = {condim: History(len(self.link_pairs), condim) for condim in self.condims}

    def chain(self, link_pair: Scalar, condim: int) -> Scalar:
        return link_pair * len(self.condims) + self.condims.index(condim)

    def collide(self, pose: Pose) -> Slots:
        slots = Slots(len(self.link_pairs) * len(self.condims), self.most_contacts)

        @functools.cache
        def poses(geoms: tuple[int, ...]) -> tuple[Table, Table]:
            return Table(pose.geom_xpos[list(geoms)]), Table(pose.geom_xmat[list(geoms)])

        for kind in self.kinds:
            kind.collide([poses(side) for side in kind.sides], slots)
        return slots


class _Kind:
    """The pairs with the same two shapes, as tables."""

    def __init__(self, everything: Candidates, shapes: tuple[str, str], ranks: list[int]) -> None:
        m, self.m, self.shapes, self.length = everything.m, everything.m, shapes, len(ranks)
        # All geoms of a shape share their tables, whichever kind of pair they are in.
        self.sides = [
            tuple(sorted(geom for geom in everything.bounds if m.geom_type[geom] == m.geom_type[example]))
            for example in everything.pairs[ranks[0]].geoms
        ]
        self.clusters = [
            clusters.Clusters(everything.of_body[m.geom_bodyid[list(side)]].tolist()) for side in self.sides
        ]
        places = [{geom: place for place, geom in enumerate(side)} for side in self.sides]

        def clusters_of(rank: int) -> tuple[int, int]:
            first, second = everything.pairs[rank].geoms
            return self.clusters[0].of(places[0][first]), self.clusters[1].of(places[1][second])

        ranks = sorted(ranks, key=clusters_of)
        geoms, self.clusters_of = [everything.pairs[rank].geoms for rank in ranks], list(map(clusters_of, ranks))
        self.collider = colliders.collider(m.source, shapes, geoms)
        self.members = Table([[places[0][first], places[1][second]] for first, second in geoms])
        self.sizes = [Table(m.geom_size[list(side)]) for side in self.sides]
        self.radii = [Table([everything.bounds[geom][0] for geom in side]) for side in self.sides]
        self.boxes = [Table([everything.bounds[geom][1] for geom in side]) for side in self.sides]
        self.data = [Table(m.geom_dataid[list(side)]) for side in self.sides]
        self.geoms, self.ranks = Table(geoms), Table(ranks)
        numbers = {both: number for number, both in enumerate(everything.link_pairs)}
        both_links = [everything.links[rank] for rank in ranks]
        self.signs = Table([1.0 if first < second else -1.0 for first, second in both_links])
        self.chains = Table(
            [
                everything.chain(numbers[min(both), max(both)], everything.pairs[rank].condim)
                for both, rank in zip(both_links, ranks, strict=True)
            ]
        )
        self.invweights = Table([m.body_invweight0[m.geom_bodyid[list(both)], 0].sum() for both in geoms])
        distinct, chosen = _materials(m, [everything.pairs[rank] for rank in ranks])
        self.reach = largest([material.margin + material.gap for material in distinct])
        self.materials, self.material_of = [Table(list(field)) for field in zip(*distinct, strict=True)], Table(chosen)

    def collide(self, poses: list[tuple[Table, Table]], slots: Slots) -> None:
        for pair in self._each_pair([positions for positions, _ in poses]):
            members = self.members[pair]
            first, second = (positions[member] for (positions, _), member in zip(poses, members, strict=True))
            each_radius = [table[member] for table, member in zip(self.radii, members, strict=True)]
            radii = sum(each_radius)
            slack = SLACK * (each_radius[1] if self.shapes[0] == "hfield" else radii)
            margin, gap = (table[self.material_of[pair]] for table in self.materials[:2])
            if self.shapes[0] == "plane":
                near = (second - first) @ poses[0][1][members[0]][:, 2] <= radii + margin + gap
            else:
                near = (second - first) @ (second - first) <= (radii + margin + gap) ** 2
            with when(near):
                geoms = [
                    Geom(pos, poses[side][1][at], self.sizes[side][at], self.boxes[side][at], self.data[side][at])
                    for side, (pos, at) in enumerate(zip((first, second), members, strict=True))
                ]
                found = functools.partial(self._keep, slots, pair, near, margin + gap, slack)
                in_c = functools.partial(
                    c_colliders.collide, self.m, self.geoms[pair], geoms, margin + gap, found, slots.overflowed
                )
                self.collider(Meeting(geoms[0], geoms[1], margin + gap, near, found, in_c))

    def _each_pair(self, positions: list[Table]) -> Iterator[Scalar]:
        if self.length < _MANY_PAIRS or self.shapes[0] in ("plane", "hfield"):
            return count(self.length)
        spheres = [side.spheres(*tables) for side, *tables in zip(self.clusters, positions, self.radii, strict=True)]
        return clusters.near_pairs(self.clusters_of, spheres, self.reach)

    def _keep(
        self,
        slots: Slots,
        pair: Scalar,
        near: Scalar,
        reach: Scalar,
        slack: Scalar,
        mask: Scalar,
        dist: Scalar,
        pos: Array,
        normal: Array,
        tangent: Array | None = None,
    ) -> None:
        touching = near & mask & (dist + slack < reach)
        with when(touching):
            material = Material(*(table[self.material_of[pair]] for table in self.materials))._asdict()
            del material["gap"]
            tangent = c_colliders.default_tangent(normal) if tangent is None else tangent
            about = {"sign": self.signs[pair], "invweight": self.invweights[pair], **material}
            names = {"geoms": self.geoms[pair], "pair": self.ranks[pair]}
            place = {"dist": dist + slack, "pos": pos, "normal": normal, "tangent": tangent}
            slots.add(self.chains[pair], touching, **place, **about, **names)


def _materials(m: Parameters, touching: list[pairs.Pair]) -> tuple[list[Material], list[int]]:
    """Returns the materials that differ from each other, and which of them each pair of geoms has."""
    surface = ("priority", "margin", "gap", "adhesion", "friction", "solimp", "solref")

    @functools.cache
    def key(geom: int) -> Any:
        return tuple(identity(item) for name in surface for item in np.ravel(getattr(m, f"geom_{name}")[geom]))

    numbers: dict[Any, int] = {}
    distinct: list[Material] = []
    chosen = []
    for pair in touching:
        both, explicit = pair.geoms, pair.listed
        name = tuple(map(key, both)) if explicit is None else explicit
        if name not in numbers:
            numbers[name] = len(distinct)
            distinct.append(materials.of_geoms(m, *both) if explicit is None else materials.of_pair(m, explicit))
        chosen.append(numbers[name])
    return distinct, chosen


def _bounds(m: Parameters, geom: int) -> tuple[Scalar, Array]:
    """Returns the radius of a sphere around a geom, and the centre and half sizes of a box. They follow its size."""
    size, shape = m.geom_size[geom], pairs.shape_of(m.geom_type[geom])
    if is_known(size) or shape in ("plane", "hfield", "mesh"):
        return m.source.geom_rbound[geom], array(m.source.geom_aabb[geom].reshape(2, 3))
    radius, half = {
        "sphere": (size[0], size[[0, 0, 0]]),
        "capsule": (size[0] + size[1], [size[0], size[0], size[0] + size[1]]),
        "cylinder": (norm(size[:2]), size[[0, 0, 1]]),
        "ellipsoid": (largest(size), size),
        "box": (norm(size), size),
    }[shape]
    return radius, array([zeros(3), half])
