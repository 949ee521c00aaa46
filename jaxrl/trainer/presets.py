"""Finds the preset's values for one env and algorithm, and adapts them to what the user has set.

Where one of its values cannot work beside one of the user's, it gives way.
"""

import math
from typing import Any, NamedTuple

from gymnasium import spaces

from jaxrl.config import preset, sweeps
from jaxrl.config.fields import settings_of
from jaxrl.config.registry import ENVS
from jaxrl.config.request import Request, section
from jaxrl.config.robots import Robot
from jaxrl.config.settings import RunSettings
from jaxrl.config.sources import Flat
from jaxrl.configurable import subclasses
from jaxrl.envs import actions, loading
from jaxrl.envs.base import Env
from jaxrl.envs.observations import Layout
from jaxrl.envs.wrappers import wrapping
from jaxrl.envs.wrappers.jax_wrapper import bare
from jaxrl.networks.layers import ATARI_SIDE

_ROLLOUT, _BATCH, _SEQUENCE = "algo.rollout_steps", "algo.batch_size", "algo.sequence_steps"
_CUT_UP_A_ROLLOUT = ("ppo", "a2c", "pqn", "distill")
_MOST_GROWTH = 16
"""A rollout that grew more than this to hold a minibatch would leave the run too few updates."""


class Subject(NamedTuple):
    """What a preset is wanted for."""

    algo_class: type
    name: str
    """The name by which a preset knows the env."""
    env: loading.AnyEnv
    robot: Robot | None
    platform: str


def for_env(request: Request, algo_class: type, given_env: Any) -> dict[str, Any]:
    """Returns the preset's `env.KEY` settings by KEY, less those to which a user's subclass gives a value."""
    name = loading.preset_name(request.env, given_env)
    values = section("env.", preset.read(request.get("preset"), _family(request, algo_class), name, "cpu"))
    written = subclasses.written_by_user(loading.declaration(request.env, given_env)) if values else ()
    return {key: value for key, value in values.items() if key not in written}


def robot_of(name: str, env: loading.AnyEnv) -> Robot | None:
    """Returns the sizes of an env that is a robot. An adapter's version of one of our tasks has those of ours."""
    own, wrappers = wrapping.taken_apart(env)
    if (short := preset.short_name(name)) != name:
        own = ENVS.load(short)()
    if not (loading.can_stagger(own) and isinstance(space := env.action_space, spaces.Box)) or actions.choices(space):
        return None
    parts = Layout.from_space(env.observation_space).parts
    if any(part.kind == "image" for part in parts) or not math.prod(space.shape):
        return None
    observations = sum(math.prod(part.shape) for part in parts)
    return Robot(observations, math.prod(space.shape), own.dt * wrappers.get("action_repeat", 1))


def values(request: Request, subject: Subject, sweep: Request | None = None) -> Flat:
    """Returns the preset's values for the run and the algorithm.

    If the request is one of a `sweep`, they suit all of its members, since a run stores only one set.
    """
    algo_class, name, env, robot, platform = subject
    family, declared = _family(request, algo_class), settings_of(algo_class)
    has_images = any(one.side >= ATARI_SIDE for one in Layout.from_space(env.observation_space).parts)
    traits = ["images"] * has_images + ["choices"] * bool(actions.choices(env.action_space))
    # An env on the host gains nothing from a GPU's wide batches.
    found = preset.read(request.get("preset"), family, name, "cpu" if loading.on_host(env) else platform, robot, traits)
    found = {key: value for key, value in found.items() if not key.startswith("env.")}
    if request.get("preset") == "fast" and "total_steps" in found and isinstance(own := bare(env), Env):
        found["total_steps"] = round(int(found["total_steps"]) * own._effort)
    if "eval_episodes" in found:
        found["eval_episodes"] = loading.episodes_for(env, int(found["eval_episodes"]))
    found |= {"num_envs": size} if (size := loading.pool_size(env)) else {}
    found |= {key: value for key, value in request.inherited.items() if key.removeprefix("algo.") in declared}
    written = {f"algo.{one}": declared[one].default for one in subclasses.written_by_user(algo_class) & declared.keys()}
    given = written | (sweep or request).values

    def is_set(key: str) -> bool:
        return bool(given.get(key) or sweeps.candidates(given, key))

    def is_off(flag: str) -> bool:
        key = f"algo.{flag}"
        chosen = (*sweeps.each(given.get(key, True)), *sweeps.candidates(given, key))
        return flag in declared and not all(declared[flag].parse(key, one) for one in chosen)

    if is_set("algo.optimizer") and "algo.precondition" in found:
        found |= preset.section(request.get("preset"), family, "own-optimizer")
    unfit = {  # An on-policy network holds its critic too.
        "algo.actor_obs": is_set("algo.network"),
        "algo.critic_obs": is_set("algo.critic") or (is_set("algo.network") and "critic" not in declared),
        "algo.min_advantage_std": is_off("normalize_reward"),  # It is in the units of normalised returns.
        "stagger": not loading.can_stagger(env),
    }
    if request.get("preset") == "fast" and family in _CUT_UP_A_ROLLOUT:
        found |= _sizes(found, given, algo_class)
    return {key: value for key, value in found.items() if not unfit.get(key) and key not in written}


def _sizes(found: Flat, given: Flat, algo_class: type) -> Flat:
    """Returns sizes with which a rollout holds a whole minibatch, and both hold whole sequences."""
    declared = {f"algo.{key}": one for key, one in settings_of(algo_class).items()} | dict(settings_of(RunSettings))

    def counts(key: str) -> list[int]:
        if key not in declared:
            return []
        usual = sweeps.each(given.get(key, found.get(key, declared[key].default)))
        return [declared[key].parse(key, one) for one in (*usual, *sweeps.candidates(given, key))]

    envs, rollouts, batches, sizes = min(counts("num_envs")), counts(_ROLLOUT), counts(_BATCH), {}
    sequence = 1
    if _SEQUENCE in given and _SEQUENCE in declared:
        sequence = math.lcm(*counts(_SEQUENCE))
    elif any(counts("algo.memory_size")):
        fixed = math.gcd(*(one for key in (_ROLLOUT, _BATCH) if key in given for one in counts(key)))
        longest = min(*counts(_SEQUENCE), *rollouts)
        sequence = sizes[_SEQUENCE] = max(steps for steps in range(1, longest + 1) if fixed % steps == 0)
    if _ROLLOUT not in given:
        needed = max(rollouts[0], max(batches) / envs if _BATCH in given and batches else 0)
        rollouts[0] = sizes[_ROLLOUT] = math.ceil(min(needed, _MOST_GROWTH * rollouts[0]) / sequence) * sequence
    if batches and _BATCH not in given:
        unit = min(sequence, *rollouts)
        sizes[_BATCH] = max(min(batches[0], envs * min(rollouts)) // unit, 1) * unit
    return sizes


def _family(request: Request, algo_class: type) -> str:
    return preset.family_of(algo_class) or request.algo
