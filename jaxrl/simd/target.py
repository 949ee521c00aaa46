"""The CPU to compile for, and the step from LLVM IR to machine code in this process."""

import dataclasses
import functools
from typing import Any

import llvmlite.binding as llvm

from jaxrl.simd.graph import Unsupported


@dataclasses.dataclass(frozen=True)
class Target:
    """An LLVM triple, CPU and feature list, with the number of float32 lanes to use. Any width runs on any CPU."""

    triple: str
    cpu: str
    features: str
    width: int

    @classmethod
    def host(cls) -> "Target":
        features = llvm.get_host_cpu_features().flatten()
        return cls(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, natural_width(features))

    def machine_code(self, module: str) -> bytes:
        """An object file. The IR is already simplified, so only LLVM's code generator runs."""
        if not self.triple.startswith(("x86_64", "aarch64", "arm64")):
            raise Unsupported(f"the processor {self.triple}")
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        addressing = {"reloc": "pic", "codemodel": "small"} if _uses_jitlink(self.triple) else {}
        machine = llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, self.features, opt=2, jit=True, **addressing
        )
        parsed = llvm.parse_assembly(module)
        parsed.triple, parsed.data_layout = self.triple, str(machine.target_data)
        parsed.verify()
        return bytes(machine.emit_object(parsed))


def natural_width(features: str) -> int:
    """The float32 lanes in one register: 16 with AVX-512, 8 with AVX or AVX2, and 4 with SSE or Arm's NEON."""
    enabled = features.split(",")
    return 16 if "+avx512f" in enabled else 8 if "+avx" in enabled else 4


_LIBRARIES: dict[str, Any] = {}  # Never dropped: XLA keeps the addresses for as long as the process lives.


def link(name: str, code: bytes, symbol: str) -> int:
    """Loads an object file under a name of its own, and returns the address of `symbol`."""
    if name not in _LIBRARIES:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(symbol)
        _LIBRARIES[name] = builder.link(_linker(), name)
    return int(_LIBRARIES[name][symbol])


@functools.cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=_uses_jitlink(llvm.get_process_triple()))


def _uses_jitlink(triple: str) -> bool:
    """JITLink keeps code and constants together, which allows short addresses and makes kernels about 8% faster.

    LLVM's older linker, the usual choice on other systems, may put them gigabytes apart: short addresses then abort.
    """
    return "linux" in triple
