"""A plan made ready to run on the caller's operands."""

import zlib
from collections.abc import Callable
from typing import Any

from einloom.api.arguments import flatten, rebuild
from einloom.api.operands import Signature
from einloom.api.results import wrapper
from einloom.api.tracing import Slot, Trace
from einloom.backends.cpu.runner import KernelRunner
from einloom.distributed.mpi import world
from einloom.runtime.executor import Executor
from einloom.runtime.plan import Plan


class Call:
    def __init__(self, traced: Trace, plan: Plan) -> None:
        self.captured, self._layout, self._signatures = traced.captured, traced.layout, traced.signatures
        self._transport = world() if traced.distributed else None
        self._execute = Executor(plan.schedule(self._transport.rank if self._transport else 0), self._transport)
        outputs = zip(traced.graph.outputs, plan.mapping.outputs)
        self._wrappers = [wrapper(node, placements, traced) for node, placements in outputs]
        if self._transport:
            steps = [
                (type(node.operation), node.inputs, node.extents, a) for node, a in plan.mapping.assignments.items()
            ]
            self._token = zlib.crc32(repr(([s[1:] for s in traced.signatures], steps)).encode())

    def add_captured(self, data: list) -> bool:
        """Read the captured tensors afresh and append them, unless one has lost the signature it was traced with."""
        given, key, extended = len(data), list[Any](), data.copy()
        flatten(self.captured, key, extended)
        if fits := [Signature(*signature) for signature in key] == self._signatures[given:]:
            data[:] = extended
        return fits

    def single_kernel(self) -> tuple[KernelRunner, list, Callable] | None:
        """As `Executor.single_kernel`, with what wraps the result, if the arguments are all that the call needs."""
        single = self._execute.single_kernel()
        if single is None or self._transport or self.captured or type(self._layout) is not Slot:
            return None
        return *single, self._wrappers[0]

    def __call__(self, data: list) -> Any:
        transport = self._transport
        if transport is None:
            tensors = self._execute(data)
        else:
            if not transport.agree(token=self._token):
                raise ValueError(_disagreement(transport.share([str(s.seen) for s in self._signatures])))
            tensors = transport.together(lambda: self._execute(data))
        if type(self._layout) is Slot:
            return self._wrappers[0](tensors[0])
        results = [wrap(tensor) for wrap, tensor in zip(self._wrappers, tensors)]
        return rebuild(self._layout, lambda item: results[item.number] if isinstance(item, Slot) else item)


def _disagreement(operands: list[list[str]]) -> str:
    for rank, own in enumerate(operands):
        for position, (first, other) in enumerate(zip(operands[0], own)):
            if first != other:
                return f"operand {position} is {first} on rank 0 but {other} on rank {rank}"
    return "the ranks make different calls: each must run the same program, with the same static arguments"
