"""How everything moves: the spatial velocity and acceleration of each link."""

import dataclasses

from jaxrl.compiler.lanes import Array, zeros
from jaxrl.physics.simd.algebra import cross, motion_at, plus_cross, spatial
from jaxrl.physics.simd.kinematics import BALL, FREE, WORLD, Pose


@dataclasses.dataclass
class Motions:
    """A spatial velocity or acceleration for each link, about its origin."""

    pose: Pose
    of_links: dict[int, Array]

    def at(self, body: int, point: Array) -> Array:
        """Returns a body's motion [6] about a point."""
        link = self.pose.links[body]
        return motion_at(self.of_links[link], point - self.pose.origin(link))

    def inherited(self, dof: int) -> Array:
        """Returns the motion of a link's parent about the link's own origin."""
        return motion_at(self.of_links[self.pose.dofs[dof].parent], self.pose.dofs[dof].offset)


def from_joints(pose: Pose, rates: Array) -> Motions:
    """Returns each link's Jacobian times `rates` [nv]. For `qvel`, these are the velocities."""
    motions = Motions(pose, {WORLD: zeros(6)})
    for number, dof in enumerate(pose.dofs):
        motions.of_links[number] = motions.inherited(number) + dof.axis * rates[number]
    return motions


def accelerations(velocities: Motions, qvel: Array, qacc: Array, gravity: Array) -> Motions:
    """Returns the spatial accelerations, with the world's at −`gravity`, as an accelerometer has it.

    A point that is fixed to a body accelerates by the linear part about that point, plus spin × velocity.
    """
    pose, m = velocities.pose, velocities.pose.m
    motions = Motions(pose, {WORLD: spatial(zeros(3), -gravity)})
    for number, dof in enumerate(pose.dofs):
        joint, rate = m.dof_jntid[number], dof.axis * qvel[number]
        # The three axes of a ball all turn with the body, so their effects on each other cancel.
        first_turn = m.jnt_dofadr[joint] + (3 if m.jnt_type[joint] == FREE else 0)
        carried = velocities.inherited(min(first_turn, number) if m.jnt_type[joint] in (FREE, BALL) else number)
        start = motions.inherited(number) + dof.axis * qacc[number]
        linear = plus_cross(plus_cross(start[3:], carried[:3], rate[3:]), carried[3:], rate[:3])
        motions.of_links[number] = spatial(plus_cross(start[:3], carried[:3], rate[:3]), linear)
    return motions


def point_acceleration(velocity: Array, acceleration: Array) -> Array:
    """Returns how fast a body's point accelerates, from the body's two spatial motions about that point."""
    return acceleration[3:] + cross(velocity[:3], velocity[3:])
