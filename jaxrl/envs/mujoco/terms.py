"""An observation as one list of named terms, from which its layout, its noise and its mirror all follow."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import setting
from jaxrl.envs.mujoco.mujoco_task import MujocoTask
from jaxrl.envs.mujoco.task_data import Data

_EXACT = "critic"


class Term(NamedTuple):
    """A named part of an observation.

    Attributes:
        size: The number of its entries.
        read: Returns them for the data, in any shape.
        mirror: The sign that each entry has in the mirror image, or a function from the entries to their image.
        noise: Each entry gets uniform noise of up to this size, except under the key "critic".
        keys: The keys of the observation that have the term.
    """

    name: str
    size: int
    read: Callable[[Data], Any]
    mirror: Sequence[float] | Callable[[jax.Array], jax.Array]
    noise: float = 0.0
    keys: tuple[str, ...] = ("policy", _EXACT)


class TermTask(MujocoTask):
    """A task whose observation is a dictionary. Each key has a vector of its `observation_terms`, in their order."""

    obs_noise_scale: float = setting(1.0, "factor on the noise in the policy's observation", minimum=0)

    @abc.abstractmethod
    def observation_terms(self) -> list[Term]: ...

    def observe(self, data: Data) -> dict[str, jax.Array]:
        terms = self.observation_terms()
        values = {term.name: jnp.ravel(term.read(data)) for term in terms}
        for term in terms:
            if len(values[term.name]) != term.size:
                raise ConfigError(f"the term {term.name!r} has {len(values[term.name])} entries, not {term.size}")
        return {name: jnp.concatenate([values[term.name] for term in own]) for name, own in _by_key(terms).items()}

    def add_noise(self, key: jax.Array, data: Data, obs: dict[str, jax.Array]) -> dict[str, jax.Array]:
        noisy = {name: own for name, own in _by_key(self.observation_terms()).items() if name != _EXACT}
        if not (isinstance(obs, Mapping) and noisy.keys() <= obs.keys()):
            raise ConfigError(
                f"{type(self).__name__}'s `observe` lacks the entries of its `observation_terms`, to which the noise is"
                " added: override `observation_terms` in its place, or `add_noise` too"
            )
        obs, keys = dict(obs), [key] if len(noisy) == 1 else jax.random.split(key, len(noisy))
        for (name, own), own_key in zip(noisy.items(), keys, strict=True):
            sizes = np.concatenate([np.full(term.size, term.noise, np.float32) for term in own])
            obs[name] += self.obs_noise_scale * sizes * jax.random.uniform(own_key, sizes.shape, jnp.float32, -1, 1)
        return obs

    def mirror_obs(self, obs: dict[str, jax.Array]) -> dict[str, jax.Array]:
        return obs | {name: _mirrored(own, obs[name]) for name, own in _by_key(self.observation_terms()).items()}


def _by_key(terms: list[Term]) -> dict[str, list[Term]]:
    names = [term.name for term in terms]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ConfigError(f"`observation_terms` has two terms named {repeated[0]!r}: rename one")
    return {key: [one for one in terms if key in one.keys] for term in terms for key in term.keys}


def _mirrored(terms: list[Term], vector: jax.Array) -> jax.Array:
    images, start = [], 0
    for term in terms:
        own, start = vector[start : start + term.size], start + term.size
        if not callable(term.mirror) and len(term.mirror) != term.size:
            raise ConfigError(f"the mirror of the term {term.name!r} has {len(term.mirror)} signs, not {term.size}")
        images.append(term.mirror(own) if callable(term.mirror) else own * np.array(term.mirror, np.float32))
    return jnp.concatenate([image.ravel() for image in images])
