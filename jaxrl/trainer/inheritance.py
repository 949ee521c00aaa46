"""Carries out `init_from`: takes from another run what a new run starts with."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jaxrl.algorithms.parts import roles
from jaxrl.algorithms.parts.normalizers import Moments
from jaxrl.algorithms.policy import Policy
from jaxrl.config import sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.request import Request
from jaxrl.envs.observations import Part
from jaxrl.loop.state import named
from jaxrl.networks.actor_critic import OPTIONS
from jaxrl.networks.managed import unwrapped
from jaxrl.networks.memory import memory_size
from jaxrl.networks.policy_network import MASK
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.stored import StoredRun
from jaxrl.trainer.plan import Population
from jaxrl.upgrades.settings import for_another_env

_OF_THE_POLICY = [f"algo.{name}" for name in ("hidden", "memory_size", "scale_actions", "normalize_obs", *OPTIONS)]


def with_fitting_settings(request: Request) -> Request:
    """Returns the request with what its network, and its env if that is the same, need to fit `init_from`'s policy."""
    if not request.get("init_from") or not (folder := RunFolder(request.get("init_from"))).holds_run:
        return request
    stored = folder.request()
    had = {key: one for key, one in {**stored.implied, **stored.values}.items() if not isinstance(one, sweeps.Sweep)}
    request = dataclasses.replace(request, inherited={key: had[key] for key in _OF_THE_POLICY if key in had})
    if request.env not in (stored.env, *sweeps.candidates(stored.values, "env")):
        return request
    return dataclasses.replace(request, implied={**request.implied, **for_another_env(stored)})


class Inheritance:
    """What one member has learned: its policy, normaliser, critics, targets, temperature and reward scale."""

    def __init__(self, request: Request) -> None:
        self._run = StoredRun(request.get("init_from"), request.get("checkpoint"))
        self.member = self._run.members.choose(request.values.get("member"))
        self._policy = jax.device_get(self._run.weights(self.member))

    def __str__(self) -> str:
        records, folder = self._run.members.records, self._run.folder
        return str(folder) if len(records) == 1 else f"member {self.member} ({records[self.member].label}) of {folder}"

    def arrays(self, population: Population) -> dict[str, np.ndarray]:
        """Returns the arrays to take over, by their names in a state. Raises ConfigError if the policy does not fit."""
        agent = population.shapes.agent
        policy, new = self._policy, agent.policy
        if isinstance(policy.network, str) and policy.replace(network=new.network).fits_network():
            policy = policy.replace(network=new.network)
        self._check(policy, new)
        moments = policy.layout.map(_taken_over, policy.obs_moments, new.obs_moments)
        # The bounds and the mask are the new env's.
        policy = policy.replace(to_env=new.to_env, masked_choices=new.masked_choices, obs_moments=moments)
        leaves = named({"agent": population.algo.state_with_policy(agent, policy)})
        found = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, np.ndarray)}
        for name, learned in zip(leaves, roles.marks(agent, "learned"), strict=True):
            if learned and name not in found and name in self._state and self._state[name].shape == leaves[name].shape:
                found[name] = self._state[name]
        return found

    @functools.cached_property
    def _state(self) -> dict[str, np.ndarray]:
        """The member's learned arrays. It has none if the run stored no state, or if it diverged."""
        checkpoints = self._run.checkpoint_folder(self.member)
        checkpoint = None if self._run.members.records[self.member].diverged else checkpoints.latest(with_state=True)
        state = (checkpoint and checkpoint.state) or {}
        index: Any = self.member - checkpoints.members[0] if np.ndim(state.get("iteration", 0)) else ...
        return {name: np.array(array[index]) for name, array in state.items() if not name.startswith("agent.replay.")}

    def _check(self, stored: Policy, wanted: Policy) -> None:
        bounds = stored.to_env
        unit = np.all(bounds.low == -1) and np.all(bounds.high == 1)  # Scaling to ±1 changes nothing.

        def features(policy: Policy) -> dict[str, Any]:
            network = unwrapped(policy.network)
            name = network if isinstance(network, str) else type(network).__name__
            choices = getattr(network, "choices", None) or getattr(network, "actions", "none")
            return {
                "the algorithm's network: use its algo and algo.network": name,
                "the observations: use an env with its spaces and its env.frame_stack": str(policy.layout),
                "the actions: use an env with its spaces": f"shape {policy.to_env.low.shape}, choices {choices}",
                "the layers: use its algo.hidden": list(getattr(network, "hidden", ())),
                "the memory: use its algo.memory_size": memory_size(network),
                **{f"the network's {name}: use its algo.{name}": getattr(network, name, None) for name in OPTIONS},
                "the scaling of actions: use its algo.scale_actions": unit or policy.to_env.kind,
                "the normalising of observations: use its algo.normalize_obs": bool(policy.standardized_parts),
                "the normalising of obs.action_mask: use its algo.use_action_mask": any(
                    part.path == (MASK,) for part in policy.standardized_parts
                ),
            }

        for (about, theirs), ours in zip(features(stored).items(), features(wanted).values(), strict=True):
            if theirs != ours:
                what, fix = about.split(": ")
                raise ConfigError(f"cannot start from {self}, which differs in {what} ({theirs}, not {ours}): {fix}")


def _taken_over(_: Part, stored: Moments | None, new: Moments | None) -> Moments | None:
    """Returns the stored statistics in the form that the new run's `algo.cap_outliers` gives them."""
    if stored is None or new is None:
        return new
    return stored.replace(fence=new.fence and (stored.fence or new.fence))
