"""Defines `evaluate`, which scores a saved run or a policy, in its own env or in another."""

import dataclasses
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl.algorithms.policy import Policy
from jaxrl.config import sources
from jaxrl.config.errors import ConfigError, unknown
from jaxrl.config.registry import ENVS
from jaxrl.config.request import Request, section
from jaxrl.config.settings import EVALUATION_KEYS, Trust
from jaxrl.config.sweeps import Sweep
from jaxrl.envs import loading
from jaxrl.envs.interface import check_own
from jaxrl.envs.mujoco.mujoco_task import MujocoTask
from jaxrl.envs.observations import Layout
from jaxrl.envs.wrappers import jax_wrapper, steering
from jaxrl.loop.programs import on, play_once
from jaxrl.scores import statistics
from jaxrl.storage import trust
from jaxrl.storage.stored import StoredRun
from jaxrl.tools import kept_placement
from jaxrl.trainer import edits, idle, stored_config
from jaxrl.trainer.placement import check_physics
from jaxrl.trainer.trainer import describe
from jaxrl.upgrades.own_classes import check_task, warn_of_dropped_fields
from jaxrl.upgrades.settings import ACTUATORS_HINT, for_another_env

_STANDARD_ERRORS, _SHARE = 4, 0.1
"""A score repeats the run's own unless they are further apart than this many standard errors and this share."""


@dataclasses.dataclass(frozen=True)
class Score:
    """The figures of one policy's episodes. Each array has an entry for each episode.

    The interval is over those, and says nothing of other training seeds.
    """

    env: str
    device: str
    physics: str | None
    mean: float
    """It is −∞ if episodes that blew up leave the policy without a score."""
    iqm: float
    ci: tuple[float, float] | None
    returns: np.ndarray = dataclasses.field(repr=False)
    lengths: np.ndarray = dataclasses.field(repr=False)
    terminated: np.ndarray = dataclasses.field(repr=False)
    metrics: dict[str, np.ndarray] = dataclasses.field(repr=False)
    """Each of the env's metrics, as its mean over an episode's steps."""
    final_metrics: dict[str, np.ndarray] = dataclasses.field(repr=False)
    """Each of the env's metrics at an episode's last step."""
    blew_up: np.ndarray = dataclasses.field(repr=False)
    """Whether a step that was not finite ended the episode. It then counts for no more than the worst whole one."""
    member: int = 0
    cut: int = 0
    """This many episodes had not ended after 100,000 steps, and were scored as they stood."""
    edits: tuple[str, ...] = ()
    """What differs between the task's MuJoCo model and the one that the run was trained on."""

    @property
    def nonfinite(self) -> int:
        """Counts the episodes that blew up."""
        return int(self.blew_up.sum())


@dataclasses.dataclass(frozen=True)
class Player:
    """Plays episodes. It holds a policy, an env that fits the policy, and the settings to play with."""

    policy: Policy
    env: loading.AnyEnv
    request: Request
    device: Any
    physics: str | None
    edits: tuple[str, ...] = ()

    def steered(self, command: Sequence[float]) -> "Player":
        """Returns a player whose robot always has this command."""
        with on(self.device):
            if (ranges := steering.command_ranges(self.env)) is None:
                raise ConfigError(f"{self.request.env} follows no commands: remove `command`")
        margin = 0.05 * np.ptp(ranges, axis=1)
        if ((command < np.minimum(ranges[:, 0], 0) - margin) | (command > ranges[:, 1] + margin)).any():
            warnings.warn(
                f"the policy was trained on commands within {ranges.astype(float).round(2).tolist()}", stacklevel=1
            )
        return dataclasses.replace(self, env=steering.steered(self.env, command))

    def score(self, member: int = 0) -> Score:
        request, count = self.request, self.request.get("eval_episodes")
        count = count if "eval_episodes" in request.values else loading.episodes_for(self.env, count)
        with loading.session(self.env):
            played = play_once(self.device, self.policy, self.env, count, request.get("seed"))
        returns, is_scored = played.returns, np.isfinite(played.returns).all()
        return Score(
            env=request.env,
            device=self.device.platform,
            physics=self.physics,
            mean=float(returns.mean()),
            iqm=float(statistics.iqm(returns)) if is_scored else -math.inf,
            ci=statistics.interval([returns]) if is_scored else None,
            returns=returns,
            lengths=played.lengths,
            terminated=played.terminated,
            metrics=played.metrics,
            final_metrics=played.final_metrics,
            blew_up=played.nonfinite,
            member=member,
            cut=int(played.cut.sum()),
            edits=self.edits,
        )


