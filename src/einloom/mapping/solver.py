"""Minimising a sum of small tables over discrete variables, by variable elimination."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MAX_TABLE = 1 << 22  # entries in one table: 32 MB and about 20 ms


class Factor(NamedTuple):
    variables: tuple[int, ...]
    table: np.ndarray  # one axis for each variable


class Solution(NamedTuple):
    choices: list[int]
    cost: float
    exact: bool


def minimize(domains: Sequence[int], factors: Sequence[Factor]) -> Solution:
    """The choice for each variable with the least total. Ties go to the earlier choice.

    It is exact unless every variable that is left would need a table past MAX_TABLE. Then the most connected one is
    fixed at the choice that looks best on its own.
    """
    touching: dict[int, dict[int, Factor]] = {variable: {} for variable in range(len(domains))}
    total, exact, serial = 0.0, True, 0

    def add(factor: Factor) -> None:
        nonlocal total, serial
        serial += 1
        for variable in factor.variables:
            touching[variable][serial] = factor
        if not factor.variables:
            total += float(factor.table)

    def scope(variable: int) -> list[int]:
        return sorted({variable}.union(*(factor.variables for factor in touching[variable].values())))

    def table_size(variable: int) -> int:
        return math.prod(domains[other] for other in scope(variable))

    for factor in factors:
        add(factor)
    sizes = {variable: table_size(variable) for variable in touching}
    decisions: list[tuple[int, list[int], np.ndarray]] = []
    while sizes:
        variable = min(sizes, key=sizes.__getitem__)
        if too_wide := sizes[variable] > MAX_TABLE:
            variable = max(sizes, key=sizes.__getitem__)
        others = [other for other in scope(variable) if other != variable]
        bucket = touching.pop(variable)
        for other in others:
            touching[other] = {key: factor for key, factor in touching[other].items() if key not in bucket}
        if too_wide:
            exact = False
            tables = [np.moveaxis(f.table, f.variables.index(variable), 0) for f in bucket.values()]
            choice = np.argmin(sum(table.reshape(len(table), -1).min(1) for table in tables))
            decisions.append((variable, [], np.asarray(choice)))
            for factor, table in zip(bucket.values(), tables):
                add(Factor(tuple(v for v in factor.variables if v != variable), table[choice]))
        else:
            axes = [variable, *others]
            joint = np.zeros([domains[axis] for axis in axes])
            for factor in bucket.values():
                table = factor.table.transpose(np.argsort([axes.index(v) for v in factor.variables]))
                joint += table.reshape([domains[axis] if axis in factor.variables else 1 for axis in axes])
            decisions.append((variable, others, joint.argmin(0)))
            add(Factor(tuple(others), joint.min(0)))
        del sizes[variable]
        sizes.update((other, table_size(other)) for other in others)
    choices = [0] * len(domains)
    for variable, others, best in reversed(decisions):
        choices[variable] = int(best[tuple(choices[other] for other in others)])
    return Solution(choices, total, exact)
