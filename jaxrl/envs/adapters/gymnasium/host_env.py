"""Gymnasium's envs, stepped on the host from inside the compiled step."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnasium import spaces
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from jaxrl.config.fields import internal
from jaxrl.configurable import Configurable
from jaxrl.envs.adapters.gymnasium import infos
from jaxrl.envs.adapters.gymnasium.host import Host
from jaxrl.envs.base import TimeStep
from jaxrl.envs.batched import Batched, BatchState, Restart

_HANDLE = jax.ShapeDtypeStruct((2,), np.int32)
_FIGURES = jax.ShapeDtypeStruct((5,), np.float32)
_INFOS = jax.ShapeDtypeStruct((2, infos.WIDTH), np.float32)


class HostEnv(Configurable):
    """A Gymnasium env. It has no pure `reset` or `step`, only the batched form."""

    host: Host = internal()

    @property
    def observation_space(self) -> spaces.Space:
        return self.host.observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self.host.action_space


class _HostStep(TimeStep):
    raw_return: Any = None
    info_table: Any = None
    skipped: Any = None


class HostBatch(Batched):
    """Steps and resets a batch of envs on the host. With `spare`, it uses the instances that evaluation keeps."""

    spare: bool = struct.field(pytree_node=False, default=False)

    @property
    def pool_size(self) -> int:
        return int(self.env.host.pool_size)

    def _reset(self, key: jax.Array) -> tuple[Any, Any]:
        seeds = jax.random.bits(key, (self.num_envs,), jnp.uint32)
        return self._on_host(functools.partial(self.env.host.reset, self.spare), (_HANDLE, self._obs()), seeds)

    def _step(self, key: jax.Array, inner: Any, action: jax.Array) -> tuple[Any, TimeStep, Restart]:
        types = (_HANDLE, self._obs(), _FIGURES, self._obs(), _INFOS)
        handles, obs, figures, going, table = self._on_host(self.env.host.step, types, inner, action)
        reward, terminated, truncated, raw_return, skipped = figures.T
        timestep = _HostStep(obs, reward, terminated > 0, truncated > 0, {}, raw_return, table, skipped > 0)
        return handles, timestep, lambda _: (handles, going)  # The host has reset those that ended.

    def _return_after(self, state: BatchState, timestep: Any) -> jax.Array:
        return timestep.raw_return

    def _skipped(self, timestep: Any) -> jax.Array | None:
        return timestep.skipped if self.env.host.pool_size else None

    def _metrics(self, timestep: Any) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        return {infos.TABLE: timestep.info_table}, {infos.TABLE: timestep.info_table}

    def _obs(self) -> Any:
        return self.env.host.layout.map(lambda part: jax.ShapeDtypeStruct(part.shape, np.dtype(part.dtype)))

    def _on_host(self, function: Callable[..., Any], types: Any, *arguments: jax.Array) -> Any:
        """Calls `function` on all the envs at once, also under `vmap`. `types` are those of one env's results."""
        host = self.env.host

        def callback(*arrays: Any) -> Any:
            def stand_in() -> Any:  # Its episodes have ended, so that an evaluation stops.
                return jax.tree.map(lambda one: np.ones((len(arrays[0]), *one.shape), one.dtype), types)

            return host.guarded(lambda: function(*map(np.asarray, arrays)), stand_in)

        def in_place(_: Any, results: Any, *buffers: Any) -> None:
            copies = (np.asarray(buffer).copy() for buffer in buffers)  # An env may keep its action.
            jax.tree.map(np.copyto, jax.tree.map(np.asarray, results), callback(*copies))

        @jax.custom_batching.custom_vmap
        def call(*arrays: jax.Array) -> Any:
            shapes = jax.tree.map(lambda one: jax.ShapeDtypeStruct((len(arrays[0]), *one.shape), one.dtype), types)
            # On a CPU, writing into XLA's buffers takes a tenth of the time that handing arrays over does.
            on_cpu = buffer_callback(in_place, shapes, has_side_effect=True)
            return jax.lax.platform_dependent(
                *arrays, cpu=on_cpu, default=functools.partial(io_callback, callback, shapes)
            )

        @call.def_vmap
        def as_more_envs(size: int, mapped: list[bool], *arrays: jax.Array) -> tuple[Any, Any]:
            whole = [x if has else jnp.broadcast_to(x, (size, *x.shape)) for x, has in zip(arrays, mapped, strict=True)]
            results = call(*(jax.lax.collapse(x, 0, 2) for x in whole))
            results = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), results)
            return results, jax.tree.map(lambda _: True, results)

        return call(*arguments)
