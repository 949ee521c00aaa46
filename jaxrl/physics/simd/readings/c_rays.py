"""Casts a ray at a mesh or a height field by calling C MuJoCo from a kernel, one lane at a time.

The ray is given in the geom's own frame. So C only reads an MjData in which every geom is at the origin, and all
threads share that.
"""

import copy
import ctypes
from typing import Any

import mujoco
import numpy as np

from jaxrl.compiler.lanes import GRAPH, Array, Scalar, array, where
from jaxrl.compiler.memory import Buffer, call
from jaxrl.physics.simd.collision.c_colliders import library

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
        functions = [ctypes.cast(getattr(library(), name), ctypes.c_void_p).value for name in SHAPES.values()]
        _SCENES.setdefault(digest, (np.array([model._address, data._address, *functions], np.uint64), data))
    return int(_SCENES[digest][0].ctypes.data)


def cast(shape: str, geom: Scalar, origin: Array, direction: Array, mask: Scalar) -> tuple[Scalar, Array]:
    """Returns the distance and the normal in the lanes of `mask`. In the others, and for a miss, the distance is −1."""
    given, taken = Buffer(7), Buffer(4)
    mask &= abs(origin.sum() + direction.sum()) < np.inf
    for index, number in enumerate([*origin, *direction, where(mask, 1.0, 0.0)]):
        given[index] = number
    call("cast_in_c", _definition(GRAPH.get().double), [given], [taken], [2 + list(SHAPES).index(shape), geom])
    return where(mask, taken[3], -1.0), array([taken[index] for index in range(3)])


def _definition(double: bool) -> str:
    """Writes `@cast_in_c(given, taken, word of the function, geom)`. `{width}` stands for the number of lanes."""
    real = "double" if double else "float"
    widen, narrow = ("bitcast", "bitcast") if double else ("fpext", "fptrunc")
    copies_in = "".join(
        f"""
  %in{index}.from = getelementptr [{{width}} x {real}], ptr %given, i64 {index}, i64 %lane
  %in{index}.raw = load {real}, ptr %in{index}.from
  %in{index} = {widen} {real} %in{index}.raw to double
  %in{index}.to = getelementptr double, ptr %ray, i64 {index}
  store double %in{index}, ptr %in{index}.to"""
        for index in range(6)
    )
    copies_out = "".join(
        f"""
  %out{index}.from = getelementptr double, ptr %hit, i64 {index}
  %out{index} = load double, ptr %out{index}.from
  %out{index}.raw = {narrow} double %out{index} to {real}
  %out{index}.to = getelementptr [{{width}} x {real}], ptr %taken, i64 {index}, i64 %lane
  store {real} %out{index}.raw, ptr %out{index}.to"""
        for index in range(4)
    )
    return f"""
@{SCENE} = external global i64

define internal void @cast_in_c(ptr %given, ptr %taken, i64 %word, i64 %geom) noinline nounwind {{
entry:
  %ray = alloca [6 x double]
  %hit = alloca [4 x double]
  %direction = getelementptr double, ptr %ray, i64 3
  %distance.at = getelementptr double, ptr %hit, i64 3
  %model = load ptr, ptr @{SCENE}
  %data.at = getelementptr i64, ptr @{SCENE}, i64 1
  %data = load ptr, ptr %data.at
  %function.at = getelementptr i64, ptr @{SCENE}, i64 %word
  %function = load ptr, ptr %function.at
  %id = trunc i64 %geom to i32
  br label %each_lane
each_lane:
  %lane = phi i64 [0, %entry], [%next_lane, %lane_done]
  %wanted.at = getelementptr [{{width}} x {real}], ptr %given, i64 6, i64 %lane
  %wanted = load {real}, ptr %wanted.at
  %is_wanted = fcmp one {real} %wanted, 0.0
  br i1 %is_wanted, label %cast, label %lane_done
cast:{copies_in}
  %distance = call double %function(ptr %model, ptr %data, i32 %id, ptr %ray, ptr %direction, ptr %hit)
  store double %distance, ptr %distance.at{copies_out}
  br label %lane_done
lane_done:
  %next_lane = add i64 %lane, 1
  %more_lanes = icmp slt i64 %next_lane, {{width}}
  br i1 %more_lanes, label %each_lane, label %done
done:
  ret void
}}"""
