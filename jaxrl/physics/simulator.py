"""The public face of the physics, for people who write their own env or planner."""

import contextlib
import contextvars
import copy
import os
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.settings import PHYSICS
from jaxrl.physics import backends, models
from jaxrl.physics.base import (
    INPUTS,
    READABLE,
    STATE,
    Given,
    PhysicsState,
    UnsupportedModel,
    engine_state,
    has_engine_state,
    nominal,
)
from jaxrl.physics.data import TIME_REST, Data, Field, attribute, one_env
from jaxrl.physics.models import c_model

_STEPPED: contextvars.ContextVar[list["Simulator"] | None] = contextvars.ContextVar("stepped", default=None)


@contextlib.contextmanager
def watched() -> Iterator[list["Simulator"]]:
    """Lists the simulators whose `step` is called inside the block."""
    found: list[Simulator] = []
    token = _STEPPED.set(found)
    try:
        yield found
    finally:
        _STEPPED.reset(token)


class Simulator:
    """Steps one env of a MuJoCo model, as a pure function of its `Data`. `jax.vmap` batches it, to any depth.

    Args:
        model: An MjModel, an MjSpec, or the path of an MJCF, URDF or MJB file. Later edits to it have no effect.
        substeps: The physics steps in one `step`.
        reads: The derived fields of MjData to compute, such as "sensordata" or "xpos".
        physics: "simd", "warp", "mjx", "mujoco", or "auto" for the fastest that agrees with C MuJoCo on this model.
        varies: The fields of the model that each env has its own values of, such as "body_mass" or "opt.gravity". The
            data carries them, as `body_mass` and `opt_gravity`.

    Attributes:
        backend: The name of the back end that runs the model.
        model: A copy of the compiled model, to look up names and sizes in.
    """

    def __init__(
        self,
        model: mujoco.MjModel | mujoco.MjSpec | str | os.PathLike[str],
        substeps: int = 1,
        reads: Iterable[str] = (),
        physics: str = "auto",
        varies: Iterable[str] = (),
    ) -> None:
        if isinstance(substeps, bool) or not isinstance(substeps, int | np.integer) or substeps < 1:
            raise ConfigError(f"substeps takes a whole number of at least 1, not {substeps!r}")
        if not isinstance(physics, str) or physics not in ("auto", *PHYSICS):
            raise unknown("physics", str(physics), ("auto", *PHYSICS))
        self.substeps: int = int(substeps)
        self.reads: tuple[str, ...] = _names("reads", reads)
        self.varies: tuple[str, ...] = _names("varies", varies)
        self.model: mujoco.MjModel = copy.copy(models.compiled(model))
        _check_reads(self.reads)
        _check_varies(self.model, self.varies)

        self._has_engine_state = has_engine_state(self.model, self.reads)
        self._first = self._reset(-1)
        self._layout = tuple(Field(name, value.shape, value.dtype) for name, value in self._first.items())
        self._given = tuple(name for name in (*INPUTS, *self.varies) if self._first[attribute(name)].size)
        self._load(physics)
        self._timestep = float(self.model.opt.timestep)
        # Without `jit`, each call from plain Python would be compiled anew.
        self._step, self._forward = jax.jit(self._stepped), jax.jit(self._evaluated)

    @property
    def backend(self) -> str:
        return self._physics.name

    @property
    def dt(self) -> float:
        """The seconds that one `step` covers, at the model's own timestep."""
        return self._timestep * self.substeps

    def make_data(self, keyframe: str | int | None = None) -> Data:
        """Returns one env as `mj_resetData` leaves it, or at a keyframe. `forward` fills in its derived fields."""
        values = self._first if keyframe is None else self._reset(_keyframe_index(self.model, keyframe))
        return Data(self._layout, {name: jnp.array(value) for name, value in values.items()})

    def step(self, data: Data) -> Data:
        """Advances the env by `substeps` physics steps, holding `ctrl` and the other inputs.

        As after `mj_step`, the derived fields are those of the last evaluation of the dynamics, just before the end.
        """
        if (found := _STEPPED.get()) is not None:
            found.append(self)
        return Data(self._layout, self._step(one_env(data, self._layout)))

    def forward(self, data: Data) -> Data:
        """Computes the derived fields of the env as it is now, as `mj_forward` does. Nothing else changes."""
        return Data(self._layout, self._forward(one_env(data, self._layout)))

    def __repr__(self) -> str:
        settings = f"substeps={self.substeps}, reads={self.reads}, physics={self.backend!r}, varies={self.varies}"
        return f"Simulator({settings})"

    def _load(self, physics: str) -> None:
        device = jax.config.jax_default_device  # type: ignore[attr-defined]
        platform = getattr(device, "platform", device) or jax.default_backend()
        try:
            choice = backends.load(self.model, self.substeps, physics, platform, self.reads, given=self._given)
        except UnsupportedModel as error:
            raise ConfigError(f"no physics back end supports {error}") from None
        choice.refuse_if_wrong()
        if choice.note:
            warnings.warn(choice.note, stacklevel=3)
        if self._has_engine_state:  # Delays need the time in float64, so there C keeps it.
            reads = (*self.reads, "time")
            choice = backends.load(self.model, self.substeps, "mujoco", platform, reads, given=self._given)
        self._physics = choice.physics

    def _reset(self, keyframe: int) -> dict[str, np.ndarray]:
        data = mujoco.MjData(self.model)
        mujoco.mj_resetDataKeyframe(self.model, data, keyframe)
        values = {
            name: np.array(getattr(data, name), bool if name == "eq_active" else np.float32)
            for name in (*STATE, "ctrl", *INPUTS, *self.reads)
        }
        values[TIME_REST] = np.array(data.time - np.float64(values["time"]), np.float32)
        values |= {attribute(name): nominal(self.model, name) for name in self.varies}
        if self._has_engine_state:
            values["engine"] = engine_state(self.model, data).view(np.uint32)
        return values

    def _arguments(self, values: Given) -> tuple[PhysicsState, jax.Array, Given]:
        state = PhysicsState(**{name: values[name] for name in STATE}, engine=values.get("engine"))
        return state, values["ctrl"], {name: values[attribute(name)] for name in self._given}

    def _stepped(self, values: Given) -> Given:
        state, derived = self._physics.step(*self._arguments(values))
        seconds = self.substeps * values.get("opt_timestep", np.float64(self._timestep))
        clock = dict(zip(("time", TIME_REST), _later(values["time"], values[TIME_REST], seconds), strict=True))
        stepped = {name: value for name, value in state._asdict().items() if value is not None}
        return values | stepped | clock | derived

    def _evaluated(self, values: Given) -> Given:
        return values | self._physics.forward(*self._arguments(values))


