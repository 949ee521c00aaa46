"""Saves and loads a policy through Orbax.

`checkpoints/STEP/` holds the item `policy` (arrays) and the item `description` (JSON). Together they are the whole
policy: loading one imports neither the env nor the algorithm, and runs no stored code.
"""

import dataclasses
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp

from jaxrl.algorithms.normalizers import Moments
from jaxrl.algorithms.policy import Policy
from jaxrl.config.errors import ConfigError
from jaxrl.config.sources import FORMAT, check_format
from jaxrl.networks.actor_critic import ActorCritic

FOLDER = "checkpoints"


def save(run: Path, step: int, policy: Policy) -> None:
    # NumPy arrays carry no devices, so any machine can open them.
    arrays = {"params": policy.params}
    if policy.obs_moments is not None:
        arrays["obs_moments"] = dataclasses.asdict(policy.obs_moments)
    if policy.action_bounds is not None:
        arrays["action_bounds"] = dict(zip(("low", "high"), policy.action_bounds, strict=True))
    network: dict[str, Any] = {"kind": "custom"}
    if type(policy.network) is ActorCritic:
        fields = {name: getattr(policy.network, name) for name in ("hidden", "action_shape", "discrete")}
        network = {"kind": "actor_critic", **fields}
    description = {"format": FORMAT, "step": step, "obs_shape": policy.obs_shape, "network": network}
    items = {"policy": ocp.args.PyTreeSave(jax.device_get(arrays)), "description": ocp.args.JsonSave(description)}
    _checkpointer().save(run.resolve() / FOLDER / str(step), args=ocp.args.Composite(**items))


def load(run: str | os.PathLike[str]) -> Policy:
    """The last policy of a run folder: call it with raw observations for deterministic actions."""
    folder = Path(run).expanduser().resolve() / FOLDER
    steps = [int(path.name) for path in folder.glob("*") if path.name.isdecimal()]
    if not steps:
        raise ConfigError(f"{os.fspath(run)!r} holds no policy: give the folder of a run that did not diverge")
    path = folder / str(max(steps))
    try:
        description = _restore(path, description=ocp.args.JsonRestore())["description"]
        check_format(description["format"])
        arrays = jax.tree.map(jnp.asarray, _restore(path, policy=ocp.args.PyTreeRestore())["policy"])
    except ConfigError as error:
        raise ConfigError(f"cannot open {os.fspath(run)!r}: {error}") from None
    network, moments, bounds = description["network"], arrays.get("obs_moments"), arrays.get("action_bounds")
    if network["kind"] != "actor_critic":
        raise ConfigError(f"{os.fspath(run)!r} has a network of its own: read its weights from {path} with Orbax")
    return Policy(
        ActorCritic(tuple(network["hidden"]), tuple(network["action_shape"]), network["discrete"]),
        tuple(description["obs_shape"]),
        arrays["params"],
        moments and Moments(**moments),
        bounds and (bounds["low"], bounds["high"]),
    )


def _checkpointer() -> Any:
    return ocp.Checkpointer(ocp.CompositeCheckpointHandler())


def _restore(path: Path, **items: Any) -> Any:
    try:
        return _checkpointer().restore(path, args=ocp.args.Composite(**items))
    except Exception as error:  # Orbax and TensorStore raise many types, plain Exception among them.
        raise ConfigError(
            f"its checkpoint {path.name} is damaged or incomplete: copy the whole folder again"
        ) from error
