"""What a kernel asks of the threads that run it: little of their stack, and no core while it waits."""

import ctypes
import dataclasses
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import llvmlite.binding as llvm
import numpy as np
import pytest

from jaxrl.compiler import Kernel, Target, compile_kernel, crew, handler, pipeline, stack
from jaxrl.compiler.tracing import from_jax
from jaxrl.kernels import block
from jaxrl.kernels.backward import Wanted, backward
from jaxrl.kernels.layers import MOST_ROWS
from tests.compiler.programs import PROGRAMS, draw
from tests.kernels.programs import perceptron

MACOS_STACK = 512 * 1024
SCALAR = jax.ShapeDtypeStruct((), np.float32)
WIDEST = perceptron((8, 512, 512, 1), "relu")
OF_INPUT = Wanted(WIDEST.outputs[:-1], WIDEST.outputs[-1:], (0,))


@pytest.fixture
def stand_ins(monkeypatch):
    """C functions by name, which kernels that are linked from now on call in place of the system's."""
    functions, add_process = {}, llvm.JITLibraryBuilder.add_current_process

    def add_both(builder):
        for name, function in functions.items():
            builder.import_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
        return add_process(builder)

    monkeypatch.setattr(llvm.JITLibraryBuilder, "add_current_process", add_both)
    monkeypatch.setattr(crew, "_LIBRARY", f"crew_{len(_KEPT)}")
    crew.limit(2)
    return functions


_KEPT = []  # A late helper may call a stand-in after its test has ended.


def relinked(kernel):
    """The same machine code under another name, since a name is linked only once."""
    return Kernel(kernel.code + bytes(len(_KEPT) + 1), kernel._arguments, kernel._result)


def widest_gradients():
    kernel = backward(WIDEST, OF_INPUT, 1, MOST_ROWS, Target.host())
    return kernel, [np.ones(one.shape, np.float32) for one in kernel._arguments], 512**2


def many_values_at_once():
    """Like a large robot's step. Each value takes 256 bytes, and all 300 products are needed again after the loop."""

    def function(state):
        values = state[0] * np.arange(2, 302, dtype=np.float32)
        total = jax.lax.while_loop(lambda total: total < 1e5, lambda total: 2 * total, values.sum())
        return jnp.where(values < total, values, total).sum()

    arguments, wide = [np.ones(2000, np.float32)], dataclasses.replace(Target.host(), width=64)
    return compile_kernel(function, arguments, target=wide), arguments, sum(range(2, 302))


@pytest.fixture(scope="module", params=[widest_gradients, many_values_at_once])
def large(request):
    """A kernel that needs more than a thread's stack on macOS, its arguments, and the value of its first result."""
    return request.param()


def test_a_large_kernel_runs_on_a_thread_with_the_stack_of_macos(large):
    """XLA runs so short a program on the thread that calls it, if its arguments are ready."""
    kernel, arguments, expected = large
    arguments = jax.block_until_ready(jax.device_put(arguments))
    program = jax.jit(kernel).lower(*arguments).compile()
    usual = threading.stack_size(MACOS_STACK)
    try:
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(lambda: jax.block_until_ready(program(*arguments))).result()
    finally:
        threading.stack_size(usual)
    np.testing.assert_array_equal(jax.tree.leaves(result)[0], expected)


def test_it_stays_within_the_stack_that_it_allocates_and_frees_that(large, stand_ins):
    kernel, arguments, _ = large
    blocks, freed, fence = {}, [], 4 * 2**20

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
    def malloc(size):
        block = np.full(fence + size + 4096, 0xA5, np.uint8)
        blocks[block.ctypes.data + fence] = block
        return block.ctypes.data + fence

    stand_ins.update(malloc=malloc, free=ctypes.CFUNCTYPE(None, ctypes.c_void_p)(freed.append))
    _KEPT.append((stand_ins, blocks))
    jax.block_until_ready(jax.jit(relinked(kernel))(*arguments))
    block = max(blocks.values(), key=len)
    written = np.flatnonzero(block != 0xA5)
    assert written[-1] - written[0] > MACOS_STACK
    assert written[0] > fence + 32 * 1024 and written[-1] < len(block) - 4096  # A signal's handler still has room.
    assert sorted(freed) == sorted(blocks)


@pytest.mark.skipif(sys.platform == "win32", reason="stands in for a POSIX function")
def test_a_thread_that_waits_for_a_slow_helper_gives_way_to_others(stand_ins):
    helper_began, gave_way = threading.Event(), threading.Event()

    @ctypes.CFUNCTYPE(None, ctypes.c_int64)
    def work(_):
        if threading.current_thread() is threading.main_thread():
            helper_began.wait(10)
        else:
            helper_began.set()
            gave_way.wait(10)

    stand_ins.update(test_work=work, sched_yield=ctypes.CFUNCTYPE(ctypes.c_int)(lambda: gave_way.set() or 0))
    _KEPT.append(stand_ins)
    block = (
        "define internal void @block(ptr %frame, i64 %index, i64 %rows) { call void @test_work(i64 %index) ret void }"
    )
    parts = ["declare void @test_work(i64)", block, stack.fixed_size(2**20), handler.emit_entry(1, 2, 10**9)]
    kernel = Kernel(Target.host().machine_code("\n".join(parts)), [SCALAR], SCALAR)
    jax.block_until_ready(jax.jit(kernel)(np.float32(0)))
    assert helper_began.is_set() and gave_way.is_set()


@pytest.mark.parametrize(
    ("triple", "cpu", "give_way", "switch"),
    [
        ("x86_64-pc-windows-msvc-elf", "haswell", "SwitchToThread", r"movq\s+%rdx, %rsp"),
        ("arm64-apple-darwin", "apple-m1", "_sched_yield", r"mov\s+sp, x1"),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "sched_yield", r"mov\s+sp, x1"),
    ],
)
def test_other_systems_get_their_own_calls_and_no_probe_of_the_threads_stack(
    triple, cpu, give_way, switch, monkeypatch
):
    modules = [pipeline.lower(from_jax(PROGRAMS["nested loops"], draw(0)), draw(0), 128, fast_math=True)[0]]
    monkeypatch.setattr(block.cache, "machine_code", lambda module, _: modules.append(module))
    monkeypatch.setattr(block, "Kernel", lambda *_: None)
    backward.__wrapped__(WIDEST, OF_INPUT, 1, MOST_ROWS, Target(triple, cpu, "", 4))
    for module in [*modules, crew.module()]:
        machine, parsed = Target(triple, cpu, "", 4)._prepare(module)
        assembly = machine.emit_assembly(parsed)
        assert "chkstk" not in assembly
    switched = re.search(rf"switch_stack:.*?{switch}(.*?)sp", assembly, re.DOTALL)[1]
    assert give_way in assembly
    assert "take_blocks" in switched  # Nothing is read from the stack between the switch and the call.
