"""The derivatives of element-wise functions, with PyTorch's conventions for complex numbers and for kinks."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from einloom.graph.nodes import Constant

Rule = Callable[..., Any]  # of the result and then the arguments

LN2, LN10 = math.log(2), math.log(10)
# The slope in each argument, of functions that are analytic where they take complex numbers.
SLOPES: dict[Callable, tuple[Rule, ...]] = {
    np.square: (lambda y, x: 2 * x,),
    np.sqrt: (lambda y, x: 0.5 / y,),
    np.cbrt: (lambda y, x: 1 / (3 * y * y),),
    np.reciprocal: (lambda y, x: -(y * y),),
    np.exp: (lambda y, x: y,),
    np.exp2: (lambda y, x: y * LN2,),
    np.expm1: (lambda y, x: y + 1,),
    np.log: (lambda y, x: 1 / x,),
    np.log2: (lambda y, x: 1 / (x * LN2),),
    np.log10: (lambda y, x: 1 / (x * LN10),),
    np.log1p: (lambda y, x: 1 / (1 + x),),
    np.sin: (lambda y, x: np.cos(x),),
    np.cos: (lambda y, x: -np.sin(x),),
    np.tan: (lambda y, x: 1 + y * y,),
    np.sinh: (lambda y, x: np.cosh(x),),
    np.cosh: (lambda y, x: np.sinh(x),),
    np.tanh: (lambda y, x: 1 - y * y,),
    np.arcsin: (lambda y, x: 1 / np.cos(y),),
    np.arccos: (lambda y, x: -1 / np.sin(y),),
    np.arctan: (lambda y, x: 1 / (1 + x * x),),
    np.arcsinh: (lambda y, x: 1 / np.cosh(y),),
    np.arccosh: (lambda y, x: 1 / np.sinh(y),),
    np.arctanh: (lambda y, x: 1 / (1 - x * x),),
    **dict.fromkeys((np.deg2rad, np.radians), (lambda y, x: math.pi / 180,)),
    **dict.fromkeys((np.rad2deg, np.degrees), (lambda y, x: 180 / math.pi,)),
    np.divide: (lambda y, a, b: 1 / b, lambda y, a, b: -(y / b)),
    np.hypot: (lambda y, a, b: a / np.where(y == 0, 1, y), lambda y, a, b: b / np.where(y == 0, 1, y)),
    np.arctan2: (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    np.logaddexp: (lambda y, a, b: np.exp(a - y), lambda y, a, b: np.exp(b - y)),
    np.logaddexp2: (lambda y, a, b: np.exp2(a - y), lambda y, a, b: np.exp2(b - y)),
    np.remainder: (lambda y, a, b: 1.0, lambda y, a, b: -np.floor(a / b)),
    np.fmod: (lambda y, a, b: 1.0, lambda y, a, b: -np.trunc(a / b)),
    **dict.fromkeys(
        (np.power, np.float_power),
        (lambda y, a, b: b * a ** np.where(b == 0, 0, b - 1), lambda y, a, b: y * np.log(np.where(a == 0, 1, a))),
    ),
}


def _through_extreme(g: Any, y: Any, own: Any, other: Any) -> Any:
    """A tie is shared. With a constant it passes nothing, as for a ReLU."""
    if isinstance(other.node.operation, Constant):
        return np.where(y == other, 0, g)
    return np.where(own == other, 0.5 * g, np.where(y == other, 0, g))


def _through_magnitude(g: Any, y: Any, x: Any) -> Any:
    return g * (x / np.where(y == 0, 1, y)) if x.dtype.kind == "c" else np.where(x > 0, g, np.where(x < 0, -g, 0))


def _passed(g: Any, *_: Any) -> Any:
    return g


# The gradient of each argument, from that of the result, which comes first. None passes nothing.
GRADIENTS: dict[Callable, tuple[Rule | None, ...]] = {
    **dict.fromkeys((np.asarray, np.positive, np.real), (_passed,)),
    **dict.fromkeys((np.floor, np.ceil, np.trunc, np.rint, np.sign), (None,)),
    **dict.fromkeys((np.floor_divide, np.heaviside), (None, None)),
    **dict.fromkeys((np.absolute, np.fabs), (_through_magnitude,)),
    **dict.fromkeys(
        (np.maximum, np.minimum, np.fmax, np.fmin), (_through_extreme, lambda g, y, a, b: _through_extreme(g, y, b, a))
    ),
    np.negative: (lambda g, y, x: -g,),
    np.conjugate: (lambda g, y, x: g.conj(),),
    np.imag: (lambda g, y, x: g * 1j,),
    np.add: (_passed, _passed),
    np.subtract: (_passed, lambda g, *_: -g),
    np.where: (None, lambda g, y, c, *_: np.where(c, g, 0), lambda g, y, c, *_: np.where(c, 0, g)),
}


def argument_gradient(function: Callable, position: int, gradient: Any, result: Any, *arguments: Any) -> Any:
    """Of traced values. None if it is 0."""
    if function in SLOPES:
        slope = SLOPES[function][position](result, *arguments)
        return gradient * (slope.conj() if np.result_type(getattr(slope, "dtype", slope)).kind == "c" else slope)
    if function not in GRADIENTS or (function is np.sign and result.dtype.kind == "c"):
        raise TypeError(f"einloom has no gradient for {function.__name__}; detach() its operand, or write it otherwise")
    rule = GRADIENTS[function][position]
    return rule and rule(gradient, result, *arguments)
