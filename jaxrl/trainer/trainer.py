"""`Trainer`: builds a run from settings, and runs it."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium
import jax

from jaxrl import configurable
from jaxrl.algorithms.base import Algorithm, Metrics
from jaxrl.config import options, sources
from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import ALGORITHMS, ENVS, Registry
from jaxrl.config.request import Request
from jaxrl.config.sweeps import Sweep
from jaxrl.envs import loading
from jaxrl.envs.base import Env
from jaxrl.loop import hosts
from jaxrl.loop.programs import on
from jaxrl.loop.state import TrainState, init
from jaxrl.loop.step import step
from jaxrl.storage.folder import RunFolder, destination
from jaxrl.trainer import automatic, measuring, resuming, signals, stored_config
from jaxrl.trainer.inheritance import Inheritance
from jaxrl.trainer.measuring import Pace
from jaxrl.trainer.plan import Plan, UserObjects
from jaxrl.trainer.result import Progress, Result
from jaxrl.trainer.run import Run


class Trainer:
    """A run of one member or many. It writes only the kernel cache unless it is given a folder.

    It prints nothing but warnings, and one line after Ctrl-C or SIGTERM that says what it waits for.

    Args:
        env: A name from `jaxrl list`, an `Env`, a function that makes an `Env` or a `gymnasium.Env`, or a dict of
            `name` and settings.
        algo: A name, an algorithm or such a dict; PPO by default. Settings that it leaves out come from the preset.
        config: A YAML file of settings, which the other arguments override.
        sweep: Settings, each with a list or an array of values. Every combination is trained, with every seed.
        **settings: Any setting of the command line, such as `num_seeds`, `resume` or `**{"algo.lr": 1e-3}`.

    Raises:
        ConfigError: A setting is unknown or cannot work. Nothing has been compiled by then.
    """

    def __init__(
        self,
        env: str | Env | Callable[..., Env | gymnasium.Env] | Mapping[str, Any] | None = None,
        algo: str | Algorithm | Mapping[str, Any] | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        sweep: Mapping[str, Iterable[Any]] | None = None,
        **settings: Any,
    ) -> None:
        (given_env, env_values), (given_algo, algo_values) = describe(ENVS, env), describe(ALGORITHMS, algo)
        self._given = UserObjects(given_env, given_algo)
        self._request = Request.read({**env_values, **algo_values, **settings, "sweep": sweep}, config)
        self.last_result: Result | None = None
        """The result of the latest `run`, also when Ctrl-C or an exception cut it short."""
        self._planned: Request | None = None
        self._device_chosen = False
        self._make_plan(None if self._request.get("resume") in ("", "auto") else destination(self._request, None))

    @property
    def env(self) -> Any:
        """One instance of the env. The first use loads its physics, and compiles the kernel if it is not cached."""
        return self._first.env

    def init(self, key: jax.Array) -> TrainState:
        """One member's state before training. Pure: `jit`, `vmap`, `pmap` and `scan` it as you like."""
        with on(self._first.device):
            return init(self.algo, loading.batch(self.env, self._first.settings.num_envs), self._first.iterations, key)

    def step(self, state: TrainState) -> tuple[TrainState, Metrics]:
        """One iteration, a rollout and then an update, with its metrics. Pure, like `init`."""
        with on(self._first.device):
            return step(state)

    def run(
        self, out: str | os.PathLike[str] | None = None, callback: Callable[[Progress], object] | None = None
    ) -> Result:
        """Trains every member, from the start or with `resume` from its last checkpoint, and scores its last policy.

        After Ctrl-C, SIGTERM or an exception in the env or the callback, the run so far is saved before that takes its
        course.

        Args:
            out: A folder for the config, metrics, summary, curves and checkpoints. Only `resume` reuses one.
            callback: Called with a `Progress` after each chunk of iterations, several times a second.
        """
        folder = destination(self._request, out)
        resumed = folder if folder and self._request.get("resume") and folder.holds_run else None
        with resumed.locked() if resumed and hosts.leading() else contextlib.nullcontext():
            self._make_plan(resumed)
            self._choose_device(resumed=bool(resumed))
            if folder:
                stored_config.check_storable(self._plan)
            run = Run(self._plan, folder, bool(resumed), lambda: self._inheritance)
            with signals.deferred() as received:
                try:
                    run.execute(received, callback)
                finally:
                    self.last_result = run.result or self.last_result
        assert run.result
        return run.result

    @functools.cached_property
    def _inheritance(self) -> Inheritance:
        return Inheritance(self._plan.request)

    def _choose_device(self, resumed: bool) -> tuple[str, Pace, Pace] | None:
        """Runs the platform check. With `device=auto`, a doubtful accelerator is then timed against the CPU, once.

        Returns the doubt, and the pace of the winner and of the other.
        """
        plan, findings = self._plan, self._plan.findings
        doubts = [measuring.doubt(population, findings) for population in plan.populations]
        free = plan.request.get("device") == "auto" and plan.request.get("num_devices") < 2 and jax.process_count() == 1
        if self._device_chosen or plan.request.get("debug") or not (free and doubts[0] and all(doubts)):
            return None
        if resumed and "device" not in automatic.stored_settings(plan.request):
            return None  # On a resume, only a stored choice that no longer holds is timed again.
        self._device_chosen = True
        on_cpu = self._request.overridden({"device": "cpu"})
        try:
            other = measuring.pace(Plan(self._with_stored(on_cpu), self._given).populations[0])
        except ConfigError:  # The run does not fit there, or JAX_PLATFORMS leaves the CPU out.
            return None
        own = measuring.pace(self._first)
        if own.seconds <= other.seconds:
            return doubts[0], own, other
        self._request = on_cpu
        self._make_plan(self._resumed)
        self._plan.findings = findings
        self._plan.automatic.add("device")
        return doubts[0], other, own

    def _make_plan(self, resumed: RunFolder | None) -> None:
        self._resumed = resumed
        request = self._with_stored(self._request)
        if request is self._planned or (self._planned and repr(request) == repr(self._planned)):
            return
        self._plan, self._planned = Plan(request, self._given), request
        self._first = self._plan.populations[0]
        self.algo: Algorithm = self._first.algo
        """The algorithm, with the preset and the overrides applied. In a sweep, the first member's."""

    def _with_stored(self, request: Request) -> Request:
        return resuming.request(request, self._resumed) if self._resumed else request


def describe(registry: Registry, given: Any) -> tuple[Any, sources.Flat]:
    """Splits an `env` or `algo` argument into the object, if it is one, and the settings that it amounts to."""
    if given is None or isinstance(given, str | Mapping | Sweep):
        return None, {} if given is None else sources.flatten({registry.kind: given})
    if isinstance(given, gymnasium.Env):
        raise ConfigError("a run needs many instances of an env: give a function that makes one, or gymnasium/ID")
    if isinstance(given, list | tuple):
        raise ConfigError(f"{registry.kind} takes one: for several, give sweep={{{registry.kind!r}: [NAME, ...]}}")
    values: dict[str, Any] = {}
    if isinstance(given, configurable.Configurable):
        values = configurable.given_settings(given)
    elif registry is ENVS:
        given, values = options.of_partial(given)
    return given, sources.flatten({registry.kind: {"name": registry.name_of(given), **values}})
