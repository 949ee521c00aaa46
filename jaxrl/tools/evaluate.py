"""Defines `evaluate`, which scores a saved run or a policy, in its own env or in another."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.config import sources
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.registry import ENVS
from jaxrl.config.request import AUTOMATIC, Request
from jaxrl.config.settings import EVALUATION_KEYS
from jaxrl.config.sweeps import Sweep
from jaxrl.envs import loading
from jaxrl.envs.observations import Layout
from jaxrl.loop.programs import play_once
from jaxrl.storage import statistics, trust
from jaxrl.storage.stored import StoredRun
from jaxrl.trainer import own_classes
from jaxrl.trainer.placement import check_physics, find_device, place
from jaxrl.trainer.trainer import describe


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
    cut: int = 0
    """This many episodes had not ended after 100,000 steps, and were scored as they stood."""


@dataclasses.dataclass(frozen=True)
class Player:
    """Plays episodes. It holds a policy, an env that fits the policy, and the settings to play with."""

    policy: Policy
    env: loading.AnyEnv
    request: Request
    device: Any
    physics: str | None

    def score(self, member: int = 0) -> Score:
        request = self.request
        with loading.session(self.env):
            played = play_once(self.device, self.policy, self.env, request.get("eval_episodes"), request.get("seed"))
        returns = played.returns
        estimates = float(returns.mean()), float(statistics.iqm(returns)), statistics.interval([returns])
        cut = int(played.cut.sum())
        return Score(request.env, self.device.platform, self.physics, *estimates, returns, member, cut)


def evaluate(
    run: str | os.PathLike[str] | Policy,
    env: Any = None,
    *,
    checkpoint: str = "last",
    member: int | None = None,
    **settings: Any,
) -> Score:
    """Plays episodes with the deterministic policy, and returns their score.

    Args:
        run: A run folder, or a policy.
        env: Any env that `Trainer` takes and that has the policy's spaces. By default it is the run's own.
        checkpoint: The folder's `last` or `best` policy.
        member: The number of a sweep's member. By default it is the first seed of the best combination of settings.
        **settings: `eval_episodes` (30), `seed` (the member's, or 0), `device`, `physics` and `env.KEY`.
    """
    scorer = Scorer(env, settings)
    if isinstance(run, Policy):
        return scorer.player(run).score()
    stored = StoredRun(run, checkpoint)
    return scorer.score_member(stored, stored.members.choose(member))


class Scorer:
    """Scores policies with one set of settings. Those that play the same env share it, and its compiled program."""

    def __init__(self, env: Any, settings: Mapping[str, Any]) -> None:
        self._given, values = describe(ENVS, env)
        self._values = values | sources.flatten(settings)
        self._envs: dict[str, tuple[loading.AnyEnv, dict[str, Any]]] = {}
        for key in self._values:
            if key.partition(".")[0] != "env" and key not in EVALUATION_KEYS:
                raise unknown("setting", key, ["env", "checkpoint", "member", *EVALUATION_KEYS])

    def score_member(self, run: StoredRun, member: int) -> Score:
        return self.member_player(run, member).score(member)

    def member_player(self, run: StoredRun, member: int) -> Player:
        """Returns a player for a stored member, in the run's own env with its settings unless the user gave another.

        Another env is stacked and repeated as the run's was, since the policy was trained to act in that way.
        """
        policy, seed = run.policy(member), run.seed(member)
        if self._given is not None:
            return self.player(policy, {"seed": seed, **run.wrappers(member)})
        stored = run.request(member)
        if "env" in self._values and not self._vouches_for(stored):
            return self.player(policy, {"seed": seed, **run.wrappers(member)})
        kept = {key: value for key, value in stored.values.items() if key.partition(".")[0] in ("env", AUTOMATIC)}
        request = Request.read({"env": stored.env, "seed": seed, **self._values})
        given = {key: value for key, value in request.values.items() if key != "env" or key in self._values}
        return self._player(policy, Request(given).over(Request(kept), run.folder.path))

    def _vouches_for(self, stored: Request) -> bool:
        """Returns whether the user names the run's own env only to say that it is trusted, which keeps its settings."""
        try:
            if self._values["env"] == stored.env:
                trust.check(stored, ["env"])
        except trust.Untrusted:
            return True
        return False

    def player(self, policy: Policy, defaults: Mapping[str, Any] | None = None) -> Player:
        return self._player(policy, Request.read({**(defaults or {}), **self._values}))

    def _player(self, policy: Policy, request: Request) -> Player:
        if swept := [key for key, value in request.values.items() if isinstance(value, Sweep)]:
            raise ConfigError(f"an evaluation takes one value of {swept[0]}: run it once for each")
        if not request.get("eval_episodes"):
            raise ConfigError("eval_episodes must be at least 1, not 0")
        device, identity = find_device(request.get("device")), repr((request.env, request.env_values))
        if identity not in self._envs:
            trust.check(request)
            own_classes.warn_of_dropped_settings(request, "env", loading.declaration(request.env, self._given))
            made, _ = loading.make_env(request.env, request.env_values, self._given)
            check_physics(made, request.env, request.get("physics"))
            _check_spaces(policy, made, request.env)  # Placing the env can take seconds, so check this first.
            self._envs[identity] = place(made, request.get("physics"), device)
        env, where = self._envs[identity]
        _check_spaces(policy, env, request.env)
        return Player(policy, env, request, device, where["physics"])


def _check_spaces(policy: Policy, env: loading.AnyEnv, name: str) -> None:
    layout, fix = Layout.from_space(env.observation_space), "choose an env with the spaces that it was trained in"
    if layout != policy.layout:
        raise ConfigError(
            f"the policy takes {policy.layout}, and {name} gives {layout}: {fix}, and with its env.frame_stack"
        )
    if not policy.to_env.fits(env.action_space):
        low, high = np.array([policy.to_env.low, policy.to_env.high]).tolist()
        raise ConfigError(f"the policy acts from {low} to {high}, and {name} takes {env.action_space}: {fix}")
