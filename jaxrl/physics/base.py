"""The physics interface."""

import abc
import contextlib
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

STATE = ("qpos", "qvel", "act", "qacc_warmstart")
"""The fields of MjData that each step changes and the next one reads."""

POSITIONS = ("xpos", "xipos", "geom_xpos", "site_xpos", "subtree_com", "xanchor")
READABLE = (
    *POSITIONS,
    *("xquat", "xmat", "ximat", "geom_xmat", "site_xmat", "xaxis", "cinert", "actuator_length", "ten_length"),
    *("cvel", "subtree_linvel", "subtree_angmom", "actuator_velocity", "ten_velocity", "qfrc_bias", "qfrc_passive"),
    *("actuator_force", "qfrc_actuator", "qacc", "qfrc_constraint", "cacc", "cfrc_int", "cfrc_ext", "sensordata"),
)
"""The fields of MjData that every back end can derive from the state."""
BODY_FORCES, SUBTREE_MOTION = {"cacc", "cfrc_int", "cfrc_ext"}, {"subtree_linvel", "subtree_angmom"}
"""Those that `mj_step` computes only for a sensor that needs them, in `mj_rnePostConstraint` and `mj_subtreeVel`."""

INPUTS = ("time", "mocap_pos", "mocap_quat", "xfrc_applied", "qfrc_applied", "eq_active")
"""The fields of MjData that a call can be given beside the state and `ctrl`."""

VARIED = ("body_mass", "body_inertia", "geom_friction", "pair_friction")
"""The fields of the model that a `Variation` changes."""

ENGINE_STATE = sum(
    int(getattr(mujoco.mjtState, f"mjSTATE_{part}")) for part in ("TIME", "HISTORY", "PLUGIN", "PLASTIC", "USERDATA")
)
"""The rest of what C MuJoCo changes in a step and reads in the next, as flags for `mj_getState`."""

Derived = dict[str, jax.Array]
Given = dict[str, jax.Array]
"""One instance's own values, by name: of `INPUTS`, and of float fields of the model such as "opt.gravity"."""


class UnsupportedModel(Exception):
    """A back end cannot simulate this model. The message names the feature."""


@contextlib.contextmanager
def declining(library: str, *errors: type[Exception]) -> Iterator[None]:
    """Turns a library's refusal of a model, which may come when it loads or when it traces, into UnsupportedModel."""
    try:
        yield
    except errors as error:
        raise UnsupportedModel(f"this model: {library} says {str(error).rstrip('.')!r}") from None


class PhysicsState(NamedTuple):
    """What MuJoCo carries from one step to the next, in float32."""

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    qacc_warmstart: jax.Array
    engine: jax.Array | None = None
    """`ENGINE_STATE`, for a model with delays, plug-ins or plasticity. Only `mujoco` physics runs those.

    These are the bits of float64 numbers, as uint32. Rounding the time would move a delay by a whole step.
    """


Stepped = tuple[PhysicsState, Derived]


class Variation(NamedTuple):
    """How one instance differs from the model. The softness of constraints stays as the model's masses set it."""

    mass: jax.Array
    """A factor on each body's mass and inertia."""
    friction: jax.Array
    """One factor on the friction of all contacts."""

    def fields(self, model: mujoco.MjModel) -> Given:
        """Returns the instance's values for the fields in `VARIED`."""
        mass, friction = _float32((self.mass, self.friction))
        factors = (mass, mass[:, None], friction, friction)
        return {name: nominal(model, name) * factor for name, factor in zip(VARIED, factors, strict=True)}


class VariationRange(NamedTuple):
    """The least and the greatest of each factor in a `Variation`."""

    mass: tuple[float, ...]
    friction: tuple[float, ...]


Own = Mapping[str, Any] | Variation | None


