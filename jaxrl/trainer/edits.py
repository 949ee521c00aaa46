"""Finds out whether a task's MuJoCo model is still the one that a run was trained on, and says what differs."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import mujoco

from jaxrl.config.errors import ConfigError
from jaxrl.config.request import Request
from jaxrl.configurable.tracing import is_ours
from jaxrl.envs import actions, loading, placing
from jaxrl.envs.adapters.gymnasium.host_env import HostEnv
from jaxrl.envs.wrappers.jax_wrapper import bare
from jaxrl.physics import models
from jaxrl.physics.models import fingerprint
from jaxrl.physics.models.fingerprint import Fingerprint
from jaxrl.storage import trust
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.members import TrainedMembers
from jaxrl.storage.stored import StoredRun
from jaxrl.trainer.plan import Plan

_MOST_SHOWN = 12


def fingerprints(env: loading.AnyEnv) -> list[Fingerprint]:
    """Returns one for each MuJoCo model in the env, for a run to store."""
    return [fingerprint.of(*one) for one in _models(env)]


def differences(stored: Sequence[Fingerprint] | None, env: loading.AnyEnv, as_trained: Callable[[], Any]) -> list[str]:
    """Returns what differs between the stored models and the env's, but for what the user's new settings changed.

    `as_trained` makes the env without those settings, or raises ConfigError. `stored` is None if it is not known.
    """
    if not stored or not (found := _compared(stored, env)):
        return []
    with contextlib.suppress(ConfigError):
        return _compared(stored, as_trained())
    return found


def with_stored_settings(request: Request, stored: Request, names: Iterable[str], given: Any) -> loading.AnyEnv:
    """Makes the request's env, with the run's values for the settings of these names. `given` is its object, if any."""
    names = set(names)

    def is_named(key: str) -> bool:
        return key.partition(".")[0] in names

    kept = {key: value for key, value in stored.env_values.items() if is_named(key)}
    trust.check(stored, [f"env.{key}" for key in kept])
    others = {key: value for key, value in request.env_values.items() if not is_named(key)}
    return loading.make_env(request.env, others | kept, given)[0]


def warn(folder: RunFolder, found: Sequence[str], consequence: str) -> None:
    more = [f"and {len(found) - _MOST_SHOWN} more fields"] * (len(found) > _MOST_SHOWN)
    listed = "; ".join([*found[:_MOST_SHOWN], *more])
    warnings.warn(
        f"the task's model is not the one that {folder} was trained on: {listed}. {consequence}", stacklevel=1
    )


def warn_on_resume(plan: Plan, folder: RunFolder, trained: TrainedMembers) -> None:
    """Call it before the folder's config.yaml gets the resume's settings."""
    for population in plan.populations:
        if not (group := trained.checkpoints.get(first := population.members[0].number)):
            continue

        def as_trained(first: int = first, given: Any = population.objects.env) -> loading.AnyEnv:
            stored = StoredRun(folder.path, trust=plan.request.trust).request(first)
            return with_stored_settings(stored, stored, (key.partition(".")[0] for key in stored.env_values), given)

        if found := differences(group.record.models, population.env, as_trained):
            warn(folder, found, "Training goes on with today's, and the scores so far are of the other")


def _compared(stored: Sequence[Fingerprint], env: loading.AnyEnv) -> list[str]:
    if not (present := _models(env)):  # A `Simulator` under the user's own `jit` may go unseen.
        return []
    if len(present) != len(stored):
        return [f"the number of MuJoCo models was {len(stored)} and is {len(present)}"]
    return [phrase for one, now in zip(stored, present, strict=True) for phrase in fingerprint.differences(one, *now)]


def _models(env: loading.AnyEnv) -> list[tuple[mujoco.MjModel, int]]:
    """Returns each model with its substeps. Gymnasium's MuJoCo envs have them as `model` and `frame_skip`."""
    if isinstance(env, HostEnv):
        own: Any = env.host.example.unwrapped
        has_one = isinstance(vars(own).get("model"), mujoco.MjModel)
        return [(own.model, getattr(own, "frame_skip", 1))] if has_one else []
    found = [(task.model, task.substeps) for task in placing.simulated_in(env) or _simulators(env)]
    return found if len(found) < 2 else list({(models.digest(one[0]), one[1]): one for one in found}.values())


def _simulators(env: Any) -> list[Any]:
    """Returns the `Simulator`s that a step of a user's env calls. There is none unless their module was imported."""
    if is_ours(bare(env)) or not (module := sys.modules.get("jaxrl.physics.simulator")):
        return []
    key, action = jax.random.key(0), actions.type_of(env.action_space)
    with module.watched() as found:
        jax.eval_shape(lambda action: env.step(key, env.reset(key)[0], action), action)
    return list(found)
