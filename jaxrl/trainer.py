"""`Trainer`: builds a run from settings, and drives it chunk by chunk."""

import dataclasses
import functools
import os
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax

from jaxrl import configurable
from jaxrl.algorithms.base import Algorithm, Metrics, Spec
from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import ALGORITHMS, ENVS, Registry
from jaxrl.config.request import Request
from jaxrl.envs.autoreset import AutoReset
from jaxrl.envs.base import Env
from jaxrl.envs.mujoco_task import MujocoTask
from jaxrl.physics import backends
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
        env: A name from `jaxrl list`, an `Env`, or a dict of `name` and settings.
        algo: Likewise; PPO by default. Settings that it leaves out come from the preset.
        config: A YAML file of settings, which the other arguments override.
        **settings: Any setting of the command line, such as `total_steps` or `**{"algo.lr": 1e-3}`.

    Raises:
        ConfigError: A setting is unknown or cannot work. Nothing has been compiled by then.
    """

    def __init__(
        self,
        env: str | Env | Mapping[str, Any] | None = None,
        algo: str | Algorithm | Mapping[str, Any] | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        request = Request.read({**_as_settings(ENVS, env), **_as_settings(ALGORITHMS, algo), **settings}, config)
        self._device = _find_device(request.get("device"))
        env_class = type(env) if isinstance(env, Env) else ENVS.load(request.env)
        algo_class = type(algo) if isinstance(algo, Algorithm) else ALGORITHMS.load(request.algo)
        self._settings, env_values, algo_values = request.resolve(env_class, algo_class, self._device.platform)
        self._names = {"env": request.env, "algo": request.algo}
        self._env: Env = env.replace(**env_values) if isinstance(env, Env) else env_class(**env_values)
        self.algo: Algorithm = algo.replace(**algo_values) if isinstance(algo, Algorithm) else algo_class(**algo_values)
        """The algorithm, with the preset and the overrides applied."""
        self.last_result: Result | None = None
        """The result of the latest `run`, also when Ctrl-C or an exception cut it short."""
        self._iteration_steps = self._settings.num_envs * self.algo.rollout_steps
        self._iterations = -(-self._settings.total_steps // self._iteration_steps)
        self._physics_seconds = 0.0
        self._check()

    @functools.cached_property
    def env(self) -> Env:
        """One instance of the env. The first use loads its physics, and compiles the kernel if it is not cached."""
        return self._env if self._physics is None else self._env.replace(backend=self._physics.physics.name)

    def init(self, key: jax.Array) -> TrainState:
        """The state before training. Pure: `jit`, `vmap` and `scan` it as you like."""
        with on(self._device):
            return init(self.algo, AutoReset(self.env, self._settings.num_envs), self._iterations, key)

    def step(self, state: TrainState) -> tuple[TrainState, Metrics]:
        """One iteration, a rollout and then an update, with its metrics. Pure, like `init`."""
        with on(self._device):
            return step(state)

    def run(
        self, out: str | os.PathLike[str] | None = None, callback: Callable[[Progress], object] | None = None
    ) -> Result:
        """Trains from the start, and scores the last policy.

        After Ctrl-C, SIGTERM or an exception in the callback, the run so far is saved before that takes its course.

        Args:
            out: A folder for the config, metrics, summary, curves and policy. It must not hold a run.
            callback: Called with a `Progress` after each chunk of iterations, several times a second.
        """
        folder = None if out is None else RunFolder(out)
        started = time.perf_counter() - self._physics_seconds  # The physics may have been loaded before.
        recorder = Recorder(self._iterations, self._iteration_steps, folder, started)
        settings, setup = self._settings, self._setup()
        self._physics_seconds = 0.0
        envs = AutoReset(self.env, settings.num_envs)
        programs = Programs(self._device, self.algo, envs, self._iterations, settings.seed, settings.eval_episodes)
        state = programs.start()
        recorder.outcome.compile_seconds = recorder.wall_seconds
        with signals.deferred() as received:
            if folder:
                folder.begin(self._config())
            try:
                while not (recorder.finished or received):
                    count, before = recorder.next_chunk(), time.perf_counter()
                    state, metrics = programs.train(state, count)
                    recorder.add(metrics, count, time.perf_counter() - before)
                    if callback:
                        outcome, row = recorder.outcome, dict(recorder.rows[-1]) if recorder.rows else {}
                        callback(Progress(outcome.steps, setup["total_steps"], outcome.steps_per_second, row, state))
                if recorder.finished and not recorder.outcome.diverged:
                    recorder.outcome.eval_return = programs.score(state.agent.policy)
            finally:
                recorder.flush()
                summary = summarize(recorder.outcome, setup, settings.seed, recorder.wall_seconds)
                self.last_result = result = Result(summary, as_arrays(recorder.rows), state)
                if folder:
                    folder.finish(result)
        return result

    def _check(self) -> None:
        settings = self._settings
        if settings.physics != "auto" and not isinstance(self._env, MujocoTask):
            raise ConfigError(f"physics={settings.physics} is for MuJoCo tasks, and {self._names['env']} is not one")
        if max(self._iteration_steps, self._iterations) > _INT32_MAX:
            raise ConfigError(
                f"{self._iterations:,} iterations of {self._iteration_steps:,} steps (num_envs times"
                f" algo.rollout_steps) cannot be counted: keep both below {_INT32_MAX:,}"
            )
        self.algo.check(Spec(self._env.observation_space, self._env.action_space, settings.num_envs))

    @functools.cached_property
    def _physics(self) -> backends.Choice | None:
        if not isinstance(self._env, MujocoTask):
            return None
        started = time.perf_counter()
        choice = backends.load(self._env.model_file, self._env.substeps, self._settings.physics, self._device.platform)
        self._physics_seconds = time.perf_counter() - started
        if choice.note:
            warnings.warn(choice.note, stacklevel=1)
        return choice

    def _setup(self) -> dict[str, Any]:
        """What runs where, as the summary and the command line's first line give it."""
        return {
            **self._names,
            "device": self._device.platform,
            "device_kind": self._device.device_kind,
            "physics": self._physics and self._physics.physics.name,
            "physics_note": self._physics and self._physics.note,
            "num_envs": self._settings.num_envs,
            "total_steps": self._iterations * self._iteration_steps,
        }

    def _config(self) -> dict[str, Any]:
        """Every setting, as a config file that repeats the run."""
        setup, parts = self._setup(), {"env": self._env, "algo": self.algo}
        return {
            **{kind: {"name": setup[kind], **configurable.settings(part)} for kind, part in parts.items()},
            **dataclasses.asdict(self._settings),
            "device": setup["device"],
            "physics": setup["physics"] or "auto",
        }


def _as_settings(registry: Registry, given: Any) -> dict[str, Any]:
    if given is None:
        return {}
    if isinstance(given, str | Mapping):
        return {registry.kind: given}
    return {registry.kind: {"name": registry.name_of(given), **configurable.given_settings(given)}}


def _find_device(name: str) -> Any:
    try:
        return jax.devices(None if name == "auto" else name)[0]
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise ConfigError(f"device={name} is not available: use device=cpu, or fix what JAX reports: {cause}") from None
