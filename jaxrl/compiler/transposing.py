"""Copies a block of a batch between the rows of XLA's buffer and the lanes of the kernel's slots, as LLVM IR.

All kernels of one width call the same two functions: `(data, slots, size, run, first_row, last_row)`, where `run` rows
of the batch in a row share one row of the buffer. Lanes past the batch's end repeat its last row.
"""

import itertools
import re

from jaxrl.compiler import cache, target

_ARGUMENTS = "ptr %data, ptr %slots, i64 %size, i64 %run, i64 %first_row, i64 %last_row"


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
    """Takes four elements of every row at a time, as far as that goes, and then one.

    Rows of one element are in the lanes' order already, and a row that the whole block shares is only spread.
    """
    rows = "".join(
        f"""
  %wanted_row{lane} = add i64 %first_row, {lane}
  %row{lane} = call i64 @llvm.smin.i64(i64 %wanted_row{lane}, i64 %last_row)
  %row_start{lane} = mul i64 %row{lane}, %size
  %row_data{lane} = getelementptr i32, ptr %data, i64 %row_start{lane}"""
        for lane in range(width)
    )
    slot, (source, destination) = f"<{width} x i32>", ("%numbers", "%slots")[:: 1 if to_lanes else -1]
    return f"""
declare i64 @llvm.smin.i64(i64, i64)

define void @{symbol}({_ARGUMENTS}) nounwind "min-legal-vector-width"="{32 * width}" {{
entry:
  %block_end = add i64 %first_row, {width - 1}
  %is_shared = icmp ne i64 %run, 1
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
  br label %each_four
each_four:
  %four = phi i64 [0, %find_rows], [%next_four, %copy_four]
  %next_four = add i64 %four, 4
  %has_four = icmp sle i64 %next_four, %size
  br i1 %has_four, label %copy_four, label %each_one
copy_four:
  {_copy_four(to_lanes, width)}
  br label %each_four
each_one:
  %one = phi i64 [%four, %each_four], [%next_one, %copy_one]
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
    """Transposes a square of four lanes and four elements at a time, which every processor does in its registers."""
    lines = []
    for first in range(0, width, 4):
        square = f"%square{first}"
        for index in range(4):
            lane = index * width + first
            lines += [
                f"{square}.row{index} = getelementptr i32, ptr %row_data{first + index}, i64 %four",
                f"{square}.slot{index} = getelementptr [{width} x i32], ptr %slots, i64 %four, i64 {lane}",
            ]
        source, destination = ("row", "slot") if to_lanes else ("slot", "row")
        lines += [f"{square}.0.{index} = load <4 x i32>, ptr {square}.{source}{index}, align 4" for index in range(4)]
        for stage, index in itertools.product((0, 1), range(4)):
            halves = (f"<4 x i32> {square}.{stage}.{index // 2 + offset}" for offset in (0, 2))
            interleaved = ", ".join(f"i32 {2 * (index % 2) + offset}" for offset in (0, 4, 1, 5))
            lines.append(f"{square}.{stage + 1}.{index} = shufflevector {', '.join(halves)}, <4 x i32> <{interleaved}>")
        lines += [
            f"store <4 x i32> {square}.2.{index}, ptr {square}.{destination}{index}, align 4" for index in range(4)
        ]
    return "\n".join(lines)
