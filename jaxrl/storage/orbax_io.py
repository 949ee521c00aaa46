"""Makes every call to Orbax. It is set up for this process alone, and for NumPy arrays, which any machine can open."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxrl.storage import aliases
from jaxrl.upgrades.checkpoints import with_index


def save(path: Path, trees: dict[str, Any], description: dict[str, Any]) -> None:
    items = {name: ocp.args.PyTreeSave(tree) for name, tree in trees.items()}
    contents = ocp.args.Composite(**items, description=ocp.args.JsonSave(description))
    with aliases.plain(path.parent) as home:
        _checkpointer().save(home / path.name, args=contents)


def restore(path: Path, name: str) -> Any:
    wanted = ocp.args.JsonRestore() if name == "description" else ocp.args.PyTreeRestore()
    with with_index(path, name) as indexed, aliases.plain(indexed.parent) as home:
        return _checkpointer().restore(home / path.name, args=ocp.args.Composite(**{name: wanted}))[name]


def index(path: Path, name: str) -> Any:
    """Returns the shapes and types of an item's arrays, without reading the arrays."""
    with aliases.plain(path.parent) as home:
        return _checkpointer().metadata(home / path.name).item_metadata[name]


class _NumpyHandler(ocp.type_handlers.NumpyHandler):
    """Lets the work on every array end before it raises the error of one.

    Orbax's own handler raises at once and closes its event loop. Each array that is still under way then prints
    "Event loop is closed", with a traceback, at some later moment.
    """

    async def metadata(self, infos: Sequence[Any]) -> list[Any]:
        return await _for_each_array(super().metadata, infos)

    async def deserialize(self, infos: Sequence[Any], args: Sequence[Any]) -> list[Any]:
        return await _for_each_array(super().deserialize, infos, args)

    async def _background_serialize(self, *columns: Sequence[Any]) -> None:
        await _for_each_array(super()._background_serialize, *columns)


async def _for_each_array(method: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
    calls = (method(*([item] for item in row)) for row in zip(*columns, strict=True))
    results: list[Any] = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return [result[0] for result in results if result]


def _checkpointer() -> Any:
    process = jax.process_index()
    alone = {"multiprocessing_options": ocp.options.MultiprocessingOptions(process, {process})}
    arrays = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, _NumpyHandler(deepcopy_host_arrays=False)), (jax.Array, ocp.type_handlers.ArrayHandler())
    )
    handlers = ocp.handlers.DefaultCheckpointHandlerRegistry()
    for name in ("policy", "best", "state"):
        # Weights and observations hardly compress, and trying takes a core from the training.
        handler = ocp.PyTreeCheckpointHandler(use_compression=False, type_handler_registry=arrays, **alone)
        handlers.add(name, ocp.args.PyTreeSave, handler)
        handlers.add(name, ocp.args.PyTreeRestore, handler)
    handler = ocp.JsonCheckpointHandler(**alone)
    handlers.add("description", ocp.args.JsonSave, handler)
    handlers.add("description", ocp.args.JsonRestore, handler)
    options = ocp.CompositeOptions(**alone)
    composite = ocp.CompositeCheckpointHandler(handler_registry=handlers, composite_options=options)
    return ocp.Checkpointer(composite, **alone)
