import os
import platform
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from llvmlite import binding

import einloom as el
from einloom.backends.cpu.emitter import generator
from einloom.backends.cpu.levels import Checks
from einloom.machine.host import AVX2, AVX512, NEON
from einloom.native.compiler import Target, host_target, optimized
from einloom.native.routine import kernel_code
from einloom.schedule.expressions import NATIVE
from einloom.schedule.scheduler import schedule
from tests.oracle import assert_matches, at_end_of_page, whole_numbers

RNG = np.random.default_rng(0)
KERNELS = [
    "ij,jk->ik",
    "ij,ik->jk",
    "ij,ik,jk->ij",
    "ij,ir,jr,jk->ik",
    "ijl,jk,lk->ik",
    "ijl,lk->ijk",
    "ijl,jr,lk->irk",
]


def operands_of(subscripts, width, dtype):
    extents = {"i": 9, "j": 11, "l": 6, "k": width, "r": 21}
    terms = subscripts.split("->")[0].split(",")
    return [whole_numbers(RNG, [extents[x] for x in term], dtype, 1 if n else 0.5) for n, term in enumerate(terms)]


@pytest.mark.parametrize("subscripts", KERNELS)
@pytest.mark.parametrize(
    ("width", "dtype"),
    [
        (2, "f4"),
        (7, "f4"),
        (16, "f4"),
        (33, "f4"),
        (100, "f8"),
        (300, "f8"),
        (1031, "f4"),
        (70, "c8"),
        (65, "i1"),
        (3, "?"),
    ],
)
def test_any_width_without_reading_past_an_operand(subscripts, width, dtype):
    first, *others = operands_of(subscripts, width, dtype)
    result = el.einsum(
        subscripts, sp.csr_array(first) if first.ndim == 2 else el.sparse(first), *map(at_end_of_page, others)
    )
    assert_matches(result, np.einsum(subscripts, first, *others))


@pytest.mark.parametrize("name", sorted(set(NATIVE) - {"asarray", "where"}))
def test_each_generated_function_equals_numpys(name):
    special = np.array([0, 1, -1, 2.5, -100, 127, 1e-40, 1e-310, 1e30, np.inf, -np.inf, np.nan, 3, 7, 64, -0.0, 0.5])
    function, tested = getattr(np, name), 0
    for dtype in map(np.dtype, ["f4", "f8", "c16", "i1", "u8", "?"]):
        if dtype.kind in NATIVE[name]:
            with np.errstate(all="ignore"):
                values = (
                    special
                    if dtype.kind == "f"
                    else whole_numbers(RNG, 17, "c16")
                    if dtype.kind == "c"
                    else special[:6].astype(int)
                )
                arguments = [
                    at_end_of_page(a.astype(dtype)) for a in np.meshgrid(*[values] * getattr(function, "nin", 1))
                ]
                expected = function(*arguments)
            program = el.program(lambda *xs: function(*xs))
            assert "generated kernel" in str(program.plan(*arguments))
            result = program(*arguments)
            np.testing.assert_allclose(
                result, expected, rtol=1e-6 if name in ("exp", "log") else 0, atol=1e-44 * (name == "exp"), strict=True
            )
            tested += 1
    assert tested


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_exp_and_log_are_within_three_units_in_the_last_place(dtype):
    top = np.log(np.finfo(dtype).max)
    x = np.concatenate(
        [RNG.uniform(-top - 40, top + 1, 10**5), RNG.normal(size=10**5), RNG.normal(size=999) / 1e4]
    ).astype(dtype)
    with np.errstate(all="ignore"):
        y = np.exp(x.astype(np.longdouble)).astype(dtype)
        np.testing.assert_array_max_ulp(el.program(lambda x: np.exp(x))(x), y, 3)
        np.testing.assert_array_max_ulp(
            el.program(lambda y: np.log(y))(y), np.log(y.astype(np.longdouble)).astype(dtype), 3
        )


def test_a_difference_of_equal_products_is_zero():
    x = RNG.random(100)
    assert not el.program(lambda x, y: x * x - y * y)(x, x.copy()).any()


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86-64 processor")
@pytest.mark.parametrize("unit", ["avx2", "sse2"])
def test_the_code_for_a_lesser_vector_unit_runs(unit):
    if host_target().unit not in (AVX512, AVX2) or host_target().unit.name == unit:
        pytest.skip("the other tests run on that unit, or the processor lacks it")
    chosen = "any_width or each_generated or exp_and_log or (any_layout and not f4) or transposes or tiny_systems"
    command = [sys.executable, "-m", "pytest", "-q", "-x", os.path.dirname(__file__), "-k", chosen]
    done = subprocess.run(command, env={**os.environ, "EINLOOM_VECTOR_UNIT": unit}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("target", "instruction", "absent"),
    [
        (Target("aarch64-unknown-linux-gnu", "generic", "+neon", NEON), r"fmla\s+v\d+\.(4s|2d)", "zmm"),
        (Target("x86_64-unknown-linux-gnu", "x86-64-v3", "", AVX2), r"vfmadd\d+p[sd].*ymm", "zmm"),
        (Target("x86_64-unknown-linux-gnu", "x86-64-v4", "", AVX512), r"vfmadd\d+p[sd].*zmm", "fmla"),
    ],
)
@pytest.mark.parametrize(("width", "dtype"), [(33, "f4"), (100, "f8"), (9, "c8")])
def test_each_kernel_compiles_to_the_targets_vector_instructions(target, instruction, absent, width, dtype):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    for subscripts in KERNELS:
        first, *others = operands_of(subscripts, width, dtype)
        graph = el.einsum_plan(subscripts, el.sparse(first), *others).mapping.graph
        for kernel in (
            step.kernel for step in schedule(graph, target.unit, 1).steps if step.kernel and step.kernel.order
        ):
            formats = ["d", *["c44"] * (first.ndim - 1)]
            module, machine = optimized(kernel_code(generator(kernel.nest, formats, Checks.BOUNDS)), target)
            assembly = machine.emit_assembly(module)
            assert re.search(instruction, assembly)
            assert absent not in assembly
