"""The rangefinder sensor, on a site."""

from typing import NamedTuple

import numpy as np

from jaxrl.compiler.control import count, when
from jaxrl.compiler.lanes import Array, Scalar, array, is_zero, where, zeros
from jaxrl.compiler.memory import Table, Variable
from jaxrl.physics.base import UnsupportedModel
from jaxrl.physics.models import pairs
from jaxrl.physics.simd.frames import SITE, Frame, frame
from jaxrl.physics.simd.kinematics import Pose
from jaxrl.physics.simd.readings import c_rays, rays

_FIELDS = ("DIST", "DIR", "ORIGIN", "POINT", "NORMAL", "DEPTH")
"""What a rangefinder can report, in the order of MuJoCo's bits for that."""
_ROOM = 1e-3
"""What a bounding box gains on each side, so that rounding does not rule out a ray that grazes it."""


class _Targets(NamedTuple):
    """The geoms with one shape that rays may meet."""

    geom: Table
    body: Table
    pos: Table
    mat: Table
    size: Table
    box: Table
    visible: Table


class Rangefinders:
    """Casts rays at all geoms that are not fully transparent, in one loop for each shape."""

    def __init__(self, pose: Pose) -> None:
        self._pose, m = pose, pose.m
        colours = [m.mat_rgba[i] if i >= 0 else own for i, own in zip(m.geom_matid, m.geom_rgba, strict=True)]
        visible = array([colour[3] != 0 for colour in colours])
        self._geoms: dict[str, list[int]] = {}
        for geom in range(m.ngeom):
            if not is_zero(visible[geom]):
                self._geoms.setdefault(pairs.shape_of(m.geom_type[geom]), []).append(geom)
        fields = np.arange(m.ngeom), m.geom_bodyid, pose.geom_xpos, pose.geom_xmat, m.geom_size, m.geom_aabb, visible
        self._targets = {
            shape: _Targets(*(Table(field[geoms]) for field in fields)) for shape, geoms in self._geoms.items()
        }

    def read(self, sensor: int) -> Array:
        m = self._pose.m
        if m.sensor_objtype[sensor] != SITE:
            raise UnsupportedModel("a rangefinder on a camera (sensor_objtype)")
        site = frame(self._pose, SITE, m.sensor_objid[sensor])
        fields = [field for bit, field in enumerate(_FIELDS) if m.sensor_intprm[sensor, 0] >> bit & 1]
        hit = Variable(array([-1.0, *zeros(3 if "NORMAL" in fields else 0)]))
        for shape, geoms in self._geoms.items():
            for index in count(len(geoms)):
                self._cast(site, shape, index, hit)
        (distance, *normal), direction = hit.value, site.mat[:, 2]
        heading, point = (where(distance >= 0, vector, 0.0) for vector in (direction, site.pos + direction * distance))
        values = dict(zip(_FIELDS, ([distance], heading, site.pos, point, normal, [distance]), strict=True))
        return array([value for field in fields for value in values[field]])

    def _cast(self, site: Frame, shape: str, index: Scalar, hit: Variable) -> None:
        """Casts at one geom. `hit` has the least distance so far, and the normal there if that is wanted."""
        geom, body, pos, mat, size, box, visible = (table[index] for table in self._targets[shape])
        origin, direction, before = (site.pos - pos) @ mat, site.mat[:, 2] @ mat, hit.value

        def keep(distance: Scalar, normal: Array) -> None:
            nearer = visible & (distance >= 0) & ((before[0] < 0) | (distance < before[0]))
            hit.value = where(nearer, array([distance, *(mat @ normal)])[: len(before)], before)

        with when(body != site.body):
            if shape in c_rays.SHAPES:
                may_meet = rays.distance("box", box[3:] + _ROOM, origin - box[:3], direction) >= 0
                with when(may_meet):
                    keep(*c_rays.cast(shape, geom, origin, direction, may_meet))
            elif shape in ("plane", *rays.SOLIDS):
                distance = rays.distance(shape, size, origin, direction)
                keep(distance, rays.normal(shape, size, origin + direction * distance))
            else:
                raise UnsupportedModel(f"a rangefinder that may see a geom of the type {shape} (sensor_type)")
