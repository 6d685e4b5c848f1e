"""What a traced function read beside its arguments. A trace holds only while those names keep their values.

Its code says which globals, variables of enclosing functions and attributes it reads. The search follows functions of
the same module, objects and short containers, and watches each value that it meets.
"""

import dis
import operator
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from inspect import getattr_static
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from einloom.api.arguments import is_operand, leaves

MOST_NAMES, MOST_ITEMS = 512, 64  # that are watched in all and in one container, since every call checks them

_PLAIN = (int, float, complex, str, np.generic, type(None))
_GONE = (LookupError, AttributeError, ValueError)  # for a name without a value; the last is an empty cell's


class Bindings(list[tuple[Callable[[Any, Any], Any], Any, Any, Any]]):
    """How to get a value, from what, under which name, and the value that it was."""

    def hold(self) -> bool:
        try:
            for get, owner, name, value in self:
                now = get(owner, name)
                if now is not value and not (type(now) is type(value) and isinstance(now, _PLAIN) and now == value):
                    return False
        except _GONE:
            return False
        return True


def bindings_of(function: Callable, arguments: Any) -> Bindings:
    module = getattr(getattr(function, "func", function), "__module__", None)
    if str(module).startswith("einloom."):  # whose own programs read nothing that changes
        return Bindings()
    return _Search(module, [function, *leaves(arguments)]).run()


class _Search:
    """Breadth first. Any attribute that one of the functions reads is looked for on every object."""

    def __init__(self, module: str | None, roots: list) -> None:
        self._module, self._waiting, self._found = module, deque(roots), Bindings()
        self._seen: dict[int, Any] = {}
        self._attributes: dict[str, None] = {}
        self._objects: list[tuple[Any, set[str]]] = []  # each with the attributes that were tried

    def run(self) -> Bindings:
        while self._waiting and len(self._found) < MOST_NAMES:
            self._visit(self._waiting.popleft())
            if not self._waiting:
                for owner, tried in self._objects:
                    self._visit_attributes(owner, [name for name in self._attributes if name not in tried])
                    tried.update(self._attributes)
        return self._found

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen or isinstance(value, (*_PLAIN, ModuleType, type)):
            return
        self._seen[id(value)] = value
        if isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, MethodType):
            self._waiting += value.__func__, value.__self__
        elif isinstance(value, partial):
            self._waiting += value.func, value.args, value.keywords
        elif isinstance(value, dict | list | tuple):
            keys = value if isinstance(value, dict) else range(len(value))
            for key in keys if len(keys) <= MOST_ITEMS else ():
                self._watch(operator.getitem, value, key)
        elif not is_operand(value):
            self._waiting.append(getattr(value, "__wrapped__", None))  # as of a program that this one calls
            self._objects.append((value, set()))

    def _visit_function(self, function: FunctionType) -> None:
        if function.__module__ != self._module:
            return
        reads = [(step.opname, step.argval) for step in _instructions(function.__code__)]
        self._attributes |= {name: None for kind, name in reads if kind in ("LOAD_ATTR", "LOAD_METHOD")}
        for name in dict.fromkeys(name for kind, name in reads if kind == "LOAD_GLOBAL"):
            self._watch(operator.getitem, function.__globals__, name)
        for cell in function.__closure__ or ():
            self._watch(getattr, cell, "cell_contents")

    def _visit_attributes(self, owner: Any, names: list[str]) -> None:
        for name in names:
            member = getattr_static(type(owner), name, None)
            if isinstance(member, MemberDescriptorType) or not hasattr(member, "__get__"):
                self._watch(getattr, owner, name)
            else:  # a method or a property, which is read instead of being run
                self._waiting.append(getattr(member, "fget", member))

    def _watch(self, get: Callable[[Any, Any], Any], owner: Any, name: Any) -> None:
        try:
            value = get(owner, name)
        except _GONE:
            return
        if not isinstance(value, ModuleType | type) and get(owner, name) is value:
            self._found.append((get, owner, name, value))
            self._waiting.append(value)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def warn_of_frozen_history(captured: list, bindings: Bindings) -> None:
    """A tensor that PyTorch computed from parameters during the trace would keep its value while they are trained."""
    named = {id(value) for *_, value in bindings}
    if any(getattr(own, "grad_fn", None) and id(own) not in named and not own._is_view() for own in captured):
        warnings.warn(
            "PyTorch computed a tensor from parameters while the program was traced, and later calls will not compute "
            "it again: pass the parameters as arguments",
            stacklevel=6,
        )
