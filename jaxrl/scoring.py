"""`evaluate`: scores a saved run or a policy, in its own env or in another."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.config import sources
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.registry import ENVS
from jaxrl.config.request import Request
from jaxrl.config.settings import EVALUATION_KEYS
from jaxrl.envs import actions, loading
from jaxrl.envs.observations import Layout
from jaxrl.placement import check_physics, find_device, place
from jaxrl.runs import policies, statistics
from jaxrl.trainer import describe
from jaxrl.training.programs import score_once


@dataclasses.dataclass(frozen=True)
class Score:
    """The returns of one policy's episodes. The interval is over those, and says nothing of other training seeds."""

    env: str
    device: str
    physics: str | None
    mean: float
    iqm: float
    ci: tuple[float, float] | None
    returns: np.ndarray = dataclasses.field(repr=False)


def evaluate(
    run: str | os.PathLike[str] | Policy, env: Any = None, *, checkpoint: str = "last", **settings: Any
) -> Score:
    """Plays deterministic episodes.

    Args:
        run: A run folder, or a policy.
        env: As for `Trainer`, with the policy's spaces. By default the run's own, with its settings.
        checkpoint: The folder's `last` or `best` policy.
        **settings: `eval_episodes` (30), `seed` (the run's, or 0), `device`, `physics` and `env.KEY`.
    """
    given, values = describe(ENVS, env)
    values |= sources.flatten(settings)
    for key in values:
        if key.partition(".")[0] != "env" and key not in EVALUATION_KEYS:
            raise unknown("setting", key, ["env", "checkpoint", *EVALUATION_KEYS])
    policy = run if isinstance(run, Policy) else policies.load(run, checkpoint)
    if not isinstance(run, Policy):
        stored = sources.from_file(Path(run) / "config.yaml")
        kept = ["seed"] if "env" in values else ["seed", "env"]
        values = {key: value for key, value in stored.items() if key.partition(".")[0] in kept} | values
    request = Request.read(values)
    if not request.get("eval_episodes"):
        raise ConfigError("eval_episodes must be at least 1, not 0")
    device, (made, _) = find_device(request.get("device")), loading.make_env(request.env, request.env_values, given)
    check_physics(made, request.env, request.get("physics"))
    _check_spaces(policy, made, request.env)
    made, where = place(made, request.get("physics"), device)
    with loading.session(made):
        returns = score_once(device, policy, made, request.get("eval_episodes"), request.get("seed"))
    iqm, interval = float(statistics.iqm(returns)), statistics.interval([returns])
    return Score(request.env, where["device"], where["physics"], float(returns.mean()), iqm, interval, returns)


def _check_spaces(policy: Policy, env: loading.AnyEnv, name: str) -> None:
    layout, fix = Layout.from_space(env.observation_space), "choose an env with the spaces that it was trained in"
    if layout != policy.layout:
        raise ConfigError(f"the policy takes {policy.layout}, and {name} gives {layout}: {fix}")
    ours, theirs = np.array([policy.to_env.low, policy.to_env.high]), np.array(actions.bounds(env.action_space))
    if ours.dtype != theirs.dtype or not np.array_equal(ours, theirs):
        low, high = ours.tolist()
        raise ConfigError(f"the policy acts from {low} to {high}, and {name} takes {env.action_space}: {fix}")
