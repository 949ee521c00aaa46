"""What `simd`, `mjx` and `warp` simulate as C MuJoCo does. What is not listed here or in `fields` is declined.

A model falls into one of three classes. If a back end is `lacking` a feature of it, that back end does not run it. If
it is inexact in one, that runs it only when asked for by name. Any other model still has to pass the `check`.
Each back end has its own list of sensors, and refuses the others when it is built.
"""

import operator
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from jaxrl.physics import fields
from jaxrl.physics.base import VariationRange
from jaxrl.physics.models import pairs

LEAST_FRICTION = 0.05
"""A friction pyramid grows stiffer as friction falls, until the solver's matrix in float32 loses the bodies' mass."""
STIFF_IMPRATIO = 10
"""From this `impratio` up, friction is so much harder than contact that float32 can miss at a hard impact."""

EXACT_PAIRS = (
    *(("plane", shape) for shape in ("sphere", "capsule", "ellipsoid", "cylinder", "box")),
    *(("sphere", shape) for shape in ("sphere", "capsule", "cylinder", "box")),
    ("capsule", "capsule"),
)
"""The pairs of shapes that have C's contacts in `mjx`. Each has a function in `colliders`. In `simd`, all pairs do."""

CHOICES: dict[str, tuple[Any, str]] = {
    "opt.integrator": (mujoco.mjtIntegrator, "EULER RK4 IMPLICITFAST"),
    "opt.cone": (mujoco.mjtCone, "PYRAMIDAL ELLIPTIC"),
    "opt.jacobian": (mujoco.mjtJacobian, "DENSE SPARSE AUTO"),
    "opt.solver": (mujoco.mjtSolver, "PGS CG NEWTON"),
    "opt.fricmix": (mujoco.mjtFricMix, "MAX GEOMETRIC MIN"),
    "opt.solmix": (mujoco.mjtSolMix, "AVERAGE SERIES"),
    "jnt_type": (mujoco.mjtJoint, "FREE BALL SLIDE HINGE"),
    "geom_type": (mujoco.mjtGeom, "PLANE HFIELD SPHERE CAPSULE ELLIPSOID CYLINDER BOX MESH"),
    "eq_type": (mujoco.mjtEq, "CONNECT WELD JOINT TENDON"),
    "tendon_type": (mujoco.mjtTendon, "FIXED SPATIAL"),
    "wrap_type": (mujoco.mjtWrap, "JOINT PULLEY SITE SPHERE CYLINDER SPOOL"),
    "actuator_trntype": (mujoco.mjtTrn, "JOINT JOINTINPARENT TENDON SITE"),
    "actuator_dyntype": (mujoco.mjtDyn, "NONE INTEGRATOR FILTER FILTEREXACT MUSCLE"),
    "actuator_gaintype": (mujoco.mjtGain, "FIXED AFFINE MUSCLE"),
    "actuator_biastype": (mujoco.mjtBias, "NONE AFFINE MUSCLE"),
}
"""The fields that hold an enum, each with the values that all three support."""

SIMD_CHOICES = {"actuator_trntype": "SLIDERCRANK"}
"""The values that `simd` and `warp` support, and `mjx` does not."""

INEXACT_CHOICES = {"eq_type": "CONNECT WELD", "wrap_type": "SPOOL"}
"""MJX leaves the centripetal term out of connects and welds, and no test shows that its spools agree with C's."""

FLAGS: dict[str, tuple[Any, str]] = {
    "opt.disableflags": (
        mujoco.mjtDisableBit,
        "CONSTRAINT EQUALITY FRICTIONLOSS LIMIT CONTACT SPRING DAMPER GRAVITY CLAMPCTRL WARMSTART FILTERPARENT"
        " ACTUATION REFSAFE SENSOR MIDPHASE EULERDAMP AUTORESET NATIVECCD ISLAND MULTICCD",
    ),
    "opt.enableflags": (mujoco.mjtEnableBit, "ENERGY FWDINV INVDISCRETE"),
}

_KNOWN = {
    *(*fields.FOLLOWED, *fields.FOLLOWED_BY_SIMD, *fields.SOLVER, *fields.LACKING, *fields.LACKING_IN_SENSORS),
    *(*fields.DEPENDENT, *fields.BOOKKEEPING, *fields.UNUSED, *CHOICES, *FLAGS),
}
_IN_WORDS = {
    "opt.noslip_iterations": "the no-slip solver",
    "opt.disableactuator": "`actuatorgroupdisable`",
    "nflex": "flexes",
    "nplugin": "plug-ins",
    "nplastic": "plasticity",
    "geom_fluid": "the ellipsoid fluid model, `fluidshape`",
}
_CALLBACKS = ("act_bias", "act_dyn", "act_gain", "contactfilter", "control", "passive")


def lacking(model: mujoco.MjModel, backend: str, reads: tuple[str, ...] = (), given: tuple[str, ...] = ()) -> list[str]:
    """Returns the features of a model that the back end does not have, each with the name of its attribute.

    A field that is `given` anew in each call counts whatever the model holds in it.
    """
    found = [f"{name}, a field that is newer than jaxrl" for name in field_names(model) if name not in _KNOWN]
    absent = fields.LACKING + (fields.FOLLOWED_BY_SIMD if backend == "mjx" else ())
    for name in absent + (fields.LACKING_IN_SENSORS if "sensordata" in reads else ()):
        if name in given or np.any(value_of(model, name)):
            found.append(f"{_IN_WORDS[name]} ({name})" if name in _IN_WORDS else name)
    for name in CHOICES | FLAGS:
        found += [
            f"{value} ({name})" for value in choices(model, name) if _short(value) not in supported(name, backend)
        ]
    found += [f"the callback mjcb_{name}" for name in _CALLBACKS if getattr(mujoco, f"get_mjcb_{name}")()]
    if not model.nv:
        found.append("a model with no joints (nv)")
    if backend == "mjx" and model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4 and model.na:
        found.append("actuator dynamics (actuator_dyntype) with the RK4 integrator")
    if backend != "mjx" and model.ncap:
        found.append("capstan friction (wrap_capstan)")
    return found


