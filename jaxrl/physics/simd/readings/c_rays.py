"""Casts a ray at a mesh or a height field by calling C MuJoCo from a kernel, one lane at a time.

The ray is given in the geom's own frame. So C only reads an MjData in which every geom is at the origin, and all
threads share that.
"""

import copy
import ctypes
from typing import Any

import mujoco
import numpy as np

from jaxrl.compiler.lanes import Array, Scalar, array, where
from jaxrl.compiler.memory import Buffer, call
from jaxrl.physics.simd import c_calls

SCENE = "c_ray_scene"
"""The symbol by which a kernel knows four addresses: of the model, of the data, and of each of `SHAPES`' functions."""
SHAPES = {"mesh": "mj_rayMesh", "hfield": "mj_rayHfield"}

_SCENES: dict[str, tuple[np.ndarray, Any]] = {}  # Never dropped: kernels keep the addresses.


def scene(model: mujoco.MjModel, digest: str) -> int:
    """Returns the address for `SCENE`."""
    if digest not in _SCENES:
        model = copy.copy(model)
        data = mujoco.MjData(model)
        data.geom_xpos, data.geom_xmat = 0, np.eye(3).ravel()
        functions = [ctypes.cast(getattr(c_calls.library(), one), ctypes.c_void_p).value for one in SHAPES.values()]
        _SCENES.setdefault(digest, (np.array([model._address, data._address, *functions], np.uint64), data))
    return int(_SCENES[digest][0].ctypes.data)


def cast(shape: str, geom: Scalar, origin: Array, direction: Array, mask: Scalar) -> tuple[Scalar, Array]:
    """Returns the distance and the normal in the lanes of `mask`. In the others, and for a miss, the distance is −1."""
    given, taken = c_calls.arguments(mask, [*origin, *direction]), Buffer(5)
    call("cast_in_c", _definition(), [given], [taken], [2 + list(SHAPES).index(shape), geom])
    return where(taken[0] > 0, taken[4], -1.0), array([taken[index] for index in (1, 2, 3)])


def _definition() -> str:
    """Writes `@cast_in_c(given, taken, word of the function, geom)`. Its results are the normal and the distance."""
    copies = "".join(
        f"""
  %in{index + 1}.to = getelementptr double, ptr %ray, i64 {index}
  store double %in{index + 1}, ptr %in{index + 1}.to"""
        for index in range(6)
    )
    in_lane = f"""{copies}
  %distance = call double %function(ptr %model, ptr %data, i32 %id, ptr %ray, ptr %direction, ptr %results)
  store double %distance, ptr %distance.at"""
    return f"""
@{SCENE} = external global i64

define internal void @cast_in_c(ptr %given, ptr %taken, i64 %word, i64 %geom) noinline nounwind {{
ready:
  %ray = alloca [6 x double]
  %results = alloca [4 x double]
  %length = add i32 4, 0
  %direction = getelementptr double, ptr %ray, i64 3
  %distance.at = getelementptr double, ptr %results, i64 3
  %model = load ptr, ptr @{SCENE}
  %data.at = getelementptr i64, ptr @{SCENE}, i64 1
  %data = load ptr, ptr %data.at
  %function.at = getelementptr i64, ptr @{SCENE}, i64 %word
  %function = load ptr, ptr %function.at
  %id = trunc i64 %geom to i32{c_calls.each_lane(6, in_lane)}
  ret void
}}"""
