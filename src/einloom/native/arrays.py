"""Arrays as generated code sees them: scalar, vector, masked and strided access to entries of any NumPy type."""

from collections.abc import Iterator
from itertools import count
from typing import Any, TypeVar

import numpy as np

from einloom.machine.host import AVX512
from einloom.native.arithmetic import Complex, Number, Paired, each, literal, real_type
from einloom.native.builder import BOOL, BYTE, WORD, Code, Value, llvm_type, mangled
from einloom.native.compiler import host_target

DATA_OFFSET = object.__basicsize__  # NumPy's ABI puts an array's data pointer right after Python's object header

Active = int | Value  # how many of a vector's lanes, from the first, lie inside the array


class Array:
    length: Value  # of an argument of a `generated` function

    def __init__(self, code: Code, pointer: str, dtype: np.dtype) -> None:
        self.code, self.pointer, self.dtype = code, pointer, dtype
        self.parts = 1 + (dtype.kind == "c")
        self.stored = BYTE if dtype == BOOL else real_type(dtype)

    @classmethod
    def at(cls, address: Value, dtype: np.dtype) -> "Array":
        return cls(address.code, address.code.assign(f"inttoptr {address} to ptr"), dtype)

    @classmethod
    def on_stack(cls, code: Code, entries: int, dtype: np.dtype) -> "Array":
        return cls(code, code.stack(f"[{entries * dtype.itemsize} x i8]"), dtype)

    def from_(self, offset: Any) -> "Array":
        return Array(self.code, self.address(offset), self.dtype)

    def address(self, offset: Any) -> str:
        return self.code.assign(
            f"getelementptr [{self.dtype.itemsize} x i8], ptr {self.pointer}, {self.code.value(offset)}"
        )

    def location(self) -> Value:
        return self.code.emit(WORD, 0, f"ptrtoint ptr {self.pointer} to i64")

    def add(self, offset: Any, amount: Any) -> None:
        self[offset] = self.index(offset) + amount

    def index(self, offset: Any) -> Value:
        """An entry of an array of integers, as a word."""
        return self[offset].to(WORD)

    def __getitem__(self, offset: Any) -> Any:
        first = Array(self.code, self.address(offset), self.stored)
        text = f"load {llvm_type(self.stored)}, ptr {{}}, align {self.stored.itemsize}"
        parts = [self.code.emit(self.stored, 0, text.format(first.address(part))) for part in range(self.parts)]
        return self._number(parts)

    def __setitem__(self, offset: Any, number: Any) -> None:
        first = Array(self.code, self.address(offset), self.stored)
        for position, part in enumerate(self._parts(number, 0)):
            self.code.line(f"store {part}, ptr {first.address(position)}, align {self.stored.itemsize}")

    def load(self, offset: Any, lanes: int, active: Active, stride: Any = None) -> Number:
        """A vector from consecutive entries, or from ones `stride` apart. Lanes that are not active are 0."""
        if stride is not None:
            name = f"llvm.masked.gather.{mangled(self.stored, lanes)}.v{lanes}p0"
            rest = [self._alignment, str(self.mask(lanes, active)), f"{llvm_type(self.stored, lanes)} zeroinitializer"]
            return self._number(
                [self.code.call(self.stored, lanes, name, [at, *rest]) for at in self._strided(offset, lanes, stride)]
            )
        narrow = narrowed(lanes, active)
        wide, pointer = narrow * self.parts, f"ptr {self.address(offset)}"
        if isinstance(active, int) and active >= narrow:
            data = self.code.emit(
                self.stored, wide, f"load {llvm_type(self.stored, wide)}, {pointer}, align {self.stored.itemsize}"
            )
        else:
            rest = [
                self._alignment,
                str(self.mask(wide, active * self.parts)),
                f"{llvm_type(self.stored, wide)} zeroinitializer",
            ]
            data = self.code.call(
                self.stored, wide, f"llvm.masked.load.{mangled(self.stored, wide)}.p0", [pointer, *rest]
            )
        if narrow < lanes:
            data = data.shuffle([min(lane, wide) for lane in range(lanes * self.parts)])
        return Paired.of(data) if self.parts == 2 else data.to(self.dtype)

    def as_real(self, offset: Any) -> "Array":
        """From `offset` on, with a complex entry as two."""
        return Array(self.code, self.address(offset), self.stored)

    def reals(self, offset: Any, lanes: int, active: Active) -> list[Any]:
        """As `load`, but complex entries stay in pairs of lanes, in two vectors: parting them takes four shuffles."""
        own = self.as_real(offset)
        return [own.load(at, lanes, active * self.parts - at) for at in range(0, lanes * self.parts, lanes)]

    def expand(self, offset: Any, mask: Value) -> Value:
        """Consecutive entries in the lanes that `mask` has, and 0 in the others."""
        name, zeros = mangled(self.stored, mask.lanes), f"{llvm_type(self.stored, mask.lanes)} zeroinitializer"
        arguments = [f"ptr {self.address(offset)}", str(mask), zeros]
        return self.code.call(self.stored, mask.lanes, f"llvm.masked.expandload.{name}", arguments)

    def store(self, offset: Any, number: Number, lanes: int, active: Active, stride: Any = None) -> None:
        parts = self._parts(number, lanes)
        if stride is not None:
            name = f"llvm.masked.scatter.{mangled(self.stored, lanes)}.v{lanes}p0"
            for part, at in zip(parts, self._strided(offset, lanes, stride)):
                self.code.call(None, 0, name, [str(part), at, self._alignment, str(self.mask(lanes, active))])
            return
        data = parts[0]
        if isinstance(number, Paired) and number.lanes == lanes:
            data = number.pairs.to(self.stored)
        elif self.parts == 2:
            data = data.shuffle([lane + part * lanes for lane in range(lanes) for part in range(2)], parts[1])
        self.as_real(offset)._put(data, active * self.parts)

    def _put(self, data: Value, active: Active) -> None:
        """Without AVX-512, a masked store takes longer than several plain ones."""
        code, narrow = self.code, narrowed(data.lanes, active)
        data = data.shuffle(range(narrow)) if narrow < data.lanes else data
        if isinstance(active, int) and active >= narrow:
            code.line(f"store {data}, ptr {self.pointer}, align {self.stored.itemsize}")
        elif host_target().unit is AVX512 or (isinstance(active, int) and active < 1):
            self._put_masked(data, active)
        elif isinstance(active, int):
            self._put(data, half := narrow // 2)
            self.from_(half)._put(data.shuffle(range(half, narrow)), active - half)
        else:
            with code.if_(active >= narrow):
                self._put(data, narrow)
            with code.if_(active < narrow):
                self._put_masked(data, active)

    def _put_masked(self, data: Value, active: Active) -> None:
        arguments = [str(data), f"ptr {self.pointer}", self._alignment, str(self.mask(data.lanes, active))]
        self.code.call(None, 0, f"llvm.masked.store.{mangled(self.stored, data.lanes)}.p0", arguments)

    def fill(self, value: float, entries: int, lanes: int) -> None:
        """`entries` is a multiple of `lanes`, or a single entry if that is 0."""
        number = literal(self.code, value, self.dtype)
        if not lanes:
            self[0] = number
        elif entries <= 32 * lanes:  # written out, so that LLVM can keep the array in registers
            for offset in range(0, entries, lanes):
                self.store(offset, number, lanes, lanes)
        else:
            with self.code.loop(0, entries, lanes) as position:
                self.store(position, number, lanes, lanes)

    def clear(self, entries: Any) -> None:
        nbytes = self.code.value(entries * self.dtype.itemsize)
        self.code.call(None, 0, "llvm.memset.p0.i64", [f"ptr {self.pointer}", "i8 0", str(nbytes), "i1 false"])

    def prefetch(self, offset: Any) -> None:
        self.code.call(None, 0, "llvm.prefetch.p0", [f"ptr {self.address(offset)}", "i32 0", "i32 3", "i32 1"])

    def mask(self, lanes: int, active: Active) -> Value:
        return lane_mask(self.code, lanes, active)

    @property
    def _alignment(self) -> str:
        return f"i32 {self.stored.itemsize}"

    def _strided(self, offset: Any, lanes: int, stride: Any) -> Iterator[str]:
        steps = self.code.vector(range(0, lanes * self.parts, self.parts)) * stride
        for part in range(self.parts):
            text = f"getelementptr {llvm_type(self.stored)}, ptr {self.address(offset)}, {steps + part}"
            yield f"<{lanes} x ptr> {self.code.assign(text)}"

    def _number(self, parts: list[Value]) -> Number:
        return Complex(*parts) if self.parts == 2 else parts[0].to(self.dtype)

    def _parts(self, number: Any, lanes: int) -> list[Value]:
        if not isinstance(number, Value | Complex):
            return [self.code.constant(part, self.stored).splat(lanes) for part in (number, 0)[: self.parts]]
        stored = each(lambda part: part.to(self.stored).splat(lanes), number)
        return list(stored) if isinstance(stored, Complex) else [stored]


Data = TypeVar("Data")  # for a tuple of arrays, as a caller or as generated code sees it


def as_bits(array: np.ndarray) -> np.ndarray:
    """For code that only moves entries, so that it serves all types of a size. A view if `array` is contiguous."""
    bits = np.dtype(f"u{array.itemsize}" if array.itemsize <= 8 else np.complex128)
    return np.require(np.ascontiguousarray(array).view(bits), None, "A")


def lane_mask(code: Code, lanes: int, active: Active) -> Value:
    if isinstance(active, int):
        return code.vector([lane < active for lane in range(lanes)], BOOL)
    small = np.dtype(np.int32 if lanes <= 16 else np.int16)
    return code.vector(range(lanes), small) < active.least(lanes).to(small)


def vectors_of(length: Value, lanes: int) -> Iterator[tuple[Value, Active]]:
    """Inside a loop over whole vectors, and then inside the code for the rest: where one starts, and its lanes."""
    code, whole = length.code, length - length % lanes
    with code.loop(0, whole, lanes) as at:
        yield at, lanes
    with code.if_(whole < length):
        yield whole, length - whole


def narrowed(lanes: int, active: Active) -> int:
    """A short tail moves as a shorter vector, which crosses fewer cache lines."""
    return min(lanes, 1 << (active - 1).bit_length()) if isinstance(active, int) else lanes


class Arguments:
    """A kernel's words and its NumPy arrays, each read in the order in which they were given."""

    def __init__(self, words: Value, arrays: Value) -> None:
        self._words, self._word_positions = Array.at(words, WORD), count()
        self._arrays, self._array_positions = Array.at(arrays, WORD), count()

    def word(self) -> Value:
        return self._words[next(self._word_positions)]

    def data(self) -> Value:
        """The address of the next array's data."""
        return Array.at(self._arrays[next(self._array_positions)] + DATA_OFFSET, WORD)[0]

    def array(self, dtype: np.dtype) -> Array:
        return Array.at(self.data(), dtype)

    def later(self, number: Value, dtype: np.dtype) -> Array:
        """One of all the arrays that are left."""
        return Array.at(Array.at(self._arrays[number + next(self._array_positions)] + DATA_OFFSET, WORD)[0], dtype)
