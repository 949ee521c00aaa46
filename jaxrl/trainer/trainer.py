"""`Trainer`: builds a run from settings, and runs it."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import jax

from jaxrl import configurable
from jaxrl.algorithms.base import Algorithm, Metrics
from jaxrl.config import options, sources
from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import ALGORITHMS, ENVS, Registry
from jaxrl.config.request import Request
from jaxrl.config.settings import Trust
from jaxrl.config.sweeps import LISTED, Sweep
from jaxrl.envs.adapters import objects as env_objects
from jaxrl.envs.wrappers import wrapping
from jaxrl.loop.programs import on
from jaxrl.loop.state import TrainState, init
from jaxrl.loop.step import step
from jaxrl.storage.folder import destination
from jaxrl.trainer.combinations import UserObjects
from jaxrl.trainer.launcher import Launcher
from jaxrl.trainer.plan import Plan, Population
from jaxrl.trainer.progress import display
from jaxrl.trainer.result import Callback, Progress, Result

_REGISTRIES = {"env": ENVS, "algo": ALGORITHMS}


class Trainer:
    """Trains one member or many. It writes only the kernel cache unless it is given a folder.

    Unless asked, it prints only warnings, and one line after Ctrl-C or SIGTERM that says what it waits for.

    Args:
        env: A name from `jaxrl list`, an `Env`, another library's env or vector env, a function that makes any of
            those or a `gymnasium.Env`, or a dict of `name` and settings.
        algo: A name, an algorithm or such a dict; PPO by default. Settings that it leaves out come from the preset.
        config: A YAML file of settings, which the other arguments override.
        sweep: Settings, each with a list or an array of values, of which every combination is trained with every seed.
            Or a list with the settings of each combination. In both, `env` and `algo` may be objects.
        trust: Installed packages whose functions a stored run may call, as one name or several.
        **settings: Any setting of the command line, such as `num_seeds`, `resume` or `**{"algo.lr": 1e-3}`.

    Raises:
        ConfigError: A setting is unknown, cannot work or has no effect. Nothing has been compiled by then.
    """

    def __init__(
        self,
        env: Any = None,
        algo: str | Algorithm | Mapping[str, Any] | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        sweep: Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]] | None = None,
        trust: Trust = None,
        **settings: Any,
    ) -> None:
        (given_env, env_values), (given_algo, algo_values) = describe(ENVS, env), describe(ALGORITHMS, algo)
        flat_settings = sources.flatten(settings)
        sweep, listed = _with_names_for_objects(sweep, flat_settings)
        request = Request.read({**env_values, **algo_values, **settings, "sweep": sweep, "trust": trust}, config)
        unchosen = {*_unchosen("env", given_env), *_unchosen("algo", given_algo)} - set(flat_settings)
        request = dataclasses.replace(request, unchosen=request.unchosen | unchosen)
        resumed = None if request.get("resume") in ("", "auto") else destination(request, None)
        self._launcher = Launcher(request, UserObjects(given_env, given_algo, listed), resumed)
        self.algo: Algorithm = self._first.algo
        """The algorithm, with the preset and the overrides applied. In a sweep, it is the first member's."""
        self.last_result: Result | None = None
        """The result of the latest `run`, also when Ctrl-C or an exception cut it short."""

    @property
    def env(self) -> Any:
        """One instance of the env. The first use loads its physics, and compiles the kernel if it is not cached."""
        return self._first.env

    def init(self, key: jax.Array) -> TrainState:
        """Returns one member's state before training. It is pure, so you can `jit`, `vmap`, `pmap` and `scan` it."""
        with on(self._first.device):
            return init(self.algo, self._first.batch(self.env), self._first.iterations, key)

    def step(self, state: TrainState) -> tuple[TrainState, Metrics]:
        """Runs one iteration, a rollout and its update, and returns the new state and its metrics. It is pure too."""
        with on(self._first.device):
            return step(state)

    def run(
        self, out: str | os.PathLike[str] | None = None, callback: Callback | None = None, progress: bool = False
    ) -> Result:
        """Trains every member, from the start or with `resume` from its last checkpoint, and scores its last policy.

        After Ctrl-C, SIGTERM or an exception in the env or the callback, the run so far is saved before that takes its
        course.

        Args:
            out: A folder for the config, metrics, summary, curves and checkpoints. Only `resume` reuses one.
            callback: Called with a `Progress` after each chunk of iterations, several times a second. If it returns
                `False`, the run is saved and ends there.
            progress: Whether to show the command line's progress bar.
        """
        with self._launcher.prepared(out) as run:
            self.algo = self._first.algo  # A resumed folder, or the choice of a device, may have changed it.
            try:
                if not progress:
                    return run.execute(callback)
                with display(len(run.plan.members) > 1) as show:

                    def both(now: Progress) -> object:
                        show(now)
                        return callback and callback(now)

                    return run.execute(both)
            finally:
                self.last_result = run.result or self.last_result

    @property
    def _plan(self) -> Plan:
        return self._launcher.plan

    @property
    def _first(self) -> Population:
        return self._plan.populations[0]


