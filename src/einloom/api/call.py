"""A plan made ready to run on the caller's operands."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from einloom.api.arguments import flatten, rebuild
from einloom.api.bindings import Bindings
from einloom.api.results import wrapper
from einloom.api.signature import Signature
from einloom.api.tracing import Slot, Trace
from einloom.backends.cpu.dense.steps import StridedRunner
from einloom.backends.cpu.runner import KernelRunner
from einloom.distributed.job import world
from einloom.distributed.patterns import Block, recalled, shared_profile, touches_of
from einloom.distributed.transport import Transport
from einloom.mapping.cuts import LEAST_ENTRIES
from einloom.mapping.mapping import Mapping
from einloom.mapping.placement import replicated
from einloom.mapping.renumbering import Derived
from einloom.mapping.sites import followed_inputs
from einloom.runtime.executor import Executor
from einloom.runtime.plan import Plan, Setting
from einloom.runtime.touring import TouringExecutor
from einloom.schedule.steps import Schedule
from einloom.storage.profile import Profile


def _executor(plan: Plan, steps: Schedule, transport: Transport | None) -> Callable[[list], list]:
    if plan.setting.device == "cpu":
        return (partial(TouringExecutor, plan) if steps.sweeps else Executor)(steps, transport)
    from einloom.runtime.replay import device_executor  # which loads Triton

    return device_executor(steps, plan.setting.device, transport, plan.setting.replay)


class Call:
    bindings = Bindings()  # which a program fills in; a plan stays as it was made

    def __init__(self, traced: Trace, plan: Plan) -> None:
        self.captured, self._returned, self._signatures = traced.captured, traced.returned, traced.signatures
        self._transport = world() if traced.distributed else None
        steps = plan.schedule(self._transport.rank if self._transport else 0)
        self._execute = _executor(plan, steps, self._transport)
        self._derived = sorted(
            (op.position, op.source, op.derive)
            for op in (s.node.operation for s in steps.steps)
            if isinstance(op, Derived)
        )
        outputs = zip(plan.mapping.graph.outputs, plan.mapping.outputs)
        self._wrappers = [wrapper(node, layout, traced) for node, layout in outputs]
        self._is_flat = type(self._returned) in (list, tuple) and all(type(item) is Slot for item in self._returned)
        self._token = call_token(traced.signatures, plan.mapping) if self._transport else 0

    def add_captured(self, data: list, key: list) -> bool:
        """Read the captured tensors afresh and append them, unless one has lost the signature it was traced with.

        Their signatures are appended to `key` in any case.
        """
        given, known, extended = len(data), len(key), data.copy()
        flatten(self.captured, key, extended)
        if fits := [Signature(*signature) for signature in key[known:]] == self._signatures[given:]:
            data[:] = extended
        return fits

    def with_operands(self, arguments: tuple, data: list) -> list:
        """What to call it with."""
        return data

    def single_kernel(self) -> tuple[KernelRunner | StridedRunner, list, Callable] | None:
        """As `Executor.single_kernel`, with what wraps the result, if the arguments are all that the call needs."""
        single = self._execute.single_kernel() if isinstance(self._execute, Executor) else None
        if single is None or self._transport or self.captured or type(self._returned) is not Slot:
            return None
        return *single, self._wrappers[0]

    def __call__(self, data: list) -> Any:
        transport = self._transport
        if transport is None:
            tensors = self._execute(data)
        else:
            agree_on(self._token, self._signatures)
            tensors = transport.together(
                lambda: self._execute([*data, *(derive(data[n]) for _, n, derive in self._derived)])
            )
        if type(self._returned) is Slot:
            return self._wrappers[0](tensors[0])
        results = [wrap(tensor) for wrap, tensor in zip(self._wrappers, tensors)]
        return type(self._returned)(results) if self._is_flat else self._arranged(results)

    def _arranged(self, results: list) -> Any:
        return rebuild(self._returned, lambda item: results[item.number] if isinstance(item, Slot) else item)


class PatternCall(Call):
    """A distributed call whose plan follows the patterns of some sparse operands, and is made when they are seen."""

    def __init__(self, traced: Trace, plan: Callable[[dict[int, Profile]], Plan], positions: list[int]) -> None:
        self.captured, self._signatures = traced.captured, traced.signatures
        self._traced, self._plan, self._positions = traced, plan, positions
        traced.patterns.clear()  # which it would keep alive
        steps = [(type(node.operation), node.inputs, node.extents) for node in traced.graph.nodes]
        self._token, self._key = zlib.crc32(repr(([own.shared for own in traced.signatures], steps)).encode()), object()

    def single_kernel(self) -> None:
        return None

    def __call__(self, data: list) -> Any:
        transport, blocks = world(), blocks_of(self._signatures, data, self._positions)

        def prepared() -> Call:
            profiles = {position: shared_profile(block, transport) for position, block in blocks.items()}
            plan = transport.together(lambda: self._plan(profiles))
            agree_on(call_token(self._signatures, plan.mapping), self._signatures)
            plan.touches = touches_of(plan.mapping, blocks, transport, plan.setting.strict)
            return transport.together(lambda: Call(self._traced, plan))

        agree_on(self._token, self._signatures)
        first, *others = (block[0] for block in blocks.values())
        names = (own.derived.setdefault("name", object()) for own in others)  # which keep no pattern alive
        return recalled(first, (self._key, *names), prepared, transport)(data)


def followed(traced: Trace, positions: list[int]) -> list[int]:
    """Those of some sparse operands whose patterns a mapping follows. On GPUs it follows none."""
    positions = positions if traced.device == "cpu" else []
    return followed_inputs(traced.graph, [n for n in positions if (traced.signatures[n].nnz or 0) >= LEAST_ENTRIES])


def with_entries(traced: Trace, distributed: bool) -> list[int]:
    sparse = [n for n, own in enumerate(traced.signatures) if own.nnz is not None and own.blocks is None]
    return [n for n in sparse if traced.signatures[n].layout or not distributed]


def blocks_of(signatures: list[Signature], data: list, positions: list[int]) -> dict[int, Block]:
    return {n: (data[n].pattern, signatures[n].shape, signatures[n].layout or replicated(1)) for n in positions}


def new_call(traced: Trace, setting: Setting, plan: Callable[[dict[int, Profile]], Plan]) -> Call:
    if any(signature.is_wrapped for signature in traced.signatures):
        from einloom.api.pytorch.calls import RecordedCall  # which runs programs itself

        return RecordedCall(traced, setting)
    positions = followed(traced, with_entries(traced, True)) if traced.distributed and world().ranks > 1 else []
    return PatternCall(traced, plan, positions) if positions else Call(traced, plan({}))


def call_token(signatures: list[Signature], mapping: Mapping) -> int:
    steps = [(type(node.operation), node.inputs, node.extents, mapping.running(node)) for node in mapping.graph.nodes]
    call = (
        [signature.shared for signature in signatures],
        steps,
        mapping.grid,
        mapping.outputs,
        [*mapping.panels.values()],
    )
    return zlib.crc32(repr(call).encode())


def agree_on(token: int, signatures: list[Signature]) -> None:
    if not world().agree(token=token):
        raise ValueError(_disagreement(world().share([str(signature.shared.seen) for signature in signatures])))


def _disagreement(operands: list[list[str]]) -> str:
    for rank, own in enumerate(operands):
        for position, (first, other) in enumerate(zip(operands[0], own)):
            if first != other:
                return f"operand {position} is {first} on rank 0 but {other} on rank {rank}"
    return "the ranks make different calls: each must run the same program, with the same static arguments and plan"
