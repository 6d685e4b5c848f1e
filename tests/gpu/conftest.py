"""With a GPU these tests run on it. Without one, PyTorch's CPU tensors stand in, and Triton interprets the kernels."""

import os
from importlib.util import find_spec

import pytest

from einloom.api import operands

if find_spec("triton") is None:
    collect_ignore_glob = ["test_*.py"]
else:
    from tests.gpu.device import REAL

    if not REAL:
        os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported


@pytest.fixture(autouse=True, scope="module")
def _stand_in():
    if not REAL:
        operands.DEVICE_TYPES.add("cpu")
    yield
    operands.DEVICE_TYPES.discard("cpu")


def pytest_collection_modifyitems(items):
    """EINLOOM_TEST_SHARD, as 2/8, keeps every eighth test from the third."""
    number, count = map(int, os.environ.get("EINLOOM_TEST_SHARD", "0/1").split("/"))
    items[:] = items[number::count]
