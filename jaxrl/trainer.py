"""`Trainer`: builds a run from settings, and drives it chunk by chunk."""

import dataclasses
import functools
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import jax

from jaxrl import configurable
from jaxrl.algorithms.base import Algorithm, Metrics, Spec
from jaxrl.config import sources
from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import ALGORITHMS, ENVS, Registry
from jaxrl.config.request import Request
from jaxrl.envs import loading
from jaxrl.envs.base import Env
from jaxrl.envs.interface import check_interface
from jaxrl.envs.observations import Layout
from jaxrl.placement import check_physics, find_device, place
from jaxrl.runs import signals
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.metrics import as_arrays
from jaxrl.runs.recorder import Recorder
from jaxrl.runs.result import Progress, Result
from jaxrl.runs.summary import summarize
from jaxrl.training.programs import Programs, on
from jaxrl.training.state import TrainState, init
from jaxrl.training.step import step

_INT32_MAX = 2**31 - 1


class Trainer:
    """One training run. It prints nothing, and writes nothing but the kernel cache unless `run` is given a folder.

    Args:
        env: A name from `jaxrl list`, an `Env`, a function that makes an `Env` or a `gymnasium.Env`, or a dict of
            `name` and settings.
        algo: A name, an algorithm or such a dict; PPO by default. Settings that it leaves out come from the preset.
        config: A YAML file of settings, which the other arguments override.
        **settings: Any setting of the command line, such as `total_steps` or `**{"algo.lr": 1e-3}`.

    Raises:
        ConfigError: A setting is unknown or cannot work. Nothing has been compiled by then.
    """

    def __init__(
        self,
        env: str | Env | Callable[..., Env | gymnasium.Env] | Mapping[str, Any] | None = None,
        algo: str | Algorithm | Mapping[str, Any] | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        (given_env, env_values), (given_algo, algo_values) = describe(ENVS, env), describe(ALGORITHMS, algo)
        request = Request.read({**env_values, **algo_values, **settings}, config)
        self._device = find_device(request.get("device"))
        algo_class = ALGORITHMS.load(request.algo) if given_algo is None else type(given_algo)
        if not (isinstance(algo_class, type) and issubclass(algo_class, Algorithm)):
            raise ConfigError(f"algo must be a name from `jaxrl list` or an Algorithm, not {algo!r}")
        self._settings, algo_values = request.resolve(algo_class, self._device.platform)
        self._names = {"env": request.env, "algo": request.algo}
        self._env, self._env_settings = loading.make_env(request.env, request.env_values, given_env)
        self.algo: Algorithm = algo_class(**algo_values) if given_algo is None else given_algo.replace(**algo_values)
        """The algorithm, with the preset and the overrides applied."""
        self.last_result: Result | None = None
        """The result of the latest `run`, also when Ctrl-C or an exception cut it short."""
        self._iteration_steps = self._settings.num_envs * self.algo.rollout_steps
        self._iterations = -(-self._settings.total_steps // self._iteration_steps)
        self._physics_seconds = 0.0
        self._check()

    @property
    def env(self) -> Any:
        """One instance of the env. The first use loads its physics, and compiles the kernel if it is not cached."""
        return self._placed[0]

    def init(self, key: jax.Array) -> TrainState:
        """The state before training. Pure: `jit`, `vmap` and `scan` it as you like."""
        with on(self._device):
            return init(self.algo, loading.batch(self.env, self._settings.num_envs), self._iterations, key)

    def step(self, state: TrainState) -> tuple[TrainState, Metrics]:
        """One iteration, a rollout and then an update, with its metrics. Pure, like `init`."""
        with on(self._device):
            return step(state)

    def run(
        self, out: str | os.PathLike[str] | None = None, callback: Callable[[Progress], object] | None = None
    ) -> Result:
        """Trains from the start, and scores the last policy.

        After Ctrl-C, SIGTERM or an exception in the env or the callback, the run so far is saved before that takes its
        course.

        Args:
            out: A folder for the config, metrics, summary, curves and policies. It must not hold a run.
            callback: Called with a `Progress` after each chunk of iterations, several times a second.
        """
        folder = None if out is None else RunFolder(out)
        started = time.perf_counter() - self._physics_seconds  # The physics may have been loaded before.
        settings, setup, env = self._settings, self._setup(), self.env
        recorder = Recorder(self._iterations, self._iteration_steps, settings, folder, started)
        self._physics_seconds = 0.0
        envs = loading.batch(env, settings.num_envs)
        programs = Programs(self._device, self.algo, envs, self._iterations, settings.seed, settings.eval_episodes)
        with signals.deferred() as received, loading.session(env):
            state = programs.start()
            policy = state.agent.policy.copied()
            recorder.outcome.compile_seconds = recorder.wall_seconds
            if folder:
                folder.begin(self._config())
            try:
                while not (recorder.finished or received):
                    count, before = recorder.next_chunk(), time.perf_counter()
                    state, metrics = programs.train(state, count)
                    loading.raise_failure(env)  # The chunk in which an env failed is dropped, with what it learned.
                    recorder.add(metrics, count, time.perf_counter() - before)
                    policy = state.agent.policy.copied()
                    if recorder.evaluation_due:
                        recorder.add_score(programs.score(state.agent.policy), policy)
                    recorder.flush(only_if_due=True)
                    if callback:
                        callback(recorder.progress(state))
            finally:
                recorder.flush()
                summary = summarize(recorder.outcome, setup, settings.seed, recorder.wall_seconds)
                policies = {"last": None if recorder.outcome.diverged else policy, "best": recorder.best_policy}
                self.last_result = result = Result(summary, as_arrays(recorder.rows), state, policies)
                if folder:
                    folder.finish(result)
        return result

    def _check(self) -> None:
        settings = self._settings
        check_physics(self._env, self._names["env"], settings.physics)
        if max(self._iteration_steps, self._iterations) > _INT32_MAX:
            raise ConfigError(
                f"{self._iterations:,} iterations of {self._iteration_steps:,} steps (num_envs times"
                f" algo.rollout_steps) cannot be counted: keep both below {_INT32_MAX:,}"
            )
        if settings.eval_every and not settings.eval_episodes:
            raise ConfigError("eval_every needs episodes to evaluate: raise eval_episodes from 0")
        spec = Spec(self._env.observation_space, self._env.action_space, settings.num_envs)
        Layout.from_space(spec.observation_space)
        self.algo.check(spec)

    @functools.cached_property
    def _placed(self) -> tuple[loading.AnyEnv, dict[str, Any]]:
        started = time.perf_counter()
        env, where = place(self._env, self._settings.physics, self._device)
        if isinstance(env, Env) and not type(env).__module__.startswith("jaxrl."):
            with on(self._device):
                check_interface(env)
        self._physics_seconds = time.perf_counter() - started
        return env, where

    def _setup(self) -> dict[str, Any]:
        """What runs where, as the summary and the command line's first line give it."""
        sizes = {"num_envs": self._settings.num_envs, "total_steps": self._iterations * self._iteration_steps}
        return {**self._names, **self._placed[1], **sizes}

    def _config(self) -> dict[str, Any]:
        """Every setting, as a config file that repeats the run."""
        setup = self._setup()
        return {
            "env": {"name": setup["env"], **self._env_settings},
            "algo": {"name": setup["algo"], **configurable.settings(self.algo)},
            **dataclasses.asdict(self._settings),
            "device": setup["device"],
            "physics": setup["physics"] or "auto",
        }


def describe(registry: Registry, given: Any) -> tuple[Any, sources.Flat]:
    """Splits an `env` or `algo` argument into the object, if it is one, and the settings that it amounts to."""
    if given is None or isinstance(given, str | Mapping):
        return None, {} if given is None else sources.flatten({registry.kind: given})
    if isinstance(given, gymnasium.Env):
        raise ConfigError("a run needs many instances of an env: give a function that makes one, or gymnasium/ID")
    values = configurable.given_settings(given) if isinstance(given, configurable.Configurable) else {}
    return given, sources.flatten({registry.kind: {"name": registry.name_of(given), **values}})
