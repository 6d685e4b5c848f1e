"""Running a user's function on stand-ins, to get its graph."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from einloom.api.arguments import flatten, is_operand, rebuild
from einloom.api.signature import Held, Signature
from einloom.graph.contraction import rearranged
from einloom.graph.indexing import Take
from einloom.graph.nodes import Graph, Input, Node, Permuted, Unsorted, leaf
from einloom.graph.operators import is_matrix
from einloom.graph.spec import Spec
from einloom.graph.tracer import CAPTURE, Tracer, lift
from einloom.graph.verify import verify
from einloom.machine.cache import cached_property
from einloom.storage.pattern import Pattern
from einloom.storage.stored import Stored

CAPTURED_BYTES = 1 << 23  # of a NumPy array, such as np.eye(1024), that a program on a GPU may use


@dataclass(frozen=True)
class Slot:
    """Where an output of the graph goes in what the function returns."""

    number: int


@dataclass
class Trace:
    graph: Graph = field(init=False)
    returned: Any = None  # what the function returned, with a Slot for each tensor
    signatures: list[Signature] = field(default_factory=list)  # of the operands, then of the captured tensors
    captured: list = field(default_factory=list)  # tensors that the function used without being given them
    patterns: dict[int, Pattern] = field(default_factory=dict)  # of the SparseTensors, by position
    internal: bool = False  # a pass of another program, which has checked the operands and will wrap the results

    @property
    def distributed(self) -> bool:
        return any(signature.layout for signature in self.signatures)

    @cached_property
    def device(self) -> str:
        """The one that it runs on. Numbers, positions to take and small arrays that it made may come from the host."""
        signatures = self.signatures
        if (first := next((n for n, own in enumerate(signatures) if own.device != "cpu"), None)) is None:
            return "cpu"
        device, given = signatures[first].device, len(signatures) - len(self.captured)
        taken = (node.operands[1].operation for node in self.graph.nodes if isinstance(node.operation, Take))
        positions = {operation.position for operation in taken if isinstance(operation, Input)}
        for position, own in enumerate(signatures):
            if own.blocks is not None:
                raise TypeError(
                    f"operand {first} is on {device}, but operand {position} is block-sparse, which needs the CPU"
                )
            is_small = self.internal or (position >= given and own.seen.nbytes <= CAPTURED_BYTES)
            is_copied = (
                own.device == "cpu"
                and own.nnz is None
                and not (own.is_wrapped or own.layout)
                and (not own.shape or is_small or position in positions)
            )
            if own.device != device and not is_copied:
                name = f"operand {position}" if position < given else f"the captured {own.seen}"
                raise ValueError(f"{name} is on {own.device}, but operand {first} is on {device}; move one of them")
        return device


def trace(function: Callable, arguments: tuple, options: dict) -> Trace:
    result, captured_nodes, outputs = Trace(), dict[int, Node](), list[Node]()

    def as_input(operand: Any) -> Node:
        position, key = len(result.signatures), list[Any]()
        flatten([operand], key, data := list[Any]([None] * position))
        result.signatures.append(signature := Signature(*key[0]))
        spec = signature.spec(f"operand {position}")
        borrowed = spec.sparse and not isinstance(operand, Held | Spec)
        if spec.sparse and isinstance(operand, Held) and isinstance(data[-1], Stored):
            result.patterns[position] = data[-1].pattern
        node = leaf(Input(position, spec.nnz, spec.device, borrowed, spec.blocks), spec.shape, spec.dtype, spec.sparse)
        return rearranged(node, signature.turn) if signature.turn else node

    def capture(operand: Any) -> Node:
        if not is_operand(operand):
            if not isinstance(operand, list | tuple):
                raise TypeError(f"expected a tensor or a number, not {type(operand).__name__}")
            operand = np.asarray(operand)
        if id(operand) not in captured_nodes:
            result.captured.append(operand)
            captured_nodes[id(operand)] = as_input(operand)
        return captured_nodes[id(operand)]

    def stand_in(value: Any) -> Any:
        if isinstance(value, Tracer):
            return lift(value)  # which refuses it, since it is from a trace that has ended
        if not is_operand(value):
            return value
        tracer = Tracer(as_input(value), type(value) if type(value) in (float, complex) else None)
        tracer._from_matrix = is_matrix(value)
        return tracer

    def as_output(value: Any) -> Any:
        if not isinstance(value, Tracer) and (not is_operand(value) or np.isscalar(value)):
            if isinstance(value, Iterator) or any(
                isinstance(v, Tracer) for v in getattr(value, "__dict__", {}).values()
            ):
                raise TypeError(
                    f"a program returns tensors in tuples, lists and dictionaries, not in a {type(value).__name__}"
                )
            return value
        outputs.append(lift(value).node)
        return Slot(len(outputs) - 1)

    token = CAPTURE.set(capture)
    try:
        arguments, options = rebuild((arguments, options), stand_in)
        result.returned = rebuild(function(*arguments, **options), as_output)
    finally:
        CAPTURE.reset(token)
    result.graph = verify(Graph(tuple(outputs)))
    if not result.distributed and any(own.order or own.listed for own in result.signatures):  # ranks share one plan
        result.graph = result.graph.rewrite(lambda node, _: _as_given(node, result.signatures))
    return result


def _as_given(node: Node, signatures: list[Signature]) -> Node:
    if not isinstance(operation := node.operation, Input):
        return node
    if (own := signatures[operation.position]).order:
        return replace(node, operation=Permuted(**vars(operation), order=own.order, gaps=own.gaps))
    return replace(node, operation=Unsorted(**vars(operation))) if own.listed else node
