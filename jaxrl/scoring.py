"""`evaluate`: scores a saved run or a policy, in its own env or in another."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.config import sources
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.registry import ENVS
from jaxrl.config.request import Request
from jaxrl.config.settings import EVALUATION_KEYS
from jaxrl.config.sweeps import Sweep
from jaxrl.envs import actions, loading
from jaxrl.envs.observations import Layout
from jaxrl.placement import check_physics, find_device, place
from jaxrl.runs import statistics, trust
from jaxrl.runs.stored import StoredRun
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
    member: int = 0


@dataclasses.dataclass(frozen=True)
class Trial:
    """A policy, an env that fits it, and the settings to play with."""

    policy: Policy
    env: loading.AnyEnv
    request: Request
    device: Any
    physics: str | None

    def score(self, member: int = 0) -> Score:
        request = self.request
        with loading.session(self.env):
            returns = score_once(self.device, self.policy, self.env, request.get("eval_episodes"), request.get("seed"))
        estimates = float(returns.mean()), float(statistics.iqm(returns)), statistics.interval([returns])
        return Score(request.env, self.device.platform, self.physics, *estimates, returns, member)


def evaluate(
    run: str | os.PathLike[str] | Policy,
    env: Any = None,
    *,
    checkpoint: str = "last",
    member: int | None = None,
    **settings: Any,
) -> Score:
    """Plays deterministic episodes.

    Args:
        run: A run folder, or a policy.
        env: As for `Trainer`, with the policy's spaces. By default the run's own, with its settings.
        checkpoint: The folder's `last` or `best` policy.
        member: Of a sweep; by default the first seed of the best setting.
        **settings: `eval_episodes` (30), `seed` (the member's, or 0), `device`, `physics` and `env.KEY`.
    """
    scorer = Scorer(env, settings)
    if isinstance(run, Policy):
        return scorer.trial(run).score()
    stored = StoredRun(run, checkpoint)
    return scorer.score_member(stored, stored.roster.choose(member))


class Scorer:
    """Scores policies with one set of settings. Those that play the same env share it, and its compiled program."""

    def __init__(self, env: Any, settings: Mapping[str, Any]) -> None:
        self._given, values = describe(ENVS, env)
        self._values = values | sources.flatten(settings)
        self._envs: dict[str, tuple[loading.AnyEnv, dict[str, Any]]] = {}
        self._requests: dict[StoredRun, Request] = {}
        for key in self._values:
            if key.partition(".")[0] != "env" and key not in EVALUATION_KEYS:
                raise unknown("setting", key, ["env", "checkpoint", "member", *EVALUATION_KEYS])

    def score_member(self, run: StoredRun, member: int) -> Score:
        return self.member_trial(run, member).score(member)

    def member_trial(self, run: StoredRun, member: int) -> Trial:
        policy, outcome = run.policy(member), run.roster.outcomes[member]
        if run not in self._requests:
            self._requests[run] = run.folder.request()
            if "env" not in self._values:
                trust.check(ENVS, self._requests[run], run.folder.path)
        request = self._requests[run]
        stored = request.choose(outcome.overrides).values
        kept = {key: value for key, value in stored.items() if key.partition(".")[0] == "env"}
        seed = request.seeds[member % len(request.seeds)]
        return self.trial(policy, {"seed": seed} | ({} if "env" in self._values else kept))

    def trial(self, policy: Policy, defaults: Mapping[str, Any] | None = None) -> Trial:
        request = Request.read({**(defaults or {}), **self._values})
        if swept := [key for key, value in request.values.items() if isinstance(value, Sweep)]:
            raise ConfigError(f"an evaluation takes one value of {swept[0]}: run it once for each")
        if not request.get("eval_episodes"):
            raise ConfigError("eval_episodes must be at least 1, not 0")
        device, identity = find_device(request.get("device")), repr((request.env, request.env_values))
        if identity not in self._envs:
            made, _ = loading.make_env(request.env, request.env_values, self._given)
            check_physics(made, request.env, request.get("physics"))
            _check_spaces(policy, made, request.env)
            self._envs[identity] = place(made, request.get("physics"), device)
        env, where = self._envs[identity]
        _check_spaces(policy, env, request.env)
        return Trial(policy, env, request, device, where["physics"])


def _check_spaces(policy: Policy, env: loading.AnyEnv, name: str) -> None:
    layout, fix = Layout.from_space(env.observation_space), "choose an env with the spaces that it was trained in"
    if layout != policy.layout:
        raise ConfigError(f"the policy takes {policy.layout}, and {name} gives {layout}: {fix}")
    ours, theirs = np.array([policy.to_env.low, policy.to_env.high]), np.array(actions.bounds(env.action_space))
    if ours.dtype != theirs.dtype or not np.array_equal(ours, theirs):
        low, high = ours.tolist()
        raise ConfigError(f"the policy acts from {low} to {high}, and {name} takes {env.action_space}: {fix}")
