"""What a step starts from: the model's fields and the state, each either plain numbers or values of the kernel."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from jaxrl.compiler.lanes import Array, Scalar, array


class Data(NamedTuple):
    """The fields of MjData that a step reads."""

    qpos: Array
    qvel: Array
    act: Array
    qacc_warmstart: Array
    ctrl: Array
    time: Scalar
    mocap_pos: Array
    mocap_quat: Array
    xfrc_applied: Array
    qfrc_applied: Array
    eq_active: Array
    """Masks."""


class Parameters:
    """Reads as an MjModel does, with the fields in `given` replaced. Arrays of floats come as arrays of objects."""

    def __init__(self, source: Any, given: dict[str, Any]) -> None:
        self.source, self.given = source, given
        if isinstance(source, mujoco.MjModel):
            options = {name.removeprefix("opt."): value for name, value in given.items() if name.startswith("opt.")}
            self.opt = Parameters(source.opt, options)

    def __getattr__(self, name: str) -> Any:
        value = self.given[name] if name in self.given else getattr(self.source, name)
        if isinstance(value, np.ndarray):
            value = array(tidied(value)) if value.dtype.kind == "f" else value[()]
        setattr(self, name, value)
        return value

    def disabled(self, flag: str) -> bool:
        """Returns whether the model sets one of MuJoCo's disable flags, such as "GRAVITY"."""
        return bool(self.source.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag}")))


def tidied(numbers: np.ndarray) -> np.ndarray:
    """Rounds off the last digits of what is nearly 0 or ±1, as MuJoCo's rotations leave them, so that it folds away."""
    nearest = np.rint(numbers).clip(-1, 1)
    return np.where(abs(numbers - nearest) < 1e-14, nearest, numbers)
