"""From a tiled nest to a function that launches it. Triton keeps compiled kernels on disk."""

import linecache
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
import triton
import triton.language as tl
from triton.compiler import ASTSource

from einloom.backends.gpu.arrays import as_parts

Argument = Any  # a tensor or a whole number
Launch = Callable[[int, Sequence[Argument]], None]  # from the number of programs, and the arguments
Kind = tuple[str, bool]  # an argument's type in Triton, and whether it or its address is a multiple of 16

KEPT_KERNELS = 1024
_NAMES = {"bool": "u8", "complex64": "fp32", "complex128": "fp64"}


def kind_of(argument: Argument, aligned: bool = False, wide: bool = False) -> Kind:
    if isinstance(argument, int):
        return "i64" if wide else "i32", aligned
    name = str(argument.dtype).removeprefix("torch.")
    return "*" + _NAMES.get(name, name.replace("float", "fp").replace("uint", "u").replace("int", "i")), aligned


def compiled(text: str, kinds: tuple[Kind, ...], warps: int, target: Any = None) -> Any:
    """For the current device, unless a `target` is given."""
    function = triton.JITFunction(_function(text))
    signature = {name: kind for name, (kind, _) in zip(function.arg_names, kinds, strict=True)}
    hints = {(number,): [["tt.divisibility", 16]] for number, (_, aligned) in enumerate(kinds) if aligned}
    options = {"num_warps": warps, "enable_reflect_ftz": False}  # which would take tiny numbers for 0
    return triton.compile(ASTSource(function, signature, attrs=hints), target, options)


@lru_cache(KEPT_KERNELS)
def launcher(text: str, kinds: tuple[Kind, ...], warps: int, device: torch.device) -> Launch:
    """Triton's own call would work out `kinds` at every launch, which takes longer than a small kernel does."""
    if triton.knobs.runtime.interpret:
        function = triton.jit(_function(text))
        return lambda programs, arguments: function[(programs,)](*map(_interpretable, arguments))
    kernel, stream_of, number = (
        compiled(text, kinds, warps),
        triton.runtime.driver.active.get_current_stream,
        device.index,
    )

    def launch(programs: int, arguments: Sequence[Argument]) -> None:
        words = [argument if type(argument) is int else argument.data_ptr() for argument in arguments]
        kernel[programs, 1, 1](*words, stream=stream_of(number))

    return launch


def _function(text: str) -> Callable:
    """Triton reads a function's source, so the text is registered as a file."""
    name, scope = f"<einloom kernel {zlib.crc32(text.encode()):08x}>", dict[str, Any](tl=tl, __name__=__name__)
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), scope)
    return scope["nest"]


def _interpretable(argument: Argument) -> Argument:
    return argument if isinstance(argument, int) else as_parts(argument)
