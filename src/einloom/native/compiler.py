"""From LLVM IR to machine code in this process."""

import itertools
import os
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

from einloom.machine.host import AVX2, AVX512, NEON, SSE2, VectorUnit
from einloom.native.builder import Code

CACHED_KERNELS = 1024  # of each kind; a kernel takes about 30 kB, and its code is freed with its last user

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compilation that is half done
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    unit: VectorUnit


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@cache
def host_target() -> Target:
    """This processor. EINLOOM_VECTOR_UNIT names a lesser vector unit, to get the same bits as a lesser machine."""
    llvm = _llvm()
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    cpus = {NEON: "generic"}
    if triple.startswith("x86_64"):
        avx512 = all(features.get(f"avx512{part}") for part in ("f", "vl", "bw", "dq"))
        levels = {AVX512: avx512, AVX2: features.get("avx2") and features.get("fma"), SSE2: True}
        cpus = {unit: cpu for unit, cpu in {AVX512: "", AVX2: "x86-64-v3", SSE2: "x86-64"}.items() if levels[unit]}
    units = {unit.name: unit for unit in cpus}
    best = next(iter(units))
    if (wanted := os.environ.get("EINLOOM_VECTOR_UNIT") or best) not in units:
        raise ValueError(f"EINLOOM_VECTOR_UNIT is {wanted!r}, but this processor has {', '.join(units)}")
    if wanted == best:
        return Target(triple, llvm.get_host_cpu_name(), features.flatten(), units[best])
    return Target(triple, cpus[units[wanted]], "", units[wanted])


def vector_registers() -> str:
    """As a constraint of inline assembly names them."""
    return "w" if host_target().unit is NEON else "v"


@cache
def _machine(target: Target) -> Any:
    llvm = _llvm()
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=2, jit=True)


def optimized(code: Code, target: Target) -> tuple[Any, Any]:
    """The module after the few passes that explicit vector code needs, and the machine that can print it."""
    llvm, machine, bits = _llvm(), _machine(target), 8 * target.unit.width
    attributes = f'attributes #0 = {{ "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}" }}'
    module = llvm.parse_assembly(f"{code.module()}\n{attributes}", llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_function_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_new_gvn_pass()
    passes.run(module.get_function("kernel"), llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
    return module, machine


@cache
def _linker() -> Any:
    return _llvm().create_lljit_compiler(suppress_errors=True)


class Function:
    """Compiled code, which lives at `address` as long as this object does."""

    def __init__(self, code: Code) -> None:
        with _lock:
            module, machine = optimized(code, host_target())
            library = _llvm().JITLibraryBuilder().add_object_img(machine.emit_object(module)).add_current_process()
            self._library = library.export_symbol("kernel").link(_linker(), f"einloom{next(_serial)}")
            self._linker = _linker()  # which must outlive the library
        self.address: int = self._library["kernel"]


_serial = itertools.count()
