"""Lays a group of members, or one member's envs, over devices."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

from jaxrl.algorithms.parts import roles, shards
from jaxrl.envs.batched import Batched

_MEMBERS = "jaxrl_members"
EVERYWHERE = PartitionSpec()


@dataclasses.dataclass(frozen=True)
class Spread:
    """Says how a training state is spread over devices.

    With `stacked`, every array has a member axis, and the devices split that. Otherwise they split one member's envs.
    """

    devices: tuple[Any, ...]
    stacked: bool = False

    @property
    def device(self) -> Any:
        """Returns the first of the devices that belongs to this process."""
        return next(device for device in self.devices if device.process_index == jax.process_index())

    @property
    def each_member(self) -> PartitionSpec:
        """Returns the partition of an array that belongs to a member as a whole, and not to its envs."""
        return PartitionSpec(_MEMBERS) if self.stacked else EVERYWHERE

    @property
    def env_shards(self) -> int:
        return 1 if self.stacked else len(self.devices)

    def specs(self, tree: Any) -> Any:
        """Returns the partition of each leaf of a training state, or of a part of one."""
        specs = [
            self.each_member if self.stacked or axis is None else PartitionSpec(*[None] * axis, shards.AXIS)
            for axis in roles.marks(tree, "env_axis")
        ]
        return jax.tree.unflatten(jax.tree.structure(tree), specs)

    def sharding(self, spec: PartitionSpec) -> jax.sharding.Sharding:
        return make_single_device_sharding(self.device) if len(self.devices) == 1 else NamedSharding(self._mesh, spec)

    def run(self, function: Callable[..., Any], in_specs: Any, out_specs: Any, *arguments: Any) -> Any:
        """Calls `function` on each device's part of the arguments. It sees that device's own number of envs."""
        if len(self.devices) == 1:
            return function(*arguments)

        def local(*parts: Any) -> Any:
            results = function(*_resized(parts, lambda count: count // self.env_shards))
            return _resized(results, lambda count: count * self.env_shards)

        # With `check_vma`, a loop over a kernel's or a callback's results is refused, and gradients come out summed.
        sharded = jax.shard_map(local, mesh=self._mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)
        # XLA never splits an empty array, but some versions of JAX would say that it has.
        whole = functools.partial(jax.lax.with_sharding_constraint, shardings=self.sharding(EVERYWHERE))
        return jax.tree.map(lambda leaf: leaf if leaf.size else whole(leaf), sharded(*arguments))

    @functools.cached_property
    def _mesh(self) -> Mesh:
        return Mesh(self.devices, (_MEMBERS if self.stacked else shards.AXIS,))


def _resized(tree: Any, resize: Callable[[int], int]) -> Any:
    def change(node: Any) -> Any:
        return node.replace(num_envs=resize(node.num_envs)) if isinstance(node, Batched) else node

    return jax.tree.map(change, tree, is_leaf=lambda node: isinstance(node, Batched))
