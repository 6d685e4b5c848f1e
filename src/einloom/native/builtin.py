"""Generated code as a built-in function of Python, which is called in a tenth of the time that ctypes takes.

Only CPython's stable ABI and NumPy's are relied on.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from einloom.native.arrays import DATA_OFFSET, Array
from einloom.native.builder import INT32, WORD, Code, Value
from einloom.native.compiler import Function

_METH_FASTCALL = 0x80
_NDIM, _SHAPE, _STRIDES, _DTYPE = 1, 2, 3, 5  # words of an array, after the address of its data
_DESCRIBED_WORDS = 512  # on the stack


def _python_api(name: str, result: type, *types: type) -> Any:
    return ctypes.PYFUNCTYPE(result, *types)((name, ctypes.pythonapi))


def call_python(code: Code, name: str, *arguments: Any) -> Value:
    address = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    return code.call_address(code.constant(address), *arguments)


def keep_forever(value: object) -> None:
    _python_api("Py_IncRef", ctypes.c_int, ctypes.py_object)(value)


def builtin(name: bytes, generate: Callable[[Code, Array, Value], Value]) -> Callable:
    """`generate(code, addresses of the arguments, their number)` writes the body and gives a new reference."""
    code = Code(3)
    _, objects, count = code.parameters
    code.return_(generate(code, Array.at(objects, WORD), count))
    function, text = Function(code), ctypes.create_string_buffer(name)
    definition = (ctypes.c_size_t * 4)(ctypes.addressof(text), function.address, _METH_FASTCALL, 0)
    keep_forever((text, definition))
    return _python_api("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)(definition, None, None)


@cache
def describer() -> Callable[..., bytes]:
    """A function of arrays that gives their types, shapes and strides as one string.

    That is empty if one of them is no plain NumPy array, or if they have hundreds of modes between them.
    """

    def generate(code: Code, objects: Array, count: Value) -> Value:
        words, written = Array.on_stack(code, _DESCRIBED_WORDS, WORD), code.variable(0)

        def put(word: Value) -> None:
            words[written.get()] = word
            written.add(1)

        def give_up_if(condition: Value) -> None:
            with code.if_(condition, rare=True):
                code.return_(call_python(code, "PyBytes_FromStringAndSize", 0, 0))

        with code.loop(0, count) as position:
            fields = Array.at(objects[position] + DATA_OFFSET, WORD)
            give_up_if(fields[-1].differs(id(np.ndarray)))  # the header ends with the class
            ndim = Array(code, fields.address(_NDIM), INT32).index(0)
            give_up_if(written.get() + 2 * ndim + 2 > _DESCRIBED_WORDS)
            put(Array.at(fields[_DTYPE] + DATA_OFFSET, WORD)[1])  # the kind, code, byte order and number of the type
            put(ndim)
            with code.loop(0, ndim) as mode:
                put(Array.at(fields[_SHAPE], WORD)[mode])
                put(Array.at(fields[_STRIDES], WORD)[mode])
        return call_python(code, "PyBytes_FromStringAndSize", words.location(), written.get() * 8)

    return builtin(b"describe", generate)
