"""Domain randomisation: each episode of each env has its own masses and friction, and gets pushed at its own times."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import setting
from jaxrl.envs.simulated import Simulated
from jaxrl.physics.base import PhysicsState, Variation, VariationRange


class Randomized(Simulated):
    """Adds the settings of domain randomisation to an env. By default nothing varies, and that costs nothing."""

    mass_scale: tuple[float, ...] = setting((1.0, 1.0), "range of a random factor on each body's mass", above=0)
    friction_scale: tuple[float, ...] = setting((1.0, 1.0), "range of a random factor on contacts' friction", above=0)
    push_every: int = setting(0, "mean steps between random pushes; 0 for none", minimum=0)
    push_speed: float = setting(0.5, "the most that a push changes the speed along x and along y, in m/s", minimum=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("mass_scale", "friction_scale"):
            if len(given := getattr(self, name)) not in (1, 2):
                raise ConfigError(f"env.{name} takes a range such as [0.8,1.2], or one factor, not {list(given)}")

    def idle_settings(self) -> dict[str, str]:
        idle = super().idle_settings()
        if self.push_speed and not self.push_every:
            idle["push_speed"] = "without pushes: add env.push_every, the mean steps between them"
        if self.push_every and not self.push_speed:
            idle["push_every"] = "with env.push_speed=0: raise that, or set both to 0"
        if set(self.friction_scale) != {1} and not _has_friction(self.model):
            idle["friction_scale"] = "on this model, which has no contacts with friction: remove it"
        return idle

    @property
    def _variation_range(self) -> VariationRange | None:
        if {*self.mass_scale, *self.friction_scale} == {1}:
            return None
        return VariationRange(self.mass_scale, self.friction_scale)

    def _variation(self, key: jax.Array) -> Variation | None:
        def draw(key: jax.Array, shape: tuple[int, ...], ends: tuple[float, ...]) -> jax.Array:
            return jax.random.uniform(key, shape, jnp.float32, min(ends), max(ends))

        if not self._variation_range:
            return None
        mass_key, friction_key = jax.random.split(key)
        return Variation(
            draw(mass_key, (self.model.nbody,), self.mass_scale), draw(friction_key, (), self.friction_scale)
        )

    def _pushed(self, key: jax.Array, state: PhysicsState) -> PhysicsState:
        if not self.push_every:
            return state
        dofs = level_dofs(self.model)
        draws = jax.random.uniform(key, (1 + len(dofs),), jnp.float32)
        change = jnp.where(draws[0] * self.push_every < 1, self.push_speed * (2 * draws[1:] - 1), 0)
        return state._replace(qvel=state.qvel.at[dofs].add(change))

    def _check_pushes(self) -> None:
        if self.push_every and not len(level_dofs(self.model)):
            raise ConfigError("env.push_every needs a robot that is free or slides along the ground: set it to 0")


def _has_friction(model: mujoco.MjModel) -> bool:
    """Returns whether any contact of the model may have friction."""
    colliding = (model.geom_contype | model.geom_conaffinity) != 0
    may_touch = colliding.sum() > 1 and (model.geom_condim[colliding] > 1).any()
    is_off = model.opt.disableflags & (mujoco.mjtDisableBit.mjDSBL_CONTACT | mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    return bool(not is_off and (may_touch or (model.pair_dim > 1).any() or model.nflex))


def level_dofs(model: mujoco.MjModel) -> np.ndarray:
    """Returns the degrees of freedom that move a robot along the ground. A robot is any tree that is actuated."""
    data, dofs = mujoco.MjData(model), []
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_transmission):
        stage(model, data)
    robots = model.dof_treeid[data.moment_colind[: data.moment_rownnz.sum()]]
    for kind, body, first, axis in zip(model.jnt_type, model.jnt_bodyid, model.jnt_dofadr, data.xaxis, strict=True):
        if model.body_treeid[body] not in robots:
            continue
        is_root = model.body_weldid[model.body_parentid[body]] == 0
        if kind == int(mujoco.mjtJoint.mjJNT_FREE):
            dofs += [first, first + 1]
        elif kind == int(mujoco.mjtJoint.mjJNT_SLIDE) and is_root and abs(axis[2]) < 1e-6:
            dofs.append(first)
    return np.array(dofs, np.int32)
