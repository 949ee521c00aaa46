"""Compiles a run's programs ahead of time, so that compiling is timed apart from training, and runs them."""

import contextlib
import copy
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxrl.algorithms.base import Algorithm, Metrics
from jaxrl.algorithms.policy import Policy
from jaxrl.compiler import fusion
from jaxrl.config.errors import ConfigError
from jaxrl.configurable.tracing import is_ours
from jaxrl.envs.adapters.gymnasium.host_env import HostEnv
from jaxrl.envs.batched import Batched
from jaxrl.envs.loading import AnyEnv, batch, for_scoring, on_host, settle
from jaxrl.envs.out_of_space import describe_strays, is_lost
from jaxrl.loop import drift, hosts, population, scoring
from jaxrl.loop.evaluation import MEMBERS, Played, key_of, play, stated_limit
from jaxrl.loop.rollout import STRAY
from jaxrl.loop.sharding import EVERYWHERE, Spread
from jaxrl.loop.state import TrainState, init, named, restart, stored
from jaxrl.loop.step import fused_step, repeat
from jaxrl.loop.watch import Watch
from jaxrl.machine import cores, xla_cache
from jaxrl.upgrades import states

_CPU_OPTIONS = {
    # By default XLA orders the operations so that threads can share them. A small network's operations take less time
    # than handing them over, and in this order an update runs 1.5 times as fast.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # This is only a preference, so without AVX-512 it changes nothing.
    "xla_cpu_prefer_vector_width": 512,
}


@contextlib.contextmanager
def on(device: Any) -> Iterator[None]:
    """Computes on `device`, with the cores that are free, and in 32 bits whatever the user's JAX is set to."""
    cores.share_out()
    with jax.default_device(device), jax.enable_x64(False):
        yield


class Start(NamedTuple):
    """Holds all that a member's first state follows from."""

    algo: Algorithm
    envs: Batched
    iterations: Any
    seed: Any

    @classmethod
    def create(cls, algo: Algorithm, envs: Batched, iterations: int, seed: int) -> "Start":
        def narrow(leaf: Any) -> np.ndarray:
            return np.asarray(leaf, jax.dtypes.canonicalize_dtype(np.result_type(leaf)))

        with jax.enable_x64(False):
            return jax.tree.map(narrow, cls(algo, envs, iterations, seed))

    def shapes(self, device: Any) -> TrainState:
        with on(device):
            return first_state.eval_shape(self)


