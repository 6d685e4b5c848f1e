"""From LLVM IR to machine code in this process."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from einloom.machine.host import AVX2, AVX512, NEON, SSE2, VectorUnit
from einloom.machine.interrupts import noted_interrupts
from einloom.machine.locks import fork_safe_lock
from einloom.native.builder import Code

CACHED_KERNELS = 1024  # of each kind; a kernel takes about 50 kB, and its code is freed after its last user

_lock = fork_safe_lock()


@contextmanager
def _undisturbed() -> Iterator[None]:
    """For every use of llvmlite. A fork or Ctrl-C in the middle of one could leave its own lock held for good."""
    with noted_interrupts() as interrupts, _lock:
        yield
    if interrupts:
        raise KeyboardInterrupt


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    unit: VectorUnit


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.check_jit_execution()  # which SELinux, say, may forbid
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@cache
def host_target() -> Target:
    """This processor. EINLOOM_VECTOR_UNIT names a lesser vector unit, to get the same bits as a lesser machine."""
    with _undisturbed():
        llvm = _llvm()
        triple, name, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    if not triple.startswith(("x86_64", "aarch64", "arm64")):
        raise NotImplementedError(f"einloom generates code for x86-64 and 64-bit Arm, but this machine is {triple}")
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
        return Target(triple, name, features.flatten(), units[best])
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
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
    _passes().run(module.get_function("kernel"), builder)
    return module, machine


@cache
def _passes() -> Any:
    """One list for all modules, since llvmlite never frees one. These passes carry nothing from run to run."""
    passes = _llvm().create_new_function_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_new_gvn_pass()
    return passes


@cache
def _context() -> Any:
    return _llvm().create_context()


def _loaded(code: Code) -> Any:
    """An engine that holds this code alone, so that closing it frees everything.

    llvmlite's other linker, ORC, keeps 9 kB of each library that it unloads, and on Arm it may place sections further
    apart than a relocation reaches.
    """
    llvm, (module, machine) = _llvm(), optimized(code, host_target())
    image = llvm.ObjectFileRef.from_data(machine.emit_object(module))
    taken = llvm.parse_assembly("", _context()), llvm.Target.from_triple(module.triple).create_target_machine(jit=True)
    try:
        engine = llvm.create_mcjit_compiler(*taken)
    finally:  # the engine owns them, even if a signal's handler raised before llvmlite took note
        for part in taken:
            part.detach()
    engine.add_object_file(image)
    engine.finalize_object()
    return engine


class Function:
    """Compiled code at `address`. It stays there `forever`, for other code to call, or else while this object does."""

    def __init__(self, code: Code, forever: bool = True) -> None:
        with _undisturbed():
            while _unused:
                _engines.pop(_unused.pop()).close()
            engine = _engines[self if forever else weakref.ref(self, _unused.append)] = _loaded(code)
            self.address: int = engine.get_function_address("kernel")


_engines: dict[object, Any] = {}
_unused: list[weakref.ref] = []  # closed by the next compilation, as garbage is collected without the lock
