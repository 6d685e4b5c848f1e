"""A call that autograd records. Its forward and backward passes are programs, planned apart like any others."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from einloom.api.arguments import is_operand, leaves
from einloom.api.call import Call
from einloom.api.distributed import DistTensor, gather
from einloom.api.program import Program
from einloom.api.pytorch.frames import Frame, split
from einloom.api.pytorch.operands import as_coo, settled
from einloom.api.signature import Held
from einloom.api.tensor import SparseTensor
from einloom.api.tracing import Trace
from einloom.graph.nodes import Graph, Input, Node, depth_first, leaf
from einloom.graph.tracer import Tracer
from einloom.machine.cache import cached_property
from einloom.native.pool import borrow_threads
from einloom.optimize.gradients import gradients, tracked_nodes, worth_keeping
from einloom.optimize.passes import simplified
from einloom.runtime.plan import Setting

KEPT_SHARE = 1 / 8  # of the memory, above which a value is computed again in slices instead of being kept

borrow_threads(torch._C.__file__)


class _Pass(Program):
    """Computes `outputs` from tensors for the nodes `given`."""

    def __init__(self, outputs: Iterable[Node], given: Sequence[Node], setting: Setting) -> None:
        graph = Graph(tuple(outputs))

        def replayed(*tracers: Tracer) -> tuple:
            new = {old: tracer.node for old, tracer in zip(given, tracers)}
            return tuple(map(Tracer, graph.rewrite(lambda node, old: new.get(old, node)).outputs))

        super().__init__(
            replayed, setting.reorder, int(setting.memory_limit) if setting.strict else None, setting.replay
        )

    def _traced(self, arguments: tuple, options: dict) -> Trace:
        traced = super()._traced(arguments, options)
        traced.internal = True
        return traced


class _Backward(NamedTuple):
    program: _Pass
    reads: list[Node]  # of the forward pass; the outputs' gradients follow them
    positions: list[int]  # of the inputs whose gradients it gives


class RecordedCall(Call):
    def __init__(self, traced: Trace, setting: Setting) -> None:
        self.captured, self._returned, self._signatures = traced.captured, traced.returned, traced.signatures
        self._setting, self._backwards = setting, dict[tuple, _Backward]()
        self.graph = simplified(traced.graph.rewrite(_as_settled), setting.reorder)
        self.inputs = {n.operation.position: n for n in self.graph.nodes if isinstance(n.operation, Input)}
        self.tracked = [position for position in self.inputs if traced.signatures[position].tracked]
        varying = tracked_nodes(self.graph, self.tracked)
        self.varies = [output in varying for output in self.graph.outputs]
        libraries = {own.library for own in traced.signatures}
        self._gives_coo = not traced.internal and not libraries.isdisjoint(("torch", "bfloat16"))
        floating = {own.library for own in traced.signatures if own.shape and own.dtype.kind in "fc"}
        self._rounds = "bfloat16" in libraries and floating <= {"bfloat16"} and not traced.distributed

    @cached_property
    def _gradients(self) -> list[Node]:
        """Stand-ins for those of the outputs."""
        first, outputs = len(self._signatures), enumerate(self.graph.outputs)
        return [leaf(Input(first + n, own.spec.nnz), own.shape, own.dtype, own.sparse) for n, own in outputs]

    @cached_property
    def kept(self) -> list[Node]:
        given = {n: own for n, own in enumerate(self._gradients) if self.varies[n]}
        most = 0 if self._setting.strict else KEPT_SHARE * self._setting.memory_limit * self._setting.ranks
        return worth_keeping(self.graph, gradients(self.graph, self.tracked, given).values(), most)

    @cached_property
    def made(self) -> list[Node]:
        return [*self.graph.outputs, *(node for node in self.kept if node not in self.graph.outputs)]

    @cached_property
    def forward(self) -> _Pass:
        return _Pass(self.made, [*self.inputs.values()], self._setting)

    def backward(self, numbers: tuple[int, ...], is_recorded: bool) -> _Backward:
        """From the gradients of the outputs with these `numbers`. If it is recorded too, it starts from the inputs."""
        if (numbers, is_recorded) not in self._backwards:
            given = {number: self._gradients[number] for number in numbers}
            found, kept = gradients(self.graph, self.tracked, given), () if is_recorded else self.kept
            reached = depth_first([*found.values()], lambda node: () if node in kept else node.operands)
            reads = [node for node in (*self.inputs.values(), *kept) if node in reached]
            program = _Pass(found.values(), [*reads, *given.values()], self._setting)
            self._backwards[numbers, is_recorded] = _Backward(program, reads, [*found])
        return self._backwards[numbers, is_recorded]

    @cached_property
    def saved(self) -> set[Node]:
        """What a backward pass of any order may read."""
        numbers = tuple(number for number, varies in enumerate(self.varies) if varies)
        return {*self.backward(numbers, False).reads, *self.backward(numbers, True).reads}

    def single_kernel(self) -> None:
        return None

    def with_operands(self, arguments: tuple, data: list) -> list:
        return list(zip([*filter(is_operand, leaves(arguments)), *self.captured], data))

    def __call__(self, data: list) -> Any:
        records = any(self.varies)
        operands = [
            settled(data[n][0], data[n][1], self._signatures[n], records and node in self.saved)
            for n, node in self.inputs.items()
        ]
        if records:
            frames: list[Frame] = []
            watched = [
                own for n in self.inputs if isinstance(own := data[n][0], torch.Tensor) and own.layout != torch.strided
            ]
            links = (split(own)[1] if n in self.tracked else None for n, own in zip(self.inputs, operands))
            values = _Recorded.apply(self, operands, watched, frames, *links)
            results = [frame(own) for frame, own in zip(frames, values)]
        else:
            with torch.no_grad():  # or the pass would be a recorded call in turn
                results = [*self.forward(*operands)]
        return self._arranged([*map(self._returned_as, results)])

    def _returned_as(self, result: Any) -> Any:
        if isinstance(result, DistTensor) or (isinstance(result, SparseTensor) and not self._gives_coo):
            return result
        values = split(result)[1]
        values = values.bfloat16() if self._rounds and values.dtype == torch.float32 else values
        return as_coo(result, values) if isinstance(result, SparseTensor) else values


def _as_settled(node: Node, _: Node) -> Node:
    is_input = isinstance(node.operation, Input)
    return replace(node, operation=replace(node.operation, blocks=None, borrowed=False)) if is_input else node  # type: ignore[type-var]


class _Recorded(torch.autograd.Function):
    """Its arguments are the values of the tracked inputs, and its results those of the outputs."""

    @staticmethod
    def forward(context: Any, call: RecordedCall, operands: list, watched: list, frames: list, *links: Any) -> tuple:
        made = [split(result) for result in call.forward(*operands)]
        made = [(frame, values.detach()) for frame, values in made]
        own_frames, values = zip(*made[: len(call.varies)])
        frames += own_frames
        context.call, context.frames, context.plain, saved = call, own_frames, {}, {}
        for node, operand, link in zip(call.inputs.values(), operands, links):
            if node in call.saved and link is not None:
                saved[node] = split(operand)[0], link
            elif node in call.saved and isinstance(operand, torch.Tensor):
                saved[node] = split(operand)
            elif node in call.saved:  # which nobody can change, and which may keep layouts
                context.plain[node] = operand
        saved |= {node: pair for node, pair in zip(call.made, made) if node in call.kept}
        context.saved_frames = {node: frame for node, (frame, _) in saved.items()}
        context.layouts = [getattr(own, "layout", None) if isinstance(own, Held) else None for own in operands]
        context.save_for_backward(*(own for _, own in saved.values()), *watched)
        context.mark_non_differentiable(*(own for own, varies in zip(values, call.varies) if not varies))
        context.set_materialize_grads(False)
        return values

    @staticmethod
    def backward(context: Any, *given: torch.Tensor | None) -> tuple:
        call: RecordedCall = context.call
        numbers = tuple(number for number, own in enumerate(given) if own is not None and call.varies[number])
        program, reads, positions = call.backward(numbers, torch.is_grad_enabled())
        saved = dict(zip(context.saved_frames, context.saved_tensors))  # which raises if one of them has changed
        operands = [context.plain[n] if n in context.plain else context.saved_frames[n](saved[n]) for n in reads]
        results = program(*operands, *(context.frames[n](given[n]) for n in numbers)) if positions else ()
        found = dict(zip(positions, results))
        return None, None, None, None, *(_delivered(found.get(n), own) for n, own in zip(call.inputs, context.layouts))


def _delivered(gradient: Any, layout: Any) -> torch.Tensor | None:
    """Where its operand lies. One that is not distributed gets the whole gradient on every rank."""
    if isinstance(gradient, DistTensor):
        gradient = gather(gradient) if layout is None else gradient._moved(layout)
    return None if gradient is None else split(gradient)[1]