class Programs:
    """Starts, trains and scores a group of members. Other seeds, rates or lengths of run reuse the compiled programs.

    Every array that a method returns to the host has a member axis, even for one member.
    """

    def __init__(self, spread: Spread, starts: Sequence[Start], width: int, eval_episodes: int) -> None:
        """Repeats the last member up to `width`, so that every group and every device has the same shapes."""
        self.env, self.width, self.num_devices = starts[0].envs.env, width, len(spread.devices)
        self._spread, self._eval_episodes = spread, eval_episodes
        self._take(starts)
        shapes = starts[0].shapes(spread.device)
        self._shapes = jax.tree.map(self._shape, shapes, spread.specs(shapes))
        self._chunk: Any = None
        self._watch = Watch(starts[0].algo, starts[0].envs)
        self.cut_episodes = np.zeros(len(starts), int)
        """This counts, for each member, the episodes of the latest `score` that were cut at the limit on steps."""
        self.nonfinite_episodes = np.zeros(len(starts), int)
        """This counts those that a step which was not finite ended."""

    def with_starts(self, starts: Sequence[Start]) -> Self:
        """Returns these compiled programs for other members, which differ only in traced settings and seeds."""
        other = copy.copy(self)
        other._take(starts)
        other._score_arguments = other._evaluations(other._put_all(other._start))
        return other

    def compile(self) -> Self:
        """Compiles the programs. Only `restore` and the methods that read a state work before this."""
        spread, eval_episodes = self._spread, self._eval_episodes
        if self._chunk:
            return self
        # One program compiles while the next is traced.
        with on(spread.device), xla_cache.enabled(), ThreadPoolExecutor() as pool:

            def build(function: Callable[..., Any], *arguments: Any) -> Any:
                return pool.submit(_jit(function, spread.device.platform).lower(spread, *arguments).compile)

            start = self._put_all(self._start)
            self._score_arguments = self._evaluations(start)
            jobs = [build(_score, self._shapes.agent.policy, *self._score_arguments)] if eval_episodes else []
            jobs += [build(chunk, self._shapes, *self._chunk_arguments([False] * self.width, 0)), build(_start, start)]
            *self._score, self._chunk, self._first = (job.result() for job in jobs)
        return self

    def compile_loop(self, iteration: Callable[[TrainState], TrainState]) -> Callable[[TrainState, int], TrainState]:
        """Compiles a loop that repeats any function of one member's state, so that a part of a step can be timed."""
        spread, specs = self._spread, self._spread.specs(self._shapes)

        def loop(state: TrainState, count: jax.Array) -> TrainState:
            each = jax.vmap(fusion.fused(iteration)) if spread.stacked else fusion.fused(iteration)
            return jax.lax.fori_loop(0, count, lambda _, state: each(state), state)

        program = jax.jit(
            functools.partial(spread.run, loop, (specs, EVERYWHERE), specs),
            out_shardings=jax.tree.map(lambda shape: shape.sharding, self._shapes),
            donate_argnums=0,
            compiler_options=_options(spread.device.platform),
        )
        with on(spread.device):
            compiled = program.lower(self._shapes, np.int32(0)).compile()

        def run(state: TrainState, count: int) -> TrainState:
            cores.share_out(self.num_devices)
            return jax.block_until_ready(compiled(state, np.int32(count)))

        return run

    @property
    def working_bytes(self) -> int:
        """Returns the memory that the compiled programs need for each member, beside its state."""
        on_each_device = max(program.memory_analysis().temp_size_in_bytes for program in (self._chunk, *self._score))
        return int(on_each_device * self.num_devices // self.width)

    def start(self, inherited: Mapping[str, np.ndarray] | None = None) -> TrainState:
        """Returns the first state. Leaves that are `inherited`, by name, are the same for every member."""
        state = self._finished(self._first, self._put_all(self._start))
        self._watch.check_start(self._fetch(state.env_state.obs))
        if on_host(self.env) and self._eval_episodes:
            self.env.host.try_spare()
        shapes = named(self._shapes)
        given = {name: np.broadcast_to(array, shapes[name].shape) for name, array in (inherited or {}).items()}
        return self._assembled(given, named(state))

    def restore(self, arrays: Mapping[str, np.ndarray]) -> TrainState:
        """Returns the state that a `snapshot` was taken of, with these members' settings."""
        start = self._start
        given = {name: array[self._picks] if self._spread.stacked else array for name, array in arrays.items()}
        given |= named({"algo": start.algo, "envs": start.envs, "total_iterations": start.iterations})
        added = states.added(given, named(self._shapes))
        state = self._assembled(given | added.arrays, {})
        if not (on_host(self.env) or added.ends_episodes):
            return state
        return self._finished(_jit(_restart, self._spread.device.platform), self._spread, state)

    def train(self, state: TrainState, frozen: Sequence[bool], iterations: int) -> tuple[TrainState, Metrics]:
        """Runs a chunk, and waits for it. The old state is used up, so that a replay buffer is never copied.

        Raises what an env on the host raised, or ConfigError for a fault of the env or the algorithm.
        """
        cores.share_out(self.num_devices)
        state, *found = jax.block_until_ready(self._chunk(state, *self._chunk_arguments(frozen, iterations)))
        metrics, differing = self._fetch(found)
        settle(self.env)  # After an env's failure, the metrics are those of stand-ins.
        drift.check(state.algo, differing)
        self._watch.check_chunk(metrics, iterations, frozen)
        return state, {name: values for name, values in metrics.items() if not name.startswith(STRAY)}

    def score(self, state: TrainState) -> np.ndarray:
        """Returns each member's mean return over the evaluation episodes, or −∞ where blow-ups leave it with none."""
        played = self._fetch(self._finished(self._score[0], state.agent.policy, *self._score_arguments))
        played.warn()
        self._watch.check_strays(played.strays, early=False)
        self.cut_episodes, self.nonfinite_episodes = played.cut.sum(axis=1), played.nonfinite.sum(axis=1)
        return scoring.returns(played, stated_limit(self.env)).mean(axis=1)

    def policies(self, state: TrainState) -> Policy:
        """Returns a copy of the members' policies, because the next chunk uses up the arrays in a state."""
        return self._fetch(state.agent.policy)

    def snapshot(self, state: TrainState, copy: bool) -> dict[str, np.ndarray]:
        """Returns the arrays that a checkpoint stores. Without `copy`, let go of them before the next chunk."""
        members = slice(self._count) if self._spread.stacked else ...
        with on(self._spread.device):
            return {name: hosts.fetch(leaf, copy)[members] for name, leaf in stored(state).items()}

    def with_settings(self, state: TrainState, settings: Sequence[Mapping[str, float]]) -> TrainState:
        """Returns the state with new values of traced settings, such as `algo.lr`. Each member gives the same keys."""
        given = {key: np.array([own[key] for own in settings], np.float32)[self._picks] for key in settings[0]}
        return self._assembled(given, named(state)) if given else state

    def with_copies(self, state: TrainState, sources: Sequence[int]) -> TrainState:
        """Returns the state in which each member has what the member at its entry of `sources` has learned."""
        everyone = np.array([*sources, *range(len(sources), self.width)], np.int32)
        return self._finished(self._copy, state, _put(everyone, self._spread.sharding(EVERYWHERE)))

    @functools.cached_property
    def _copy(self) -> Any:
        shardings = jax.tree.map(lambda shape: shape.sharding, self._shapes)
        return jax.jit(population.with_copies, out_shardings=shardings, donate_argnums=0)

    def trimmed(self, state: TrainState) -> TrainState:
        """Returns the state without the members that only pad it."""
        return jax.tree.map(lambda leaf: leaf[: self._count], state) if self._picks.size > self._count else state

    def _take(self, starts: Sequence[Start]) -> None:
        self._count = len(starts)
        self._picks = np.minimum(np.arange(self.width), len(starts) - 1) if self._spread.stacked else np.array(0)
        self._start = jax.tree.map(lambda leaf: leaf[self._picks], population.stack(starts))

    def _evaluations(self, start: Start) -> tuple[Batched, jax.Array]:
        return batch(for_scoring(start.envs.env), self._eval_episodes, for_evaluation=True), start.seed

    def _shape(self, leaf: Any, spec: Any) -> jax.ShapeDtypeStruct:
        sharding = self._spread.sharding(spec if leaf.size else EVERYWHERE)  # XLA never splits an empty array.
        return jax.ShapeDtypeStruct(self._picks.shape + leaf.shape, leaf.dtype, sharding=sharding)

    def _chunk_arguments(self, frozen: Sequence[bool], iterations: int) -> tuple[Any, Any]:
        return self._put_all(np.array(frozen)[self._picks]), np.int32(iterations)

    def _put_all(self, tree: Any) -> Any:
        sharding = self._spread.sharding(self._spread.each_member)
        return jax.tree.map(lambda leaf: _put(np.asarray(leaf), sharding), tree)

    def _assembled(self, given: Mapping[str, np.ndarray], others: Mapping[str, jax.Array]) -> TrainState:
        def leaf(name: str, shape: jax.ShapeDtypeStruct) -> jax.Array:
            if name in others and name not in given:
                return others[name]
            array = _put(np.asarray(given[name]) if shape.size else np.zeros(shape.shape, shape.dtype), shape.sharding)
            is_key = jax.dtypes.issubdtype(shape.dtype, jax.dtypes.prng_key)
            return jax.random.wrap_key_data(array, dtype=shape.dtype) if is_key else array

        with on(self._spread.device):
            leaves = [leaf(*item) for item in named(self._shapes).items()]
        return jax.tree.unflatten(jax.tree.structure(self._shapes), leaves)

    def _fetch(self, tree: Any) -> Any:
        members = slice(self._count) if self._spread.stacked else None
        return jax.tree.map(lambda leaf: hosts.fetch(leaf)[members], tree)

    def _finished(self, program: Callable[..., Any], *arguments: Any) -> Any:
        with on(self._spread.device):
            cores.share_out(self.num_devices)
            result = jax.block_until_ready(program(*arguments))
        settle(self.env)
        return result


def play_once(device: Any, policy: Policy, env: AnyEnv, episodes: int, seed: int) -> scoring.Episodes:
    """Plays the episodes that a run with this seed is evaluated on."""
    with on(device), xla_cache.enabled():
        arguments = (jax.device_get(policy), batch(env, episodes, for_evaluation=True), np.int32(seed))
        played = jax.device_get(_jit(_score, device.platform)(Spread((device,)), *arguments))
    settle(env)
    played.warn()
    for part, words in describe_strays(env.observation_space, played.strays).items():
        if part.kind != "discrete" and is_lost(part, played.strays[part.name]):
            raise ConfigError(words)
        warnings.warn(words, stacklevel=1)
    return scoring.episodes(played, stated_limit(env), env.host.info_columns if isinstance(env, HostEnv) else None)


def _put(array: np.ndarray, sharding: Any) -> jax.Array:
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def _options(platform: str) -> Any:
    return _CPU_OPTIONS if platform == "cpu" else None


@functools.cache
def _jit(function: Callable[..., Any], platform: str) -> Any:
    donated = 1 if function in (chunk, _restart) else ()
    options = _options(platform)
    if options and function is _start:  # It runs once, and optimising it would take far longer than that.
        options = options | {"xla_backend_optimization_level": 0}
    return jax.jit(function, static_argnums=0, donate_argnums=donated, compiler_options=options)


@jax.jit
def first_state(start: Start) -> TrainState:
    return init(start.algo, start.envs, start.iterations, jax.random.key(start.seed))


def _start(spread: Spread, start: Start) -> TrainState:
    each, begin = spread.each_member, fusion.fused(first_state)
    if spread.stacked:
        return spread.run(jax.vmap(begin), each, each, start)
    return spread.run(begin, each, spread.specs(first_state.eval_shape(start)), start)


def _restart(spread: Spread, state: TrainState) -> TrainState:
    specs = spread.specs(state)
    return spread.run(jax.vmap(restart) if spread.stacked else restart, (specs,), specs, state)


def chunk(spread: Spread, state: TrainState, frozen: jax.Array, count: jax.Array) -> tuple[TrainState, Metrics, Any]:
    """Returns the state, the metrics, and for a user's algorithm on several devices what `drift.measure` finds."""

    def loop(state: TrainState, frozen: jax.Array, count: jax.Array) -> tuple[TrainState, Metrics, Any]:
        state, metrics = population.chunk(state, frozen, count) if spread.stacked else repeat(fused_step, state, count)
        may_drift = spread.env_shards > 1 and not is_ours(state.algo)
        return state, metrics, drift.measure(state.agent) if may_drift else {}

    specs, each = spread.specs(state), spread.each_member
    return spread.run(loop, (specs, each, EVERYWHERE), (specs, each, EVERYWHERE), state, frozen, count)


def _score(spread: Spread, policy: Policy, envs: Batched, seed: jax.Array) -> Played:
    """Plays the evaluation. Devices that split a member's envs each play all of it, so they change no score."""

    @fusion.fused
    def played(policy: Policy, env: AnyEnv, seed: jax.Array) -> Played:
        return play(policy, envs.replace(env=env), key_of(seed), among_members=spread.stacked)

    each = spread.each_member
    return spread.run(
        jax.vmap(played, axis_name=MEMBERS) if spread.stacked else played, each, each, policy, envs.env, seed
    )
