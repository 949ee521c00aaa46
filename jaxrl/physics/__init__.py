"""MuJoCo physics: one interface with four back ends, each held to the results of C MuJoCo.

| where | job |
|---|---|
| `simulator`, `data` | What users call: `Simulator` and the `Data` that it steps. |
| `base` | `Physics`, the interface that each back end implements. |
| `backends` | Chooses and builds a back end for a model. `variables` has the environment variables that affect it. |
| `support`, `fields` | Which features of a model each back end follows, lacks, or runs inexactly. |
| `check/` | Measures a back end against C MuJoCo on one model. |
| `models/` | Loads a model, and answers questions about a compiled one. |
| `simd/`, `mjx/`, `warp/`, `mujoco/` | The back ends, under the names that `physics=` takes. |
| `colliders`, `integrators` | The contacts and the integration rules that `simd` and `mjx` share. |
| `redoing` | Redoes in C MuJoCo the steps that `simd` or `warp` cannot take, and counts them. |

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
