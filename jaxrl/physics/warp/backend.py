"""The `warp` back end: MuJoCo Warp's kernels, which MJX calls from inside the compiled step."""

import functools
from collections.abc import Callable
from importlib import metadata
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.compiler.redo import replace_marked
from jaxrl.physics import redoing, support
from jaxrl.physics.base import (
    STATE,
    SUBTREE_MOTION,
    Derived,
    Given,
    Physics,
    PhysicsState,
    Stepped,
    blank_derived,
    nominal,
    rest,
    without_gradient,
)
from jaxrl.physics.mjx import model as mjx_model
from jaxrl.physics.mjx import private as mjx_private
from jaxrl.physics.mjx.private import mjx
from jaxrl.physics.mujoco.backend import MujocoPhysics
from jaxrl.physics.simd.doubts import Cause
from jaxrl.physics.warp import buffers, host
from jaxrl.physics.warp import model as warp_model
from jaxrl.physics.warp.buffers import Room

_PLACE_GEOMS = {"body_pos", "body_quat", "geom_pos", "geom_quat"}
_ENVS_THAT_FILL_A_PROCESSOR = 8
"""Warp's last change of kernels comes at 4 envs for each of a GPU's multiprocessors."""

Inputs = tuple[PhysicsState, jax.Array, Given]
"""The state, `ctrl` and the given values, each with an axis of envs."""