def supported(name: str, backend: str) -> list[str]:
    """Returns the enum values or flags that a back end supports in a field, without their prefixes."""
    more = SIMD_CHOICES.get(name, "") if backend != "mjx" else ""
    return [*(CHOICES | FLAGS)[name][1].split(), *more.split()]


def is_stiff(model: mujoco.MjModel, ranges: VariationRange | None) -> bool:
    """Returns whether a model's contacts are too stiff for float32, in states that the probes may not reach."""
    friction = _least_friction(model, ranges)
    return friction < LEAST_FRICTION or (model.opt.impratio >= STIFF_IMPRATIO and friction < np.inf)


def inexact(model: mujoco.MjModel, backend: str, ranges: VariationRange | None = None) -> list[str]:
    """Returns the parts of a model that a back end runs, but not always as C does. `model` must lack nothing."""
    if backend == "mjx":
        return _inexact_in_mjx(model, ranges)
    return _inexact_in_warp(model, ranges) if backend == "warp" else []


def _inexact_in_mjx(model: mujoco.MjModel, ranges: VariationRange | None) -> list[str]:
    shapes = sorted({pair.shapes for pair in pairs.may_touch(model)} - set(EXACT_PAIRS))
    found = [f"contacts of {first} with {second} (geom_type)" for first, second in shapes]
    found += _inexact_in_warp(model, ranges)
    for name, labels in INEXACT_CHOICES.items():
        found += [f"{value} ({name})" for value in choices(model, name) if _short(value) in labels.split()]
    if model.ncap:
        found.append("capstan friction (wrap_capstan)")
    for kind in ("jnt", "tendon"):
        limited, ends, margin = (getattr(model, f"{kind}_{name}") for name in ("limited", "range", "margin"))
        if (limited & (ends[:, 1] - ends[:, 0] < 2 * margin)).any():
            found.append(f"a range so narrow that both of its limits act at once ({kind}_margin)")
    if model.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST:
        found += [f"{feature} under implicitfast" for feature in _coupled_damping(model)]
    return found


def _inexact_in_warp(model: mujoco.MjModel, ranges: VariationRange | None) -> list[str]:
    found = []
    if _least_friction(model, ranges) < LEAST_FRICTION:
        found.append(f"friction below {LEAST_FRICTION} (geom_friction; condim=1 gives contacts without friction)")
    for name in fields.FOLLOWED:
        values = value_of(model, name)
        if "solimp" in name and (values[:, 0] > values[:, 1]).any():
            found.append(f"an impedance that falls with depth ({name})")
    return found


def field_names(model: mujoco.MjModel) -> list[str]:
    """Returns the names of all fields that the installed MuJoCo gives a model, with its options as `opt.NAME`."""
    return [
        prefix + name
        for prefix, owner in [("", model), ("opt.", model.opt)]
        for name in dir(owner)
        if not (name.startswith("_") or name == "opt" or callable(getattr(owner, name)))
    ]


def value_of(model: mujoco.MjModel, name: str) -> Any:
    return operator.attrgetter(name)(model)


def choices(model: mujoco.MjModel, name: str) -> list[str]:
    """Returns the names of the enum values, or of the flags, that a field of the model holds."""
    value, (enum, _) = value_of(model, name), (CHOICES | FLAGS)[name]
    numbers = [1 << bit for bit in range(32) if value >> bit & 1] if name in FLAGS else np.unique(value).tolist()
    names = {int(member): label for label, member in enum.__members__.items() if not label.startswith("mjN")}
    return [names.get(number, f"the value {number}") for number in numbers]


def _least_friction(model: mujoco.MjModel, ranges: VariationRange | None) -> float:
    """Returns the least sliding friction of any pair that has friction, or infinity if none has."""
    factor = min(ranges.friction) if ranges else 1.0
    return min((pair.friction * factor for pair in pairs.may_touch(model) if pair.condim > 1), default=np.inf)


def _short(label: str) -> str:
    return label.partition("_")[2]


def _coupled_damping(model: mujoco.MjModel) -> Iterator[str]:
    """Yields the damping that the implicitfast step of `mjx` treats otherwise than C's, as over several joints."""
    if model.tendon_damping.any():
        yield "tendon_damping"
    if (model.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_MUSCLE)).any():
        yield "muscles (actuator_gaintype)"
    for index in np.flatnonzero((model.actuator_gainprm[:, 2] != 0) | (model.actuator_biasprm[:, 2] != 0)):
        on_joint = mujoco.mjtTrn(model.actuator_trntype[index]).name in ("mjTRN_JOINT", "mjTRN_JOINTINPARENT")
        if not (on_joint and model.jnt_type[model.actuator_trnid[index, 0]] >= int(mujoco.mjtJoint.mjJNT_SLIDE)):
            yield "a damped actuator that is not on one hinge or slide (actuator_trntype)"
            return