class Physics(abc.ABC):
    """Steps one instance of a model. `vmap` batches it, to any depth.

    `reads` names the derived fields to return, and `given` the values that each call takes. What is not given is as
    after a reset, or as the model has it. A given field of the model replaces only that field and MuJoCo's caches of
    it, such as the masses of subtrees: the softness of constraints (`*_invweight0`) stays unless it is given too.
    """

    name: ClassVar[str]
    double = False
    """Whether it is `simd` computing in float64."""
    lanes: int | None = None
    """How many envs one thread steps at once, for a back end that has a fixed number."""

    def __init__(
        self, model: mujoco.MjModel, substeps: int, reads: tuple[str, ...] = (), given: tuple[str, ...] = ()
    ) -> None:
        self.model, self.substeps, self.reads, self.given = model, substeps, reads, given
        self.varied = tuple(name for name in given if name not in INPUTS)
        """The given fields of the model."""

    @property
    def identity(self) -> str:
        """A text that changes whenever the code that the back end generates does, so that it is checked again."""
        return self.name

    @property
    def batches_to_check(self) -> tuple[int, ...]:
        """The numbers of envs for which the back end runs different code, each of which is checked against C."""
        return ()

    def step(self, state: PhysicsState, ctrl: jax.Array, given: Own = None) -> Stepped:
        """Holds `ctrl` for `substeps` physics steps. A state that is not finite stays so. The caller advances `time`.

        As after `mj_step`, the derived fields are those of the last evaluation of the dynamics, just before the end.
        """
        return self._run(self.substeps, self.reads, *self._arguments(state, ctrl, given))

    def steps(self, count: int, state: PhysicsState, ctrl: jax.Array, given: Given) -> Stepped:
        """Calls `step` `count` times, advancing a given `time`, and returns all the results along a first axis."""
        seconds = self.substeps * given.get("opt.timestep", self.model.opt.timestep)

        def one(state: PhysicsState, number: jax.Array) -> tuple[PhysicsState, Stepped]:
            now = {"time": given["time"] + number * seconds} if "time" in given else {}
            stepped = self.step(state, ctrl, given | now)
            return stepped[0], stepped

        return jax.lax.scan(one, _rounded(state), jnp.arange(count))[1]

    def forward(self, state: PhysicsState, ctrl: jax.Array, given: Own = None) -> Derived:
        """Returns the derived fields of a state, as `mj_forward` gives them."""
        return self._run(0, self.reads, *self._arguments(state, ctrl, given))[1] if self.reads else {}

    def derive(self, state: PhysicsState, given: Own = None) -> Derived:
        """Returns the derived fields at the start of an episode: as `forward`, with no control and no `cfrc_ext`."""
        reads = tuple(name for name in self.reads if name != "cfrc_ext")
        arguments = self._arguments(state, np.zeros(self.model.nu), given)
        return blank_derived(self.model, self.reads) | (self._run(0, reads, *arguments)[1] if reads else {})

    @abc.abstractmethod
    def _run(
        self, substeps: int, reads: tuple[str, ...], state: PhysicsState, ctrl: jax.Array, given: Given
    ) -> Stepped:
        """Takes `substeps` steps, or for 0 only evaluates the dynamics. All arrays are float32."""

    def _arguments(self, state: PhysicsState, ctrl: Any, given: Own) -> tuple[PhysicsState, jax.Array, Given]:
        values = given.fields(self.model) if isinstance(given, Variation) else dict(given or {})
        if set(values) != set(self.given):
            raise TypeError(f"this back end was built to be given {sorted(self.given)}, not {sorted(values)}")
        return _rounded(state), jnp.asarray(ctrl, jnp.float32), _float32(values)


def nominal(model: mujoco.MjModel, name: str) -> np.ndarray:
    """Returns, in float32, the value that one of `INPUTS` or a field of the model has when it is not given."""
    if name in INPUTS:
        return np.array(getattr(mujoco.MjData(model), name), np.float32)
    return np.array(operator.attrgetter(name)(model), np.float32)


def rest(model: mujoco.MjModel, reads: tuple[str, ...] = ()) -> PhysicsState:
    """Returns the model's reference pose, standing still."""
    zeros = [jnp.zeros(size, jnp.float32) for size in (model.nv, model.na, model.nv)]
    state = PhysicsState(jnp.asarray(model.qpos0, jnp.float32), *zeros)
    if has_engine_state(model, reads):
        return state._replace(engine=jnp.asarray(engine_state(model).view(np.uint32)))
    return state


def has_engine_state(model: mujoco.MjModel, reads: tuple[str, ...]) -> bool:
    """Returns whether steps must carry `ENGINE_STATE`. Sensors that keep a history count only if they are read."""
    remembers = model.actuator_history.any() or ("sensordata" in reads and model.sensor_history.any())
    return bool(remembers or model.nplugin or model.nplastic)


def engine_state(model: mujoco.MjModel, data: mujoco.MjData | None = None) -> np.ndarray:
    """Returns `ENGINE_STATE` in float64, as `data` has it, or as it is after a reset."""
    values = np.zeros(mujoco.mj_stateSize(model, ENGINE_STATE))
    mujoco.mj_getState(model, data or mujoco.MjData(model), values, ENGINE_STATE)
    return values


def blank_derived(model: mujoco.MjModel, reads: tuple[str, ...]) -> Derived:
    """Returns zeros for each derived field, shaped as in C MuJoCo's MjData."""
    data = mujoco.MjData(model)
    return {name: jnp.zeros(np.shape(getattr(data, name)), jnp.float32) for name in reads}


def _rounded(state: PhysicsState) -> PhysicsState:
    return _float32(state._replace(engine=None))._replace(engine=state.engine)


def _float32(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), tree)


def without_gradient(name: str, step: Callable[..., Any]) -> Callable[..., Any]:
    """Makes differentiating `step` fail with the reason, instead of with an error from inside JAX."""

    def refuse(*_: object) -> Any:
        raise NotImplementedError(f"gradients through `{name}` physics are not supported")

    guarded = jax.custom_jvp(step)
    guarded.defjvp(refuse)
    return guarded
