"""Graphs as JSON values. Families store them, so a change to an operation's fields needs a migration there."""

from dataclasses import fields
from typing import Any

import numpy as np

from einloom.graph import indexing, linalg, topk
from einloom.graph.contraction import Empty
from einloom.graph.elementwise import Detach
from einloom.graph.nodes import Constant, Contract, Graph, Input, Map, Node, Tropical
from einloom.graph.spec import Spec, Symbol, checked_dtype, checked_extent
from einloom.graph.verify import verify

_OPERATIONS = {
    kind.__name__: kind
    for kind in (
        *(Input, Constant, Contract, Tropical, Map, Detach, Empty),
        *(indexing.Select, indexing.Diagonal, indexing.Reshape, indexing.Take),
        *(linalg.Solve, linalg.Inverse, linalg.Eigh, linalg.Qr, topk.TopK, topk.TakeAlong),
    )
}
_FUNCTIONS = {name: value for name, value in vars(np).items() if isinstance(value, np.ufunc)} | {
    name: getattr(np, name) for name in ("where", "real", "imag", "asarray")
}


def encode_extents(extents: tuple[int, ...]) -> list[int | str]:
    return [extent.name if isinstance(extent, Symbol) else extent for extent in extents]


def decode_extents(extents: list[int | str]) -> tuple[int, ...]:
    return tuple(Symbol(extent) if isinstance(extent, str) else checked_extent(extent) for extent in extents)


def encode_spec(spec: Spec) -> dict:
    entries = {} if spec.nnz is None else {"nnz": encode_extents((spec.nnz,))[0]}
    return {"shape": encode_extents(spec.shape), "dtype": spec.dtype.name, **entries}


def decode_spec(stored: dict) -> Spec:
    nnz = decode_extents([stored["nnz"]])[0] if "nnz" in stored else None
    return Spec(decode_extents(stored["shape"]), checked_dtype(stored["dtype"], "an operand"), nnz)


def encode_graph(graph: Graph) -> dict:
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    nodes = [
        {
            "operation": type(node.operation).__name__,
            "fields": {
                f.name: _encoded(getattr(node.operation, f.name))
                for f in fields(node.operation)  # type: ignore[arg-type]
                if f.name != "blocks"
            },
            "operands": [numbers[operand] for operand in node.operands],
            "inputs": _encoded(node.inputs),
            "extents": encode_extents(node.extents),
            "ndim": node.ndim,
            "dtype": node.dtype.name,
            **({"sparse": True} if node.sparse else {}),
        }
        for node in graph.nodes
    ]
    return {"nodes": nodes, "outputs": [numbers[output] for output in graph.outputs]}


def decode_graph(stored: dict) -> Graph:
    nodes: list[Node] = []
    for item in stored["nodes"]:
        operation = _OPERATIONS[item["operation"]](**{name: _decoded(value) for name, value in item["fields"].items()})
        operands, dtype = tuple(nodes[number] for number in item["operands"]), checked_dtype(item["dtype"], "a node")
        extents = decode_extents(item["extents"])
        nodes.append(
            Node(operation, operands, _decoded(item["inputs"]), extents, item["ndim"], dtype, "sparse" in item)
        )
    return verify(Graph(tuple(nodes[number] for number in stored["outputs"])))


def _encoded(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_encoded, value))
    if isinstance(value, Symbol):
        return {"symbol": value.name}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if callable(value):
        if _FUNCTIONS.get(name := value.__name__) is not value:
            raise TypeError(f"{name} cannot be stored, as it is not one of NumPy's own functions")
        return {"function": name}
    return value


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decoded, value))
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    readers: dict[str, Any] = {
        "dtype": np.dtype,
        "bytes": bytes.fromhex,
        "symbol": Symbol,
        "function": _FUNCTIONS.__getitem__,
    }
    return range(*content) if kind == "range" else readers[kind](content)
