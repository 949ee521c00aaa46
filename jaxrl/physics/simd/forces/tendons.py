"""The length of each tendon and how the joints change it."""

from collections.abc import Iterator
from typing import NamedTuple

import mujoco

from jaxrl.compiler.lanes import Array, Scalar, maximum, where, zeros
from jaxrl.physics.base import UnsupportedModel
from jaxrl.physics.simd.algebra import TINY, matrix_of, norm, spatial, unit
from jaxrl.physics.simd.forces import idlers, wrapping
from jaxrl.physics.simd.forces.coordinates import Coordinate, Load, combined, projected
from jaxrl.physics.simd.frames import GEOM, frame
from jaxrl.physics.simd.kinematics import Pose
from jaxrl.physics.simd.motion import Motions, point_acceleration
from jaxrl.physics.simd.parameters import Data, Parameters

_PULLEY, _SITE, _SPHERE, _SPOOL = (
    int(getattr(mujoco.mjtWrap, f"mjWRAP_{name}")) for name in ("PULLEY", "SITE", "SPHERE", "SPOOL")
)


class Span(NamedTuple):
    """A straight part of a spatial tendon, from one body to another."""

    bodies: tuple[int, int]
    points: tuple[Array, Array]
    """Its ends. Next to a geom, one point of its line stands for both, which gives the same wrenches."""
    direction: Array
    share: Scalar = 1.0
    """How much of its length counts, which pulleys divide."""

    def loads(self, force: Scalar) -> tuple[Load, Load]:
        """Returns what a force that lengthens the tendon does to the two bodies."""
        wrench = spatial(zeros(3), self.direction * (self.share * force))
        return Load(self.bodies[0], self.points[0], -wrench), Load(self.bodies[1], self.points[1], wrench)


class Tendon(NamedTuple):
    coordinate: Coordinate
    spans: list[Span]
    """Empty for a fixed tendon."""

    def drift(self, velocities: Motions, drifts: Motions) -> Scalar:
        """Returns the length's acceleration when qacc is zero. MuJoCo has that only for tendons that wrap no geom."""
        total: Scalar = 0.0
        for span in self.spans:
            ends = [(velocities.at(*end), drifts.at(*end)) for end in zip(span.bodies, span.points, strict=True)]
            velocity, length = ends[1][0][3:] - ends[0][0][3:], norm(span.points[1] - span.points[0])
            across = velocity - span.direction * (span.direction @ velocity)
            turning = where(length > TINY, across @ across / maximum(length, TINY), 0.0)
            total += span.share * (
                span.direction @ (point_acceleration(*ends[1]) - point_acceleration(*ends[0])) + turning
            )
        return total


def tendon(pose: Pose, data: Data, index: int) -> Tendon:
    m = pose.m
    path = range(m.tendon_adr[index], m.tendon_adr[index] + m.tendon_num[index])
    if m.tendon_type[index] == mujoco.mjtTendon.mjTENDON_FIXED:
        factors = {m.wrap_objid[step]: m.wrap_prm[step] for step in path}
        length = sum(factor * data.qpos[m.jnt_qposadr[joint]] for joint, factor in factors.items())
        return Tendon(Coordinate(length, {int(m.jnt_dofadr[joint]): factor for joint, factor in factors.items()}), [])
    length, spans = 0.0, []
    for share, part, its_spans in _parts(pose, data, path):
        length += share * part
        spans += [span._replace(share=share) for span in its_spans if span.bodies[0] != span.bodies[1]]
    rows = []
    for span in spans:
        first, second = span.loads(1.0)
        rows += [(1.0, projected(pose, first, second.body)), (1.0, projected(pose, second, first.body))]
    return Tendon(Coordinate(length, combined(rows)), spans)


def _parts(pose: Pose, data: Data, path: range) -> Iterator[tuple[Scalar, Scalar, list[Span]]]:
    """Yields the share that counts, the length and the spans of the part from each site to the next."""
    m, share, previous = pose.m, 1.0, None
    for step in path:
        if m.wrap_type[step] == _PULLEY:
            share, previous = 1 / m.wrap_prm[step], None
        elif m.wrap_type[step] == _SITE:
            if previous is not None:
                geoms = step - previous - 1
                part = _over_idlers if geoms > 1 else _past_geom if geoms else _straight
                yield share, *part(pose, data, range(previous, step + 1))
            previous = step


