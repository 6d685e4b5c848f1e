"""NumPy's functions on generated scalars and vectors, real and complex."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from einloom.native.builder import BOOL, Code, Value


class Complex(NamedTuple):
    real: Value
    imag: Value

    @property
    def lanes(self) -> int:
        return max(self.real.lanes, self.imag.lanes)


class Paired(Complex):
    """A vector that is also known as it lies in memory. Sums of those need no shuffles, which LLVM then drops."""

    pairs: Value

    @classmethod
    def of(cls, pairs: Value) -> "Paired":
        own = cls(*(pairs.shuffle(range(part, pairs.lanes, 2)) for part in range(2)))
        own.pairs = pairs
        return own


Number = Value | Complex


def real_type(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def each(function: Callable[..., Value], *numbers: Any) -> Any:
    """`function` of real numbers, or of the real and then the imaginary parts of complex ones."""
    return Complex(*map(function, *numbers)) if isinstance(numbers[0], Complex) else function(*numbers)


def _termwise(function: Callable[..., Value], a: Any, b: Any) -> Any:
    is_paired = isinstance(a, Paired) and isinstance(b, Paired)
    return Paired.of(function(a.pairs, b.pairs)) if is_paired else each(function, a, b)


def literal(code: Code, value: complex, dtype: np.dtype) -> Number:
    if dtype.kind == "c":
        return Complex(code.constant(value.real, real_type(dtype)), code.constant(value.imag, real_type(dtype)))
    return code.constant(value.real, dtype)


def convert(number: Number, dtype: np.dtype) -> Number:
    if isinstance(number, Complex):
        if dtype.kind == "b":
            return number.real.to(BOOL) | number.imag.to(BOOL)
        return each(lambda part: part.to(real_type(dtype)), number)
    real = number.to(real_type(dtype))
    return Complex(real, real.code.constant(0, real.dtype)) if dtype.kind == "c" else real


def apply(function: str, *arguments: Any) -> Any:
    """The NumPy function of that name."""
    if function == "where":
        condition = arguments[0]
        return each(lambda yes, no: _chosen(condition, yes, no), *arguments[1:])
    if function.startswith("logical_"):
        truths = [convert(argument, BOOL) for argument in arguments]
        return _REAL["invert" if function == "logical_not" else function.replace("logical", "bitwise")](*truths)
    if isinstance(arguments[0], Complex):
        return _COMPLEX[function](*arguments)
    if arguments[0].dtype == BOOL:
        function = {"add": "bitwise_or", "multiply": "bitwise_and"}.get(function, function)
    return _REAL[function](*arguments)


def _chosen(condition: Value, yes: Value, no: Value) -> Value:
    """LLVM would choose between two floats by a branch, which data makes unpredictable, unless the mask is hidden."""
    code = condition.code
    if condition.lanes or yes.lanes or no.lanes or yes.dtype.kind != "f":
        return code.select(condition, yes, no)
    integer = np.dtype(f"i{yes.dtype.itemsize}")
    mask = -condition.to(integer)
    mask = code.emit(integer, 0, f'call {mask.type} asm "", "=r,0"({mask}) nounwind memory(none)')
    return ((yes.view(integer) & mask) | (no.view(integer) & ~mask)).view(yes.dtype)


def accumulate(reduce: str, total: Any, term: Any) -> Number:
    """As `apply`, but a sum may fuse with the product that it adds. Elsewhere that would make x * y - x * y not 0."""
    if reduce == "add" and (isinstance(total, Complex) or total.dtype.kind == "f"):
        return _termwise(Value.fused_add, total, term)
    return apply(reduce, total, term)


def across_lanes(reduce: str, vectors: list[Any]) -> Any:
    """One lane for each of 1, 2, 4, ... vectors: its lanes reduced pairwise, in an order that is always the same."""
    width = vectors[0].lanes  # that each of the original vectors still takes up
    while width > 1 or len(vectors) > 1:
        pairs = [vectors[n : n + 2] for n in range(0, len(vectors), 2)]
        lanes = range(vectors[0].lanes * len(pairs[0]))

        def picked(pair: list[Any], picks: Sequence[int]) -> Number:
            return each(lambda first, *second: first.shuffle(picks, *second), *pair)

        if width == 1:
            vectors = [picked(pair, lanes) for pair in pairs]
        else:
            width //= 2
            halves = [[lane for lane in lanes if lane // width % 2 == half] for half in (0, 1)]
            vectors = [apply(reduce, *(picked(pair, half) for half in halves)) for pair in pairs]
    return vectors[0]


def _extreme(compare: Callable) -> Callable:
    def extreme(a: Value, b: Value) -> Value:
        chosen = a.code.select(compare(a, b), a, b)
        if a.dtype.kind != "f":
            return chosen
        # NaN wins. Were that a choice too, LLVM would make a masked store of it, which is slow without AVX-512.
        integer = np.dtype(f"i{a.dtype.itemsize}")
        return (chosen.view(integer) | -a.differs(a).to(integer)).view(a.dtype)

    return extreme


def _absolute(x: Value) -> Value:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else x.intrinsic("abs", flag=True) if x.dtype.kind == "i" else x


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    """Horner's rule; the constant term comes first."""
    result = x.code.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = (result * x).fused_add(coefficient)
    return result