def _unchosen(kind: str, given: Any) -> Iterable[str]:
    """Returns the keys of an object such as another trainer's `algo`, whose values the user has not chosen."""
    names = configurable.unchosen(given) if isinstance(given, configurable.Configurable) else ()
    return (f"{kind}.{name}" for name in names)


def _with_names_for_objects(sweep: Any, settings: sources.Flat) -> tuple[Any, tuple[UserObjects, ...]]:
    """Returns a sweep in which names and settings stand for objects, and the objects of each entry of its list.

    Each object has settings of its own, so a grid over objects becomes a list, beside the rest of the grid.
    """
    grid: dict[str, Any] = {}
    if isinstance(sweep, Mapping):
        lists = {kind: sweep[kind] for kind in _REGISTRIES if isinstance(sweep.get(kind), list | tuple)}
        lists = {kind: given for kind, given in lists.items() if not all(isinstance(one, str) for one in given)}
        if not lists:
            return sweep, ()
        grid = sources.flatten({key: values for key, values in sweep.items() if key not in lists})
        sweep = [dict(zip(lists, chosen, strict=True)) for chosen in itertools.product(*lists.values())]
    if not (isinstance(sweep, list | tuple) and sweep and all(isinstance(entry, Mapping) for entry in sweep)):
        return sweep, ()
    entries, objects = [], []
    for entry in sweep:
        (env, env_values), (algo, algo_values) = (describe(one, entry.get(one.kind)) for one in _REGISTRIES.values())
        # As with a lone object, a setting that is given beside it wins over its own.
        own = {key: one for key, one in (env_values | algo_values).items() if key not in grid | settings}
        entries.append(own | sources.flatten({key: one for key, one in entry.items() if key not in _REGISTRIES}))
        objects.append(UserObjects(env, algo))
    return {LISTED: entries} | grid, tuple(objects)


def describe(registry: Registry, given: Any) -> tuple[Any, sources.Flat]:
    """Splits an `env` or `algo` argument into the object, if it is one, and the settings that it amounts to."""
    if given is None or isinstance(given, str | Mapping | Sweep):
        return None, {} if given is None else sources.flatten({registry.kind: given})
    if registry is ENVS and (name := env_objects.name_of(given)):
        return given, {"env": name}
    if isinstance(given, gymnasium.Env) and not isinstance(given, gymnasium.vector.VectorEnv):
        raise ConfigError("a run needs many instances of an env: give a function that makes one, or gymnasium/ID")
    if isinstance(given, list | tuple):
        raise ConfigError(f"{registry.kind} takes one: for several, give sweep={{{registry.kind!r}: [NAME, ...]}}")
    values: dict[str, Any] = {}
    if isinstance(given, configurable.Configurable):
        given, wrappers = wrapping.taken_apart(given)  # It may be another trainer's `env`.
        values = configurable.given_settings(given) | wrappers
    elif registry is ENVS:
        given, values = options.of_partial(given)
    return given, sources.flatten({registry.kind: {"name": registry.name_of(given), **values}})
