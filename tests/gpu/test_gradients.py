import pytest

from tests.gpu.device import REAL, put, pytestmark  # noqa: F401
from tests.gradients import check_random_einsum, check_random_program
from tests.seeds import seeds


@pytest.mark.parametrize("seed", seeds(40 if REAL else 12))
def test_the_gradient_of_any_einsum_equals_pytorchs(seed):
    check_random_einsum(seed, put)


@pytest.mark.parametrize("seed", seeds(24 if REAL else 6))
def test_the_gradient_of_any_program_equals_finite_differences(seed):
    check_random_program(seed, put)
