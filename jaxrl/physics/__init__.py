"""MuJoCo physics: one interface (`base`) with four back ends, picked by `backends.load`.

The public names are `Simulator` and its `Data`. They load on first use, so importing this package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["Data", "Simulator"]

if TYPE_CHECKING:
    from jaxrl.physics.data import Data
    from jaxrl.physics.simulator import Simulator


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.{name.lower()}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__]
