"""Keeps the settings that a search did not vary, and that its winner must be given again."""

import json
from collections.abc import Collection
from typing import Any

from jaxrl import configurable
from jaxrl.config import equality, sources, spelling
from jaxrl.config.fields import settings_of
from jaxrl.config.request import Request, section
from jaxrl.envs import loading
from jaxrl.envs.wrappers import wrapping
from jaxrl.trainer import idle, presets
from jaxrl.trainer.plan import Plan

_OF_THE_RUN = ("preset", "num_envs", "stagger", "eval_episodes", "device", "physics")


class FixedSettings:
    """Those that the user has `named`, and those of a stored run or search that a new run would not have anyway."""

    def __init__(self, plan: Plan, named: Collection[str], left_out: Collection[str]) -> None:
        self._request, self._start = plan.request, plan.populations[0]
        self._env, self._wrappers = wrapping.taken_apart(self._start.unplaced_env)
        stored, self._values = sources.flatten(self._start.config()), {}
        implied = {key: value for key, value in self._request.implied.items() if key in stored}
        self._given = implied | self._request.values
        for key in self._given:
            if (key in _OF_THE_RUN or key.startswith(("env.", "algo."))) and key not in left_out:
                value, *usual = self._value_and_usual(key)
                if key in named or not (usual and equality.same(value, usual[0])):
                    self._values[key] = value
        plain = {key: spelling.plain(stored.get(key, value)) for key, value in self._values.items()}
        self.as_json: dict[str, Any] = json.loads(json.dumps(plain), parse_constant=lambda text: str(float(text)))

    def beside(self, searched: dict[str, Any]) -> dict[str, Any]:
        """Returns these and a trial's own settings, less any that has no effect on that trial and would be refused."""
        algo = configurable.build("algo.", self._start.algo, section("algo.", searched))
        unused = {f"algo.{name}" for name in idle.in_algo(algo, self._start.spec)}
        unused |= {f"env.{name}" for name in self._env.idle_settings()}
        return {key: value for key, value in (self._values | searched).items() if key not in unused}

    def _value_and_usual(self, key: str) -> tuple[Any, ...]:
        """Returns a setting's value in its own type, and if that is known, the one that it has when it is not given."""
        request, start, (kind, _, name) = self._request, self._start, key.partition(".")
        if key == "preset":
            return request.get(key), Request({}).get(key)
        if kind == "env":
            # The settings of an env that a function makes are not those of that function.
            is_declared = loading.declaration(request.env, start.objects.env) in type(self._env).__mro__
            if is_declared and (setting := settings_of(type(self._env)).get(name)):
                return getattr(self._env, name), setting.default
            return (self._wrappers.get(name, self._given[key]),)
        cls = type(start.algo)
        plain = Request({one: request.values[one] for one in ("env", "algo", "preset") if one in request.values})
        run, preset = plain.resolve(cls, presets.values(plain, start.subject))
        if kind != "algo":
            return getattr(start.settings, key), getattr(run, key)
        if setting := settings_of(cls).get(name):
            return configurable.settings(start.algo)[name], preset.get(name, setting.default)
        return (self._given[key],)
