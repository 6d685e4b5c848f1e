"""Recognising batches of tiny matrices: products whose right one fits in registers, and linear systems."""

import math
from typing import NamedTuple

from einloom.graph.linalg import Inverse, Solve
from einloom.graph.nodes import Node
from einloom.schedule.boxes import Boxes
from einloom.schedule.sides import GATHERED, LEFT, RESULT, RIGHT, STORED, TRANSPOSED

# Chosen on an AMD Zen 5.
LONGEST, LONGEST_ROWS = 16, 32  # a product's columns and terms; its rows
MOST_UNKNOWNS, MOST_SIDES = 16, 32  # so that the systems of one vector's lanes fit the L1 cache
LEAST_SYSTEMS = 64  # LAPACK does fewer in the time that compiling takes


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


def is_tiny_system(node: Node) -> bool:
    if not isinstance(node.operation, Solve | Inverse) or node.dtype.kind != "f":
        return False
    batch, (rows, columns) = node.shape[:-2], node.shape[-2:]
    is_tiny = 0 < rows <= MOST_UNKNOWNS and 0 < columns <= MOST_SIDES and math.prod(batch) >= LEAST_SYSTEMS
    return is_tiny and all(operand.shape[:-2] == batch for operand in node.operands)
