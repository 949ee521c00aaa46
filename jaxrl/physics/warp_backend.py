"""The `warp` back end: MuJoCo Warp's kernels, which MJX calls from inside the compiled step."""

import functools
from collections.abc import Callable
from importlib import metadata
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import mjx_model, mjx_private, warp_buffers, warp_model
from jaxrl.physics.base import (
    INPUTS,
    STATE,
    Derived,
    Given,
    Physics,
    PhysicsState,
    Stepped,
    blank_derived,
    rest,
    without_gradient,
)
from jaxrl.physics.mjx_private import mjx

_PLACE_GEOMS = {"body_pos", "body_quat", "geom_pos", "geom_quat"}


class WarpPhysics(Physics):
    """Warp's data is made anew in each call, so nothing of it outlives a reset or misses a checkpoint."""

    name = "warp"

    def __init__(
        self, model: mujoco.MjModel, substeps: int, reads: tuple[str, ...] = (), given: tuple[str, ...] = ()
    ) -> None:
        super().__init__(model, substeps, reads, given)
        self._warp = warp_model.WarpModel(model, reads, tuple(name for name in given if name not in INPUTS))
        self.buffers = warp_buffers.Buffers(model)
        # Under `jit`, training and evaluation share their traces.
        self._jitted = jax.jit(self._batch, static_argnums=(0, 1))

    @property
    def identity(self) -> str:
        return f"{self.name} {metadata.version('warp-lang')} {self.buffers.contacts} {self.buffers.rows}"

    def _run(
        self, substeps: int, reads: tuple[str, ...], state: PhysicsState, ctrl: jax.Array, given: Given
    ) -> Stepped:
        step = without_gradient(self.name, _in_one_batch(functools.partial(self._jitted, substeps, reads)))
        return jax.tree.map(lambda leaf: leaf[0], step(*jax.tree.map(lambda leaf: leaf[None], (state, ctrl, given))))

    def _batch(
        self, substeps: int, reads: tuple[str, ...], state: PhysicsState, ctrl: jax.Array, given: Given
    ) -> Stepped:
        """Steps all envs. They share one buffer of contacts, so its size follows from how many they are."""
        count = len(ctrl)
        sound = _all_finite((state, ctrl, given), count)
        # An env that is not finite would touch everything, and take the others' room.
        state = _where(sound, state, rest(self.model))
        ctrl, given = _where(sound, (ctrl, given), (0, self._warp.nominal(given)))
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            blank = self._warp.blank_data(count * self.buffers.contacts, self.buffers.rows)
            stepped, overflow = jax.vmap(functools.partial(self._one, substeps, reads, blank))(state, ctrl, given)
        sound &= ~self.buffers.report(overflow)
        return _where(sound, stepped, jax.tree.map(lambda _: np.nan, stepped))

    def _one(
        self, substeps: int, reads: tuple[str, ...], blank: Any, state: PhysicsState, ctrl: jax.Array, given: Given
    ) -> tuple[Stepped, jax.Array]:
        model = self._warp.with_fields({name: value for name, value in given.items() if name not in INPUTS})
        inputs = {name: value != 0 if name == "eq_active" else value for name, value in given.items() if name in INPUTS}
        data = blank.replace(ctrl=ctrl, **inputs, **{name: getattr(state, name) for name in STATE})
        if _PLACE_GEOMS.intersection(given):
            data = mjx_private.with_geom_poses(self.model, model, mjx.kinematics(model, data))
        if substeps:
            data = jax.lax.fori_loop(0, substeps, lambda _, data: mjx.step(model, data), data)
            state = PhysicsState(*(getattr(data, name) for name in STATE))
        else:
            data = mjx.forward(model, data)
        return (state, self._read(model, data, reads)), mjx_private.field(data, "overflow")

    def _read(self, model: Any, data: Any, reads: tuple[str, ...]) -> Derived:
        moving = _subtree_motion(self.model, model, data) if {"subtree_linvel", "subtree_angmom"} & set(reads) else {}
        return {
            name: moving[name] if name in moving else mjx_private.field(data, name).reshape(zeros.shape)
            for name, zeros in blank_derived(self.model, reads).items()
        }


def _in_one_batch(step: Callable[..., Any]) -> Callable[..., Any]:
    """Takes a function of arrays with an axis of envs, and makes each `vmap` around it lengthen that axis."""
    mapped = jax.custom_batching.custom_vmap(step)

    @mapped.def_vmap
    def merged(size: int, is_batched: Any, *arguments: Any) -> Any:
        def flat(leaf: jax.Array, batched: bool) -> jax.Array:
            whole = leaf if batched else jnp.broadcast_to(leaf, (size, *leaf.shape))
            return whole.reshape(size * whole.shape[1], *whole.shape[2:])

        results = mapped(*jax.tree.map(flat, list(arguments), list(is_batched)))
        split = jax.tree.map(lambda leaf: leaf.reshape(size, len(leaf) // size, *leaf.shape[1:]), results)
        return split, jax.tree.map(lambda _: True, split)

    return mapped


def _subtree_motion(source: mujoco.MjModel, model: Any, data: Any) -> Derived:
    """Returns `subtree_linvel` and `subtree_angmom`, which Warp computes only for a sensor that needs them."""
    within, spin = mjx_model.subtrees(source)[..., None], data.cvel[:, :3]
    velocity = data.cvel[:, 3:] + jnp.cross(spin, data.xipos - data.subtree_com[source.body_rootid])
    axes = data.ximat.reshape(-1, 3, 3)
    own_spin = (axes * (model.body_inertia * (axes * spin[:, :, None]).sum(axis=1))[:, None]).sum(axis=2)
    mass = jnp.where(within, model.body_mass[:, None], 0)
    linear = (mass * velocity).sum(axis=1) / jnp.maximum(mass.sum(axis=1), mujoco.mjMINVAL)
    orbit = mass * jnp.cross(data.xipos - data.subtree_com[:, None], velocity - linear[:, None])
    return {"subtree_linvel": linear, "subtree_angmom": (orbit + jnp.where(within, own_spin, 0)).sum(axis=1)}


def _all_finite(tree: Any, count: int) -> jax.Array:
    rows = [leaf.reshape(count, leaf.size // count) for leaf in jax.tree.leaves(tree)]
    return jnp.isfinite(jnp.hstack(rows)).all(axis=1)


def _where(chosen: jax.Array, tree: Any, otherwise: Any) -> Any:
    return jax.tree.map(
        lambda leaf, other: jnp.where(jnp.expand_dims(chosen, range(1, leaf.ndim)), leaf, other), tree, otherwise
    )
