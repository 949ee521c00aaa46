"""Copies a block of a batch between the rows of XLA's buffer and the lanes of the kernel's slots, as LLVM IR.

All kernels of one width call the same two functions, `to_lanes` and `from_lanes`. They take the buffer, the slots, the
size of a row, the block's first row, the batch's last row, and a `Source`. Lanes past the batch's end repeat that row.
"""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxrl.compiler import cache, target

_ARGUMENTS = "ptr %data, ptr %slots, i64 %size, i64 %first_row, i64 %last_row, i64 %run, i64 %table, ptr %picks"


class Source(NamedTuple):
    """Says which row of an input's buffer each row of the batch reads. By default it is its own.

    With `run`, that many rows of the batch, one after another, share one row. With `table` too, they share that many,
    of which each takes the one that its entry of the input numbered `picks` names, or else the nearest.
    """

    run: int = 1
    table: int = 0
    picks: int = 0


def declarations(width: int) -> str:
    return "\n".join(f"declare void @{name}{width}({_ARGUMENTS})" for name in ("to_lanes", "from_lanes"))


def addresses(code: bytes) -> dict[str, int]:
    """Returns the functions that a kernel's object file calls, by their symbols. The first use of each links it."""
    found = {}
    for name, width in set(re.findall(rb"(to_lanes|from_lanes)(\d+)", code)):
        symbol = (name + width).decode()
        if not target.linked(symbol, symbol):
            module = _transposer(symbol, name == b"to_lanes", int(width))
            target.link(symbol, cache.machine_code(module, target.Target.host()), symbol)
        found[symbol] = target.linked(symbol, symbol)
    return found


def _transposer(symbol: str, to_lanes: bool, width: int) -> str:
    """Takes four elements of every row at a time, of which the last four may overlap, or of a shorter row one.

    Rows of one element are in the lanes' order already, and a row that the whole block shares is only spread.
    """
    rows = "".join(
        f"""
  %wanted_row{lane} = add i64 %first_row, {lane}
  %row{lane} = call i64 @llvm.smin.i64(i64 %wanted_row{lane}, i64 %last_row)
  %pick{lane}.at = getelementptr i32, ptr %picks, i64 %row{lane}"""
        for lane in range(width)
    )
    picked = "".join(
        f"""
  %pick{lane} = load i32, ptr %pick{lane}.at
  %wide_pick{lane} = sext i32 %pick{lane} to i64
  %low_pick{lane} = call i64 @llvm.smin.i64(i64 %wide_pick{lane}, i64 %last_pick)
  %safe_pick{lane} = call i64 @llvm.smax.i64(i64 %low_pick{lane}, i64 0)
  %table{lane} = udiv i64 %row{lane}, %run
  %table_start{lane} = mul i64 %table{lane}, %table
  %picked{lane} = add i64 %table_start{lane}, %safe_pick{lane}"""
        for lane in range(width)
    )
    found = [f"%found{lane} = phi i64 [%row{lane}, %find_rows], [%picked{lane}, %pick]" for lane in range(width)]
    found += [f"%row_start{lane} = mul i64 %found{lane}, %size" for lane in range(width)]
    found += [f"%row_data{lane} = getelementptr i32, ptr %data, i64 %row_start{lane}" for lane in range(width)]
    slot, (source, destination) = f"<{width} x i32>", ("%numbers", "%slots")[:: 1 if to_lanes else -1]
    return f"""
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

define void @{symbol}({_ARGUMENTS}) nounwind "min-legal-vector-width"="{32 * width}" {{
entry:
  %block_end = add i64 %first_row, {width - 1}
  %is_shared = icmp ne i64 %run, 1
  %is_table = icmp ne i64 %table, 0
  br i1 %is_table, label %find_rows, label %no_table
no_table:
  br i1 %is_shared, label %shared, label %own
own:
  %is_whole = icmp sle i64 %block_end, %last_row
  %is_single = icmp eq i64 %size, 1
  %is_in_order = and i1 %is_whole, %is_single
  br i1 %is_in_order, label %copy_all, label %find_rows
copy_all:
  %numbers = getelementptr i32, ptr %data, i64 %first_row
  %all = load {slot}, ptr {source}, align 4
  store {slot} %all, ptr {destination}, align 4
  ret void
find_rows:{rows}
  br i1 %is_table, label %pick, label %rows_found
pick:
  %last_pick = sub i64 %table, 1{picked}
  br label %rows_found
rows_found:
  {" ".join(found)}
  %last_four = sub i64 %size, 4
  %is_wide = icmp sge i64 %size, 4
  br i1 %is_wide, label %each_four, label %each_one
each_four:
  %wanted_four = phi i64 [0, %rows_found], [%next_four, %each_four]
  %four = call i64 @llvm.smin.i64(i64 %wanted_four, i64 %last_four)
  {_copy_four(to_lanes, width)}
  %next_four = add i64 %wanted_four, 4
  %more_fours = icmp slt i64 %next_four, %size
  br i1 %more_fours, label %each_four, label %done
each_one:
  %one = phi i64 [0, %rows_found], [%next_one, %copy_one]
  %next_one = add i64 %one, 1
  %has_one = icmp slt i64 %one, %size
  br i1 %has_one, label %copy_one, label %done
copy_one:
  {_copy_one(to_lanes, width)}
  br label %each_one
shared:
  {_spread(width) if to_lanes else "br label %done"}
done:
  ret void
}}"""


