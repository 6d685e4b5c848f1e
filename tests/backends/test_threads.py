import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from tests.oracle import assert_matches

RNG = np.random.default_rng(0)
A = sp.random_array((3000, 500), density=0.2, format="csr", rng=RNG)
U, V = RNG.normal(size=(3000, 24)), RNG.normal(size=(500, 24))
CALLS = {
    "rows": (lambda: el.einsum("ij,jk->ik", A, V), A @ V),
    "scatter": (lambda: el.einsum("ij,ik->jk", A, U), A.T @ U),
    "total": (lambda: el.einsum("ij,ik,jk->", A, U, V), np.sum(U * (A @ V))),
    "product": (lambda: el.einsum("ij,ik->jk", A, A).toarray(), (A.T @ A).toarray()),
}


def python(script, **environment):
    clean = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, "-c", "import einloom as el, numpy as np\n" + textwrap.dedent(script)]
    return subprocess.Popen(
        command, env=clean | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


@pytest.mark.parametrize("count", [1, 2, 5])
def test_the_bits_repeat_whatever_else_is_running(count, threads):
    threads(count)
    first = {name: call() for name, (call, _) in CALLS.items()}
    for name, (_, expected) in CALLS.items():
        np.testing.assert_allclose(first[name], expected, rtol=1e-9, atol=1e-9)
    names = list(CALLS) * 10
    with ThreadPoolExecutor(3) as callers:
        for name, result in zip(names, callers.map(lambda name: CALLS[name][0](), names)):
            np.testing.assert_array_equal(result, first[name])


def test_blas_gets_its_own_number_of_threads_back(threads):
    from threadpoolctl import threadpool_info

    threads(1)
    before = threadpool_info()
    assert_matches(el.einsum("ik,jk->ij", U, V), U @ V.T)
    assert threadpool_info() == before


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"EINLOOM_NUM_THREADS": "5", "OMP_NUM_THREADS": "3"}, "5 7"),
        ({"OMP_NUM_THREADS": "3,2"}, "3 7"),
        ({"MPI_LOCALNRANKS": "4096"}, "1 7"),
        ({"EINLOOM_NUM_THREADS": "many"}, "EINLOOM_NUM_THREADS must be a whole number"),
    ],
)
def test_where_the_number_of_threads_comes_from(environment, expected):
    script = "print(el.get_num_threads(), el.set_num_threads(7) or el.get_num_threads())"
    assert expected in python(script, **environment).communicate(timeout=60)[0]


def test_importing_loads_no_heavy_library():
    script = (
        "import sys; print(sorted({'numba', 'torch', 'mpi4py', 'matplotlib', 'scipy', 'llvmlite'} & set(sys.modules)))"
    )
    assert python(script).communicate(timeout=60)[0].strip() == "[]"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_workers_of_its_own():
    script = """
        import os, psutil
        x = np.ones(2**22)
        el.einsum("i,i->", x, x)
        if os.fork() == 0:
            print(el.einsum("i,i->", x, x), psutil.Process().num_threads())
        else:
            os.wait()
    """
    assert python(script, EINLOOM_NUM_THREADS="3").communicate(timeout=60)[0].endswith("4194304.0 3\n")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_stops_a_kernel_that_would_run_for_hours():
    script = """
        el.einsum("ij,jk->ik", *[np.ones((999, 999), int)] * 2)
        x = np.ones(10**7)
        program = el.program(lambda x: np.exp(x[:, None] - x).sum())
        try:
            import signal; signal.signal(signal.SIGALRM, signal.default_int_handler); signal.alarm(1)
            program(x)
        except KeyboardInterrupt:
            print("stopped", el.einsum("i,i->", x, x))
    """
    process = python(script, EINLOOM_NUM_THREADS="2")
    try:
        assert process.communicate(timeout=60)[0] == "stopped 10000000.0\n"
    finally:
        process.send_signal(signal.SIGKILL)
