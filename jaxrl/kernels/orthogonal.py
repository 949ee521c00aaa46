"""Makes the columns of several matrices orthonormal in one call, with the threads sharing the matrices.

JAX would call SciPy's LAPACK for each in turn. That takes a while to load, and its idle threads take cores from ours.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxrl.compiler import Kernel, Target
from jaxrl.kernels.block import Block
from jaxrl.kernels.loops import element, function, tiles
from jaxrl.kernels.primitives import Arrays, primitive, serves
from jaxrl.kernels.program import Shape

_MOST_NUMBERS = 2**19
"""LAPACK takes a larger matrix, since it works on blocks that fit the cache."""
_LEAST_SQUARE = 2.0**-100
"""What is left of a column counts as zero if its squared length is below this."""


def orthonormal(matrices: Arrays) -> list[jax.Array]:
    """Returns each matrix's Q in Q R, where R has no negative diagonal entry. No matrix may be wider than tall."""
    small = {index: one for index, one in enumerate(matrices) if serves([one]) and one.size <= _MOST_NUMBERS}
    found = dict(zip(small, _ORTHONORMAL.bind(*small.values(), axes=0) if small else (), strict=True))
    return [found[index] if index in found else _plain(one) for index, one in enumerate(matrices)]


# On a CPU, jaxlib's batched QR holds one of XLA's threads while it waits for others. With as many matrices as threads,
# all of them may wait for ever. So under `vmap` the matrices take turns.
@jax.custom_batching.sequential_vmap
def _plain(matrix: jax.Array) -> jax.Array:
    columns, triangle = jnp.linalg.qr(matrix)
    return jnp.where(jnp.diagonal(triangle) < 0, -columns, columns)


def _between(name: str, first: str | int, end: str | int, body: str) -> str:
    """Runs `body` with `%name` going from `first` to just below `end`, which may be not at all."""
    return f"""
  br label %{name}.before
{name}.before:
  br label %{name}.each
{name}.each:
  %{name} = phi i64 [{first}, %{name}.before], [%{name}.next, %{name}.end]
  %{name}.more = icmp slt i64 %{name}, {end}
  br i1 %{name}.more, label %{name}.body, label %{name}.after
{name}.body:
  {body}
  br label %{name}.end
{name}.end:
  %{name}.next = add i64 %{name}, 1
  br label %{name}.each
{name}.after:"""


def _helpers(name: str, length: int, width: int) -> str:
    """Writes `@name.dot(v, x, k)`, and `@name.reflect(v, x, k, scale)`, which takes scale × (v · x) v off x.

    The vectors have a `length` that `width` divides, and `v` is zero before its entry `k`.
    """
    vector, lines, total = f"<{width} x float>", [], "%next_sum"
    for lanes in (width >> shift for shift in range(width.bit_length() - 1)):
        picks = ", ".join(f"i32 {lane ^ lanes // 2}" for lane in range(width))
        lines += [f"%other{lanes} = shufflevector {vector} {total}, {vector} poison, <{width} x i32> <{picks}>"]
        lines += [f"%total{lanes} = fadd {vector} {total}, %other{lanes}"]
        total = f"%total{lanes}"

    def loop(phi: str, body: str) -> str:
        return f"""
  %first = and i64 %k, {-width}
  br label %each
each:
  %at = phi i64 [%first, %entry], [%next, %each]
  {phi}
  %v.at = getelementptr float, ptr %v, i64 %at
  %x.at = getelementptr float, ptr %x, i64 %at
  %vs = load {vector}, ptr %v.at
  %xs = load {vector}, ptr %x.at
  {body}
  %next = add i64 %at, {width}
  %more = icmp slt i64 %next, {length}
  br i1 %more, label %each, label %done
done:"""

    summing = f"%part = fmul contract {vector} %vs, %xs  %next_sum = fadd contract {vector} %part, %sum"
    taking = f"""
  %part = fmul contract {vector} %vs, %amounts
  %rest = fsub contract {vector} %xs, %part
  store {vector} %rest, ptr %x.at"""
    attributes = f'nounwind "min-legal-vector-width"="{32 * width}"'
    return f"""
define internal float @{name}.dot(ptr %v, ptr %x, i64 %k) {attributes} {{
entry:
  {loop(f"%sum = phi {vector} [zeroinitializer, %entry], [%next_sum, %each]", summing)}
  {" ".join(lines)}
  %dot = extractelement {vector} {total}, i32 0
  ret float %dot
}}

define internal void @{name}.reflect(ptr %v, ptr %x, i64 %k, float %scale) {attributes} {{
entry:
  %dot = call float @{name}.dot(ptr %v, ptr %x, i64 %k)
  %amount = fmul float %dot, %scale
  %in_lane = insertelement {vector} poison, float %amount, i32 0
  %amounts = shufflevector {vector} %in_lane, {vector} poison, <{width} x i32> zeroinitializer
  {loop("", taking)}
  ret void
}}"""