class _Trained(NamedTuple):
    """A stored member, whose policy is about to play."""

    run: StoredRun
    member: int
    request: Request


def evaluate(
    run: str | os.PathLike[str] | Policy,
    env: Any = None,
    *,
    checkpoint: str = "last",
    member: int | None = None,
    trust: Trust = None,
    **settings: Any,
) -> Score:
    """Plays episodes with the deterministic policy, and returns their score.

    Args:
        run: A run folder, or a policy.
        env: Any env that `Trainer` takes and that has the policy's spaces. By default it is the run's own.
        checkpoint: The folder's `last` or `best` policy.
        member: The number of a sweep's member. By default it is the first seed of the best combination of settings.
        trust: Installed packages whose functions the run may use, as one name or several.
        **settings: `eval_episodes` (30), `seed` (the member's, or 0), `device` and `physics` (the run's), and
            `env.KEY`.
    """
    scorer = Scorer(env, settings)
    if isinstance(run, Policy):
        if checkpoint != "last" or member is not None or trust:
            raise ConfigError(
                "`checkpoint`, `member` and `trust` are for a run folder: give the folder, or remove them"
            )
        return scorer.player(run).score()
    stored = StoredRun(run, checkpoint, trust)
    return scorer.score_member(stored, stored.members.choose(member))


