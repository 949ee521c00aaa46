"""What calls of C MuJoCo from a kernel have in common: its library, and a loop over the lanes in LLVM's IR."""

import ctypes
import functools
from pathlib import Path

import mujoco
import numpy as np

from jaxrl.compiler.lanes import GRAPH, Scalar, where
from jaxrl.compiler.memory import Buffer


@functools.cache
def library() -> ctypes.CDLL:
    """Returns MuJoCo's C library, which its Python package has loaded."""
    folder = Path(mujoco.__file__).parent
    path = next(path for name in ("libmujoco.so*", "libmujoco.*dylib", "mujoco.dll") for path in folder.glob(name))
    return ctypes.CDLL(str(path))


def arguments(mask: Scalar, numbers: list[Scalar]) -> Buffer:
    """Returns `%given` for `each_lane`. It leaves out a lane that is not finite, which could keep C busy for ever."""
    given = Buffer(1 + len(numbers))
    for index, number in enumerate([where(mask & (abs(sum(numbers)) < np.inf), 1.0, 0.0), *numbers]):
        given[index] = number
    return given


def each_lane(size: int, call: str) -> str:
    """Writes blocks that follow `%ready` and run `call` in each lane of the mask. `{width}` stands for the lanes.

    `call` has the lane's `size` arguments as the doubles `%in1`, `%in2` and so on. It leaves `%length` doubles at
    `%results`. The buffer `%taken` gets their number, which is zero in the other lanes, and then the doubles.
    """
    real, widen, narrow = ("double", "bitcast", "bitcast") if GRAPH.get().double else ("float", "fpext", "fptrunc")
    mask, *reads = (
        f"""
  %in{index}.at = getelementptr [{{width}} x {real}], ptr %given, i64 {index}, i64 %lane
  %in{index}.raw = load {real}, ptr %in{index}.at
  %in{index} = {widen} {real} %in{index}.raw to double"""
        for index in range(1 + size)
    )
    return f"""
  br label %each_lane
each_lane:
  %lane = phi i64 [0, %ready], [%next_lane, %lane_done]{mask}
  %is_wanted = fcmp one double %in0, 0.0
  br i1 %is_wanted, label %wanted, label %lane_done
wanted:{"".join(reads)}{call}
  br label %each_number
each_number:
  %index = phi i32 [0, %wanted], [%next_index, %copy]
  %more_numbers = icmp slt i32 %index, %length
  br i1 %more_numbers, label %copy, label %lane_done
copy:
  %next_index = add i32 %index, 1
  %result.at = getelementptr double, ptr %results, i32 %index
  %result = load double, ptr %result.at
  %result.raw = {narrow} double %result to {real}
  %result.to = getelementptr [{{width}} x {real}], ptr %taken, i32 %next_index, i64 %lane
  store {real} %result.raw, ptr %result.to
  br label %each_number
lane_done:
  %count = phi i32 [0, %each_lane], [%length, %each_number]
  %count.raw = sitofp i32 %count to {real}
  %count.to = getelementptr {real}, ptr %taken, i64 %lane
  store {real} %count.raw, ptr %count.to
  %next_lane = add i64 %lane, 1
  %more_lanes = icmp slt i64 %next_lane, {{width}}
  br i1 %more_lanes, label %each_lane, label %done
done:"""
