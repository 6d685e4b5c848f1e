"""Recognising a product as a batch of matrices so small that the right one fits in registers."""

from typing import NamedTuple

from einloom.schedule.boxes import Boxes
from einloom.schedule.sides import GATHERED, LEFT, RESULT, RIGHT, STORED, TRANSPOSED

LONGEST, LONGEST_ROWS = 16, 32  # columns and terms; rows. Chosen on an AMD Zen 5.


class Digit(NamedTuple):
    extent: int = 1
    strides: tuple[int, ...] = (0, 0, 0)


class TinyBatch(NamedTuple):
    swapped: bool  # the second operand is the left one
    batch: Digit
    rows: Digit
    columns: Digit
    terms: Digit

    def cycles(self, lanes: int) -> float:
        _, batch, rows, columns, terms = self
        load = 0.5 if columns.strides[RIGHT] == 1 else TRANSPOSED if terms.strides[RIGHT] == 1 else GATHERED
        loads = terms.extent * load * bool(batch.strides[RIGHT])
        return batch.extent * -(-columns.extent // lanes) * (loads + rows.extent * (terms.extent / 2 + STORED))


def tiny_batch(boxes: Boxes) -> TinyBatch | None:
    """Of one merged box."""
    extents, strides = boxes.largest()
    digits = sorted((Digit(*pair) for pair in zip(extents[:-1], map(tuple, strides))), key=lambda d: d.strides[RESULT])
    inner, outer = ([digit for digit in digits if bool(digit.strides[RESULT]) == kept] for kept in (False, True))
    if len(inner) > 1 or not 0 < len(outer) <= 3:
        return None
    (columns, *outer), (terms,) = outer, inner or [Digit()]
    if swapped := not columns.strides[RIGHT]:
        columns, terms, *outer = (Digit(n, (b, a, c)) for n, (a, b, c) in (columns, terms, *outer))
    is_row = outer and not outer[0].strides[RIGHT] and outer[0].extent <= LONGEST_ROWS
    rows, batch, *rest = *([] if is_row else [Digit()]), *outer, Digit(), Digit()
    if rest[:1] not in ([], [Digit()]) or columns.strides[LEFT] or max(columns.extent, terms.extent) > LONGEST:
        return None
    return TinyBatch(swapped, batch, rows, columns, terms)
