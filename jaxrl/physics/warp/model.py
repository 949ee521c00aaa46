"""Loads a model into MuJoCo Warp, and makes its data. With `mjx.private`, it holds what we use of MJX's insides."""

import atexit
import functools
import os
import shutil
import tempfile
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import warp

from jaxrl.compiler import cache
from jaxrl.physics import variables
from jaxrl.physics.base import BODY_FORCES, Given, UnsupportedModel, declining
from jaxrl.physics.mjx import model as mjx_model
from jaxrl.physics.mjx.private import mjx

_UNKNOWN_TO_WARP = int(mujoco.mjtDisableBit.mjDSBL_AUTORESET) | int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
"""Warp refuses these flags, although it has neither part to turn off."""
_ALL_DETERMINISM = 0b111
"""Warp's `DeterminismType.ALL`: the order of contacts, of constraint rows and of sums."""
_WIDE_MASKS = ("sensor_plain_types", "sensor_maybe_plain_types")
"""These have a bit for each type of sensor. As Python's integers, JAX would refuse those past the 31st."""
_declining = functools.partial(declining, "MuJoCo Warp", NotImplementedError, ValueError)


class WarpModel:
    def __init__(self, model: mujoco.MjModel, reads: tuple[str, ...], varied: tuple[str, ...], device: Any) -> None:
        """Raises UnsupportedModel with Warp's own reason, or for a field that cannot differ between its envs."""
        _start_warp()
        self._source = mjx_model.prepared_for_warp(model, reads, varied)
        self._source.opt.disableflags &= ~_UNKNOWN_TO_WARP
        if "sensordata" not in reads:
            self._source.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
        self._device = device  # MJX chooses by its kind how Warp launches its kernels.
        self.deterministic = variables.is_on(variables.WARP_DETERMINISTIC)
        with _declining(), jax.enable_x64(False):
            loaded = mjx.put_model(self._source, self._device, impl="warp")
        options = {
            "warn_overflow": 0,  # We redo such a step. Warp would print a line for each env.
            "run_rne_postconstraint": bool(BODY_FORCES.intersection(reads)),
            "deterministic": _ALL_DETERMINISM if self.deterministic else 0,
        }
        changes: dict[str, Any] = {f"opt._impl.{name}": value for name, value in options.items()}
        changes |= {f"_impl.{name}": np.int64(getattr(loaded._impl, name)) for name in _WIDE_MASKS}
        self._model = jax.device_get(loaded.tree_replace(changes))
        self._paths = {name: _path(loaded, name) for name in varied}

    @property
    def device(self) -> Any:
        """Warp's own description of the device."""
        return warp.device_from_jax(self._device)

    def with_fields(self, own: Given) -> Any:
        """Returns MJX's model with one env's own fields, and the caches that follow from them."""
        fields = {self._paths[name]: value for name, value in own.items()}
        if "body_mass" in own:
            fields["body_subtreemass"] = jnp.where(mjx_model.subtrees(self._source), own["body_mass"], 0).sum(axis=1)
        if "opt.impratio" in own:
            fields[self._paths["opt.impratio"]] = own["opt.impratio"] ** -0.5
        if "geom_size" in own:  # The sum of a primitive's sizes bounds it. Planes and assets keep their bounds.
            kinds = self._source.geom_type
            scalable = (kinds >= int(mujoco.mjtGeom.mjGEOM_SPHERE)) & (kinds <= int(mujoco.mjtGeom.mjGEOM_BOX))
            reach, boxes = own["geom_size"].sum(axis=1), jnp.asarray(self._model.geom_aabb)
            fields["geom_rbound"] = jnp.where(scalable, reach, self._model.geom_rbound)
            fields["geom_aabb"] = boxes.at[:, 1].set(jnp.where(scalable[:, None], reach[:, None], boxes[:, 1]))
        return jax.tree.map(jnp.asarray, self._model).tree_replace(fields)

    def blank_data(self, contacts: int, rows: int) -> Any:
        """Returns the data of one env, with room for the `contacts` of all envs together and for its own `rows`."""
        with _declining(), jax.core.eval_context():
            data = mjx.make_data(self._source, self._device, impl="warp", naconmax=contacts, njmax=rows)
        return jax.tree.map(_compact, jax.device_get(data))


def _start_warp() -> None:
    """Keeps Warp's kernels with ours, and its greetings off the terminal. Once Warp has started, this does nothing."""
    warp.config.log_level = max(warp.config.log_level, warp.LOG_WARNING)
    if warp.config.kernel_cache_dir is None and "WARP_CACHE_PATH" not in os.environ:
        warp.config.kernel_cache_dir = str(cache.root() / "warp") if cache.is_writable() else _folder_until_exit()


def _folder_until_exit() -> str:
    folder = tempfile.mkdtemp(prefix="jaxrl-warp-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _path(model: Any, name: str) -> str:
    """Returns where MJX keeps a field of the model that each env may have its own values of."""
    prefix, _, field = name.replace("impratio", "impratio_invsqrt").rpartition(".")
    owner, path = (model.opt, "opt.") if prefix else (model, "")
    if field not in vars(owner):
        owner, path = owner._impl, f"{path}_impl."
    if not isinstance(vars(owner).get(field), jax.Array):
        raise UnsupportedModel(f"a {name} that differs between envs")
    return path + field


def _compact(values: np.ndarray) -> jax.Array:
    """Most of Warp's buffers start with one value throughout. As constants, they would swell the compiled program."""
    if values.size and (values == values.flat[0]).all():
        return jnp.full(values.shape, values.flat[0], values.dtype)
    return jnp.asarray(values)
