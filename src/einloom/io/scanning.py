"""Parsing the usual lines of coordinates and values in generated code, on all threads.

It gives what `rows.parse_lines` gives, or gives up and leaves the text to that.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from einloom.io.rows import Form
from einloom.native.arrays import Array
from einloom.native.builder import UNSIGNED, WORD, Code, Value
from einloom.native.chunks import Split, split_work
from einloom.native.routine import FAILED, Chunk, generated

BYTE_SECONDS = 1e-9  # on an AMD Zen 5
MOST_DIGITS = 19  # that an unsigned word is sure to hold
MOST_EXPONENT = 280  # so that no number of that many digits overflows or is subnormal
_EACH_BYTE = 0x0101010101010101
_PADDING = b"\n" * 9  # one ends the last line, and the rest let a word be loaded there


class _Powers(NamedTuple):
    """Of ten. Those from -MOST_EXPONENT to MOST_EXPONENT are `fractions * 2**shifts`, rounded down to 63 bits."""

    whole: Any
    fractions: Any
    shifts: Any


@cache
def _powers() -> _Powers:
    scale = 4 * MOST_EXPONENT
    scaled = [(10**power << scale) // 10**MOST_EXPONENT for power in range(2 * MOST_EXPONENT + 1)]
    return _Powers(
        10 ** np.arange(MOST_DIGITS, dtype=WORD),
        np.array([number >> number.bit_length() - 63 for number in scaled], WORD),
        np.array([number.bit_length() - 63 - scale for number in scaled], WORD),
    )


def scan(text: bytes, form: Form) -> list[tuple[np.ndarray, np.ndarray]] | None:
    """The entries in a few pieces, each as `parse_lines` would give it."""
    if form.dtype.kind == "c":
        return None
    data, threads = np.frombuffer(text + _PADDING, np.uint8), split_work(len(text) * BYTE_SECONDS).threads
    most = len(data) // _shortest(form) + 1
    coords, values = np.empty((form.ndim, most), WORD), np.empty((most, form.numbers), form.dtype)
    hard, spans = np.empty_like(data), np.empty((threads, 4), WORD)
    split = Split(threads, threads, threads, wakes=True)
    if _scan(split, data, len(text) + 1, coords, most, values, hard, spans, _powers(), form=form):
        return None
    pieces = []
    for first, last, start, stop in spans.tolist():
        own = values[first:last]
        if start < stop:
            own[np.isnan(own)] = np.fromstring(hard[start:stop].tobytes(), sep=" ")
        pieces.append((coords[:, first:last], own))
    return pieces


def _shortest(form: Form) -> int:
    """The fewest bytes in an entry's line."""
    return 2 * (form.ndim + form.numbers)


