"""All that acts on the joints beside the bodies' own inertia, gravity and contacts, gathered for the solver."""

import itertools

import mujoco

from jaxrl.compiler.lanes import Array, Scalar, array, is_zero, where, zeros
from jaxrl.physics.base import UnsupportedModel
from jaxrl.physics.simd import motion
from jaxrl.physics.simd.forces import fluid, limits, passive, tendons, transmission
from jaxrl.physics.simd.forces.actuation import Actuation
from jaxrl.physics.simd.forces.coordinates import Load, joint_forces
from jaxrl.physics.simd.forces.equalities import Equalities
from jaxrl.physics.simd.kinematics import Entries, Pose, Sparse, ancestors
from jaxrl.physics.simd.motion import Motions
from jaxrl.physics.simd.parameters import Data, Parameters


class Forces:
    """The forces and scalar constraints in one state."""

    qfrc: Array
    """Passive, actuated and applied forces [nv], less what the tendons' armature takes when qacc is zero."""
    inertia: Entries
    """What armature adds to the mass matrix."""
    damping: Entries
    """The D of M + hD: how fast the forces that the integrator treats implicitly fall as velocities grow."""

    def __init__(self, m: Parameters, data: Data, pose: Pose, velocities: Motions) -> None:
        self.m, self._pose = m, pose
        drifts = motion.accelerations(velocities, data.qvel, zeros(m.nv), zeros(3))
        self.tendons = [tendons.tendon(pose, data, index) for index in range(m.ntendon)]
        self.ten_length = array([tendon.coordinate.length for tendon in self.tendons])
        self.ten_velocity = array([tendon.coordinate.times(data.qvel) for tendon in self.tendons])

        gravcomp, is_actuated = passive.gravity_compensation(pose), m.jnt_actgravcomp[m.dof_jntid]
        self.actuation = Actuation(pose, data, self.tendons, where(is_actuated, gravcomp, 0.0))
        self.act_dot = self.actuation.act_dot

        on_joints, self._joint_damping = passive.on_joints(m, data)
        self._drags = [] if passive.is_off(m) else list(fluid.drags(velocities))
        on_bodies = joint_forces(pose, [drag.load for drag in self._drags])
        self.qfrc_passive = on_joints + where(is_actuated, 0.0, gravcomp) + on_bodies
        self._tendon_force, self._tendon_damping = zeros(2, m.ntendon)
        for index, tendon in enumerate(self.tendons):
            force, damping = passive.on_tendon(m, index, self.ten_length[index], self.ten_velocity[index])
            self._tendon_force[index], self._tendon_damping[index] = force, damping
            tendon.coordinate.push(self.qfrc_passive, force)

        self.armature_bias, self._armature = zeros(m.nv), self._tendon_armature(velocities, drifts)
        for index, (armature, drift) in self._armature.items():
            self.tendons[index].coordinate.push(self.armature_bias, armature * drift)
        self.qfrc = self.qfrc_passive + self.actuation.qfrc + data.qfrc_applied - self.armature_bias
        self.inertia, self.damping = self._inertia(), self._damping()

        self._equalities = Equalities(pose, data, self.tendons, velocities, drifts)
        self._tendon_friction = limits.tendon_friction(m, data, self.tendons)
        self.joint_limits, self.tendon_limits = limits.of_joints(m, data), limits.of_tendons(m, data, self.tendons)
        ends = [limit.row for limit in itertools.chain(*self.joint_limits.values(), *self.tendon_limits.values())]
        self.rows = [*self._equalities.rows, *limits.joint_friction(m, data), *self._tendon_friction.values(), *ends]
        """All constraints but contacts."""

    def loads(self, qacc: Array) -> list[Load]:
        """Returns what connects, welds and spatial tendons do to the bodies, which MuJoCo counts as external."""
        m, along = self.m, array(self._tendon_force)
        for index in range(m.ntendon):
            for actuator in transmission.on_tendon(m, index):
                along[index] += m.actuator_gear[actuator, 0] * self.actuation.force[actuator]
            along[index] += sum(limit.direction * limit.row.force(qacc) for limit in self.tendon_limits.get(index, []))
        for index, (armature, drift) in self._armature.items():
            along[index] -= armature * (self.tendons[index].coordinate.times(qacc) + drift)
        for index, row in self._tendon_friction.items():
            along[index] += row.force(qacc)
        for index, factor, row in self._equalities.on_tendons:
            along[index] += factor * row.force(qacc)
        found = [load for attachment in self._equalities.attachments for load in attachment.loads(qacc)]
        for tendon, force in zip(self.tendons, along, strict=True):
            found += [load for span in tendon.spans for load in span.loads(force)]
        return found

    def _tendon_armature(self, velocities: Motions, drifts: Motions) -> dict[int, tuple[Scalar, Scalar]]:
        """Returns the armature and the drift of each tendon that has armature."""
        m, found = self.m, {}
        for index, tendon in enumerate(self.tendons):
            geared = transmission.reflected(m, "actuator_armature", transmission.on_tendon(m, index))
            if not is_zero(m.tendon_armature[index] + geared):
                found[index] = m.tendon_armature[index] + geared, tendon.drift(velocities, drifts)
        return found

    def _inertia(self) -> Entries:
        m = self.m
        geared = [transmission.reflected(m, "actuator_armature", transmission.on_joint(m, j)) for j in m.dof_jntid]
        matrix = _diagonal(m.dof_armature + array(geared))
        for index, (armature, _) in self._armature.items():
            self._add_square(matrix, armature, self.tendons[index].coordinate.jacobian)
        return matrix

    def _damping(self) -> Entries:
        m, integrator = self.m, self.m.opt.integrator
        if integrator == mujoco.mjtIntegrator.mjINT_EULER and not m.disabled("EULERDAMP"):
            return _diagonal(self._joint_damping)
        if integrator != mujoco.mjtIntegrator.mjINT_IMPLICITFAST:
            return {}
        matrix = _diagonal(self._joint_damping)
        coordinates = [*(tendon.coordinate for tendon in self.tendons), *self.actuation.transmissions]
        for (_, jacobian), damping in zip(coordinates, [*self._tendon_damping, *self.actuation.damping], strict=True):
            # MuJoCo leaves a force explicit if it acts on several branches of the tree.
            if jacobian and jacobian.keys() <= set(ancestors(m.source, max(jacobian))):
                self._add_square(matrix, damping, jacobian)
        for drag in self._drags:
            if drag.damping is None:
                raise UnsupportedModel("the ellipsoid fluid model (geom_fluid) under implicitfast")
            columns = self._pose.jacobian(drag.frame.body, drag.frame.pos)
            local = {dof: (column.reshape(2, 3) @ drag.frame.mat).ravel() for dof, column in columns.items()}
            for part, damping in enumerate(drag.damping):
                self._add_square(matrix, damping, {dof: column[part] for dof, column in local.items()})
        return matrix

    def _add_square(self, matrix: Entries, factor: Scalar, row: Sparse) -> None:
        """Adds factor × rowᵀ row, but only where the mass matrix has entries, as MuJoCo does."""
        for i, entry in row.items():
            for j in ancestors(self.m.source, i):
                term = factor * entry * row.get(j, 0.0)
                if not is_zero(term):
                    matrix[i, j] = matrix.get((i, j), 0.0) + term


def _diagonal(entries: Array) -> Entries:
    return {(dof, dof): entry for dof, entry in enumerate(entries) if not is_zero(entry)}
