"""Writing the text of a Triton kernel. Each value is computed once, in the outermost loop in which it is known."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]  # of a block: empty for a scalar, and else with one extent for each of the kernel's axes


class Value(NamedTuple):
    name: str
    shape: Shape = ()
    depth: int = 0  # loops around its definition


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)


class Code:
    def __init__(self) -> None:
        self._scopes, self._numbers = [_Scope()], count()

    def let(self, template: str, *arguments: Value | int | str, shape: Shape | None = None) -> Value:
        """A pure expression. Unless it is given, its shape is that of its arguments, broadcast."""
        values = [argument for argument in arguments if isinstance(argument, Value)]
        depth, text = max((value.depth for value in values), default=0), _filled(template, arguments)
        scope = self._scopes[depth]
        if text not in scope.known:
            shape = np.broadcast_shapes(*(value.shape for value in values)) if shape is None else shape
            scope.known[text] = Value(name := f"v{next(self._numbers)}", shape, depth)
            scope.lines.append(f"{name} = {text}")
        return scope.known[text]

    def do(self, template: str, *arguments: Value | int | str) -> None:
        self._scopes[-1].lines.append(_filled(template, arguments))

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    def update(self, variable: Value, value: Value) -> None:
        """What was computed from the variable's old value is forgotten."""
        self.do("{} = {}", variable, value)
        known = self._scopes[-1].known
        for text in [text for text in known if variable.name in re.findall(r"\w+", text)]:
            del known[text]

    def carried(self, start: Value) -> Value:
        """A variable that the innermost loop updates. It starts anew whenever that loop does."""
        name = f"v{next(self._numbers)}"
        self._scopes[-2].lines.append(f"{name} = {start.name}")
        return Value(name, start.shape, len(self._scopes) - 2)

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int) -> Iterator[Value]:
        """A `while`, since Triton's interpreter cannot take a `range` of loaded numbers."""
        first = self.let("{} * 0 + {}", stop, start) if isinstance(stop, Value) else start
        self._scopes.append(_Scope())
        counter = Value(f"v{next(self._numbers)}", (), len(self._scopes) - 1)
        yield counter
        body = self._scopes.pop().lines
        self.do("{} = {}", counter, first)
        self.do("while {} < {}:", counter, stop)
        self._scopes[-1].lines += [f"    {line}" for line in (*body, f"{counter.name} += {step}")]

    def function(self, name: str, parameters: list[str]) -> str:
        return "\n    ".join([f"def {name}({', '.join(parameters)}):", *self._scopes[0].lines]) + "\n"


def _filled(template: str, arguments: tuple) -> str:
    return template.format(*(argument.name if isinstance(argument, Value) else argument for argument in arguments))
