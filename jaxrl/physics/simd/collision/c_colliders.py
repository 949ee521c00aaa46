"""Calls C MuJoCo's own collider from a kernel, one lane at a time, for the pairs that have no vector collider.

C reads the geoms' poses from an MjData and keeps its scratch space there, so each thread borrows one from a pool.
"""

import copy
import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from jaxrl.compiler.control import count, leave_unless, when
from jaxrl.compiler.lanes import Array, Scalar, array, where
from jaxrl.compiler.memory import Buffer, Variable, call
from jaxrl.physics.simd import c_calls
from jaxrl.physics.simd.algebra import unit
from jaxrl.physics.simd.collision.colliders.meeting import Geom
from jaxrl.physics.simd.parameters import Parameters

POOL = "c_collider_pool"
"""The symbol by which a kernel knows its model's pool."""

_MOST_CONTACTS, _CONTACT_SIZE = mujoco.mjMAXCONPAIR, 10
"""An mjPreContact is ten doubles: the distance, the position, the normal and a tangent."""
_SHAPES = int(mujoco.mjtGeom.mjNGEOMTYPES)
_WORKER = ("busy", "model", "data", "geom_xpos", "geom_xmat", "geom_size", "geom_type", "results")
"""A worker's words in the pool, which begins with the number of workers and the address of C's table of colliders."""
_POOLS: dict[tuple[str, bool], tuple[np.ndarray, list[Any]]] = {}  # Never dropped: kernels keep the addresses.


@functools.cache
def _table() -> Any:
    return (ctypes.c_void_p * _SHAPES**2).in_dll(c_calls.library(), "mjCOLLISIONFUNC")


def exists(model: mujoco.MjModel, geoms: tuple[int, int]) -> bool:
    """Returns whether MuJoCo has a collider for two geoms. It has none for a plane and a height field, for one."""
    return bool(_table()[model.geom_type[geoms[0]] * _SHAPES + model.geom_type[geoms[1]]])


def pool(model: mujoco.MjModel, digest: str, sizes_vary: bool) -> int:
    """Returns the address of a model's pool. If geoms' sizes vary, each worker has a model of its own for them."""
    if (digest, sizes_vary) not in _POOLS:
        shared, kept, words = copy.copy(model), [], []
        workers = min(os.cpu_count() or 1, 64)
        for _ in range(workers):
            own = copy.copy(model) if sizes_vary else shared
            data, contacts = mujoco.MjData(own), np.zeros((_MOST_CONTACTS, _CONTACT_SIZE))
            arrays = [data.geom_xpos, data.geom_xmat, own.geom_size, own.geom_type, contacts]
            words += [0, own._address, data._address, *(item.ctypes.data for item in arrays)]
            kept += [own, data, contacts]
        _POOLS.setdefault(
            (digest, sizes_vary), (np.array([workers, ctypes.addressof(_table()), *words], np.uint64), kept)
        )
    return int(_POOLS[digest, sizes_vary][0].ctypes.data)


def default_tangent(normal: Array) -> Array:
    """Returns the first tangent of MuJoCo's frame for a contact. It lies toward y, unless the normal is near that."""
    toward = where(abs(normal[1]) < 0.5, array([0.0, 1.0, 0.0]), array([0.0, 0.0, 1.0]))
    return unit(toward - normal * (normal @ toward))


def collide(
    m: Parameters,
    ids: Array,
    geoms: list[Geom],
    margin: Scalar,
    found: Callable[..., None],
    overflowed: Variable,
    mask: Scalar,
) -> None:
    """Gives `found` the contacts of two geoms in the lanes of `mask`, and marks those that fill C's room for a pair.

    There, the collider stops at one side of a geom on a height field, whereas mj_step keeps contacts from all over it.
    """
    fields = {"geom_xpos": "pos", "geom_xmat": "axes"} | ({"geom_size": "size"} if "geom_size" in m.given else {})
    with when(mask):
        numbers = [item for geom in geoms for name in fields.values() for item in getattr(geom, name).flat]
        given, taken = c_calls.arguments(mask, [margin, *numbers]), Buffer(1 + _MOST_CONTACTS * _CONTACT_SIZE)
        call("collide_in_c", _definition(list(fields)), [given], [taken], list(ids))
        overflowed.value |= taken[0] >= _MOST_CONTACTS * _CONTACT_SIZE
        for index in count(_MOST_CONTACTS):
            has_more = taken[0] > index * _CONTACT_SIZE
            leave_unless(has_more)
            contact = array([taken[1 + index * _CONTACT_SIZE + part] for part in range(_CONTACT_SIZE)])
            normal, tangent = unit(contact[4:7]), contact[7:]
            tangent = where(
                tangent @ tangent < 0.25, default_tangent(normal), unit(tangent - normal * (normal @ tangent))
            )
            found(has_more, contact[0], contact[1:4], normal, tangent)


def _definition(fields: list[str]) -> str:
    """Writes `@collide_in_c(given, taken, geom1, geom2)`, for `collide`'s buffers."""
    worker = "".join(
        f"""
  %{name}.word = getelementptr i64, ptr %worker, i64 {index}
  %{name} = load ptr, ptr %{name}.word"""
        for index, name in enumerate(_WORKER)
        if index
    )
    copies: list[str] = []
    for geom in ("geom1", "geom2"):
        for field in fields:
            size = 9 if field == "geom_xmat" else 3
            for part in range(size):
                name = f"in{2 + len(copies)}"
                copies.append(f"""
  %{name}.to = getelementptr [{size} x double], ptr %{field}, i64 %{geom}, i64 {part}
  store double %{name}, ptr %{name}.to""")
    in_lane = f"""{"".join(copies)}
  %found = call i32 %collider(ptr %model, ptr %data, ptr %results, i32 %id1, i32 %id2, double %in1)
  %length = mul i32 %found, {_CONTACT_SIZE}"""
    return f"""
@{POOL} = external global i64

define internal void @collide_in_c(ptr %given, ptr %taken, i64 %geom1, i64 %geom2) noinline nounwind {{
entry:
  %workers = load i64, ptr @{POOL}
  %table.word = getelementptr i64, ptr @{POOL}, i64 1
  %table = load ptr, ptr %table.word
  %first_worker = getelementptr i64, ptr @{POOL}, i64 2
  br label %borrow
borrow:
  %number = phi i64 [0, %entry], [%next_number, %taken_already], [0, %all_taken]
  %worker = getelementptr [{len(_WORKER)} x i64], ptr %first_worker, i64 %number
  %attempt = cmpxchg ptr %worker, i64 0, i64 1 acquire monotonic
  %borrowed = extractvalue {{ i64, i1 }} %attempt, 1
  br i1 %borrowed, label %ready, label %taken_already
taken_already:
  %next_number = add i64 %number, 1
  %more_workers = icmp slt i64 %next_number, %workers
  br i1 %more_workers, label %borrow, label %all_taken
all_taken:
  call void @give_way()
  br label %borrow
ready:{worker}
  %type1.at = getelementptr i32, ptr %geom_type, i64 %geom1
  %type2.at = getelementptr i32, ptr %geom_type, i64 %geom2
  %type1 = load i32, ptr %type1.at
  %type2 = load i32, ptr %type2.at
  %collider.at = getelementptr [{_SHAPES} x ptr], ptr %table, i32 %type1, i32 %type2
  %collider = load ptr, ptr %collider.at
  %id1 = trunc i64 %geom1 to i32
  %id2 = trunc i64 %geom2 to i32{c_calls.each_lane(1 + len(copies), in_lane)}
  store atomic i64 0, ptr %worker release, align 8
  ret void
}}"""
