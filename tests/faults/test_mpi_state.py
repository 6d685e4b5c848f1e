import os

from tests.launch import launch


def test_an_mpi_that_was_not_initialised_raises_instead_of_aborting():
    done = launch("-c", "import einloom; einloom.distribute([1.0])", env=os.environ | {"MPI4PY_RC_INITIALIZE": "0"})
    assert "RuntimeError: MPI is not running" in done.stderr
