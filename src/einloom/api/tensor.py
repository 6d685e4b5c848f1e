"""Sparse tensors of any order."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from einloom.api.devices import device_of, moved, present
from einloom.api.eager import Eager, einsum
from einloom.api.labels import Labels
from einloom.api.operands import is_sparse, listed, read_operand, whole
from einloom.api.program import Program
from einloom.api.results import to_csr
from einloom.api.signature import Held
from einloom.backends.cpu.tuning import TUNING, Tuning
from einloom.graph.operators import Operators, permutation
from einloom.graph.spec import checked_dtype, checked_extent
from einloom.graph.tracer import CAPTURE
from einloom.machine.cache import cached_property
from einloom.storage.statistics import bucket
from einloom.storage.stored import Stored, from_dense


class SparseTensor(Eager):
    """An immutable sparse tensor that owns its data and keeps the layouts that are built for it.

    `coords` has shape (ndim, nnz). Duplicate coordinates add up, stored zeros stay, and entries are sorted.
    The product of the extents may pass 2^63. `labels` may give, under each mode's name, a label for each of its
    coordinates.

    >>> SparseTensor([[0, 1, 1], [2, 0, 0]], [1.0, 2.0, 3.0], (2, 3)).to_dense()
    array([[0., 0., 1.],
           [5., 0., 0.]])
    """

    _data: Stored
    _labels: Labels | None = None

    def __init__(
        self,
        coords: ArrayLike,
        values: ArrayLike,
        shape: Sequence[int],
        labels: Mapping[str, ArrayLike] | Labels | None = None,
    ) -> None:
        if getattr(values, "requires_grad", False):
            raise TypeError("these values require a gradient: make the tensor from detached ones, and use with_values")
        extents, entries = tuple(map(checked_extent, shape)), np.asarray(values)
        columns = [np.asarray(column) for column in coords] if np.iterable(coords) else []
        if not extents:
            raise ValueError("a sparse tensor needs at least one mode")
        if len(columns) != len(extents):
            raise ValueError(
                f"coords must have shape (ndim, nnz) = ({len(extents)}, {entries.size}), but has {len(columns)} rows"
            )
        self._hold(listed(columns, entries, extents, "SparseTensor").checked())
        self._labels = None if labels is None else Labels(labels).fitting(extents)

    @classmethod
    def _adopt(cls, data: Any, labels: Labels | None = None) -> "SparseTensor":
        tensor = cls.__new__(cls)
        tensor._hold(data)
        tensor._labels = labels
        return tensor

    def _hold(self, data: Stored) -> None:
        self._data, self._signature = data, ("einloom", data.shape, data.dtype, bucket(data.nnz))

    @property
    def nnz(self) -> int:
        """The number of stored entries, zeros among them."""
        return self._data.nnz

    @property
    def labels(self) -> Labels | None:
        """The names of the modes and their coordinates. `with_values`, `map` and transposes keep them."""
        return self._labels

    @cached_property
    def _coords(self) -> np.ndarray:
        return np.array(self._data.pattern.columns(), np.int64)

    @property
    def coords(self) -> np.ndarray:
        """Read-only, of shape (ndim, nnz), in lexicographic order."""
        return read_only(self._coords)

    @property
    def values(self) -> np.ndarray:
        """Read-only, in the order of `coords`. If they require a gradient, they are a copy in PyTorch."""
        return self._values() if self._history is None else self._history.clone()

    def _values(self) -> Any:
        return read_only(self._data.values)

    def to_dense(self) -> np.ndarray:
        """A copy, with zeros for absent entries."""
        return self._data.to_dense() if self._history is None else super().to_dense()

    def to_scipy(self) -> Any:
        """A copy: a `csr_array` for a matrix, else a `coo_array`."""
        from scipy.sparse import coo_array

        if self.dtype == np.float16:
            raise TypeError("SciPy has no sparse float16; use astype(np.float32) first")
        if self.ndim == 2:
            return to_csr(Stored(self._data.pattern, self._values().copy()), copy=True)
        columns: Any = tuple(self._data.pattern.columns())
        return coo_array((self._values(), columns), self.shape, copy=True)

    def with_values(self, values: ArrayLike) -> "SparseTensor":
        """A tensor with this pattern, and its layouts, and a copy of `values`, which are in the order of `coords`.

        If they are PyTorch's and require a gradient, it flows back to them from whatever is computed with the tensor.
        """
        if getattr(values, "requires_grad", False):
            from einloom.api.pytorch.operands import with_learned_values

            return with_learned_values(self, values)
        return self._adopt(self._valued(values), self.labels)

    def _valued(self, values: Any) -> Any:
        array = self._fitting(np.asarray(values))
        return Stored(self._data.pattern, np.array(array, checked_dtype(array.dtype, "values")))

    def _fitting(self, values: Any) -> Any:
        if (shape := tuple(values.shape)) != (self.nnz,):
            raise ValueError(f"with_values needs {self.nnz} values, one for each entry, not an array of shape {shape}")
        return values

    def map(self, function: Callable) -> Any:
        """Apply `function`, which takes and returns an array, to the stored values only."""
        if CAPTURE.get() is not None:
            return super().map(function)
        is_traced = not isinstance(values := self.values, np.ndarray)  # so that NumPy's functions serve there too
        return self.with_values(Program(lambda own: function(own))(values) if is_traced else function(values))

    @property
    def device(self) -> str:
        """`"cpu"`, or a GPU such as `"cuda:0"`."""
        return device_of(self)

    def to(self, device: Any) -> "SparseTensor":
        """This tensor if it is on `device`, and else a copy there."""
        if self._history is None or present(device) == self.device:
            return moved(self, device)
        return (own := moved(self._adopt(self._data, self.labels), device)).with_values(self._history.to(own.device))

    def transpose(self, *axes: Any) -> "SparseTensor":
        """As NumPy's."""
        order, labels = permutation(axes, self.ndim), self.labels
        turned = self._adopt(
            self._data.transposed(order), labels and Labels({labels.modes[m]: labels[m] for m in order})
        )
        return (
            turned
            if self._history is None
            else turned.with_values(einsum(self, range(self.ndim), order, sparse=True).values)
        )

    def tune(self, job: str | Callable, *operands: Any, seconds: float = 2.0) -> "SparseTensor":
        """Time layouts and tiles for a call, and keep the fastest for calls like it. Returns this tensor.

        `job` is an einsum's subscripts, a program or any function. It is called with this tensor and `operands`, or
        with those alone if the tensor is among them. Each kernel tries candidates for about `seconds`; with 0 it
        takes the model's choice at once.
        """
        if not isinstance(job, str) and not callable(job):
            raise TypeError(f"tune needs subscripts or a function first, not {type(job).__name__}")
        if not 0 <= seconds < math.inf:
            raise ValueError(f"seconds must be a number from 0, not {seconds}")
        arguments = operands if any(operand is self for operand in operands) else (self, *operands)
        token = TUNING.set(Tuning(seconds))
        try:
            einsum(job, *arguments) if isinstance(job, str) else job(*arguments)
        finally:
            TUNING.reset(token)
        return self

    def matvec(self, x: ArrayLike) -> np.ndarray:
        """The product with a vector. With `rmatvec` and `rmatmat`, it is what SciPy's iterative solvers need."""
        if self.ndim != 2:
            raise ValueError(f"a linear operator is a matrix, but this tensor has shape {self.shape}")
        return self @ np.asarray(x)

    def rmatvec(self, x: ArrayLike) -> np.ndarray:
        """The conjugate transpose times a vector or a matrix."""
        return self.T.matvec(np.conj(x)).conj() if self.dtype.kind == "c" else self.T.matvec(x)

    rmatmat = rmatvec

    def __reduce__(self) -> tuple:
        return SparseTensor, (self._data.pattern.columns(), self._data.values, self.shape, self.labels)

    def __repr__(self) -> str:
        place = f", on {self.device}" * (self.device != "cpu")
        return f"<SparseTensor of shape {self.shape}, {self.dtype}, {self.nnz:,} entries{place}>"


def sparse(array: Any) -> SparseTensor:
    """A snapshot of a sparse array, or of the entries of a dense one that are not zero, on the device where that is."""
    if isinstance(array, SparseTensor):
        return array
    if isinstance(array, Operators) and (not isinstance(array, Held) or array._distributed):
        raise TypeError(f"el.sparse cannot take {array._noun}; use einsum(..., sparse=True)")
    if getattr(array, "requires_grad", False) and is_sparse(array):
        from einloom.api.pytorch.operands import learned

        return (own := learned(array)).with_values(own.values)
    signature, data = read_operand(array, "the array")
    dtype = checked_dtype(signature.dtype, "the array")
    if not signature.shape:
        raise ValueError("a sparse tensor needs at least one mode")
    if signature.device != "cpu":
        from einloom.api.gpu.tensor import DeviceSparseTensor

        return DeviceSparseTensor._snapshot(data, signature.turn)
    data = whole(signature, data)
    data = data if isinstance(data, Stored) else from_dense(data)
    return SparseTensor._adopt(Stored(data.pattern, data.values.astype(dtype)))


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
