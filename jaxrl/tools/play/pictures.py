"""Chooses how each kind of env is rendered, and refuses an env that cannot be."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import gymnasium
import jax
import mujoco
import numpy as np
from PIL import Image, ImageOps

from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import ENVS, split_adapter
from jaxrl.envs import placing
from jaxrl.envs.adapters.gymnasium.host_env import HostEnv
from jaxrl.envs.batched import AutoReset
from jaxrl.envs.mujoco import ghost, task_physics
from jaxrl.envs.mujoco.mujoco_task import MujocoTask
from jaxrl.envs.mujoco.task_data import TaskState
from jaxrl.envs.simulated import Simulated
from jaxrl.envs.wrappers import wrapping
from jaxrl.tools.evaluate import Player
from jaxrl.tools.play import camera, classic, episodes, opengl
from jaxrl.tools.play.episodes import Moment

Size = tuple[int, int]


class Renderable(NamedTuple):
    """An episode's `moments`, which are `dt` seconds apart, and a function that turns some of them into `frames`.

    A Gymnasium env holds only its current state, so `frames` must get each moment before the next one is played.
    """

    moments: Iterator[Moment]
    dt: float
    frames: Callable[[Iterable[Moment]], Iterator[Image.Image]]


class Shown(NamedTuple):
    """A simulated env, the model that pictures of it show, and a function from an env's state to that model's pose."""

    env: Simulated
    model: mujoco.MjModel
    pose: Callable[[Any], camera.Pose]


@contextlib.contextmanager
def renderable(player: Player, size: Size) -> Iterator[Renderable]:
    name, seed, played = player.request.env, player.request.get("seed"), player.env
    rest = split_adapter(name)[1]
    with contextlib.ExitStack() as stack:
        env, wrappers = wrapping.taken_apart(played)
        if isinstance(played, HostEnv):
            live: Any = stack.enter_context(played.host.make())
            moments = episodes.in_gymnasium(player.policy, live, seed)
        else:
            live, moments = env, episodes.in_jax(player.policy, AutoReset(played, 1), seed)
        if wrappers:
            moments = _unwrapped(moments, played)
        bare = getattr(live, "unwrapped", live)
        if drawing := classic.DRAWINGS.get(ENVS.entries[name].gymnasium_id if name in ENVS.entries else rest):
            episode = Renderable(moments, drawing.dt, lambda chosen: (drawing(one.obs, size) for one in chosen))
        elif found := poses_of(env):
            episode = _robot(moments, found.model, found.env.dt, size, found.pose)
        elif isinstance(getattr(bare, "data", None), mujoco.MjData) and hasattr(bare, "dt"):
            bare.render_mode, fields = None, ("qpos", "mocap_pos", "mocap_quat")
            episode = _robot(
                moments, bare.model, bare.dt, size, lambda _: {one: getattr(bare.data, one).copy() for one in fields}
            )
        elif isinstance(env, HostEnv) and "rgb_array" in live.metadata.get("render_modes", ()):
            bare.render_mode, dt = "rgb_array", 1 / (live.metadata.get("render_fps") or 30)
            episode = Renderable(moments, dt, lambda chosen: (_rendered(live, name, size) for _ in chosen))
        else:
            raise ConfigError(
                f"{name} has no picture: `jaxrl play` renders the tasks that `jaxrl list` names, brax/NAME,"
                " playground/NAME, any MujocoTask, and Gymnasium envs that render rgb_array"
            )
        yield episode._replace(dt=episode.dt * wrappers.get("action_repeat", 1))


def poses_of(env: Any) -> Shown | None:
    """Returns how a JAX env is shown, if it has a simulated env in it."""
    if task := next((one for one in placing.simulated_in(env) if isinstance(one, MujocoTask)), None):
        model, qpos = ghost.added(own) if (own := task._ghost()) else (task.model, lambda data, qpos: qpos)
        return Shown(task, model, functools.partial(_task_pose, task, qpos))
    return Shown(env, env.model, env.pose) if isinstance(env, Simulated) and hasattr(env, "pose") else None


def _unwrapped(moments: Iterator[Moment], env: Any) -> Iterator[Moment]:
    """Gives each moment of a stacked or repeated env the state and the latest observation of the env inside it."""
    stacking = env.stacking
    for moment in moments:
        yield moment._replace(state=moment.state and moment.state.inner, obs=stacking.frame(moment.obs, -1))


def _robot(moments: Iterator[Moment], model: Any, dt: float, size: Size, pose: Callable[[Any], Any]) -> Renderable:
    def frames(chosen: Iterable[Moment]) -> Iterator[Image.Image]:
        poses = [pose(moment.state) for moment in chosen]
        return opengl.render(model, poses, camera.follow(model, poses, size[0] / size[1]), size)

    return Renderable(moments, dt, frames)


def _task_pose(task: MujocoTask, with_ghost: Callable[[Any, np.ndarray], np.ndarray], env_state: Any) -> camera.Pose:
    """Returns the task's pose in the world. If the env wraps the task, the task's state is somewhere in its own."""
    parts = jax.tree.leaves(env_state, is_leaf=lambda part: isinstance(part, TaskState))
    state = next((part for part in parts if isinstance(part, TaskState)), None)
    if state is None:
        raise ConfigError("the env cannot be rendered, since its state lacks its MujocoTask's: keep that whole")
    pose = task_physics.world_pose(task, state)
    return pose | {"qpos": with_ghost(state.data, pose["qpos"])}


def _rendered(env: gymnasium.Env, name: str, size: Size) -> Image.Image:
    try:
        pixels = env.render()
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise ConfigError(f"{name} needs a package to render: {error}") from None
    return ImageOps.pad(Image.fromarray(np.asarray(pixels, np.uint8)).convert("RGB"), size)