class WarpPhysics(Physics):
    """Warp's data is made anew in each call, so nothing of it outlives a reset or misses a checkpoint.

    A call takes an env's step again if Warp could not: with larger buffers, and if that does not help in C MuJoCo.
    """

    name = "warp"

    def __init__(
        self,
        model: mujoco.MjModel,
        substeps: int,
        reads: tuple[str, ...] = (),
        given: tuple[str, ...] = (),
        device: Any = None,
    ) -> None:
        """Its steps run only on devices of the same kind as `device`, which is JAX's first by default."""
        super().__init__(model, substeps, reads, given)
        self._warp = warp_model.WarpModel(model, reads, self.varied, device or jax.local_devices()[0])
        self.buffers = buffers.Buffers(model)
        # Under `jit`, training and evaluation share their traces.
        self._jitted = jax.jit(self._batch, static_argnums=(0, 1))

    @property
    def identity(self) -> str:
        return f"{self.name} {metadata.version('warp-lang')} {self.buffers.first} {self._warp.deterministic}"

    @property
    def batches_to_check(self) -> tuple[int, ...]:
        """Numbers of envs for which Warp picks different kernels on a GPU: a few, a few hundred, and a full device."""
        device = self._warp.device
        return (16, 256, max(1024, _ENVS_THAT_FILL_A_PROCESSOR * device.sm_count)) if device.is_cuda else ()

    def scratch_bytes(self, envs: int) -> int:
        """Estimates the memory that a call with this many envs takes outside JAX's own."""
        return self.buffers.scratch_bytes(envs, self._warp.device)

    def _run(
        self, substeps: int, reads: tuple[str, ...], state: PhysicsState, ctrl: jax.Array, given: Given
    ) -> Stepped:
        step = without_gradient(self.name, _in_one_batch(functools.partial(self._jitted, substeps, reads)))
        return jax.tree.map(lambda leaf: leaf[0], step(*jax.tree.map(lambda leaf: leaf[None], (state, ctrl, given))))

    def _batch(
        self, substeps: int, reads: tuple[str, ...], state: PhysicsState, ctrl: jax.Array, given: Given
    ) -> Stepped:
        """Steps all envs. In the usual case that is one attempt, and nothing reaches the host."""
        sound = _all_finite((state, ctrl, given), len(ctrl))
        # An env that is not finite would touch everything, and take the others' room.
        inputs = self._idle_unless(sound, (state, ctrl, given))
        attempt = functools.partial(self._attempt, substeps, reads)
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            stepped, flags = attempt(self.buffers.first, inputs)
            flags = jnp.where(sound, flags, 0)

            def redo(stepped: Stepped) -> Stepped:
                stepped, left = self._with_more_room(attempt, inputs, stepped, flags)
                finish = functools.partial(self._finish_on_host, substeps, reads)
                return host.call(finish, stepped, inputs, stepped, flags, left)

            stepped = jax.lax.cond(flags.any(), redo, lambda stepped: stepped, stepped)
        return _where(sound, stepped, jax.tree.map(lambda _: np.nan, stepped))

    def _attempt(self, substeps: int, reads: tuple[str, ...], room: Room, inputs: Inputs) -> tuple[Stepped, jax.Array]:
        """Returns Warp's results, and for each env the flags that say why its result is void, or 0."""
        count = len(inputs[1])
        blank = self._warp.blank_data(count * room.contacts, room.rows)
        stepped, overflow = jax.vmap(functools.partial(self._one, substeps, reads, blank))(*inputs)
        imprecise = ~_all_finite(stepped, count) | self._is_slippery(inputs[2])
        return stepped, (overflow & buffers.OUT_OF_ROOM) | jnp.where(imprecise, buffers.IMPRECISE, 0)

    def _with_more_room(
        self, attempt: Callable[..., Any], inputs: Inputs, stepped: Stepped, flags: jax.Array
    ) -> tuple[Stepped, jax.Array]:
        """Steps again the envs whose buffers overflowed. They go a few at a time, so that it takes no more memory."""
        count = len(flags)

        def some(carried: Any) -> Any:
            waiting, *results = carried
            picks = jnp.flatnonzero(waiting, size=-(-count // buffers.GROWTH), fill_value=count)
            picked = jax.tree.map(lambda leaf: leaf.at[picks].get(mode="clip"), inputs)
            new = (False, *attempt(self.buffers.grown, self._idle_unless(picks < count, picked)))
            return jax.tree.map(lambda leaf, part: leaf.at[picks].set(part, mode="drop"), (waiting, *results), new)

        waiting = (flags & buffers.GROWABLE) != 0
        return jax.lax.while_loop(lambda carried: carried[0].any(), some, (waiting, stepped, flags))[1:]

    def _finish_on_host(
        self, substeps: int, reads: tuple[str, ...], inputs: Any, stepped: Any, first: np.ndarray, left: np.ndarray
    ) -> Any:
        """Counts the envs that were redone, and has C MuJoCo step those that still have a flag `left`."""
        cramped = np.count_nonzero(left & buffers.OUT_OF_ROOM)
        if redoing.count({Cause.ROOM: cramped, Cause.CONDITIONING: np.count_nonzero(left) - cramped}):
            self.buffers.count(first, left)

        def in_c(_: np.ndarray, state: PhysicsState, ctrl: np.ndarray, given: Any) -> Any:
            return self._in_c.on_host(substeps, reads, state, ctrl, given, count_varies=True)

        replace_marked(in_c, left, inputs, stepped)
        return stepped

    @functools.cached_property
    def _in_c(self) -> MujocoPhysics:
        return MujocoPhysics(self.model, self.substeps, self.reads, self.given)

    def _idle_unless(self, chosen: jax.Array, inputs: Inputs) -> Inputs:
        return _where(chosen, inputs, (rest(self.model), 0, {name: nominal(self.model, name) for name in self.given}))

    def _is_slippery(self, given: Given) -> jax.Array | bool:
        """Returns which envs were given a friction so low that a model which had it would be `inexact`."""
        if not given.keys() & {"geom_friction", "pair_friction"}:
            return False
        lowest = jax.vmap(functools.partial(mjx_model.lowest_friction, self.model))(given)
        return lowest < support.LEAST_FRICTION

    def _one(
        self, substeps: int, reads: tuple[str, ...], blank: Any, state: PhysicsState, ctrl: jax.Array, given: Given
    ) -> tuple[Stepped, jax.Array]:
        model = self._warp.with_fields({name: given[name] for name in self.varied})
        data = mjx_model.with_state(blank, state, ctrl, given)
        if _PLACE_GEOMS.intersection(given):
            data = mjx_private.with_geom_poses(self.model, model, mjx.kinematics(model, data))
        if substeps:
            data = jax.lax.fori_loop(0, substeps, lambda _, data: mjx.step(model, data), data)
            state = PhysicsState(*(getattr(data, name) for name in STATE))
        else:
            data = mjx.forward(model, data)
        return (state, self._read(model, data, reads)), mjx_private.field(data, "overflow")

    def _read(self, model: Any, data: Any, reads: tuple[str, ...]) -> Derived:
        moving = _subtree_motion(self.model, model, data) if SUBTREE_MOTION & set(reads) else {}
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
