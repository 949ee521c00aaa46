"""Turns a policy into arrays and JSON, and back. Rebuilding one imports neither the env nor the algorithm."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.algorithms.parts.normalizers import Moments
from jaxrl.algorithms.parts.outliers import Fence
from jaxrl.algorithms.policy import Policy
from jaxrl.config import spelling
from jaxrl.envs.actions import ActionMap
from jaxrl.envs.observations import Layout, Part
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.managed import unwrapped
from jaxrl.networks.off_policy import DeterministicActor, GaussianActor, QNetwork
from jaxrl.networks.recurrent import RecurrentActorCritic, RecurrentQNetwork

_NETWORKS: dict[str, Any] = {
    "actor_critic": ActorCritic,
    "recurrent_actor_critic": RecurrentActorCritic,
    "gaussian_actor": GaussianActor,
    "deterministic_actor": DeterministicActor,
    "q_network": QNetwork,
    "recurrent_q_network": RecurrentQNetwork,
}
_STATISTICS = ("mean", "var", "batches")


def describe(policy: Policy) -> dict[str, Any]:
    module = unwrapped(policy.network)
    network: dict[str, Any] = {"kind": "custom", "name": spelling.reference(module)}
    for kind, cls in _NETWORKS.items():
        if type(module) is cls:
            names = [field.name for field in dataclasses.fields(cls) if field.name not in ("parent", "name")]
            network = {"kind": kind, **{name: getattr(module, name) for name in names}}
    return {
        "observation": [dataclasses.asdict(part) for part in policy.layout.parts],
        "action": policy.to_env.kind,
        "network": network,
        "integer_type": policy.to_env.integer_type,
        "masked_choices": policy.masked_choices,
        "only_capped": bool(jax.tree.leaves(policy.obs_moments)) and not policy.standardized_parts,
    }


def arrays_of(policy: Policy) -> dict[str, Any]:
    arrays = {"params": policy.params, "action_bounds": {"low": policy.to_env.low, "high": policy.to_env.high}}
    for index, part in enumerate(policy.layout.parts):
        if moments := part.of(policy.obs_moments):
            fence = {"fence": dict(vars(moments.fence))} if moments.fence else {}
            arrays[f"obs_moments_{index}"] = {name: getattr(moments, name) for name in _STATISTICS} | fence
    return arrays


def rebuild(description: Mapping[str, Any], arrays: Mapping[str, Any]) -> Policy:
    """Returns the stored policy. A user's own network comes back as its import path."""
    fields = _with_tuples(description["network"])
    cls = _NETWORKS.get(fields.pop("kind"))
    layout = Layout(tuple(Part(**_with_tuples(part)) for part in description["observation"]))

    def moments(part: Part) -> Moments | None:
        if not (stored := arrays.get(f"obs_moments_{layout.parts.index(part)}")):
            return None
        fence = Fence(**stored["fence"]) if "fence" in stored else None
        statistics = {name: stored[name] for name in _STATISTICS}
        return Moments(**statistics, fence=fence, standardizes=not description["only_capped"])

    to_env = ActionMap(description["action"], **arrays["action_bounds"], integer_type=description["integer_type"])
    network: Any = cls(**fields) if cls else fields["name"]
    masked = tuple(description["masked_choices"])
    policy = Policy(network, layout, arrays["params"], layout.map(moments), to_env, masked_choices=masked)
    return policy.with_network(network) if cls else policy


def one_of(policies: Policy, index: int) -> Policy:
    """Returns one member's policy, from policies whose arrays have the member axis first."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf[index]), policies)


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
