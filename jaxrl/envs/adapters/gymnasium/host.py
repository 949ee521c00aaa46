"""The host's side of Gymnasium envs: their slots, their workers, and what they raise."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import jax
import numpy as np

from jaxrl.config.errors import ConfigError
from jaxrl.envs.actions import for_gymnasium
from jaxrl.envs.adapters.gymnasium.infos import Columns
from jaxrl.envs.adapters.gymnasium.instances import Instances
from jaxrl.envs.adapters.gymnasium.workers import Worker
from jaxrl.envs.observations import Layout


class Host:
    """All the instances of one env. A handle, [slot, turn], stands for one's state in the compiled step.

    Each step takes a handle and gives the next. That orders the calls: JAX's ordered callbacks refuse `vmap`.
    """

    pool_size = 0
    """If the env is a vector env, every batch has this many instances."""
    is_only_pool = False
    """Whether that vector env was given as an object, so that there can be no second."""

    def __init__(self, make: Callable[[], gymnasium.Env], example: gymnasium.Env, workers: int) -> None:
        for name in ("observation_space", "action_space"):
            if getattr(example, name, None) is None:
                raise ConfigError(f"the env has no {name}: set one in its class or in its __init__")
        self.observation_space, self.action_space = example.observation_space, example.action_space
        self.example = example
        """An instance that is closed, and serves only to read what the env declares."""
        self.make, self.layout = make, Layout.from_space(self.observation_space)
        self._here = Instances(make, self.layout)
        self.worker_count = workers
        self.info_columns = Columns()
        self._workers: list[Worker] = []
        self._turns: dict[int, int] = {}
        self._spares_taken = 0
        self._lock = threading.Lock()
        self._deferring = False
        self._failure: BaseException | None = None

    def reset(self, spare: bool, seeds: np.ndarray) -> tuple[np.ndarray, Any]:
        """Resets one instance for each seed. They are new ones, or with `spare` those that are kept for evaluation."""
        slots = self._new_slots(spare, len(seeds))
        return np.array([[slot, 0] for slot in slots], np.int32), self._call("reset", slots, seeds)

    def try_spare(self) -> None:
        """Makes one of evaluation's instances now, so that an env that cannot have another fails before training."""
        self._call("reset", [-1], np.zeros(1, np.uint32))

    def step(self, handles: np.ndarray, actions: np.ndarray) -> tuple[Any, ...]:
        """Returns the next handles, the observations, the figures, the observations to go on from, and the infos.

        The figures are each env's reward, both end flags, raw return so far, and whether it skipped the step. XLA pays
        for each array that it takes.
        """
        slots = self._advance(handles)
        obs, *outcome, (going, returns, infos) = self._call("step", slots, for_gymnasium(self.action_space, actions))
        handles = np.array([[slot, self._turns[slot]] for slot in slots], np.int32)
        figures = np.array([*outcome, returns, np.zeros_like(returns)], np.float32).T
        return handles, obs, figures, going, self.info_columns.table(infos)

    def guarded(self, function: Callable[[], Any], stand_in: Callable[[], Any]) -> Any:
        """Runs a callback. In a `session`, an exception is kept for `settle`, and the program gets stand-ins.

        Raised through XLA it would lose its type and its traceback, and the run would lose its state.
        """
        with self._lock:
            if self._failure is None:
                try:
                    return function()
                except BaseException as error:
                    if not self._deferring:
                        raise
                    self._failure = error
            return stand_in()

    def settle(self) -> None:
        """Ends a program: the next evaluation may reuse the spare instances, and a failure is raised."""
        self._spares_taken = 0
        if self._failure is not None:
            raise self._failure

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        """Spans a run. It keeps exceptions for `settle`, and at the end closes every instance and worker."""
        # Processes would each meet the infos' keys in an order of their own.
        self._deferring, self.info_columns = True, Columns(fixed=jax.process_count() > 1)
        try:
            yield
        finally:
            self._deferring, self._failure = False, None
            self._turns = dict.fromkeys(self._turns, -1)  # No old handle may fit again.
            while self._workers:
                self._workers.pop().close()
            self._here.close()

    def _new_slots(self, spare: bool, count: int) -> list[int]:
        self._spares_taken += count * spare  # Each device's evaluation takes its own.
        first = -self._spares_taken if spare else max([-1, *self._turns]) + 1
        slots = list(range(first, first + count))
        self._turns |= dict.fromkeys(slots, 0)
        return slots

    def _advance(self, handles: np.ndarray) -> list[int]:
        """Uses up these handles, and returns their slots."""
        for slot, turn in handles.tolist():
            if self._turns.get(slot) != turn:
                raise RuntimeError("a Gymnasium env cannot go back: step each state once, and not after its run")
            self._turns[slot] = (turn + 1) % 2**31
        return [slot for slot, _ in handles.tolist()]

    def _call(self, method: str, slots: list[int], values: np.ndarray) -> Any:
        if not self.worker_count:
            return getattr(self._here, method)(slots, values)
        self._workers = self._workers or [Worker(self._here) for _ in range(self.worker_count)]
        numbers, owners = np.array(slots), np.array(slots) % self.worker_count
        shares = {self._workers[owner]: np.flatnonzero(owners == owner) for owner in np.unique(owners)}
        for worker, share in shares.items():
            worker.send((method, numbers[share].tolist(), values[share]))
        order = np.argsort(np.concatenate(list(shares.values())))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[order], *(worker.receive() for worker in shares))
