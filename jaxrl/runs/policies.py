"""Saves and loads a policy through Orbax.

`checkpoints/STEP/` and `checkpoints/best/` each hold the item `policy` (arrays) and the item `description` (JSON).
Together they are the whole policy: loading one imports neither the env nor the algorithm, and runs no stored code.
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
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.settings import CHECKPOINTS
from jaxrl.config.sources import FORMAT, check_format
from jaxrl.envs.actions import ActionMap
from jaxrl.envs.observations import Layout, Part
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.off_policy import DeterministicActor, GaussianActor, QNetwork

FOLDER = "checkpoints"

_NETWORKS: dict[str, Any] = {
    "actor_critic": ActorCritic,
    "gaussian_actor": GaussianActor,
    "deterministic_actor": DeterministicActor,
    "q_network": QNetwork,
}


def save(run: Path, checkpoint: str, step: int, policy: Policy) -> None:
    parts, to_env = policy.layout.parts, policy.to_env
    arrays = {"params": policy.params, "action_bounds": {"low": to_env.low, "high": to_env.high}}
    for index, part in enumerate(parts):
        if moments := part.of(policy.obs_moments):
            arrays[f"obs_moments_{index}"] = dataclasses.asdict(moments)
    network: dict[str, Any] = {"kind": "custom"}
    for kind, cls in _NETWORKS.items():
        if type(policy.network) is cls:
            names = [field.name for field in dataclasses.fields(cls) if field.name not in ("parent", "name")]
            network = {"kind": kind, **{name: getattr(policy.network, name) for name in names}}
    observation = [dataclasses.asdict(part) for part in parts]
    description = {
        "format": FORMAT,
        "step": step,
        "observation": observation,
        "action": to_env.kind,
        "network": network,
    }
    # NumPy arrays carry no devices, so any machine can open them.
    items = {"policy": ocp.args.PyTreeSave(jax.device_get(arrays)), "description": ocp.args.JsonSave(description)}
    path = run.resolve() / FOLDER / (str(step) if checkpoint == "last" else checkpoint)
    _checkpointer().save(path, args=ocp.args.Composite(**items))


def load(run: str | os.PathLike[str], checkpoint: str = "last") -> Policy:
    """The `last` or the `best` policy of a run folder: call it with raw observations for deterministic actions."""
    path = _find(run, checkpoint)
    try:
        description = _restore(path, description=ocp.args.JsonRestore())["description"]
        check_format(description["format"])
        arrays = jax.tree.map(jnp.asarray, _restore(path, policy=ocp.args.PyTreeRestore())["policy"])
    except ConfigError as error:
        raise ConfigError(f"cannot open {os.fspath(run)!r}: {error}") from None
    network = _with_tuples(description["network"])
    if (cls := _NETWORKS.get(network.pop("kind"))) is None:
        raise ConfigError(f"{os.fspath(run)!r} has a network of its own: read its weights from {path} with Orbax")
    layout = Layout(tuple(Part(**_with_tuples(part)) for part in description["observation"]))

    def moments(part: Part) -> Moments | None:
        stored = arrays.get(f"obs_moments_{layout.parts.index(part)}")
        return stored and Moments(**stored)

    to_env = ActionMap(description["action"], **arrays["action_bounds"])
    return Policy(cls(**network), layout, arrays["params"], layout.map(moments), to_env)


def _find(run: str | os.PathLike[str], checkpoint: str) -> Path:
    if checkpoint not in CHECKPOINTS:
        raise unknown("checkpoint", str(checkpoint), CHECKPOINTS)
    folder = Path(run).expanduser().resolve() / FOLDER
    steps = [int(path.name) for path in folder.glob("*") if path.name.isdecimal()]
    found = {"last": folder / str(max(steps, default=0)), "best": folder / "best"}
    if found[checkpoint].is_dir():
        return found[checkpoint]
    if other := next((name for name, path in found.items() if path.is_dir()), None):
        why = "it diverged" if checkpoint == "last" else "it was never evaluated"
        raise ConfigError(f"{os.fspath(run)!r} has no {checkpoint} policy, because {why}: use checkpoint={other}")
    raise ConfigError(f"{os.fspath(run)!r} holds no policy: give the folder of a run that did not diverge")


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _checkpointer() -> Any:
    return ocp.Checkpointer(ocp.CompositeCheckpointHandler())


def _restore(path: Path, **items: Any) -> Any:
    try:
        return _checkpointer().restore(path, args=ocp.args.Composite(**items))
    except Exception as error:  # Orbax and TensorStore raise many types, plain Exception among them.
        raise ConfigError(
            f"its checkpoint {path.name} is damaged or incomplete: copy the whole folder again"
        ) from error
