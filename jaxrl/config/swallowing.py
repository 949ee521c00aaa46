"""Finds out whether an argument vanishes into the `**kwargs` of a function that makes an env.

No signature tells that, so the function is called once more, with a stand-in for the value. The argument has vanished
if the call succeeds, nothing has looked up its name or looked at the stand-in, and nothing keeps that.
"""

import contextlib
import functools
import gc
import inspect
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

import gymnasium


def goes_to_kwargs(function: Any, name: str) -> bool:
    parameters = inspect.signature(function).parameters
    has_kwargs = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    return has_kwargs and (name not in parameters or parameters[name].kind is inspect.Parameter.VAR_KEYWORD)


def vanishes(make: functools.partial[Any], name: str, at_once: bool) -> bool:
    """Returns whether the env from `make(name=value)` has no use for the value.

    A Gymnasium env must use a setting that acts `at_once` by the end of its first step. To keep it is then not enough.
    """
    looks: list[None] = []
    stand_in = _stand_in(lambda: looks.append(None))
    kept = weakref.ref(stand_in)
    others = {key: value for key, value in make.keywords.items() if key != name}
    key = name if at_once else _watched(name, lambda: looks.append(None))
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            _closing(make.func(*make.args, **others, **{key: stand_in})) as env,
        ):
            del stand_in
            if isinstance(env, gymnasium.Env) and at_once:
                env.reset(seed=0)
                env.step(env.action_space.sample())
                return not looks
            if isinstance(env, gymnasium.Env):  # Gymnasium notes every argument in these two, to make copies from.
                vars(env.unwrapped).update(spec=None, _ezpickle_kwargs={})
            if kept() is not None and not looks:
                gc.collect()
            return not looks and kept() is None
    except Exception:  # The real value raised nothing, so the value matters.
        return False


@contextlib.contextmanager
def _closing(env: Any) -> Iterator[Any]:
    with contextlib.closing(env) if isinstance(env, gymnasium.Env) else contextlib.nullcontext():
        yield env


def _watched(name: str, note: Callable[[], None]) -> str:
    """Returns the name as a key that notes when it is looked up, as by `name in kwargs`."""

    class Watched(str):
        __hash__ = str.__hash__

        def __eq__(self, other: object) -> bool:
            if is_same := name == (str(other) if isinstance(other, Watched) else other):
                note()
            return is_same

    return Watched(name)


def _stand_in(note: Callable[[], None]) -> object:
    """Returns an object that can be passed on, copied and listed in a log. Any other use is noted, or raises."""

    def refuse(*_: Any) -> NoReturn:
        note()
        raise TypeError("this is only a stand-in")

    class StandIn:
        __bool__ = __eq__ = __hash__ = __str__ = __format__ = refuse

        def __getattribute__(self, name: str) -> Any:
            if name != "__deepcopy__":
                note()
            return object.__getattribute__(self, name)

        def __deepcopy__(self, _: Any) -> Self:
            return self

    return StandIn()
