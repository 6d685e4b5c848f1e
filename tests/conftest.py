import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import einloom as el
from tests import guard_pages

# Seeded and quick by default; `pytest --hypothesis-profile long` searches further, from a new seed each time.
_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=300, derandomize=True, **_common)
settings.register_profile("long", max_examples=5000, **_common)
settings.load_profile("quick")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # hundreds of processes would each compile the package again
# Ranks outnumber the cores, so those that wait for a message should sleep instead of spinning. This is for MPICH.
os.environ.update(MPIR_CVAR_CH4_PROGRESS_THROTTLE="1", MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT="100")
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"  # likewise for its idle threads, in the processes that tests start


def pytest_addoption(parser):
    parser.addoption("--guard-pages", choices=["after", "before"], help="put an unreadable page there, for every array")


def pytest_configure(config):
    if side := config.getoption("--guard-pages"):
        guard_pages.install(side)


@pytest.fixture(scope="session")
def data():
    if "EINLOOM_TEST_DATA" not in os.environ:
        pytest.skip("EINLOOM_TEST_DATA does not name the folder of real data")
    return Path(os.environ["EINLOOM_TEST_DATA"])


@pytest.fixture
def threads():
    """`el.set_num_threads`, undone after the test."""
    yield el.set_num_threads
    el.set_num_threads(None)
