"""Turns a request into populations: members that differ only in seed and traced settings, and so share one program."""

import dataclasses
import functools
import time
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from jaxrl import configurable
from jaxrl.algorithms.base import Algorithm, Spec
from jaxrl.algorithms.schedules.schedule import Schedule
from jaxrl.config import equality, expressions, spelling
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import settings_of
from jaxrl.config.registry import ALGORITHMS, ENVS
from jaxrl.config.request import Request, section
from jaxrl.config.robots import Robot
from jaxrl.config.settings import NO_TARGET, RunSettings
from jaxrl.config.sweeps import LISTED, candidates
from jaxrl.configurable import subclasses
from jaxrl.configurable.tracing import shapes_without_leaks
from jaxrl.envs import loading
from jaxrl.envs.batched import Batched
from jaxrl.envs.interface import check_own
from jaxrl.envs.observations import Layout
from jaxrl.envs.wrappers import jax_wrapper
from jaxrl.loop import debugging
from jaxrl.loop.programs import Start, on
from jaxrl.loop.sharding import Spread
from jaxrl.loop.state import TrainState
from jaxrl.machine import description, findings
from jaxrl.storage import trust
from jaxrl.storage.records import MemberRecord
from jaxrl.trainer import placement, pools, presets, rates, warm_up
from jaxrl.trainer.combinations import Alike, Combinations, UserObjects, algo_class
from jaxrl.upgrades.own_classes import check_task, warn_of_dropped_fields

_INT32_MAX = 2**31 - 1
_EVALUATIONS_FOR_A_TARGET = 20


class Member(NamedTuple):
    """One seed with one combination of settings. `overrides` holds the values of the settings that are swept."""

    number: int
    seed: int
    overrides: dict[str, Any]
    algo: Algorithm
    env_values: dict[str, float]

    def first_record(self) -> MemberRecord:
        overrides = {key: spelling.plain(self.as_stored(key, value)) for key, value in self.overrides.items()}
        return MemberRecord(self.number, self.seed, overrides)

    def as_stored(self, key: str, value: Any) -> Any:
        """Returns the text by which a swept network or optimiser is stored, and any other value as it is."""
        setting = settings_of(type(self.algo)).get(key.removeprefix("algo.")) if key.startswith("algo.") else None
        if isinstance(value, expressions.Exact):
            return value.value
        return spelling.reference(value) if setting and setting.rule.code else value


