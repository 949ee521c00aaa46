"""The sensors that read contacts: `touch` and `contact`. One loop over the contacts serves all of them."""

import functools

import mujoco
import numpy as np

from jaxrl.compiler.control import when
from jaxrl.compiler.lanes import Array, Scalar, array, is_zero, maximum, negate, where, zeros
from jaxrl.compiler.memory import Table, Variable
from jaxrl.physics.base import UnsupportedModel
from jaxrl.physics.models import pairs
from jaxrl.physics.simd.algebra import IDENTITY, TINY, norm, spatial, wrench_from
from jaxrl.physics.simd.evaluation import Evaluation
from jaxrl.physics.simd.frames import BODY, GEOM, SITE, XBODY, frame
from jaxrl.physics.simd.parameters import Parameters
from jaxrl.physics.simd.readings import rays
from jaxrl.physics.simd.solver.contacts import Contact

_SIZES = {"FOUND": 1, "FORCE": 3, "TORQUE": 3, "DIST": 1, "POS": 3, "NORMAL": 3, "TANGENT": 3, "LINVEL": 3, "ANGVEL": 3}
_REDUCTIONS = ("none", "mindist", "maxforce", "netforce")
_LAST = 1e30
"""The key of an empty slot, which any contact goes before."""


def read(now: Evaluation) -> dict[int, Array]:
    """Returns the values of the model's touch and contact sensors, by their numbers."""
    m, shared = now.m, _Shared(now)
    readers: dict[int, _Touch | _Contacts] = {}
    for sensor, kind in enumerate(m.sensor_type.tolist()):
        if kind == mujoco.mjtSensor.mjSENS_TOUCH:
            readers[sensor] = _Touch(now, m.sensor_objid[sensor])
        elif kind == mujoco.mjtSensor.mjSENS_CONTACT:
            readers[sensor] = _Contacts(shared, sensor)
    for contact in now.contacts() if readers else ():
        for reader in readers.values():
            reader.take(contact)
    return {sensor: reader.result() for sensor, reader in readers.items()}


def geoms_of(m: Parameters, kind: int, index: int) -> range:
    """Returns the geoms of a geom, a body or a subtree (`XBODY`), which are numbered in a row. Otherwise, all geoms."""
    if kind == GEOM:
        return range(index, index + 1)
    if kind not in (BODY, XBODY):
        return range(m.ngeom)
    end = index + 1
    while kind == XBODY and end < m.nbody and m.body_parentid[end] >= index:
        end += 1
    return range(*np.searchsorted(m.geom_bodyid, [index, end]))


def among(geom: Scalar, geoms: range) -> Scalar:
    return geom == geoms.start if len(geoms) == 1 else (geom >= geoms.start) & (geom < geoms.stop)


def site_shape(m: Parameters, site: int) -> str:
    """Returns the shape of a site that a sensor takes as its zone."""
    shape = pairs.shape_of(m.site_type[site])
    if shape not in rays.SOLIDS:
        raise UnsupportedModel(f"a sensor whose zone is a site of the type {shape} (site_type)")
    return shape


class _Touch:
    """Sums the normal forces on a site's body whose lines, going outward from the contact, meet the site."""

    def __init__(self, now: Evaluation, site: int) -> None:
        m, self._frame = now.m, frame(now.pose, SITE, site)
        self._zone, self._geoms = (site_shape(m, site), m.site_size[site]), geoms_of(m, BODY, self._frame.body)
        self._total = Variable(zeros(1))

    def take(self, contact: Contact) -> None:
        is_first, is_second = (among(geom, self._geoms) for geom in contact.geoms)
        presses = (is_first | is_second) & (contact.force[0] > 0)
        with when(presses):
            outward = where(is_second, -contact.frame[0], contact.frame[0]) @ self._frame.mat
            meets = rays.distance(*self._zone, self._frame.local(contact.pos), outward) >= 0
            self._total.value += where(presses & meets, contact.force[0], 0.0)

    def result(self) -> Array:
        return self._total.value


class _Shared:
    """What the contact sensors of one evaluation have in common."""

    def __init__(self, now: Evaluation) -> None:
        self.now = now

    @functools.cached_property
    def order(self) -> Table:
        """The place of each pair of geoms in MuJoCo's list of contacts: by their bodies, and listed pairs first."""
        m, keys = self.now.m, []
        for pair in self.now.pairs:
            geoms = sorted(pair.geoms) if m.disabled("MIDPHASE") else pair.geoms
            keys.append((*sorted(m.geom_bodyid[list(geoms)]), m.npair if pair.listed is None else pair.listed, *geoms))
        return Table(np.argsort(sorted(range(len(keys)), key=keys.__getitem__)).astype(float))

    def motion(self, contact: Contact, sides: list[range]) -> Array:
        """Returns the second geom's motion [6] against the first's at a contact, if each is among one of `sides`."""
        m, total = self.now.m, zeros(6)
        matching = [pair for pair in self.now.pairs if _match(*([g in side for g in pair.geoms] for side in sides))[0]]
        geoms = [geom for pair in matching for geom in pair.geoms]
        for body in np.unique(m.geom_bodyid[geoms]).tolist():
            is_first, is_second = (among(geom, geoms_of(m, BODY, body)) for geom in contact.geoms)
            sign = where(is_second, 1.0, 0.0) - where(is_first, 1.0, 0.0)
            total += self.now.velocities.at(body, contact.pos) * sign
        return total


