"""Writes and reads one checkpoint as Orbax's files. It holds only arrays and JSON, so reading it runs no code."""

import dataclasses
import functools
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import ConfigError
from jaxrl.storage import policies
from jaxrl.storage.records import GroupRecord
from jaxrl.upgrades import FORMAT, checked_format
from jaxrl.upgrades import checkpoints as upgrades

MAX_DESCRIPTION_BYTES = 2**28


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A group of members at one step. The arrays of both policies have the member axis first."""

    record: GroupRecord
    last: Policy
    best: Policy
    state: dict[str, np.ndarray] | None = None
    """The training state's arrays by name. It is None if it was not asked for, or the run failed in mid-step."""
    shapes: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    """The shapes of the state's arrays. Reading a checkpoint fills these in, also where it leaves the state out."""


class Damaged(Exception):
    """A checkpoint cannot be read, or is not what was written."""


def write(path: Path, checkpoint: Checkpoint, member_axis: bool) -> None:
    """Writes a checkpoint. `member_axis` is False in a run of one member, whose policy is stored without that axis."""
    from jaxrl.storage import orbax_io  # Orbax is slow to import, and a run without a folder never needs it.

    items: dict[str, Any] = {
        name: jax.tree.map(lambda leaf: leaf if member_axis else leaf[0, ...], policies.arrays_of(policy))
        for name, policy in {"policy": checkpoint.last, "best": checkpoint.best}.items()
    }
    if checkpoint.state is not None:  # The arrays are numbered, because an env's own names may hold any character.
        items["state"] = {str(index): array for index, array in enumerate(checkpoint.state.values())}
    description = {
        "format": FORMAT,
        "step": checkpoint.record.steps,
        **policies.describe(checkpoint.last),
        "member_axis": member_axis,
        "state": [[name, array.shape] for name, array in (checkpoint.state or {}).items()],
        "checksums": {name: _checksum(item) for name, item in items.items()},
        "record": dataclasses.asdict(checkpoint.record),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    orbax_io.save(path, items, description)


def verify(path: Path, written: Checkpoint, with_state: bool) -> None:
    """Reads a new checkpoint back, or raises Damaged. Without `with_state`, only the index of its state is read."""
    from jaxrl.storage import orbax_io

    read(path, with_state)
    if written.state is not None and not with_state:
        try:
            index = orbax_io.index(path, "state")
            shapes = [index[str(number)].shape for number in range(len(written.state))]
        except Exception as error:
            raise Damaged from error
        if shapes != [array.shape for array in written.state.values()]:
            raise Damaged


def read(path: Path, with_state: bool = False) -> Checkpoint:
    """Returns the checkpoint at `path`. Raises Damaged, or ConfigError if a later release wrote it."""
    from jaxrl.storage import orbax_io

    try:
        if (path / "description" / "metadata").stat().st_size > MAX_DESCRIPTION_BYTES:
            raise ConfigError(f"the description in {path} has more than {MAX_DESCRIPTION_BYTES:,} bytes: remove it")
        description = orbax_io.restore(path, "description")
        format_ = checked_format(description["format"])
        description = upgrades.description(description, format_, path.name)

        def checked(name: str) -> Any:
            item = orbax_io.restore(path, upgrades.item_name(name, format_))
            if description["checksums"].get(name) not in (None, _checksum(item)):
                raise Damaged
            return item

        def policy(name: str) -> Policy:
            arrays = jax.tree.map(lambda leaf: leaf if description["member_axis"] else leaf[None], checked(name))
            return upgrades.policy(policies.rebuild(description, arrays), format_)

        last, state = policy("policy"), None
        if with_state and description["state"]:
            arrays = checked("state")
            state = {name: arrays[str(index)] for index, (name, _) in enumerate(description["state"])}
        record = GroupRecord.from_json(description["record"])
        return Checkpoint(record, last, policy("best"), state, dict(description["state"]))
    except (ConfigError, MemoryError, PermissionError):
        raise
    except Exception as error:  # Orbax and TensorStore raise many types, plain Exception among them.
        raise Damaged from error


def _checksum(tree: Any) -> int:
    """Returns the CRC-32 of the arrays, because TensorStore checks only its index."""
    buffers = (np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data for leaf in jax.tree.leaves(tree))
    return functools.reduce(lambda total, data: zlib.crc32(data, total), buffers, 0)