def _later(time: jax.Array, rest: jax.Array, seconds: Any) -> tuple[jax.Array, jax.Array]:
    """Adds to a time that is the sum of two float32s, so that each step's rounding is kept and none builds up."""
    rounded = seconds.astype(np.float32)
    # Without the barrier, XLA would join the constants of two sums.
    step = jax.lax.optimization_barrier(rounded)
    total, lost = _exact_sum(time, step)
    return _exact_sum(total, lost + (rest + (seconds - rounded).astype(np.float32)))


def _exact_sum(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns a + b, and what rounding took from it (Knuth's two-sum)."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def _names(argument: str, names: Iterable[str]) -> tuple[str, ...]:
    """Returns the names in their order, each once. A single name need not be in a tuple."""
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise ConfigError(f"{argument} takes a tuple of names, not {names!r}")
    return tuple(dict.fromkeys(map(str, listed)))


def _check_reads(reads: tuple[str, ...]) -> None:
    for name in reads:
        if name in (*STATE, "ctrl", *INPUTS):
            raise ConfigError(f"the data always has {name}: leave it out of `reads`")
        if name not in READABLE:
            raise unknown("field in `reads`", name, READABLE)


def _check_varies(model: mujoco.MjModel, varies: tuple[str, ...]) -> None:
    for name in varies:
        if name in c_model.VARIABLE:
            continue
        if name in c_model.CACHES:
            raise ConfigError(f"{name} follows from other fields of the model: name those in `varies`")
        if f"opt.{name}" in c_model.VARIABLE:
            raise ConfigError(f"{name} is an option: name it 'opt.{name}' in `varies`")
        if name in (*STATE, "ctrl", *INPUTS):
            raise ConfigError(f"each env always has its own {name}: leave it out of `varies`")
        if hasattr(model.opt if name.startswith("opt.") else model, name.removeprefix("opt.")):
            raise ConfigError(
                f"{name} cannot differ between envs: they share the model's integer fields, meshes and height fields"
            )
        raise unknown("field in `varies`", name, c_model.VARIABLE)


def _keyframe_index(model: mujoco.MjModel, keyframe: object) -> int:
    names = [model.key(index).name for index in range(model.nkey)]
    if isinstance(keyframe, str):
        if not keyframe or keyframe not in names:
            raise unknown("keyframe", keyframe, filter(None, names))
        return names.index(keyframe)
    if isinstance(keyframe, bool) or not isinstance(keyframe, int | np.integer) or not 0 <= keyframe < model.nkey:
        raise ConfigError(f"keyframe takes a name or an index below {model.nkey}, the model's count, not {keyframe!r}")
    return int(keyframe)
