"""An allocator for NumPy that puts every array between unreadable pages, so that an access outside it ends the process.

It covers operands, and also the layouts, results and scratch space that einloom makes. An array can touch only one of
its two guards. `pytest --guard-pages after` checks the end, and `before` the start. It needs Linux 6.13.
"""

import ctypes
import mmap
from functools import partial

import numpy as np

from einloom.native.arrays import Array
from einloom.native.builder import WORD, Code
from einloom.native.builtin import keep_forever
from einloom.native.compiler import Function

PAGE = mmap.PAGESIZE
MADV_GUARD_INSTALL = 102  # `mprotect` would take two of a process's 65,530 mappings for each array
SET_HANDLER = 304  # the place of PyDataMem_SetHandler in NumPy's C API


def _libc(code, name, *arguments):
    return code.call_address(code.constant(ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value), *arguments)


def _header(data):
    """A block is a page with its length and the array's, a guard, the array's pages, and a guard."""
    return Array.at((data & -PAGE) - 2 * PAGE, WORD)


def _allocate(side, code, nbytes):
    nbytes = code.select(nbytes > 1, nbytes, 16)  # an empty array gets one byte, of which `np.einsum` reads an entry
    length = ((nbytes + (PAGE - 1)) & -PAGE) + 3 * PAGE
    access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    block = _libc(code, "mmap", 0, length, access, kind, -1, 0)
    code.return_if(block.equals(-1), 0)
    for guard in (block + PAGE, block + length - PAGE):
        _libc(code, "madvise", guard, PAGE, MADV_GUARD_INSTALL)
    data = block + 2 * PAGE if side == "before" else block + length - PAGE - nbytes
    _header(data)[0], _header(data)[1] = length, nbytes
    return data


def _free(code, data):
    with code.if_(data.differs(0)):
        _libc(code, "munmap", _header(data).location(), _header(data)[0])
    return 0


def _reallocate(allocate, code, old, nbytes):
    new = allocate(code, nbytes)
    with code.if_(old.differs(0)):
        _libc(code, "memcpy", new, old, nbytes.least(_header(old)[1]))
    _free(code, old)
    return new


def _compiled(parameters, generate):
    code = Code(1 + parameters)  # NumPy passes a context first
    code.return_(generate(code, *code.parameters[1:]))
    return Function(code).address


class _Handler(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("allocator", ctypes.c_void_p * 5))


def install(side):
    """For the arrays that this thread makes from now on."""
    mmap.mmap(-1, PAGE, mmap.MAP_PRIVATE).madvise(MADV_GUARD_INSTALL)  # an older Linux refuses it
    allocate = partial(_allocate, side)
    functions = (
        _compiled(1, allocate),
        _compiled(2, lambda code, count, size: allocate(code, count * size)),
        _compiled(2, partial(_reallocate, allocate)),
        _compiled(1, _free),
    )
    keep_forever(handler := _Handler(b"mem_handler", 1, (None, *functions)))
    pointer, value, typed = ctypes.c_void_p, ctypes.py_object, ctypes.PYFUNCTYPE
    capsule = typed(value, pointer, pointer, pointer)(("PyCapsule_New", ctypes.pythonapi))
    contents = typed(ctypes.POINTER(pointer), value, pointer)(("PyCapsule_GetPointer", ctypes.pythonapi))
    set_handler = typed(value, value)(contents(np._core._multiarray_umath._ARRAY_API, None)[SET_HANDLER])
    set_handler(capsule(ctypes.addressof(handler), ctypes.addressof(handler), None))  # the name must be that
