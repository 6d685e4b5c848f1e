"""A program as a family stores it: its graph for symbolic sizes, and the containers of its results."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from einloom.api.tracing import Slot, trace
from einloom.families import file
from einloom.graph.serial import encode_graph
from einloom.graph.spec import Spec

if TYPE_CHECKING:
    from einloom.api.program import Program


def source_of(program: "Program", specs: Sequence[Spec]) -> file.Source:
    for position, spec in enumerate(specs):
        if not isinstance(spec, Spec):
            raise TypeError(f"a family takes specs of tensors only, and argument {position} is not one")
    traced = trace(program._function, tuple(specs), {})
    if traced.captured:
        raise TypeError("a family's program must take all of its tensors as arguments")
    if not any(node.operands for node in traced.graph.nodes):
        raise ValueError("the program computes nothing, so it has no mappings to choose from")
    name, returned = getattr(program, "__name__", "program"), _stored_returns(traced.returned)
    source = file.Source(name, list(specs), traced.graph, returned, program._reorder, program._memory_limit)
    # To NumPy and to `range`, a symbolic extent looks like a number, so a program may have used it as one unnoticed.
    names = dict.fromkeys(symbol.name for spec in specs for symbol in spec.symbols)
    sizes = {symbol: 11 + number for number, symbol in enumerate(names)}
    example = trace(program._function, tuple(spec.with_sizes(sizes) for spec in specs), {})
    if encode_graph(example.graph) != encode_graph(traced.graph.with_sizes(sizes)):
        raise TypeError("the program computes with a symbolic extent: make it a number, or pass the value as a tensor")
    return source


def _stored_returns(returned: Any) -> Any:
    if isinstance(returned, Slot):
        return returned.number
    if isinstance(returned, tuple | list):  # a named tuple, such as np.linalg.qr's, comes back as a plain one
        return {"tuple" if isinstance(returned, tuple) else "list": list(map(_stored_returns, returned))}
    if type(returned) is dict and all(type(name) is str for name in returned):
        return {"dict": [[name, _stored_returns(item)] for name, item in returned.items()]}
    raise TypeError(f"a family's program may return tensors in tuples, lists and dicts, not {type(returned).__name__}")


def restored_returns(stored: Any) -> Any:
    if isinstance(stored, int):
        return Slot(stored)
    ((kind, items),) = stored.items()
    if kind == "dict":
        return {name: restored_returns(item) for name, item in items}
    return (tuple if kind == "tuple" else list)(map(restored_returns, items))
