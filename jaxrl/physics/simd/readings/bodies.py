"""The momentum of each body and the wrenches on it, once the constraints are solved."""

import functools

import numpy as np

from jaxrl.compiler.control import when
from jaxrl.compiler.lanes import Array, Scalar, array, maximum, where, zeros
from jaxrl.compiler.memory import Variable
from jaxrl.physics.simd.algebra import TINY, cross, spatial, symmetric, wrench_from
from jaxrl.physics.simd.evaluation import Evaluation
from jaxrl.physics.simd.frames import BODY
from jaxrl.physics.simd.motion import point_acceleration
from jaxrl.physics.simd.readings.contact_sensors import among, geoms_of


class Bodies:
    """Computes each field when it is first asked for, so all of one instance's uses must be in the same branch.

    As in MjData, what is spatial is about the centre of mass of the body's whole tree, its `centre`.
    """

    def __init__(self, now: Evaluation) -> None:
        self._now, self._m, self._pose = now, now.m, now.pose
        self.centre = now.pose.subtree_com[now.m.body_rootid]

    @functools.cached_property
    def cinert(self) -> Array:
        rows = zeros(self._m.nbody, 10)
        for body in range(1, self._m.nbody):
            mass, arm, axes = self._m.body_mass[body], self._arms[body], self._pose.ximat[body]
            shift = np.eye(3) * (arm @ arm) - np.outer(arm, arm)
            matrix = symmetric((axes * self._m.body_inertia[body]) @ axes.T + shift * mass)
            rows[body] = [*matrix.diagonal(), *matrix[np.triu_indices(3, 1)], *(arm * mass), mass]
        return rows

    @functools.cached_property
    def cvel(self) -> Array:
        return array([self._now.velocities.at(body, point) for body, point in enumerate(self.centre)])

    @functools.cached_property
    def cacc(self) -> Array:
        return array([self._now.accelerations.at(body, point) for body, point in enumerate(self.centre)])

    @functools.cached_property
    def subtree_linvel(self) -> Array:
        momenta = self._pose.summed_over_subtrees(self._momenta[:, 3:])
        return momenta / maximum(self._pose.subtree_mass, TINY)[:, None]

    @functools.cached_property
    def subtree_angmom(self) -> Array:
        """Each subtree's angular momentum about its own centre of mass."""
        pose, linear = self._pose, self._pose.summed_over_subtrees(self._momenta[:, 3:])
        arms = pose.xipos - pose.subtree_com
        totals = array([wrench_from(own, arm)[:3] for own, arm in zip(self._momenta, arms, strict=True)])
        for body in range(self._m.nbody - 1, 0, -1):
            parent = self._m.body_parentid[body]
            totals[parent] += totals[body] + cross(pose.subtree_com[body] - pose.subtree_com[parent], linear[body])
        return totals

    @functools.cached_property
    def kinetic_energy(self) -> Scalar:
        """That of the bodies, without armature's."""
        return (self._velocities * self._momenta).sum() / 2

    @functools.cached_property
    def cfrc_ext(self) -> Array:
        """The wrench on each body of contacts, connects, welds, spatial tendons and `xfrc_applied`."""
        now, totals = self._now, self._from_contacts()
        for body, point, wrench in [*now.applied, *now.forces.loads(now.qacc)]:
            if body:
                totals[body] += wrench_from(wrench, point - self.centre[body])
        return totals

    @functools.cached_property
    def cfrc_int(self) -> Array:
        """The wrench on each body from its parent."""
        needed = zeros(self._m.nbody, 6)
        for body in range(1, self._m.nbody):
            velocity, acceleration = self._velocities[body], self._now.accelerations.at(body, self._pose.xipos[body])
            torque = self._times_inertia(body, acceleration[:3]) + cross(velocity[:3], self._momenta[body, :3])
            force = point_acceleration(velocity, acceleration) * self._m.body_mass[body]
            needed[body] = wrench_from(spatial(torque, force), self._arms[body])
        return self._pose.summed_over_subtrees(needed - self.cfrc_ext)

    @functools.cached_property
    def _arms(self) -> Array:
        return self._pose.xipos - self.centre

    @functools.cached_property
    def _velocities(self) -> Array:
        """Each body's motion about its own centre of mass."""
        return array([self._now.velocities.at(body, point) for body, point in enumerate(self._pose.xipos)])

    @functools.cached_property
    def _momenta(self) -> Array:
        """Each body's momentum about its own centre of mass."""
        each = enumerate(zip(self._velocities, self._m.body_mass, strict=True))
        return array([spatial(self._times_inertia(body, own[:3]), own[3:] * mass) for body, (own, mass) in each])

    def _times_inertia(self, body: int, spin: Array) -> Array:
        axes = self._pose.ximat[body]
        return axes @ (spin @ axes * self._m.body_inertia[body])

    def _from_contacts(self) -> Array:
        m = self._m
        geoms = [geom for pair in self._now.pairs for geom in pair.geoms]
        totals = {body: Variable(zeros(6)) for body in np.unique(m.geom_bodyid[geoms]).tolist() if body}
        for contact in self._now.contacts():
            on_second = spatial(contact.force[3:] @ contact.frame, contact.force[:3] @ contact.frame)
            for body, total in totals.items():
                is_first, is_second = (among(geom, geoms_of(m, BODY, body)) & contact.active for geom in contact.geoms)
                with when(is_first | is_second):
                    wrench = wrench_from(on_second, contact.pos - self.centre[body])
                    total.value += where(is_second, wrench, 0.0) - where(is_first, wrench, 0.0)
        return array([totals[body].value if body in totals else zeros(6) for body in range(m.nbody)])
