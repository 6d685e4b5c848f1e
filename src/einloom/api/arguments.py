"""Telling a program's operands from the rest of its arguments, through nested tuples, lists and dictionaries."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from einloom.api.operands import reader_of
from einloom.graph.tracer import Tracer, lift

_NAMES = [f"operand {position}" for position in range(64)]


def flatten(arguments: Iterable, key: list, data: list) -> None:
    """Append each operand's data to `data`, and all that a plan may depend on to `key`."""
    for argument in arguments:
        kind = type(argument)
        if kind is np.ndarray and argument.flags.c_contiguous:  # as its reader would, in half the time
            key.append(("numpy", argument.shape, argument.dtype))
            data.append(argument)
            continue
        if (reader := reader_of(kind)) is not None:
            position = len(data)
            signature, tensor = reader(argument, _NAMES[position] if position < len(_NAMES) else f"operand {position}")
            key.append(signature)
            data.append(tensor)
        elif kind is str or argument is None:
            key.append(argument)
        elif isinstance(argument, (tuple, list)):
            key.append((kind, len(argument)))
            flatten(argument, key, data)
        elif isinstance(argument, dict):
            key.append((kind, tuple(argument)))
            flatten(argument.values(), key, data)
        elif kind is slice:
            key.append((kind, argument.start, argument.stop, argument.step))
        else:
            key.append((kind, _static(argument)))


def _static(argument: Any) -> Hashable:
    if isinstance(argument, Tracer):
        lift(argument)  # which says that its trace has ended
    try:
        hash(argument)
    except TypeError:
        raise TypeError(
            "an argument must be a tensor, a tuple, list or dictionary of them, or hashable, "
            f"but this {type(argument).__name__} is not"
        ) from None
    return argument


def rebuild(value: Any, replace: Callable[[Any], Any]) -> Any:
    """`value` with everything inside its containers replaced, in the order in which `flatten` goes."""
    if isinstance(value, dict):
        return {name: rebuild(item, replace) for name, item in value.items()}
    if not isinstance(value, tuple | list):
        return replace(value)
    items = [rebuild(item, replace) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def leaves(value: Any) -> Iterator:
    found: list = []
    rebuild(value, found.append)
    return iter(found)


def is_operand(value: Any) -> bool:
    return reader_of(type(value)) is not None
