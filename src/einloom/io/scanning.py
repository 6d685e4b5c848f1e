"""Parsing plain lines of coordinates and a decimal value in generated code, several times faster than `np.loadtxt`."""

from typing import Any

import numpy as np

from einloom.native.arrays import Array
from einloom.native.builder import UNSIGNED, WORD, Code, Value
from einloom.native.chunks import WHOLE
from einloom.native.routine import FAILED, Chunk, generated

MOST_DIGITS = 18  # that a word is sure to hold
_POWERS = np.array([float(10**power) for power in range(23)])  # all that a double holds exactly


def scan(text: str, ndim: int, valued: bool) -> tuple[np.ndarray, np.ndarray] | None:
    """Each line's coordinates and value, or ones if lines are not `valued`. None if there is anything else."""
    data, most = np.frombuffer(f"{text}\n".encode(), np.uint8), len(text) // (2 * (ndim + valued)) + 1
    coords, values, counts = np.empty((most + 1, ndim), np.int64), np.empty(most + 1), np.zeros(2, np.int64)
    long = np.empty(len(data), np.uint8)
    if _scan(WHOLE, data, coords, values, long, counts, _POWERS, ndim=ndim, valued=valued):
        return None
    coords, values = coords[: counts[0]], values[: counts[0]]
    if counts[1]:
        values[np.isnan(values)] = np.fromstring(long[: counts[1]].tobytes(), sep=" ")
    return coords, values


class _Cursor:
    """It never passes the newline that ends the text."""

    def __init__(self, code: Code, text: Array) -> None:
        self.code, self.text, self.at = code, text, code.variable(0)

    def is_(self, characters: str) -> Value:
        byte = self.text.index(self.at.get())
        return byte.equals(ord(characters[0])) | byte.equals(ord(characters[-1]))

    def take(self, characters: str) -> Value:
        """Pass one of one or two characters, if that comes next."""
        self.at.add((found := self.is_(characters)).to(WORD))
        return found

    def spaces(self) -> None:
        with self.code.while_(lambda: self.is_(" \t")):
            self.at.add(1)

    def digits(self, before: Any = 0) -> tuple[Value, Value]:
        """The number that they make, after the digits `before`, and how many they are."""
        number, start = self.code.variable(before), self.at.get()
        with self.code.while_(lambda: (self.text.index(self.at.get()) - ord("0")).to(UNSIGNED) < 10):
            number.set(number.get() * 10 + self.text.index(self.at.get()) - ord("0"))
            self.at.add(1)
        return number.get(), self.at.get() - start


@generated
def _scan(
    code: Code, _: Chunk, text: Array, coords: Array, values: Array, long: Array, counts: Array, powers: Array,
    ndim: int, valued: bool,
) -> None:  # fmt: skip
    """A value that one exact product or quotient does not give becomes NaN, and its text is added to `long`."""
    cursor, row, written = _Cursor(code, text), code.variable(0), code.variable(0)

    def value() -> None:
        start, negative = cursor.at.get(), cursor.is_("-")
        cursor.take("+-")
        whole, before = cursor.digits()
        cursor.take(".")
        mantissa, after = cursor.digits(whole)
        code.return_if((before + after).equals(0), FAILED)
        exponent = code.variable(-after)
        with code.if_(cursor.take("eE")):
            falling = cursor.is_("-")
            cursor.take("+-")
            size, count = cursor.digits()
            code.return_if(count.equals(0) | (count > MOST_DIGITS), FAILED)
            exponent.add(code.select(falling, -size, size))
        size = exponent.get().greatest(-exponent.get())
        number, power = mantissa.to(values.dtype), powers[size.least(len(_POWERS) - 1)]
        number = code.select(exponent.get() < 0, number / power, number * power)
        values[row.get()] = code.select(negative, -number, number)
        with code.if_((before + after > MOST_DIGITS) | (mantissa > 2**53) | (size >= len(_POWERS))):
            values[row.get()] = np.nan
            with code.loop(start, cursor.at.get() + 1) as position:
                long[written.get()] = text[position]
                written.add(1)

    with code.while_(lambda: cursor.at.get() < text.length):
        cursor.spaces()
        with code.if_(~cursor.is_("\n")):
            for mode in range(ndim):
                coords[row.get() * ndim + mode], count = cursor.digits()
                code.return_if(
                    count.equals(0) | (count > MOST_DIGITS) | ~(cursor.is_(" \t") | cursor.is_("\n")), FAILED
                )
                cursor.spaces()
            if valued:
                value()
                cursor.spaces()
            else:
                values[row.get()] = 1
            code.return_if(~cursor.is_("\n"), FAILED)
            row.add(1)
        cursor.at.add(1)
    counts[0], counts[1] = row.get(), written.get()
