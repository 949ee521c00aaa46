"""Finds where a user's env or algorithm would not be made, or would not act, as it did in a stored run."""

import dataclasses
import warnings
from typing import Any

from jaxrl.config import options, spelling
from jaxrl.config.fields import free_fields_of
from jaxrl.config.request import Request, section
from jaxrl.configurable import Configurable


def warn_of_dropped_fields(request: Request, kind: str, cls: Any) -> None:
    """Up to format 2, a field such as an array was not stored, so it gets its default. `kind` is `env` or `algo`."""
    runs = [origin.path for origin in request.origins if kind not in origin.given]
    if not (runs and request.format <= 2 and isinstance(cls, type) and issubclass(cls, Configurable)):
        return
    stored = {key.partition(".")[0] for key in options.unescaped(section(f"{kind}.", request.values), ())}
    lacking = [field for field in dataclasses.fields(cls) if field.name in free_fields_of(cls).keys() - stored]
    if names := [f"{kind}.{field.name}" for field in lacking if spelling.is_data(spelling.default_of(field))]:
        warnings.warn(
            f"{str(runs[-1])!r} does not store {', '.join(names)}, so the defaults of {cls.__name__} are used:"
            " if it was trained with other values, give them again",
            stacklevel=1,
        )