def _householder(name: str, rows: int, columns: int, width: int) -> str:
    """Writes `@name(given, reflectors, found, scales, result)`. The middle three are scratch, with a line a column."""
    length, stride = rows + -rows % width, _stride(rows, width)

    def copied(loop: str, source: str, to: str) -> str:
        places = {
            one: element(f"{loop}.{one}", one, columns, f"%{loop}.row", f"%{loop}.column")
            if one in ("given", "result")
            else element(f"{loop}.{one}", one, stride, f"%{loop}.column", f"%{loop}.row")
            for one in (source, to)
        }
        move = f"%{loop}.number = load float, ptr %{loop}.{source}  store float %{loop}.number, ptr %{loop}.{to}"
        return tiles(f"{loop}.row", rows, 1, tiles(f"{loop}.column", columns, 1, "\n".join([*places.values(), move])))

    def reflected(loop: str, lines: str, first: str, v: str, k: str, scale: str) -> str:
        call = f"call void @{name}.reflect(ptr {v}, ptr %{loop}.line, i64 {k}, float {scale})"
        return _between(loop, first, columns, f"{element(f'{loop}.line', lines, stride, f'%{loop}', 0)}\n{call}")

    zeroed = "\n".join(
        f"{element(f'zero.{one}', one, 1, '%zero', 0)}  store <{width} x float> zeroinitializer, ptr %zero.{one}"
        for one in ("reflectors", "found")
    )
    # Each column becomes the reflector that takes it to its axis. That axis, with the sign for R, starts Q's column.
    reduce = f"""
  {element("v", "reflectors", stride, "%k", 0)}
  {_between("above", 0, "%k", element("above.at", "v", 1, "%above", 0) + " store float 0.0, ptr %above.at")}
  %square = call float @{name}.dot(ptr %v, ptr %v, i64 %k)
  %norm = call float @llvm.sqrt.f32(float %square)
  {element("pivot.at", "v", 1, "%k", 0)}
  %pivot = load float, ptr %pivot.at
  %is_negative = fcmp olt float %pivot, 0.0
  %sign = select i1 %is_negative, float -1.0, float 1.0
  %shift = fmul float %sign, %norm
  %moved = fadd float %pivot, %shift
  store float %moved, ptr %pivot.at
  %half_square = fmul float %moved, %shift
  %inverse = fdiv float 1.0, %half_square
  %is_zero = fcmp olt float %square, {_LEAST_SQUARE:.100e}
  %scale = select i1 %is_zero, float 0.0, float %inverse
  {element("scale.at", "scales", 1, "%k", 0)}
  store float %scale, ptr %scale.at
  %flipped = fneg float %sign
  %unit = select i1 %is_zero, float %sign, float %flipped
  {element("unit.at", "found", stride, "%k", "%k")}
  store float %unit, ptr %unit.at
  %following = add i64 %k, 1
  {reflected("later", "reflectors", "%following", "%v", "%k", "%scale")}"""
    build = f"""
  %last = sub i64 {columns - 1}, %back
  {element("last.v", "reflectors", stride, "%last", 0)}
  {element("last.scale.at", "scales", 1, "%last", 0)}
  %last.scale = load float, ptr %last.scale.at
  {reflected("built", "found", "%last", "%last.v", "%last", "%last.scale")}"""
    body = [
        tiles("zero", columns * stride, width, zeroed),
        copied("in", "given", "reflectors"),
        tiles("k", columns, 1, reduce),
        tiles("back", columns, 1, build),
        copied("out", "found", "result"),
    ]
    pointers = "given reflectors found scales result"
    return _helpers(name, length, width) + "\n" + function(name, pointers, width, "\n".join(body))


def _stride(rows: int, width: int) -> int:
    """Returns an odd number of whole vectors, so that the lines do not compete for the same places in the cache."""
    return (-(-rows // width) | 1) * width


@functools.cache
def _kernel(shapes: Sequence[Shape], target: Target) -> Kernel:
    block = Block(1, target)
    for rows, columns in shapes:
        block.begin_task()
        given, room = block.argument((rows, columns), shared=True), list[str]()
        for size in (columns * _stride(rows, target.width),) * 2 + (columns,):
            room.append(block.scratch(size, room))
        block.call(_householder, (rows, columns), given, *room, block.result((rows, columns)))
    return block.kernel(sum(4 * rows * columns**2 for rows, columns in shapes) // len(shapes))


_ORTHONORMAL = primitive(
    "orthonormal",
    lambda *matrices: [matrix.shape for matrix in matrices],
    lambda *matrices: list(map(_plain, matrices)),
    lambda *matrices: [one[0] for one in _kernel(tuple(one.shape for one in matrices), Target.host())(*matrices)],
)
