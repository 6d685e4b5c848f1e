import ctypes
import gc
import re

import numpy as np
import pytest
import scipy.sparse as sp
from llvmlite import binding

import einloom as el
from einloom.backends.cpu.emitter import generator
from einloom.backends.cpu.levels import Checks
from einloom.machine.host import AVX2, NEON, SSE2
from einloom.native import compiler
from einloom.native.builder import Code
from einloom.native.compiler import Function, Target, optimized
from einloom.native.routine import Routine, kernel_code
from einloom.schedule.scheduler import schedule


def test_a_function_outlives_its_object_and_a_routine_does_not():
    code = Code(1)
    code.return_(code.parameters[0] * 3)
    triple = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(Function(code).address)
    gc.collect()
    engines = len(compiler._engines)
    for _ in range(20):
        Routine(lambda *_: None)
    assert len(compiler._engines) <= engines + 1
    assert triple(14) == 42


@pytest.mark.parametrize(
    "target",
    [
        Target("arm64-apple-darwin23", "apple-m1", "", NEON),
        Target("x86_64-apple-darwin23", "x86-64", "", SSE2),
        Target("x86_64-pc-windows-msvc-elf", "x86-64-v3", "", AVX2),  # llvmlite loads ELF there
    ],
)
def test_code_for_other_systems_names_only_what_their_c_libraries_have(target):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    program = el.program(lambda a, u, v: (a * np.exp(np.log(np.sqrt(u @ v.T)))) @ v)
    graph = program.plan(el.sparse(sp.eye_array(99)), *[np.ones((99, 700))] * 2).mapping.graph
    (kernel,) = (step.kernel for step in schedule(graph, target.unit, 1).steps if step.kernel and step.kernel.order)
    module, machine = optimized(kernel_code(generator(kernel.nest, ["d", "c44"], Checks.BOUNDS)), target)
    assembly = machine.emit_assembly(module)
    assert "sqrt" in assembly
    called = set(re.findall(r"(?:\bbl|callq|movabsq)\s+\$?_*([a-z]\w+)", assembly))
    assert called <= {"memset", "memcpy", "bzero", "chkstk", "chkstk_darwin"}
