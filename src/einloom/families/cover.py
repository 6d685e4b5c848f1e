"""Choosing a few classes that together come close to the best at every sample."""

import numpy as np

# The loss at a sample is its log ratio to the best, plus a steep term past TOLERATED that guards the worst case.
TOLERATED, STEEPNESS = 0.08, 20.0
SWAP_ROUNDS = 4


def losses(ratios: np.ndarray) -> np.ndarray:
    logs = np.log(ratios)
    return logs + STEEPNESS * np.maximum(logs - TOLERATED, 0) ** 2


def cover(loss: np.ndarray, most: int, start: list[int]) -> list[int]:
    """Up to `most` rows of `loss` whose minimum has a small sum: greedily from `start`, and then by swaps."""
    chosen = list(start)

    def best_beside(others: list[int]) -> tuple[int, np.ndarray]:
        totals = np.minimum(loss, loss[others].min(axis=0, initial=np.inf)).sum(axis=1)
        return int(totals.argmin()), totals

    while len(chosen) < most:
        row, totals = best_beside(chosen)
        if chosen and totals[row] >= totals[chosen[0]]:
            break
        chosen.append(row)
    for _ in range(SWAP_ROUNDS):
        before = list(chosen)
        for place, own in enumerate(chosen):
            row, totals = best_beside(chosen[:place] + chosen[place + 1 :])
            chosen[place] = row if totals[row] < totals[own] else own
        if chosen == before:
            break
    return chosen
