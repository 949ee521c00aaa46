"""MuJoCo physics: one interface (`base`) with four back ends, picked by `backends.load`.

The public names are `Simulator`, its `Data`, and `redone_steps`. They load on first use, so importing this package
costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["Data", "Simulator", "redone_steps"]
_MODULES = {"Data": "data", "Simulator": "simulator", "redone_steps": "redoing"}

if TYPE_CHECKING:
    from jaxrl.physics.data import Data
    from jaxrl.physics.redoing import redone_steps
    from jaxrl.physics.simulator import Simulator


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__]
