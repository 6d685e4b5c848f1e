"""Errors that only the device can see. They are looked at after a call, so that no step waits for the device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from einloom.machine.memory import format_bytes

Fault = tuple[torch.Tensor, Callable[[], Exception]]  # whether it happened, and its error

FAULTS: ContextVar[list[Fault]] = ContextVar("einloom_faults")


def fail_if(happened: torch.Tensor, error: Callable[[], Exception]) -> None:
    FAULTS.get().append((happened.any(), error))


def raise_first(faults: list[Fault]) -> None:
    if faults:
        for happened, (_, error) in zip(torch.stack([flag for flag, _ in faults]).tolist(), faults):
            if happened:
                raise error()


def out_of_memory(needed: int, device: torch.device | str, way_out: str = "") -> MemoryError:
    sizes = format_bytes(needed), device, format_bytes(torch.cuda.mem_get_info(device)[0])
    return MemoryError("this needs about {} more on {}, but {} are free; free other tensors".format(*sizes) + way_out)


@contextmanager
def within_memory(needed: int, device: torch.device | str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise out_of_memory(needed, device) from error.with_traceback(None)