class Population:
    """The members that share one compiled program. Making one checks their settings, and compiles nothing.

    `algo` and `env` are those of the first member.
    """

    def __init__(self, alike: Alike, first: int, robots: dict[str, Robot | None]) -> None:
        """`first` is the number of the first member. `robots` keeps each env's sizes from its first population."""
        whole, objects, combinations = alike
        chosen = [combination.overrides for combination in combinations]
        has_one_length = not candidates(whole.values, "total_steps")
        self.request = request = whole.choose(chosen[0])
        """The settings that were given for the first member."""
        self.pbt = request.pbt
        trust.check(request)
        self.objects = objects
        self.device = placement.find_device(request.get("device"))
        self.keeps_physics = placement.keeps_physics(request)
        """Whether the physics is one that a stored run named, which goes on even if it differs from C MuJoCo."""
        cls = algo_class(request.algo, objects.algo)
        written = subclasses.written_by_user(cls)
        env_values = presets.for_env(request, cls, objects.env) | request.env_values
        self.unplaced_env, self.env_settings = loading.make_env(request.env, env_values, objects.env)
        if request.env not in robots:
            robots[request.env] = presets.robot_of(request.env, self.unplaced_env)
        name = loading.preset_name(request.env, objects.env, self.unplaced_env)
        self.subject = presets.Subject(cls, name, self.unplaced_env, robots[request.env], self.device.platform)
        self.preset_values = presets.values(request, self.subject, whole)
        self.settings, algo_values = request.resolve(cls, self.preset_values)
        if has_one_length:  # A run stores one warm-up for all its lengths.
            algo_values |= warm_up.shortened(request, self.settings, algo_values)
        source = cls if objects.algo is None else objects.algo
        self.algo: Algorithm = configurable.build("algo.", source, algo_values, also=settings_of(RunSettings))
        with on(self.device):
            self.algo = rates.settled(self.algo, request, chosen[0], written)
        if request.get("resume"):
            check_task(self.unplaced_env, request)
        warn_of_dropped_fields(request, "env", loading.declaration(request.env, objects.env))
        warn_of_dropped_fields(request, "algo", cls)
        if self.settings.debug:
            self.settings, self.algo = debugging.shrink(self.settings, self.algo)
        self.iteration_steps = self.settings.num_envs * self.algo.rollout_steps
        self.iterations = -(-self.settings.total_steps // self.iteration_steps)
        self._loading_seconds = 0.0
        self.members: list[Member] = []
        self.evaluation_interval = self.settings.eval_every
        """The env steps between evaluations. A target needs some, so it gets them by default."""
        if self.settings.target_return != NO_TARGET and not (self.settings.eval_every or self.pbt.every):
            self.evaluation_interval = -(-self.total_steps // _EVALUATIONS_FOR_A_TARGET)
        self._check()
        # A stored run has a rate whether or not one was given, so on a resume only a sweep or a schedule counts.
        asked = chosen[0] if request.get("resume") else {*request.values, *(f"algo.{name}" for name in written)}
        with on(self.device):
            lr_given = "algo.lr" in asked or isinstance(self.algo.lr, Schedule)
            self.algo.check_network_and_optimizer(self.spec, lr_given=lr_given)
            if any(map(configurable.settings(self.algo).get, ("network", "critic"))):
                # That has traced the user's module once, so what it has left in a cache shows now.
                shapes_without_leaks("the network", lambda: self.algo.init(jax.random.key(0), self.spec))
        for overrides, seeds in combinations:
            changes = {key: value for key, value in overrides.items() if not equality.same(value, chosen[0][key])}
            algo = self.algo.replace(**section("algo.", changes))
            algo.check(self.spec)
            for seed in seeds:
                self.members.append(Member(first + len(self.members), seed, overrides, algo, section("env.", changes)))
        pools.check(self)
        for name, value in vars(self.algo).items() if len({member.seed for member in self.members}) > 1 else ():
            if getattr(value, "has_own_weights", False):
                warnings.warn(
                    f"algo.{name} is an NNX instance, so every seed starts from the same weights: for new ones, give"
                    " its class, as in functools.partial(Net, inputs=4)",
                    stacklevel=1,
                )
        self.spread(len(self.members), self.unplaced_env)

    @property
    def total_steps(self) -> int:
        return self.iterations * self.iteration_steps

    @property
    def env(self) -> loading.AnyEnv:
        """One instance of the env. The first use loads its physics, and compiles the kernel if it is not cached."""
        return self._placed[0]

    @functools.cached_property
    def shapes(self) -> TrainState:
        """The shapes and types of one member's training state."""
        return self.start(self.members[0]).shapes(self.device)

    def take_loading_seconds(self) -> float:
        """Returns how long the physics took to load, or 0 if it has not been loaded since the last call."""
        seconds, self._loading_seconds = self._loading_seconds, 0.0
        return seconds

    def start(self, member: Member) -> Start:
        values = member.env_values
        env = jax_wrapper.with_bare(self.env, lambda own: own.replace(**values)) if values else self.env
        return Start.create(member.algo, self.batch(env), self.iterations, member.seed)

    def batch(self, env: loading.AnyEnv) -> Batched:
        return loading.batch(env, self.settings.num_envs, staggered=self.settings.stagger)

    def spread(self, group_size: int, env: loading.AnyEnv | None = None) -> Spread:
        """Returns the devices for a group of this size, and refuses settings that cannot be split over them."""
        stacked = len(self.members) > 1
        spread = placement.choose_spread(self.device, self.settings.num_devices, group_size, stacked, env or self.env)
        if spread.env_shards > 1 and not self.algo.averages_over_devices:
            raise ConfigError(
                f"{type(self.algo).__name__} does not average its gradients over devices, so one member's envs cannot"
                " be split: use num_devices=1, share out seeds with num_seeds, or build it from jaxrl.parts and set"
                " averages_over_devices = True"
            )
        sizes = self.algo.sizes_of_update()
        for key, size, unit in (
            ("num_envs", self.settings.num_envs, spread.env_shards),
            ("algo.batch_size", sizes.batch_size, spread.env_shards * sizes.sequence_steps),
        ):
            if size % unit:
                raise ConfigError(
                    f"{key}={size} cannot be split evenly over {spread.env_shards} devices:"
                    f" use {key}={size - size % unit + unit}, or another num_devices"
                )
        return spread

    def setup(self) -> dict[str, Any]:
        """Returns what runs where, as the summary and the command line's first line give it."""
        names = {"env": self.request.env, "algo": self.request.algo}
        sizes = {"num_envs": self.settings.num_envs, "total_steps": self.total_steps}
        return {**names, **self._placed[1], **sizes, "members": [member.number for member in self.members]}

    def config(self) -> dict[str, Any]:
        """Returns every setting of the first member, as config.yaml stores them."""
        where, (env, algo, _) = self._placed[1], self.objects
        settings = {key: value for key, value in dataclasses.asdict(self.settings).items() if value != NO_TARGET}
        env_name = ENVS.stored_name(self.request.env, env, isinstance(env, configurable.Configurable))
        algo_name = ALGORITHMS.stored_name(self.request.algo, algo, is_instance=True)
        return {
            "env": {"name": env_name, **self.env_settings},
            "algo": {"name": algo_name, **configurable.stored_settings(self.algo)},
            **settings,
            "device": where["device"],
            "num_devices": self.settings.num_devices or "auto",
            "physics": where["physics"] or "auto",
            **({"pbt": dataclasses.asdict(self.pbt)} if self.pbt.every else {}),
        }

    def has_reached_target(self, records: Sequence[MemberRecord]) -> bool:
        """Returns whether these members may stop. With PBT they are one search, so the first to arrive ends it."""
        reached = [record.reached_target for record in records if not record.diverged]
        return any(reached) and (all(reached) or bool(self.pbt.every))

    @property
    def spec(self) -> Spec:
        return Spec.of(self.unplaced_env, self.settings.num_envs)

    def _check(self) -> None:
        placement.check_physics(self.unplaced_env, self.request.env, self.settings.physics)
        if max(self.iteration_steps, self.iterations) > _INT32_MAX:
            raise ConfigError(
                f"{self.iterations:,} iterations of {self.iteration_steps:,} steps (num_envs times"
                f" algo.rollout_steps) cannot be counted: keep both below {_INT32_MAX:,}"
            )
        if self.settings.eval_every and not self.settings.eval_episodes:
            raise ConfigError("eval_every needs episodes to evaluate: raise eval_episodes from 0")
        if self.settings.stagger and self.request.gave("stagger") and not loading.can_stagger(self.unplaced_env):
            raise ConfigError(f"stagger is for a MujocoTask or Playground's tasks, not {self.request.env}: remove it")
        Layout.from_space(self.spec.observation_space)

    @functools.cached_property
    def _placed(self) -> tuple[loading.AnyEnv, dict[str, Any]]:
        started = time.perf_counter()
        try:
            env, where = placement.place(self.unplaced_env, self.settings.physics, self.device, self.keeps_physics)
        except ConfigError:
            if "physics" not in placement.stored_auto_settings(self.request):
                raise
            # What `auto` chose for the stored run now declines the model.
            env, where = placement.place(self.unplaced_env, "auto", self.device)
        if not self.settings.debug:
            with on(self.device):
                check_own(env, new=not self.request.origins)
        self._loading_seconds = time.perf_counter() - started
        return env, where


class Plan:
    """All the members of a run. They are numbered by population, then by combination of settings, then by seed."""

    def __init__(self, request: Request, objects: UserObjects) -> None:
        self.automatic = placement.auto_settings(request)
        """The settings whose values `auto` chose, now or for the stored run."""
        self.combinations = Combinations(placement.chosen_again(request), objects)
        self.request = self.combinations.request
        self.populations: list[Population] = []
        self.members: list[Member] = []
        robots: dict[str, Robot | None] = {}
        for alike in self.combinations.by_program():
            self.populations.append(Population(alike, len(self.members), robots))
            self.members += self.populations[-1].members

    @property
    def is_sweep(self) -> bool:
        return len(self.members) > 1 or LISTED in self.request.values

    @functools.cached_property
    def findings(self) -> list[findings.Finding]:
        """What on this machine would slow the run down. The first use runs the platform check, and warns of each."""
        found = findings.check(description.describe(), self.request.get("device"))
        for finding in found:
            warnings.warn(str(finding), stacklevel=1)
        return found
