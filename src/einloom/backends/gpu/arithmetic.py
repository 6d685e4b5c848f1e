"""NumPy's types and functions in Triton. A boolean is a byte that is 0 or 1, and a complex number is two real ones."""

import math
from collections.abc import Sequence

import numpy as np

from einloom.backends.gpu.source import Code, Shape, Value

Number = tuple[Value, ...]

_TEMPLATES = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "square": "{0} * {0}",
    "negative": "0 - {}",
    "absolute": "tl.abs({})",
    "maximum": "tl.maximum({}, {})",
    "minimum": "tl.minimum({}, {})",
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
    "invert": "~{}",
    "divide": "{} / {}",
    "sqrt": "tl.sqrt({})",
    "exp": "tl.exp({})",
    "log": "tl.log({})",
}
_BY_TYPE = {
    "?": {"add": "{} | {}", "invert": "{} ^ 1"},
    "B": {"invert": "{0} ^ (0 - ({0} * 0 + 1))"},  # the interpreter's `~` overflows without a sign
    "d": {
        "negative": "{} * -1.0",  # 0 - 0 has the wrong sign
        "maximum": "tl.maximum({}, {}, tl.PropagateNan.ALL)",
        "minimum": "tl.minimum({}, {}, tl.PropagateNan.ALL)",
    },
}
_BY_TYPE["f"] = _BY_TYPE["d"] | {
    "divide": "tl.div_rn(*tl.broadcast({}, {}))",
    "sqrt": "tl.sqrt_rn({})",
}  # not approximate
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_LOGICAL = {"logical_and": "{} & {}", "logical_or": "{} | {}", "logical_xor": "{} ^ {}", "logical_not": "{} ^ 1"}
BOOL = np.dtype(bool)


def part_type(dtype: np.dtype) -> np.dtype:
    """Of the one or two parts of a number."""
    return np.dtype(np.uint8) if dtype == BOOL else np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def type_name(dtype: np.dtype) -> str:
    return f"tl.{part_type(dtype).name}"


def literal(code: Code, value: complex, dtype: np.dtype, shape: Shape = ()) -> Number:
    parts = [value.real, value.imag] if dtype.kind == "c" else [value if dtype.kind == "f" else int(value.real)]
    texts = (repr(part) if math.isfinite(part.real) else f"float('{part}')" for part in parts)
    return tuple(code.let("tl.full({}, {}, {})", str([*shape]), text, type_name(dtype), shape=shape) for text in texts)


def cast(code: Code, number: Number, source: np.dtype, target: np.dtype) -> Number:
    if source == target:
        return number
    if target == BOOL:
        return (code.let(f"({' | '.join(['({} != 0)'] * len(number))}).to(tl.uint8)", *number),)
    parts = [code.let("{}.to({})", part, type_name(target)) for part in number]
    return (*parts, *literal(code, 0, part_type(target)))[: 1 + (target.kind == "c")]


def select(code: Code, condition: Value, chosen: Number, other: Number) -> Number:
    return tuple(code.let("tl.where({}, {}, {})", condition, *pair) for pair in zip(chosen, other))


def apply(code: Code, function: str, arguments: Sequence[Number], dtype: np.dtype) -> Number:
    """`function` is a key of `NATIVE`, and `dtype` is the type of its last argument."""
    first, last = arguments[0], arguments[-1]
    if function == "where":
        return select(code, code.let("{} != 0", *first), arguments[1], last)
    if function in _LOGICAL:
        return (code.let(_LOGICAL[function], *(cast(code, number, dtype, BOOL)[0] for number in arguments)),)
    if function in _COMPARISONS:
        tests = [code.let(f"{{}} {_COMPARISONS[function]} {{}}", *pair) for pair in zip(first, last)]
        joined = (" & " if function == "equal" else " | ").join(["{}"] * len(tests))
        return (code.let(f"({joined}).to(tl.uint8)", *tests),)
    if function in ("positive", "real") or (function == "conjugate" and dtype.kind != "c"):
        return first if function == "positive" else first[:1]
    if function == "imag":
        return first[1:] or literal(code, 0, dtype)
    if function == "reciprocal":
        return apply(code, "divide", [literal(code, 1, dtype), first], dtype)
    if dtype.kind != "c":
        template = _BY_TYPE.get("B" if dtype.kind == "u" else dtype.char, {}).get(function, _TEMPLATES[function])
        return (code.let(template, *(number[0] for number in arguments)),)
    if function in ("multiply", "square"):
        return code.let("{0} * {2} - {1} * {3}", *first, *last), code.let("{0} * {3} + {1} * {2}", *first, *last)
    if function == "conjugate":
        return first[0], *apply(code, "negative", [first[1:]], part_type(dtype))
    return tuple(apply(code, function, [(part,) for part in parts], part_type(dtype))[0] for parts in zip(*arguments))


def reduce_axis(code: Code, reduce: str, number: Number, axis: int, dtype: np.dtype) -> Number:
    """The axis stays, with the extent 1."""

    def reduced(function: str, part: Value) -> Value:
        shape = (*part.shape[:axis], 1, *part.shape[axis + 1 :])
        return code.let("tl.{}({}, {}, keep_dims=True).to({})", function, part, axis, type_name(dtype), shape=shape)

    if reduce == "add" and dtype != BOOL:
        return tuple(reduced("sum", part) for part in number)
    extreme = reduced("min" if reduce == "minimum" else "max", number[0])
    if dtype.kind != "f":
        return (extreme,)
    lost = reduced("sum", code.let("tl.where({0} != {0}, {0}, 0)", number[0]))  # Triton's maximum drops NaN
    return (code.let("tl.where({0} != {0}, {0}, {1})", lost, extreme),)
