"""Warns where a user's env or algorithm will not get a value that its author may count on."""

import inspect
import warnings
from typing import Any

from jaxrl import configurable
from jaxrl.config import sb3_names
from jaxrl.config.fields import settings_of
from jaxrl.config.request import AUTOMATIC, Request
from jaxrl.config.settings import RunSettings

_MADE_BY_DATACLASS = ("__init__", "__repr__", "__eq__", "__hash__")


def warn_of_dropped_settings(request: Request, kind: str, cls: Any) -> None:
    """Warns that a run of the first release, which did not store fields such as arrays, gets their defaults."""
    runs = [origin.path for origin in request.origins if kind not in origin.given]
    is_older = AUTOMATIC in request.values and not request.values[AUTOMATIC].machine
    if not (runs and is_older and isinstance(cls, type) and issubclass(cls, configurable.Configurable)):
        return
    keys = [key.removeprefix(f"{kind}.") for key in request.values if key.startswith(f"{kind}.")]
    if names := [f"{kind}.{name}" for name in configurable.lacking(cls, keys)]:
        warnings.warn(
            f"{str(runs[-1])!r} does not store {', '.join(names)}, so the defaults of {cls.__name__} are used:"
            " if it was trained with other values, give them again",
            stacklevel=1,
        )


def warn_of_unread_names(algo_class: type) -> None:
    """Warns of a class attribute such as `learning_rate`, which looks like a setting but which no method reads."""
    ours = next(parent for parent in algo_class.__mro__ if parent.__module__.startswith("jaxrl."))
    own = [parent for parent in algo_class.__mro__ if parent not in ours.__mro__]
    attributes = [one for parent in own for name, one in vars(parent).items() if name not in _MADE_BY_DATACLASS]
    read, valid = set().union(*map(_names_in, attributes)), {*settings_of(ours), *settings_of(RunSettings)}
    for parent in own:
        for name in sorted(vars(parent).keys() - read - settings_of(ours).keys()):
            meant = name if name in settings_of(RunSettings) else sb3_names.hint(name, valid)
            if meant in valid and isinstance(vars(parent)[name], int | float | str | tuple | list | dict):
                where = "in the class" if meant in settings_of(ours) else "as a setting of the run"
                warnings.warn(f"no method reads {parent.__name__}.{name}: set `{meant}` {where}", stacklevel=1)


def _names_in(attribute: Any) -> set[str]:
    """Returns the attributes that a method or a property reads, also within its inner functions."""
    function: Any = attribute.fget if isinstance(attribute, property) else attribute
    code = attribute if inspect.iscode(attribute) else getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return set()
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if inspect.iscode(inner)))