class Scorer:
    """Scores policies with one set of settings. Those that play the same env share it, and its compiled program."""

    def __init__(self, env: Any, settings: Mapping[str, Any]) -> None:
        self._given, values = describe(ENVS, env)
        self._values = values | sources.flatten(settings)
        self._envs: dict[str, tuple[loading.AnyEnv, Any, str | None, tuple[str, ...]]] = {}
        for key in self._values:
            if key.partition(".")[0] != "env" and key not in EVALUATION_KEYS:
                raise unknown("setting", key, ["env", "checkpoint", "member", "trust", *EVALUATION_KEYS])

    def score_member(self, run: StoredRun, member: int) -> Score:
        player = self.member_player(run, member)
        score = player.score(member)
        if self._given is None and self._values.keys() <= {"eval_episodes", "device"} and not player.edits:
            _warn_unless_repeated(score, run)
        return score

    def member_player(self, run: StoredRun, member: int) -> Player:
        """Returns a player for a stored member, in the run's own env with its settings unless the user gave another.

        Another env is stacked and repeated as the run's was, since the policy was trained to act in that way.
        """
        policy, seed, stored = run.policy(member), run.seed(member), run.request(member)
        trained = _Trained(run, member, stored)
        if self._given is not None or ("env" in self._values and not self._vouches_for(stored)):
            defaults = {"seed": seed, **run.wrappers(member), **for_another_env(stored)}
            return self._player(policy, Request.read(defaults | self._values), trained)
        kept = {key: value for key, value in stored.values.items() if key.partition(".")[0] == "env"}
        request = Request.read({"env": stored.env, "seed": seed, **self._values})
        given = {key: value for key, value in request.values.items() if key != "env" or key in self._values}
        request = Request(given, trust=run.trust).over(dataclasses.replace(stored, values=kept), run.folder.path)
        return self._player(policy, request, trained)

    def _vouches_for(self, stored: Request) -> bool:
        """Returns whether the user names the run's own env only to say that it is trusted, which keeps its settings."""
        try:
            if self._values["env"] == stored.env:
                trust.check(stored, ["env"])
        except trust.Untrusted:
            return True
        return False

    def player(self, policy: Policy) -> Player:
        return self._player(policy, Request.read(self._values), None)

    def _player(self, policy: Policy, request: Request, trained: _Trained | None) -> Player:
        if swept := [key for key, value in request.values.items() if isinstance(value, Sweep)]:
            raise ConfigError(f"an evaluation takes one value of {swept[0]}: run it once for each")
        if not request.get("eval_episodes"):
            raise ConfigError("eval_episodes must be at least 1, not 0")
        stored = trained.request if trained else None
        run = stored and (stored.env, stored.get("device"), stored.get("physics"))
        identity = repr((request.env, request.env_values, run))
        if identity not in self._envs:
            trust.check(request)
            warn_of_dropped_fields(request, "env", loading.declaration(request.env, self._given))
            made, _ = loading.make_env(request.env, request.env_values, self._given)
            is_own = stored and stored_config.agree("env", stored.env, request.env, stored.format)
            if stored and is_own:
                check_task(made, stored)
            idle.check_env(request, made, self._given)
            check_physics(made, request.env, request.get("physics"))
            _check_spaces(policy, made, request.env)  # Placing the env can take seconds, so check this first.
            found = self._edits(made, request, trained) if trained and is_own else ()
            same_task = bool(is_own) and not found and not section("env.", self._values)
            if (scored := loading.for_scoring(made)) is not made and "env.simplify" not in self._values:
                made, request = scored, request.overridden({"physics": self._values.get("physics", "mujoco")})
            env, device, where = kept_placement.as_the_run(made, request, stored, same_task)
            with on(device):
                check_own(env)
            self._envs[identity] = env, device, where["physics"], found
        env, device, physics, found = self._envs[identity]
        _check_spaces(policy, env, request.env)
        return Player(policy, env, request, device, physics, found)

    def _edits(self, env: loading.AnyEnv, request: Request, trained: _Trained) -> tuple[str, ...]:
        """Warns of what differs in the model of the run's own env, other than by the settings that the user gives."""
        names = [key.partition(".")[0] for key in section("env.", self._values)]
        found = edits.differences(
            trained.run.members.group_of(trained.member).record.models,
            env,
            lambda: edits.with_stored_settings(request, trained.request, names, self._given),
        )
        if found:
            edits.warn(trained.run.folder, found, "These episodes are played on today's")
        return tuple(found)


def _warn_unless_repeated(score: Score, run: StoredRun) -> None:
    """Compares a score with the run's own of the same episodes. That shows edits which no model holds."""
    recorded, count = run.score(score.member), run.request(score.member).get("eval_episodes")
    if recorded is None or score.nonfinite or not 0 < count <= len(score.returns):
        return
    now, error = score.returns[:count].mean(), score.returns.std() * math.sqrt(2 / count)
    if abs(now - recorded) > _STANDARD_ERRORS * error + _SHARE * max(abs(now), abs(recorded), 1e-3):
        warnings.warn(
            f"{run.folder} scored {recorded:.4g} on episodes that now give {now:.4g}: its env has changed since, or"
            " depends on more than its seed",
            stacklevel=1,
        )


def _check_spaces(policy: Policy, env: loading.AnyEnv, name: str) -> None:
    layout, fix = Layout.from_space(env.observation_space), "choose an env with the spaces that it was trained in"
    if layout != policy.layout:
        raise ConfigError(
            f"the policy takes {policy.layout}, and {name} gives {layout}: {fix}, and with its env.frame_stack"
        )
    if not policy.to_env.fits(env.action_space):
        low, high = np.array([policy.to_env.low, policy.to_env.high]).tolist()
        if isinstance(jax_wrapper.bare(env), MujocoTask):
            fix += f". {ACTUATORS_HINT}"
        raise ConfigError(f"the policy acts from {low} to {high}, and {name} takes {env.action_space}: {fix}")