class _Cursor:
    """It never passes the newline that ends the text."""

    def __init__(self, text: Array, at: Value, powers: _Powers) -> None:
        self.code, self.text, self.at, self.powers = text.code, text, text.code.variable(at), powers

    def is_(self, characters: str) -> Value:
        byte = self.text.index(self.at.get())
        return byte.equals(ord(characters[0])) | byte.equals(ord(characters[-1]))

    def take(self, characters: str) -> Value:
        """Pass one of one or two characters, if that comes next."""
        self.at.add((found := self.is_(characters)).to(WORD))
        return found

    def skip(self, characters: str) -> None:
        with self.code.while_(lambda: self.is_(characters)):
            self.at.add(1)

    def end_field(self) -> None:
        self.code.return_if(~(self.is_(" \t") | self.is_("\r\n")), FAILED)
        self.skip(" \t")

    def comment(self) -> None:
        with self.code.if_(self.is_("#%"), rare=True):
            after = self.text.index(self.at.get() + 1)
            self.code.return_if((after >= ord("A")) & (after <= ord("Z")), FAILED)  # it may be "#N/A"
            with self.code.while_(lambda: ~self.is_("\r\n")):
                self.at.add(1)

    def digits(self, before: Any = 0) -> tuple[Value, Value]:
        """The number that they make after the digits `before`, modulo 2^64, and how many they are."""
        number, start, count = self.code.variable(before), self.at.get(), self.code.variable(8)
        with self.code.while_(lambda: count.get().equals(8)):
            eight: Any = self.text.load(self.at.get(), 8, 8)
            word = eight.word().to(UNSIGNED) ^ ord("0") * _EACH_BYTE
            others = ((word + (0x80 - 10) * _EACH_BYTE) | word) & 0x80 * _EACH_BYTE
            count.set(others.intrinsic("cttz", flag=True).to(WORD) >> 3)
            half = (32 - 4 * count.get()).to(UNSIGNED)  # since a shift by 64 is undefined
            word = word << half << half
            for bits, mask in ((8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF)):
                word = (word * 10 ** (bits // 8) + (word >> bits)) & mask  # joins neighbouring groups of digits
            number.set(number.get() * self.powers.whole[count.get()] + word.to(WORD))
            self.at.add(count.get())
        return number.get(), self.at.get() - start

    def integer(self, signed: bool = False) -> Value:
        negative = self.take("-") if signed else None
        number, count = self.digits()
        self.code.return_if(count.equals(0) | (count >= MOST_DIGITS), FAILED)
        return number if negative is None else self.code.select(negative, -number, number)

    def decimal(self, whole: Value, before: Value) -> tuple[Value, Value, Value]:
        """The rest of a number after its first digits: its mantissa, its exponent, and whether the mantissa fits."""
        code = self.code
        mantissa, exponent, count = code.variable(whole), code.variable(0), code.variable(before)
        with code.if_(self.is_(".")):
            self.at.add(1)
            point = self.at.get()
            with code.if_(whole.equals(0) & (before <= MOST_DIGITS)):
                self.skip("0")
                count.set(0)
            number, after = self.digits(whole)
            mantissa.set(number)
            exponent.set(point - self.at.get())
            count.add(after)
        code.return_if(before.equals(0) & exponent.get().equals(0), FAILED)
        with code.if_(self.is_("eE")):
            self.at.add(1)
            falling = self.is_("-")
            self.take("+-")
            size = self.integer()
            exponent.add(code.select(falling, -size, size))
        return mantissa.get().to(UNSIGNED), exponent.get(), count.get() <= MOST_DIGITS

    def coordinate(self) -> Value:
        code, start = self.code, self.at.get()
        number = code.variable(self.integer())
        with code.if_(self.is_("."), rare=True):  # as in 1.200e+01, which is how `np.savetxt` writes one
            mantissa, exponent, fits = self.decimal(number.get(), self.at.get() - start)
            code.return_if(~fits | (exponent > 0) | (exponent <= -MOST_DIGITS), FAILED)
            power = self.powers.whole[-exponent].to(UNSIGNED)
            number.set((mantissa // power).to(WORD))
            code.return_if((mantissa % power).differs(0) | (number.get() < 0), FAILED)
        return number.get()

    def real(self) -> Value:
        """The nearest double, or NaN if that is hard to find, as it is for about 3 numbers in 1,000."""
        code, negative = self.code, self.is_("-")
        self.take("+-")
        mantissa, exponent, fits = self.decimal(*self.digits())
        power = exponent.greatest(-MOST_EXPONENT).least(MOST_EXPONENT)
        zeros = (mantissa | 1).intrinsic("ctlz", flag=True)
        # Both the power and the product were rounded down, so the exact product lies less than 2 above this.
        product = _high_product(mantissa << zeros, self.powers.fractions[power + MOST_EXPONENT])
        low, high = (own.to(np.dtype(float)).view(WORD) for own in (product, product + 2))
        shift = self.powers.shifts[power + MOST_EXPONENT] + 64 - zeros.to(WORD)
        is_zero = mantissa.equals(0)
        bits = code.select(is_zero, 0, low + (shift << 52)) | (negative.to(WORD) << 63)
        is_sure = fits & power.equals(exponent) & (low.equals(high) | is_zero)
        return code.select(is_sure, bits.view(np.dtype(float)), np.nan)


def _high_product(left: Value, right: Value) -> Value:
    """The upper word of the product of two unsigned words."""
    code = left.code
    first, second = (code.assign(f"zext {own} to i128") for own in (left, right))
    upper = code.assign(f"lshr i128 {code.assign(f'mul i128 {first}, {second}')}, 64")
    return code.emit(WORD, 0, f"trunc i128 {upper} to i64")


@generated
def _scan(
    code: Code, chunk: Chunk, text: Array, size: Value, coords: Array, most: Value, values: Array, hard: Array,
    spans: Array, powers: _Powers, form: Form,
) -> None:  # fmt: skip
    """A value that comes out as NaN has its text added to `hard`. Each chunk notes its `spans` of rows and of that."""

    def line_start(offset: Value) -> Value:
        at = code.variable(offset)
        with code.while_(lambda: (at.get() > 0) & text.index((at.get() - 1).greatest(0)).differs(ord("\n"))):
            at.add(1)
        return at.get()

    def value() -> Value:
        if form.dtype.kind != "f":
            return cursor.integer(signed=form.dtype.kind == "i")
        begin, number = cursor.at.get(), cursor.real()
        with code.if_(number.differs(number), rare=True), code.loop(begin, cursor.at.get() + 1) as position:
            hard[written.get()] = text[position]
            written.add(1)
        return number

    start, stop = map(line_start, chunk.evenly(size))
    first = start // _shortest(form)
    cursor, row, written = _Cursor(text, start, powers), code.variable(first), code.variable(start)
    with code.while_(lambda: cursor.at.get() < stop):
        cursor.skip(" \t")
        cursor.comment()
        with code.if_(~cursor.is_("\r\n")):
            for mode in range(form.ndim):
                coords[mode * most + row.get()] = cursor.coordinate()
                cursor.end_field()
            for part in range(form.numbers):
                values[row.get() * form.numbers + part] = value()
                cursor.end_field()
            cursor.comment()
            code.return_if(~cursor.is_("\r\n"), FAILED)
            row.add(1)
        cursor.at.add(1)
    for position, bound in enumerate((first, row.get(), start, written.get())):
        spans[4 * chunk.number + position] = bound