def _spread(width: int) -> str:
    """Gives each shared row to the lanes from its first on. Mostly the first row is the only one."""
    slot, lanes = f"<{width} x i32>", ", ".join(f"i32 {lane}" for lane in range(width))

    def everywhere(name: str) -> str:
        first = f"%{name}.first = insertelement {slot} poison, i32 %{name}, i64 0"
        return f"{first}\n%{name}.all = shufflevector {slot} %{name}.first, {slot} poison, {slot} zeroinitializer"

    return f"""
  %first_shared = udiv i64 %first_row, %run
  %last_wanted = call i64 @llvm.smin.i64(i64 %block_end, i64 %last_row)
  br label %each_shared
each_shared:
  %shared_row = phi i64 [%first_shared, %shared], [%next_shared, %row_spread]
  %run_start = mul i64 %shared_row, %run
  %wide_lane = sub i64 %run_start, %first_row
  %lane = trunc i64 %wide_lane to i32
  {everywhere("lane")}
  %gets_it = icmp sge {slot} <{lanes}>, %lane.all
  %shared_start = mul i64 %shared_row, %size
  %shared_data = getelementptr i32, ptr %data, i64 %shared_start
  br label %each_element
each_element:
  %element = phi i64 [0, %each_shared], [%next_element, %each_element]
  %number.at = getelementptr i32, ptr %shared_data, i64 %element
  %number = load i32, ptr %number.at
  {everywhere("number")}
  %old.at = getelementptr {slot}, ptr %slots, i64 %element
  %old = load {slot}, ptr %old.at, align 4
  %new = select <{width} x i1> %gets_it, {slot} %number.all, {slot} %old
  store {slot} %new, ptr %old.at, align 4
  %next_element = add i64 %element, 1
  %more_elements = icmp slt i64 %next_element, %size
  br i1 %more_elements, label %each_element, label %row_spread
row_spread:
  %next_shared = add i64 %shared_row, 1
  %run_end = add i64 %run_start, %run
  %more_shared = icmp sle i64 %run_end, %last_wanted
  br i1 %more_shared, label %each_shared, label %done"""


def _copy_one(to_lanes: bool, width: int) -> str:
    lines = []
    for lane in range(width):
        source, destination = (f"%in_row{lane}", f"%in_slot{lane}")[:: 1 if to_lanes else -1]
        lines += [
            f"%in_row{lane} = getelementptr i32, ptr %row_data{lane}, i64 %one",
            f"%in_slot{lane} = getelementptr [{width} x i32], ptr %slots, i64 %one, i64 {lane}",
            f"%bits{lane} = load i32, ptr {source}",
            f"store i32 %bits{lane}, ptr {destination}",
        ]
    return "\n".join(lines)


def _copy_four(to_lanes: bool, width: int) -> str:
    """Transposes squares of four lanes and four elements, all of a register's side by side."""
    slot, squares, lines = f"<{width} x i32>", range(width // 4), []

    def shuffle(name: str, left: str, right: str, picks: Sequence[int], size: int = width) -> None:
        kind, chosen = f"<{size} x i32>", ", ".join(f"i32 {pick}" for pick in picks)
        lines.append(f"%{name} = shufflevector {kind} {left}, {kind} {right}, <{len(picks)} x i32> <{chosen}>")

    for index in range(4):
        lines.append(f"%slot{index} = getelementptr {slot}, ptr %slots, i64 %four, i64 {index * width}")
        for square in squares:
            lines.append(f"%row{square}.{index} = getelementptr i32, ptr %row_data{4 * square + index}, i64 %four")
        if not to_lanes:
            lines.append(f"%stage0.{index} = load {slot}, ptr %slot{index}, align 4")
            continue
        parts, size = [f"%part{square}.{index}" for square in squares], 4
        lines += [f"%part{square}.{index} = load <4 x i32>, ptr %row{square}.{index}, align 4" for square in squares]
        while len(parts) > 1:
            for left, right in zip(parts[::2], parts[1::2], strict=True):
                shuffle(f"{left[1:]}.joined", left, right, range(2 * size), size)
            parts, size = [f"{left}.joined" for left in parts[::2]], 2 * size
        lines.append(f"%stage0.{index} = bitcast {slot} {parts[0]} to {slot}")
    for stage, index in itertools.product((0, 1), range(4)):
        picks = [4 * square + 2 * (index % 2) + offset for square in squares for offset in (0, width, 1, width + 1)]
        shuffle(f"stage{stage + 1}.{index}", f"%stage{stage}.{index // 2}", f"%stage{stage}.{index // 2 + 2}", picks)
    for index in range(4):
        if to_lanes:
            lines.append(f"store {slot} %stage2.{index}, ptr %slot{index}, align 4")
            continue
        for square in squares:
            shuffle(f"part{square}.{index}", f"%stage2.{index}", "poison", range(4 * square, 4 * square + 4))
            lines.append(f"store <4 x i32> %part{square}.{index}, ptr %row{square}.{index}, align 4")
    return "\n".join(lines)
