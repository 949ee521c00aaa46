"""Builds the kernel that steps one model."""

import functools
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np

from jaxrl import compiler
from jaxrl.compiler.call import Import
from jaxrl.compiler.control import count, when
from jaxrl.compiler.lanes import Array, Scalar, array, negate, where
from jaxrl.compiler.memory import Field, Records, Variable
from jaxrl.compiler.pipeline import fingerprint
from jaxrl.compiler.redo import Redo
from jaxrl.physics import models, redoing
from jaxrl.physics.base import STATE, UnsupportedModel, nominal
from jaxrl.physics.simd import integrators
from jaxrl.physics.simd.collision import c_colliders
from jaxrl.physics.simd.collision.candidates import Candidates
from jaxrl.physics.simd.doubts import Cause, Doubts
from jaxrl.physics.simd.evaluation import Evaluation
from jaxrl.physics.simd.parameters import Data, Parameters
from jaxrl.physics.simd.readings import c_rays, derived
from jaxrl.physics.simd.solver.conditioning import Rounding

_LARGEST = float(np.finfo(np.float32).max)


def build(
    model: mujoco.MjModel,
    given: tuple[str, ...],
    reads: tuple[str, ...],
    substeps: int,
    double: bool = False,
    target: compiler.Target | None = None,
) -> compiler.Kernel:
    """Returns a kernel that takes `substeps` steps, or with none `mj_forward`, of a model that is `lacking` nothing.

    It maps a dict with the state, `ctrl` and the `given` fields of MjData or MjModel, to one with the state and the
    `reads`. With `double`, it computes in float64. C MuJoCo redoes the step of an env that the kernel has doubts about.
    """
    data, digest = mujoco.MjData(model), models.digest(model)

    def types(names: tuple[str, ...]) -> dict[str, Any]:
        values = {name: getattr(data, name) if hasattr(data, name) else nominal(model, name) for name in names}
        return {name: jax.ShapeDtypeStruct(np.shape(value), np.float32) for name, value in values.items()}

    result = types((*STATE, *reads))
    identity = repr((digest, mujoco.__version__, sorted(given), sorted(reads), substeps)).encode()
    pool = functools.partial(c_colliders.pool, model, digest, "geom_size" in given)
    scene = functools.partial(c_rays.scene, model, digest)
    try:
        return compiler.cached_program(
            identity + fingerprint(Path(__file__).parents[1], []),
            functools.partial(_program, model, {name: result[name].shape for name in reads}, substeps),
            [types((*STATE, "ctrl", *given))],
            result,
            fast_math=True,
            double=double,
            target=target,
            imports={c_colliders.POOL: Import(digest, pool), c_rays.SCENE: Import(digest, scene)},
            redo=Redo(identity.decode(), redoing.InC(model, given, reads, substeps)),
        )
    except compiler.Unsupported as error:
        raise UnsupportedModel(str(error)) from None


def _program(
    model: mujoco.MjModel, reads: dict[str, tuple[int, ...]], substeps: int, given: dict[str, Array]
) -> tuple[dict[str, Array], Scalar]:
    m = Parameters(model, {name: value for name, value in given.items() if name not in Data._fields})
    defaults = Parameters(mujoco.MjData(model), given)
    start = Data(*(getattr(defaults, name) for name in Data._fields))
    start = start._replace(eq_active=array([active != 0 for active in start.eq_active]))
    candidates, outputs = Candidates(m), Records(1, **{name: Field(shape) for name, shape in reads.items()})
    doubts = Doubts()
    rounding = Rounding(m, doubts)

    def evaluate(is_last_step: Scalar, data: Data, stage: integrators.Stage) -> Evaluation:
        now = Evaluation(candidates, data, rounding, is_last_step & bool(reads))
        with when(is_last_step & stage.is_last):
            rounding.check(now.pose, now.inertias)
        for name, shape in reads.items():
            with when(is_last_step & where(derived.is_of_first_stage(m, name), stage.is_first, stage.is_last)):
                value = derived.read(now, name, stage.earlier + now.qacc * stage.weight)
                outputs.write(0, **{name: np.reshape(value, shape)})
        return now

    state = {name: Variable(getattr(start, name), "float32") for name in STATE}
    if substeps == 0:
        evaluate(True, start, integrators.Stage())
    for number in count(substeps):
        data = start._replace(time=start.time + number * m.opt.timestep, **{name: state[name].value for name in state})
        data = integrators.step(m, data, functools.partial(evaluate, number == substeps - 1))
        for name, variable in state.items():
            variable.value = getattr(data, name)
    result = {name: state[name].value for name in state} | {name: outputs.read(0, name) for name in reads}
    if substeps:  # A larger change of velocity moves a joint by over a radian or a metre in one substep.
        change = result["qvel"] - start.qvel
        is_sound = change @ change * m.opt.timestep**2 < 1
    else:
        is_sound = abs(sum(np.ravel(result[name]).sum() for name in reads)) < _LARGEST
    doubts.note(Cause.BLOW_UP, negate(is_sound))
    return result, doubts.cause
