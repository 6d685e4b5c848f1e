import numpy as np
import opt_einsum
import pytest

import einloom as el
from benchmarks.contractions import random_network


def interleaved(operands, terms, output):
    return [*(item for pair in zip(operands, terms) for item in pair), output]


def flops_of_both(terms, output, shapes):
    ours = el.einsum_plan(*interleaved(map(el.spec, shapes), terms, output), memory_limit=2**200).flops
    views = (np.broadcast_to(0.0, shape) for shape in shapes)
    return ours, float(opt_einsum.contract_path(*interleaved(views, terms, output))[1].opt_cost)


@pytest.mark.parametrize("count", [3, 4, 6, 8, 12])
def test_an_expression_rarely_has_more_flops_than_in_opt_einsum(count):
    rng = np.random.default_rng(count)
    ratios = [np.divide(*flops_of_both(*random_network(rng, count, (2, 40)))) for _ in range(12)]
    assert np.quantile(ratios, 0.8) <= 1


def test_a_large_network_gets_a_better_order_and_the_same_one_again():
    network = random_network(np.random.default_rng(0), 150, (2, 3))
    ours, theirs = flops_of_both(*network)
    assert ours < theirs / 2
    assert flops_of_both(*network)[0] == ours


def test_a_network_that_cotengra_orders_has_opt_einsums_value():
    rng = np.random.default_rng(1)
    terms, output, shapes = random_network(rng, 40, (4, 8))
    operands = interleaved([rng.random(shape) for shape in shapes], terms, output)
    assert flops_of_both(terms, output, shapes)[1] > 1e8
    np.testing.assert_allclose(el.einsum(*operands), opt_einsum.contract(*operands))


def test_a_chain_deeper_than_python_recurses():
    rotation = np.array([[0.6, 0.8], [-0.8, 0.6]])
    chain = interleaved([np.ones(2), *[rotation] * 1100], [[0], *([n, n + 1] for n in range(1100))], [1100])
    np.testing.assert_allclose(el.einsum(*chain), np.ones(2) @ np.linalg.matrix_power(rotation, 1100))


def test_intermediates_past_64_bits_are_planned_and_refused(monkeypatch):
    monkeypatch.setattr("einloom.optimize.search.NETWORK_OPERANDS", 300)  # the same searches, with fewer repeats
    terms, output, shapes = random_network(np.random.default_rng(0), 30, (2**12, 2**12))
    assert flops_of_both(terms, output, shapes)[0] > 2**70
    with pytest.raises(MemoryError):
        el.einsum_plan(*interleaved(map(el.spec, shapes), terms, output), memory_limit=2**30)