def _split_log2(dtype: np.dtype) -> tuple[float, float]:
    """ln 2 as a head so short that its product with any exponent is exact, and the rest."""
    head = round(math.log(2) * 2 ** (bits := 12 if dtype.itemsize == 4 else 32)) / 2**bits
    return head, math.log(2) - head + 2.3190468138462996e-17  # what ln 2 has beyond a double


def _exp(x: Value) -> Value:
    """2^n * exp(r) with |r| <= ln(2) / 2, where the Taylor series is cut off below half a unit in the last place."""
    code, info, integer = x.code, np.finfo(x.dtype), np.dtype(f"i{x.dtype.itemsize}")
    limit = (info.maxexp + info.nmant + 2) * math.log(2)  # past overflow, and past the last subnormal number
    x = code.select(x > limit, limit, code.select(x < -limit, -limit, x))
    rounder = code.constant(1.5 * 2.0**info.nmant, x.dtype)  # adding it leaves the nearest integer in the low bits
    shifted = x * (1 / math.log(2)) + rounder
    n, (head, rest) = shifted - rounder, _split_log2(x.dtype)
    r = (n * -rest).fused_add((n * -head).fused_add(x))
    result = _polynomial(r, [1 / math.factorial(k) for k in range(8 if info.bits == 32 else 14)])
    exponent = shifted.view(integer) - rounder.view(integer)
    for part in (exponent >> 1, exponent - (exponent >> 1)):  # in two steps, so that each scale is a normal number
        result = result * ((part + (info.maxexp - 1)) << info.nmant).view(x.dtype)
    return code.select(x.differs(x), x, result)


def _log(x: Value) -> Value:
    """n ln(2) + 2 artanh((m - 1) / (m + 1)), for x = 2^n * m with m between sqrt(1/2) and sqrt(2)."""
    code, info, integer = x.code, np.finfo(x.dtype), np.dtype(f"i{x.dtype.itemsize}")
    subnormal = x < float(info.tiny)
    bits = code.select(subnormal, x * 2.0**info.nmant, x).view(integer)
    exponent = (bits - code.constant(math.sqrt(0.5), x.dtype).view(integer)) >> info.nmant
    m = (bits - (exponent << info.nmant)).view(x.dtype)
    n = exponent.to(x.dtype) - code.select(subnormal, code.constant(info.nmant, x.dtype), 0)
    s, (head, rest) = (m - 1) / (m + 1), _split_log2(x.dtype)
    series = _polynomial(s * s, [2 / (2 * k + 1) for k in range(5 if info.bits == 32 else 11)])
    result = (n * head).fused_add((s * series).fused_add(n * rest))
    special = code.select(x.equals(0), -math.inf, code.select(x < 0, math.nan, x))
    return code.select((x > 0) & (x < math.inf), result, special)


def _complex_product(a: Complex, b: Complex) -> Complex:
    """Either way gives the same bits."""
    if all(isinstance(own, Paired) or not own.lanes for own in (a, b)) and (lanes := 2 * max(a.lanes, b.lanes)):
        left, right = (z.pairs if isinstance(z, Paired) else z.real.code.pack(*z * (lanes // 2)) for z in (a, b))
        real, imag = (left.shuffle([lane & -2 | part for lane in range(lanes)]) for part in range(2))
        signed = imag * imag.code.vector([-1, 1] * (lanes // 2), imag.dtype)
        return Paired.of((real * right).fused_add(signed * right.shuffle([lane ^ 1 for lane in range(lanes)])))
    return Complex((a.real * b.real).fused_add(-a.imag * b.imag), (a.real * b.imag).fused_add(a.imag * b.real))


_REAL: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    **dict.fromkeys(("positive", "conjugate", "real"), lambda x: x),
    "imag": lambda x: x.code.constant(0, x.dtype),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "absolute": _absolute,
    "exp": _exp,
    "log": _log,
    "maximum": _extreme(operator.gt),
    "minimum": _extreme(operator.lt),
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
}
_COMPLEX: dict[str, Callable[..., Number]] = {
    "add": lambda a, b: _termwise(operator.add, a, b),
    "subtract": lambda a, b: _termwise(operator.sub, a, b),
    "multiply": _complex_product,
    "negative": lambda z: each(operator.neg, z),
    "positive": lambda z: z,
    "conjugate": lambda z: Complex(z.real, -z.imag),
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "square": lambda z: _complex_product(z, z),
    "equal": lambda a, b: a.real.equals(b.real) & a.imag.equals(b.imag),
    "not_equal": lambda a, b: a.real.differs(b.real) | a.imag.differs(b.imag),
}
