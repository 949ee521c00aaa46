"""Collects a geom's contacts with one prism after another, and merges those that coincide, as on a shared edge."""

from jaxrl.compiler.control import count, leave_unless, when
from jaxrl.compiler.lanes import Array, Scalar, array, where
from jaxrl.compiler.memory import Field, Records, Variable
from jaxrl.physics.simd.collision.colliders.lists import Lists
from jaxrl.physics.simd.collision.colliders.polygons import Polygon
from jaxrl.physics.simd.collision.colliders.terrain.prisms import Overlap
from jaxrl.physics.simd.collision.colliders.terrain.solids import Solid

_MOST_CONTACTS = 50
"""C keeps no more for one pair."""
_SAME_PLACE, _SAME_NORMAL = 1e-3, 0.99
"""Contacts merge within this share of the geom's bounding radius, if their normals have this cosine."""
_ALIKE = 2e-4
"""Between contacts whose normals, and places as a share of that radius, are this close, the choice does not matter."""


class Patch:
    """The contacts with one prism: that of the overlap, unless they are replaced."""

    def __init__(self, solid: Solid, overlap: Overlap, mask: Scalar) -> None:
        self.room, middle = solid.most_contacts, overlap.point - overlap.normal * (overlap.depth * 0.5)
        self.contacts = Records(self.room, dist=Field(changing=True), pos=Field((3,), changing=True))
        for index in range(self.room):
            self.contacts.write(index, dist=solid.margin - overlap.depth, pos=middle)
        self.normal, self.length = Variable(overlap.normal), Variable(where(mask, 1.0, 0.0))
        self.replaced = Variable(False)

    def replace(self, mask: Scalar, contacts: Polygon, normal: Array) -> None:
        mask &= contacts.has(0)
        for index, contact in enumerate(contacts.corners):
            self.contacts.write(index, mask, dist=contact[0], pos=contact[1:])
        self.normal.value = where(mask, normal, self.normal.value)
        self.length.value = where(mask, contacts.length, self.length.value)
        self.replaced.value |= mask


class Contacts:
    """A geom's contacts so far. `in_doubt` marks the lanes in which `noise` in the depths chose between two."""

    def __init__(self, bound: Scalar, noise: Scalar) -> None:
        self.kept, self.in_doubt = Lists(_MOST_CONTACTS, dist=(), pos=(3,), normal=(3,), prism=()), Variable(False)
        self._bound, self._noise = bound, noise

    def add(self, patch: Patch, prism: Scalar) -> None:
        for index in count(patch.room):
            mask, contact = patch.length.value > index, patch.contacts[index]
            if patch.room > 1:
                leave_unless(mask)
            with when(mask):
                self._merge(mask, contact.dist, contact.pos, patch.normal.value, prism)

    def _merge(self, mask: Scalar, dist: Scalar, pos: Array, normal: Array, prism: Scalar) -> None:
        """Adds a contact, or keeps the deeper of it and one that coincides: one of its own prism, or else the first."""
        twin = Variable(array([self.kept.length, 1e30, prism + 0.0, 0.0]))
        for index, has, other in self.kept:
            apart = other.pos - pos
            shift = apart @ apart / self._bound**2
            close = mask & has & (shift <= _SAME_PLACE**2)
            with when(close):
                tilt = other.normal - normal
                same = close & (tilt @ tilt < 2 - 2 * _SAME_NORMAL)
                same &= (twin.value[0] > index) | (other.prism == prism)
                found = array([index + 0.0, other.dist, other.prism, shift + tilt @ tilt])
                twin.value = where(same, found, twin.value)
        place, twin_dist, owner, change = twin.value
        self.in_doubt.value |= (abs(dist - twin_dist) < self._noise) & (change > _ALIKE**2)
        self.kept.put(mask & (dist < twin_dist), place, dist=dist, pos=pos, normal=normal, prism=owner)
