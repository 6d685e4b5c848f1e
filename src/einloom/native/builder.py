"""Writing LLVM IR so that a generator reads like the loop that it emits.

Values have NumPy types and Python's operators. An integer is int64 unless it says otherwise.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

BOOL, BYTE, INT32, WORD = (np.dtype(name) for name in ("bool", "uint8", "int32", "int64"))
UNSIGNED = np.dtype("uint64")


def llvm_type(dtype: np.dtype, lanes: int = 0) -> str:
    bits = 8 * dtype.itemsize
    scalar = "i1" if dtype.kind == "b" else f"i{bits}" if dtype.kind in "iu" else {32: "float", 64: "double"}[bits]
    return f"<{lanes} x {scalar}>" if lanes else scalar


def mangled(dtype: np.dtype, lanes: int = 0) -> str:
    """A type as it is spelled in the name of an intrinsic."""
    return (f"v{lanes}" if lanes else "") + (f"f{8 * dtype.itemsize}" if dtype.kind == "f" else llvm_type(dtype))


def _binary(signed: str, unsigned: str = "", real: str = "", swap: bool = False) -> Callable:
    def emit(self: "Value", other: Any) -> "Value":
        left, right = self.code.unify(*((other, self) if swap else (self, other)))
        name = real if left.dtype.kind == "f" else signed if left.dtype.kind == "i" else unsigned or signed
        return self.code.emit(BOOL if "cmp" in name else left.dtype, left.lanes, f"{name} {left}, {right.name}")

    return emit


class Value:
    """A real scalar, or a vector of `lanes` of them. In an f-string it is its type and name."""

    __slots__ = ("code", "dtype", "factors", "lanes", "name")

    def __init__(self, code: "Code", name: str, dtype: np.dtype, lanes: int = 0) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes
        self.factors: tuple[Value, ...] = ()  # of a floating-point product

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__ = __radd__ = _binary("add", real="fadd")
    __sub__, __rsub__ = _binary("sub", real="fsub"), _binary("sub", real="fsub", swap=True)
    _times = _binary("mul", real="fmul")
    __truediv__, __rtruediv__ = _binary("", real="fdiv"), _binary("", real="fdiv", swap=True)
    __floordiv__, __mod__ = _binary("udiv"), _binary("urem")  # of numbers that are not negative
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rlshift__, __rshift__ = _binary("shl"), _binary("shl", swap=True), _binary("ashr", "lshr")
    __lt__, __le__ = _binary("icmp slt", "icmp ult", "fcmp olt"), _binary("icmp sle", "icmp ule", "fcmp ole")
    __gt__, __ge__ = _binary("icmp sgt", "icmp ugt", "fcmp ogt"), _binary("icmp sge", "icmp uge", "fcmp oge")
    equals, differs = _binary("icmp eq", real="fcmp oeq"), _binary("icmp ne", real="fcmp une")

    def __mul__(self, other: Any) -> "Value":
        product = self._times(other)
        if self.dtype.kind == "f":
            product.factors = self, other
        return product

    __rmul__ = __mul__

    def fused_add(self, other: Any) -> "Value":
        """A sum in which a term that is a product is not rounded. LLVM fuses nothing else, so bits repeat."""
        for product, rest in ((other, self), (self, other)):
            if isinstance(product, Value) and product.factors:
                return product.factors[0].intrinsic("fmuladd", product.factors[1], rest)
        return self + other

    def __neg__(self) -> "Value":
        return self.code.emit(self.dtype, self.lanes, f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Value":
        return self ^ -1

    def to(self, dtype: np.dtype) -> "Value":
        """Convert as NumPy does. A floating-point value that becomes an integer must fit."""
        if dtype.kind == "b" and self.dtype.kind != "b":
            return self.differs(0)
        if llvm_type(dtype) == llvm_type(self.dtype):
            return Value(self.code, self.name, dtype, self.lanes)
        sign, wider = self.dtype.kind == "i", self.dtype.kind == "b" or dtype.itemsize > self.dtype.itemsize
        if self.dtype.kind == "f":
            name = "fptosi" if dtype.kind != "f" else "fpext" if wider else "fptrunc"
        elif dtype.kind == "f":
            name = "sitofp" if sign else "uitofp"
        else:
            name = "trunc" if not wider else "sext" if sign else "zext"
        return self.code.emit(dtype, self.lanes, f"{name} {self} to {llvm_type(dtype, self.lanes)}")

    def view(self, dtype: np.dtype) -> "Value":
        return self.code.emit(dtype, self.lanes, f"bitcast {self} to {llvm_type(dtype, self.lanes)}")

    def splat(self, lanes: int) -> "Value":
        if self.lanes == lanes:
            return self
        first = self.code.emit(self.dtype, 1, f"insertelement <1 x {self.type}> poison, {self}, i32 0")
        return first.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], second: "Value | None" = None) -> "Value":
        """Lanes of this vector followed by those of `second`, or by zeros."""
        other = f"{self.type} zeroinitializer" if second is None else second
        return self.code.emit(
            self.dtype, len(picks), f"shufflevector {self}, {other}, {self.code.vector(picks, INT32)}"
        )

    def lane(self, lane: int) -> "Value":
        return self.code.emit(self.dtype, 0, f"extractelement {self}, i32 {lane}")

    def compress(self, mask: "Value") -> "Value":
        """The lanes that `mask` has, moved to the front."""
        name = f"llvm.experimental.vector.compress.{mangled(self.dtype, self.lanes)}"
        return self.code.call(self.dtype, self.lanes, name, [str(self), str(mask), f"{self.type} zeroinitializer"])

    def bits(self) -> "Value":
        """An integer as a mask, with its lowest bit in the first lane."""
        lanes = 8 * self.dtype.itemsize
        return self.code.emit(BOOL, lanes, f"bitcast {self} to {llvm_type(BOOL, lanes)}")

    def word(self) -> "Value":
        """The reverse of `bits`, for a mask of 64 lanes."""
        return self.code.emit(WORD, 0, f"bitcast {self} to i64")

    def any(self) -> "Value":
        return self.code.call(BOOL, 0, f"llvm.vector.reduce.or.{mangled(BOOL, self.lanes)}", [str(self)])

    def intrinsic(self, name: str, *others: Any, flag: bool = False) -> "Value":
        """`llvm.<name>` of this value and `others`; `flag` adds the last argument, false, that some of them take."""
        values = self.code.unify(self, *others)
        dtype, lanes, listed = values[0].dtype, values[0].lanes, [*map(str, values), *["i1 false"] * flag]
        return self.code.call(dtype, lanes, f"llvm.{name}.{mangled(dtype, lanes)}", listed)

    def least(self, other: Any) -> "Value":
        return self.code.select(self < other, self, other)

    def greatest(self, other: Any) -> "Value":
        return self.code.select(self > other, self, other)


class Variable:
    """A value that can be assigned again. It lives in a register."""

    def __init__(self, code: "Code", initial: Value) -> None:
        self.code, self.like, self.slot = code, initial, code.stack(initial.type)
        self.set(initial)

    def get(self) -> Value:
        return self.code.emit(self.like.dtype, self.like.lanes, f"load {self.like.type}, ptr {self.slot}")

    def set(self, value: Any) -> None:
        self.code.line(f"store {self.code.unify(self.like, value)[1]}, ptr {self.slot}")

    def add(self, amount: Any) -> None:
        self.set(self.get() + amount)


class Code:
    """One function, `kernel`, that takes and returns 64-bit words."""

    def __init__(self, parameters: int) -> None:
        self.parameters = [Value(self, f"%p{number}", WORD) for number in range(parameters)]
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self._names = 0

    def module(self) -> str:
        head = f"define i64 @kernel({', '.join(map(str, self.parameters))}) nounwind #0 {{"
        return "\n".join([*self._declarations.values(), head, *self._stack, *self._lines, "ret i64 0", "}"])

    def name(self) -> str:
        self._names += 1
        return f"%v{self._names}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def assign(self, text: str) -> str:
        self.line(f"{(name := self.name())} = {text}")
        return name

    def emit(self, dtype: np.dtype, lanes: int, text: str) -> Value:
        return Value(self, self.assign(text), dtype, lanes)

    def stack(self, type_: str) -> str:
        self._stack.append(f"{(name := self.name())} = alloca {type_}, align 64")
        return name

    def call(self, dtype: np.dtype | None, lanes: int, function: str, arguments: Sequence[str]) -> Any:
        """Call an intrinsic. Each argument is its type and its name."""
        result = "void" if dtype is None else llvm_type(dtype, lanes)
        types = [text[: text.index(">") + 1] if text.startswith("<") else text.split()[0] for text in arguments]
        self._declarations[function] = f"declare {result} @{function}({', '.join(types)})"
        text = f"call {result} @{function}({', '.join(arguments)})"
        return self.line(text) if dtype is None else self.emit(dtype, lanes, text)

    def call_address(self, address: Value, *arguments: Any) -> Value:
        function = self.assign(f"inttoptr {address} to ptr")
        return self.emit(WORD, 0, f"call i64 {function}({', '.join(str(self.value(a)) for a in arguments)})")

    def constant(self, number: float, dtype: np.dtype = WORD) -> Value:
        if dtype.kind == "f":
            return Value(self, "0x" + struct.pack(">d", dtype.type(number)).hex(), dtype)
        if dtype.kind == "b":
            return Value(self, "true" if number else "false", dtype)
        half = 1 << (8 * dtype.itemsize - 1)
        return Value(self, str((int(number) + half) % (2 * half) - half), dtype)

    def vector(self, numbers: Sequence[float], dtype: np.dtype = WORD) -> Value:
        lanes = {number: str(self.constant(number, dtype)) for number in set(numbers)}
        return Value(self, f"<{', '.join(map(lanes.__getitem__, numbers))}>", dtype, len(numbers))

    def pack(self, *scalars: Value) -> Value:
        vector = Value(self, "poison", scalars[0].dtype, len(scalars))
        for lane, scalar in enumerate(scalars):
            vector = self.emit(vector.dtype, vector.lanes, f"insertelement {vector}, {scalar}, i32 {lane}")
        return vector

    def value(self, value: Any) -> Value:
        return value if isinstance(value, Value) else self.constant(value)

    def unify(self, *values: Any) -> list[Value]:
        """Give Python numbers the others' type, and scalars the others' lanes."""
        dtype = next((value.dtype for value in values if isinstance(value, Value)), WORD)
        typed = [value if isinstance(value, Value) else self.constant(value, dtype) for value in values]
        lanes = max(value.lanes for value in typed)
        return [value.splat(lanes) for value in typed]

    def select(self, condition: Value, yes: Any, no: Any) -> Value:
        yes, no = self.unify(yes, no)
        yes, no = (value.splat(max(value.lanes, condition.lanes)) for value in (yes, no))
        return self.emit(yes.dtype, yes.lanes, f"select {condition}, {yes}, {no}")

    def variable(self, initial: Any) -> Variable:
        return Variable(self, self.value(initial))

    def _label(self, name: str) -> None:
        self.line(f"{name[1:]}:")

    @contextmanager
    def if_(self, condition: Value, rare: bool = False) -> Iterator[None]:
        then, after = self.name(), self.name()
        weights = ', !prof !{!"branch_weights", i32 1, i32 100000}' if rare else ""
        self.line(f"br {condition}, label {then}, label {after}{weights}")
        self._label(then)
        yield
        self.line(f"br label {after}")
        self._label(after)

    @contextmanager
    def escapable(self) -> Iterator[Callable[[], None]]:
        """Yields a function that jumps to the end of the block."""
        after = self.name()

        def leave() -> None:
            self.line(f"br label {after}")
            self._label(self.name())

        yield leave
        self.line(f"br label {after}")
        self._label(after)

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        body, after = self.name(), self.name()
        self.line(f"br {condition()}, label {body}, label {after}")
        self._label(body)
        yield
        self.line(f"br {condition()}, label {body}, label {after}")
        self._label(after)

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        counter = self.variable(start)
        with self.while_(lambda: counter.get() < stop):
            yield counter.get()
            counter.add(step)

    def forget_loads(self) -> None:
        """Later code loads again what it needs, where LLVM would spill registers to keep it. This is no instruction."""
        self.line('fence syncscope("singlethread") seq_cst')

    def settle(self, vectors: Sequence[Value], registers: str) -> None:
        """These are computed before any later load, which LLVM would move up until it spills. It emits nothing."""
        self.line(
            f'call void asm sideeffect "", "{",".join(registers * len(vectors))}"({", ".join(map(str, vectors))})'
        )

    def return_(self, value: Any = 0) -> None:
        self.line(f"ret {self.value(value)}")
        self._label(self.name())

    def return_if(self, condition: Value, value: Any) -> None:
        with self.if_(condition, rare=True):
            self.return_(value)
