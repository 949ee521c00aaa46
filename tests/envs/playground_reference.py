"""Playground's own envs, imported as any user would, to compare ours with.

MJX takes up to minutes to compile for a robot, and has other contacts than C MuJoCo for most shapes. So for all but the
smallest tasks, the reference keeps Playground's code, MJX's model and MJX's data, and takes its steps in C MuJoCo.
"""

import contextlib
from pathlib import Path
from unittest import mock

import jax
import mujoco
import numpy as np

from jaxrl.envs.adapters.playground import meshes
from jaxrl.physics import models
from jaxrl.physics.mjx.private import mjx
from jaxrl.physics.models import c_model

INPUTS = ("qpos", "qvel", "act", "ctrl", "mocap_pos", "mocap_quat", "xfrc_applied", "qfrc_applied")
OUTPUTS = (
    *("qpos", "qvel", "act", "qacc", "xpos", "xquat", "xmat", "xipos", "xanchor", "geom_xpos", "geom_xmat"),
    *("site_xpos", "site_xmat", "subtree_com", "actuator_force", "qfrc_actuator", "sensordata"),
)


def load(name, overrides):
    """Returns the env and its randomiser. The hands' randomisers build the env again."""
    from mujoco_playground import registry

    randomize = registry.get_domain_randomizer(name)
    with building():
        env = registry.load(name, config_overrides=overrides)
    return env, randomize and building()(randomize)


@contextlib.contextmanager
def building():
    """Within the block, Playground cannot start its download, and its models get a solver that converges."""
    from mujoco_playground._src import mjx_env

    put_model, folders = mjx.put_model, meshes.Menagerie(Path(mjx_env.MENAGERIE_PATH))

    def converging(model, impl=None):
        model.opt.iterations, model.opt.ls_iterations = 100, 50
        return put_model(model, impl="jax")

    with (
        mock.patch.object(mjx_env, "ensure_menagerie_exists", lambda: None),
        mock.patch.object(mjx_env, "MENAGERIE_PATH", folders),
        mock.patch.object(mjx, "put_model", converging),
        models.quietly(),
    ):
        yield


@contextlib.contextmanager
def stepped_in_c(env, own):
    """Within the block, Playground's calls to MJX go to C MuJoCo, on a model with these values of its fields."""
    from mujoco_playground._src import mjx_env

    model = c_model.variable(env.mj_model, own)
    for name, value in own.items():
        getattr(model, name)[:] = value
    if own:
        model.body_subtreemass[:] = model.body_mass
        for body in range(model.nbody - 1, 0, -1):
            model.body_subtreemass[model.body_parentid[body]] += model.body_subtreemass[body]
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE  # Its boxes lie in the old inertial frames.

    def advance(data, count):
        def on_host(inputs):
            in_c = mujoco.MjData(model)
            for name, value in inputs.items():
                getattr(in_c, name)[:] = value
            mujoco.mj_step(model, in_c, count) if count else mujoco.mj_forward(model, in_c)
            return {name: np.float32(getattr(in_c, name)).reshape(shapes[name].shape) for name in OUTPUTS}

        shapes = {name: jax.ShapeDtypeStruct(getattr(data, name).shape, np.float32) for name in OUTPUTS}
        return data.replace(**jax.pure_callback(on_host, shapes, {name: getattr(data, name) for name in INPUTS}))

    def clip(x, low=None, high=None, *, a_max=None, plain=jax.numpy.clip, **named):
        """Two tasks use a name for the upper bound that JAX has dropped."""
        return plain(x, **{"min": low, "max": high if a_max is None else a_max, **named})

    with (
        mock.patch.object(jax.numpy, "clip", clip),
        mock.patch.object(mjx, "forward", lambda _, data: advance(data, 0)),
        mock.patch.object(mjx_env, "step", lambda _, data, ctrl, count=1: advance(data.replace(ctrl=ctrl), count)),
    ):
        yield
