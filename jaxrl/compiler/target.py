"""The CPU to compile for, and the step from LLVM IR to machine code in this process.

Where LLVM cannot be loaded, or cannot compile or link, the error is `Unsupported`, so that callers can do without it.
"""

import contextlib
import dataclasses
import functools
import platform
import threading
from collections.abc import Iterator
from typing import Any

from jaxrl.compiler.graph import Unsupported

_COMPILING = threading.Lock()  # LLVM's options hold for the whole process.


@dataclasses.dataclass(frozen=True)
class Target:
    """An LLVM triple, CPU and feature list, with the number of float32 lanes to use. Any width runs on any CPU."""

    triple: str
    cpu: str
    features: str
    width: int

    @classmethod
    def host(cls) -> "Target":
        """Describes this machine. That works without LLVM too, and `machine_code` then says why it cannot compile."""
        try:
            llvm = _llvm()
        except Unsupported:
            return cls(platform.machine(), platform.processor() or platform.machine(), "", natural_width(""))
        features = llvm.get_host_cpu_features().flatten()
        return cls(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, natural_width(features))

    def for_doubles(self) -> "Target":
        """Returns the target with as many lanes as a register has float64s, and at least four."""
        return dataclasses.replace(self, width=max(self.width // 2, 4))

    def machine_code(self, module: str, scheduled: bool = False) -> bytes:
        """Compiles a module to an object file. The IR is already simplified, so only LLVM's code generator runs.

        A module that was `scheduled` from a graph has its variables moved from the stack to registers first. Its values
        are already in their best blocks, and LLVM's sinking of them costs a large robot about 8% in spills.
        """
        with _COMPILING, _attempt("compile"):
            llvm, (machine, parsed) = _llvm(), self._prepare(module)
            if not scheduled:
                return bytes(machine.emit_object(parsed))
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
            llvm.set_option("jaxrl", "-disable-machine-sink=true")
            try:
                return bytes(machine.emit_object(parsed))
            finally:
                llvm.set_option("jaxrl", "-disable-machine-sink=false")

    def _prepare(self, module: str) -> tuple[Any, Any]:
        """Returns LLVM's code generator for this target, and the module in the form that it takes."""
        llvm = _llvm()
        if not self.triple.startswith(("x86_64", "aarch64", "arm64")):
            raise Unsupported(f"the processor {self.triple}")
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        addressing = {"reloc": "pic", "codemodel": "small"} if _uses_jitlink(self.triple) else {}
        machine = llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, self.features, opt=2, jit=True, **addressing
        )
        parsed = llvm.parse_assembly(module + self._ways_to_wait())
        parsed.triple, parsed.data_layout = self.triple, str(machine.target_data)
        parsed.verify()
        return machine, parsed

    def _ways_to_wait(self) -> str:
        """Defines `@pause()`, which idles the core for a moment, and `@give_way()`, which offers it to others."""
        pause = "@llvm.x86.sse2.pause()" if self.triple.startswith("x86_64") else "@llvm.aarch64.isb(i32 15)"
        give_way = "@SwitchToThread()" if "windows" in self.triple else "@sched_yield()"
        return f"""
declare i32 {give_way}
define internal void @pause() nounwind {{
  call void {pause}
  ret void
}}
define internal void @give_way() nounwind {{
  call i32 {give_way}
  ret void
}}"""


def natural_width(features: str) -> int:
    """Returns the float32 lanes in one register: 16 with AVX-512, 8 with AVX or AVX2, and 4 with SSE or Arm's NEON."""
    enabled = features.split(",")
    return 16 if "+avx512f" in enabled else 8 if "+avx" in enabled else 4


_LIBRARIES: dict[str, Any] = {}  # Never dropped: XLA keeps the addresses for as long as the process lives.
_FAILURES: dict[str, str] = {}  # LLVM keeps the name of a library that failed, and would next complain only of that.


def linked(name: str, symbol: str) -> int:
    """Returns the address of a symbol that `link` has given before, or 0 if nothing has that name yet."""
    return int(_LIBRARIES[name][symbol]) if name in _LIBRARIES else 0


def link(name: str, code: bytes, symbol: str, imports: dict[str, int] | None = None) -> int:
    """Loads an object file under a name of its own, and returns the address of `symbol`."""
    if name in _FAILURES:
        raise Unsupported(_FAILURES[name])
    if name not in _LIBRARIES:
        try:
            with _attempt("link"):
                builder = _llvm().JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(symbol)
                for imported, address in (imports or {}).items():
                    builder.import_symbol(imported, address)
                _LIBRARIES[name] = builder.link(_linker(), name)
        except Unsupported as error:
            _FAILURES[name] = str(error)
            raise
    return linked(name, symbol)


@contextlib.contextmanager
def _attempt(action: str) -> Iterator[None]:
    """Turns llvmlite's errors into `Unsupported`: OSError if it does not load, RuntimeError for what LLVM reports."""
    try:
        yield
    except (ImportError, OSError, RuntimeError) as error:
        reason = " ".join(str(error).split())
        raise Unsupported(f"this machine, where LLVM cannot {action} ({reason})") from error


def _llvm() -> Any:
    with _attempt("be loaded"):
        import llvmlite.binding

    return llvmlite.binding


@functools.cache
def _linker() -> Any:
    llvm = _llvm()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=_uses_jitlink(llvm.get_process_triple()))


def _uses_jitlink(triple: str) -> bool:
    """Returns whether to use JITLink, which keeps code near its constants and so makes kernels about 8% faster.

    LLVM's older linker, the usual choice on other systems, may put them gigabytes apart: short addresses then abort.
    """
    return "linux" in triple