class _Contacts:
    """A `contact` sensor: counts the contacts that match, and keeps the first few of them or sums their forces."""

    def __init__(self, shared: _Shared, sensor: int) -> None:
        self._shared, m = shared, shared.now.m
        bits, reduction = m.sensor_intprm[sensor, :2]
        self._fields = [f for f in _SIZES if bits >> int(getattr(mujoco.mjtConDataField, f"mjCONDATA_{f}")) & 1]
        self._reduction, self._size = _REDUCTIONS[reduction], m.sensor_dim[sensor]
        ends = (m.sensor_objtype[sensor], m.sensor_objid[sensor]), (m.sensor_reftype[sensor], m.sensor_refid[sensor])
        self._sides = [geoms_of(m, *end) for end in ends]
        self._site = ends[0][1] if ends[0][0] == SITE else None
        self._found, self._net = Variable(0.0), Variable(zeros(10))
        self._kept = [field for field in self._fields if field != "FOUND"]
        width = sum(_SIZES[field] for field in self._kept)
        self._number = self._size // (width + ("FOUND" in self._fields))
        self._slots = [Variable(array([_LAST, _LAST, *zeros(width)])) for _ in range(self._number if width else 0)]
        """Each has its two keys, and then the fields that are kept."""

    def take(self, contact: Contact) -> None:
        now = self._shared.now
        matches, flipped = _match(*([among(geom, side) for geom in contact.geoms] for side in self._sides))
        matches &= contact.present
        if self._site is not None:
            point = frame(now.pose, SITE, self._site).local(contact.pos)
            matches &= rays.contains(site_shape(now.m, self._site), now.m.site_size[self._site], point)
        self._found.value += where(matches, 1.0, 0.0)
        if self._kept and not is_zero(matches):
            with when(matches):
                keep = self._add if self._reduction == "netforce" else self._insert
                keep(contact, matches, where(flipped, -1.0, 1.0))

    def result(self) -> Array:
        found = self._found.value
        if self._reduction == "netforce":
            return array([*self._net_force(found), *zeros(self._size)])[: self._size]
        values = []
        for number in range(self._number):
            values += [where(found > number, found, 0.0)] if "FOUND" in self._fields else []
            values += [*self._slots[number].value[2:]] if self._kept else []
        return array(values)

    def _insert(self, contact: Contact, matches: Scalar, sign: Scalar) -> None:
        """Puts a contact in its place among the slots, which stay sorted."""
        mirror = array([1.0, 1.0, sign])
        values = {"FORCE": contact.force[:3] * mirror, "TORQUE": contact.force[3:] * mirror, "DIST": [contact.dist]}
        values |= {"POS": contact.pos, "NORMAL": contact.frame[0] * sign, "TANGENT": contact.frame[1] * sign}
        if "LINVEL" in self._kept or "ANGVEL" in self._kept:
            motion = self._shared.motion(contact, self._sides)
            values |= {"LINVEL": contact.frame @ motion[3:] * mirror, "ANGVEL": contact.frame @ motion[:3] * mirror}
        keys = {"none": 0.0, "mindist": contact.dist, "maxforce": -(contact.force[:3] @ contact.force[:3])}
        key, rank = keys[self._reduction], self._shared.order[contact.pair]
        new = carried = array([key, rank, *(x for field in self._kept for x in values[field])])
        for slot in self._slots:
            old = slot.value
            goes_before = matches & ((key < old[0]) | ((key == old[0]) & (rank < old[1])))
            slot.value, carried = where(goes_before, carried, old), where(goes_before, old, new)

    def _add(self, contact: Contact, matches: Scalar, sign: Scalar) -> None:
        """Adds to the total wrench, and to the sums for the centroid, which weighs each contact by its force."""
        wrench = spatial(contact.force[3:] @ contact.frame, contact.force[:3] @ contact.frame) * sign
        weight = norm(contact.force[:3])
        self._net.value += where(
            matches, array([*wrench_from(wrench, contact.pos), *(contact.pos * weight), weight]), 0.0
        )

    def _net_force(self, found: Scalar) -> Array:
        total, weighted, weight = np.split(self._net.value, [6, 9])
        centroid = weighted / maximum(weight, TINY)
        wrench = wrench_from(total, -centroid)
        values = {"FOUND": [found], "FORCE": wrench[3:], "TORQUE": wrench[:3], "DIST": [0.0], "POS": centroid}
        values |= {"NORMAL": IDENTITY[0], "TANGENT": IDENTITY[1]}
        return where(found > 0, array([x for field in self._fields for x in values[field]]), 0.0)


def _match(first: list[Scalar], second: list[Scalar]) -> tuple[Scalar, Scalar]:
    """Returns whether a contact is between a sensor's two objects, and whether it has them the other way round.

    Each argument says for one object whether the contact's first geom belongs to it, and whether its second does.
    """
    in_order = first[0] & second[1]
    return in_order | (first[1] & second[0]), negate(in_order)
