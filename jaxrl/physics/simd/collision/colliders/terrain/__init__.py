"""Geoms on height fields, with C MuJoCo's contacts.

C takes the ground to be a prism under each triangle. For each prism that a geom overlaps it finds the shortest way
out, corrects that if the neighbours hide it (`seams`), spreads it over parts that lie flush, and merges contacts that
coincide. Spheres, capsules and boxes have closed forms of these steps here. C gets the other shapes unless they are
clear of the ground, and any geom that reaches the field's rim or underside, or has too many contacts.
"""

import mujoco

from jaxrl.compiler.control import count, leave_unless, when
from jaxrl.compiler.lanes import Array, Scalar, array, largest, negate
from jaxrl.compiler.memory import Variable
from jaxrl.physics.simd.algebra import IDENTITY, norm
from jaxrl.physics.simd.collision.colliders.arithmetic import rounding
from jaxrl.physics.simd.collision.colliders.choices import any_of
from jaxrl.physics.simd.collision.colliders.lists import Lists
from jaxrl.physics.simd.collision.colliders.meeting import Meeting
from jaxrl.physics.simd.collision.colliders.terrain import merging, seams
from jaxrl.physics.simd.collision.colliders.terrain.boxes import Box
from jaxrl.physics.simd.collision.colliders.terrain.grid import Fields, Window
from jaxrl.physics.simd.collision.colliders.terrain.prisms import ON_EDGE, UP
from jaxrl.physics.simd.collision.colliders.terrain.solids import Capsule, Solid, Sphere

_MOST_CELLS, _MOST_PRISMS = 32, 64
"""The room for a geom's cells along each axis, and for the prisms that it may overlap."""


class Terrain:
    """The collider for pairs of a height field and a geom of one `shape`."""

    def __init__(self, model: mujoco.MjModel, shape: str, geoms: list[tuple[int, int]]) -> None:
        width = 2 * max(model.geom_rbound[geom] for _, geom in geoms)
        self._fields = Fields(model, {int(model.geom_dataid[ground]) for ground, _ in geoms}, width)
        self._shape, self._spreads = shape, not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_MULTICCD
        native = not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_NATIVECCD
        converges = model.opt.ccd_tolerance <= 1e-6 and model.opt.ccd_iterations >= 35
        self._closed_form = shape in ("sphere", "capsule", "box") and native and converges

    def __call__(self, meeting: Meeting) -> None:
        ground, geom, margin = meeting.first, meeting.second, meeting.margin
        axes, centre = ground.axes.T @ geom.axes, (geom.pos - ground.pos) @ ground.axes
        solid: Solid
        if self._shape in ("sphere", "capsule"):
            solid = (Sphere if self._shape == "sphere" else Capsule)(axes, geom.size, margin)
        else:
            solid, centre = Box(axes, geom.size if self._shape == "box" else geom.box[1]), centre + axes @ geom.box[0]
        spare = margin - solid.margin * 0.5  # What the solid does not include of the margin.
        window = Window(self._fields, ground.data, centre, array([solid.reach(axis) + spare for axis in IDENTITY]))
        near = meeting.near & negate(window.off_field | window.clears_ground())
        with when(near):
            unusual = window.at_rim | (largest(window.shape) > _MOST_CELLS) | (window.clearance < ON_EDGE)
            prisms = _prisms_within_reach(window, solid, spare, near & negate(unusual))
            if self._closed_form:
                for_c = Variable(unusual | prisms.overflowed | ((prisms.length > 0) & (margin != solid.margin)))
                for _, has, contact in self._contacts(window, solid, prisms, for_c):
                    pos, normal = geom.pos + ground.axes @ contact.pos, ground.axes @ contact.normal
                    meeting.found(has & negate(for_c.value), contact.dist, pos, normal)
                meeting.in_c(near & for_c.value)
            else:
                meeting.in_c(near & (unusual | (prisms.length > 0)))

    def _contacts(self, window: Window, solid: Solid, prisms: Lists, for_c: Variable) -> Lists:
        """Returns the contacts along the field's axes, and adds to `for_c` the lanes in which they may not be C's."""
        contacts = merging.Contacts(solid.bound, rounding() * (solid.bound + largest(window.cell)))
        overlapped = Variable(False)
        for number, has, entry in prisms:
            mask, prism = has & negate(for_c.value), window.prism(entry.cell, entry.second > 0)
            overlap, unusual = solid.overlap(prism, mask)
            touches = mask & negate(unusual) & (overlap.depth > 0)
            for_c.value |= mask & unusual
            with when(touches):
                overlapped.value |= touches
                counted, stays, hidden = seams.resolve(prism, solid, overlap, touches)
                patch = merging.Patch(solid, counted, stays)
                if self._spreads:
                    solid.spread(prism, counted, stays, patch.replace)
                vague = overlap.vague & (hidden | negate(patch.replaced.value))
                for_c.value |= touches & (
                    vague | (patch.length.value > patch.room) | (overlap.depth > window.clearance)
                )
                contacts.add(patch, number)
        # If every contact is dropped, C keeps the deepest after all.
        none_left = overlapped.value & (contacts.kept.length == 0)
        for_c.value |= none_left | contacts.kept.overflowed | contacts.in_doubt.value
        return contacts.kept


def _prisms_within_reach(window: Window, solid: Solid, spare: Scalar, mask: Scalar) -> Lists:
    """Lists, in C's order, the prisms that none of a few directions parts from the solid by more than `spare`."""
    prisms, (width, depth) = Lists(_MOST_PRISMS, cell=(2,), second=()), window.cell
    diagonal = array([depth, -width, 0.0])

    def parted(corners: list[Array], direction: Array) -> Scalar:
        limit = solid.reach(direction) + spare * norm(direction)
        return largest([corner @ direction for corner in corners]) < -limit

    for row in count(_MOST_CELLS):
        leave_unless(mask & (window.shape[1] > row))
        for column in count(_MOST_CELLS):
            inside = mask & (window.shape[0] > column) & (window.shape[1] > row)
            leave_unless(inside)
            cell = array([column + 0.0, row + 0.0])
            start, right, back, end = (window.point(cell + step) for step in ([0, 0], [1, 0], [0, 1], [1, 1]))
            for second, other, wall, falls in (
                (0.0, back, diagonal, [back[2] - end[2], start[2] - back[2]]),
                (1.0, right, -diagonal, [start[2] - right[2], right[2] - end[2]]),
            ):
                apart = [parted([start], array([*(falls / window.cell), 1.0])), parted([start], wall)]
                apart += [parted([start, other, end], direction) for direction in [UP, *solid.partings()]]
                prisms.append(inside & negate(any_of(apart)), cell=cell, second=second)
    return prisms