def _straight(pose: Pose, data: Data, steps: range) -> tuple[Scalar, list[Span]]:
    m, sites = pose.m, pose.m.wrap_objid[[steps[0], steps[-1]]]
    (first, second), (start, end) = m.site_bodyid[sites].tolist(), pose.site_xpos[sites]
    length = norm(m.site_pos[sites[1]] - m.site_pos[sites[0]] if first == second else end - start)
    return length, [Span((first, second), (start, end), unit(end - start))]


def _past_geom(pose: Pose, data: Data, steps: range) -> tuple[Scalar, list[Span]]:
    m, step = pose.m, steps[1]
    geom = m.wrap_objid[step]
    ends = [_seen_from(pose, geom, site) for site in m.wrap_objid[[steps[0], steps[-1]]]]
    if m.wrap_type[step] == _SPOOL:
        way = wrapping.off_spool(ends[0], ends[1], m.geom_size[geom, 0], _winding(m, data, step))
    else:
        past = wrapping.past_sphere if m.wrap_type[step] == _SPHERE else wrapping.past_cylinder
        way = past(ends[0], ends[1], m.geom_size[geom, 0], _side(pose, geom, step))
    length, [((first, second), (start, end), direction, _)] = _straight(pose, data, steps)
    body, mat = int(m.geom_bodyid[geom]), pose.geom_xmat[geom]
    leaving, arriving = (where(way.bent, mat @ along, direction) for along in (way.leaving, way.arriving))
    spans = [Span((first, body), (start, start), leaving), Span((body, second), (end, end), arriving)]
    return where(way.bent, way.length, length), spans


def _over_idlers(pose: Pose, data: Data, steps: range) -> tuple[Scalar, list[Span]]:
    m, objects = pose.m, pose.m.wrap_objid
    first, sites = objects[steps[1]], objects[[steps[0], steps[-1]]]
    plane, has_spool = frame(pose, GEOM, first), m.wrap_type[steps[1]] == _SPOOL
    geoms = {step: objects[step] for step in steps[2 if has_spool else 1 : -1]}
    chain = [
        idlers.Idler(plane.local(pose.geom_xpos[geom]), m.geom_size[geom, 0], _side(pose, first, step))
        for step, geom in geoms.items()
    ]
    spool = (m.geom_size[first, 0], _winding(m, data, steps[1])) if has_spool else None
    start, end = (_seen_from(pose, first, site) for site in sites)
    length, stretches = idlers.over_idlers(start, end, chain, spool)
    bodies, spans = [m.site_bodyid[sites[0]], *m.geom_bodyid[list(geoms.values())], m.site_bodyid[sites[1]]], []
    for (one, other), start, direction in stretches:
        point = plane.pos + plane.mat @ start
        spans.append(Span((int(bodies[one]), int(bodies[other])), (point, point), plane.mat @ direction))
    return length, spans


def _winding(m: Parameters, data: Data, step: int) -> Scalar:
    """Returns about how far a tendon winds around a spool's axis, by the angle of its hinge."""
    geom = m.wrap_objid[step]
    hinge = m.body_jntadr[m.geom_bodyid[geom]] + m.body_jntnum[m.geom_bodyid[geom]] - 1
    angle = m.wrap_prm[step] + data.qpos[m.jnt_qposadr[hinge]] - m.qpos0[m.jnt_qposadr[hinge]]
    return where(m.jnt_axis[hinge] @ matrix_of(m.geom_quat[geom])[:, 2] < 0, angle, -angle)


def _side(pose: Pose, geom: int, step: int) -> Array | None:
    """Returns the place of a step's side site in a geom's frame, if it has one."""
    site = round(pose.m.source.wrap_prm[step])
    if site >= 0 and "wrap_prm" in pose.m.given:
        raise UnsupportedModel("a wrap_prm that differs between envs, in a model where it numbers side sites")
    return _seen_from(pose, geom, site) if site >= 0 else None


def _seen_from(pose: Pose, geom: int, site: int) -> Array:
    """Returns a site's place in a geom's frame. If they are on one body, that is known when compiling."""
    m = pose.m
    if m.site_bodyid[site] == m.geom_bodyid[geom]:
        return (m.site_pos[site] - m.geom_pos[geom]) @ matrix_of(m.geom_quat[geom])
    return frame(pose, GEOM, geom).local(pose.site_xpos[site])
