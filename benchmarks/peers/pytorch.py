"""PyTorch's CSR tensors on the CPU."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy.sparse as sp
import torch

from benchmarks.timing import Contender
from benchmarks.workloads import with_values

VERSION = str(torch.__version__)

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
torch.sparse.check_sparse_tensor_invariants.disable()
torch.set_grad_enabled(False)


def csr(a: sp.csr_array, index_type: type = np.int32) -> torch.Tensor:
    """Products go to its MKL, which takes 32-bit indices and would need wider ones converted at every call."""
    arrays = (a.indptr.astype(index_type), a.indices.astype(index_type), a.data)
    return torch.sparse_csr_tensor(*map(torch.from_numpy, arrays), a.shape)


def dense_mode(name: str, call: Callable[[], torch.Tensor], shape: tuple[int, ...]) -> Contender:
    return Contender(call, name, answer=lambda: call().numpy().reshape(shape))


def spmv(a: sp.csr_array, x: np.ndarray) -> Iterator[Contender]:
    call = partial(torch.mv, csr(a), torch.from_numpy(x.ravel()))
    yield dense_mode("mv", call, (a.shape[0], *x.shape[1:]))


def spmm(a: sp.csr_array, b: np.ndarray) -> Iterator[Contender]:
    matrix, dense, shape = csr(a), torch.from_numpy(b), (a.shape[0], b.shape[1])

    def into_numpy() -> torch.Tensor:
        """Skips the zeroing that `mm` does, and gets the huge pages that NumPy asks for."""
        output = torch.from_numpy(np.empty(shape, b.dtype))
        return torch.addmm(output, matrix, dense, beta=0, out=output)

    yield dense_mode("mm", partial(torch.mm, matrix, dense), shape)
    yield dense_mode("addmm, out=", into_numpy, shape)
    if b.shape[1] == 1:
        yield from spmv(a, b)


def sddmm(a: sp.csr_array, u: np.ndarray, v: np.ndarray) -> Iterator[Contender]:
    """`sampled_addmm` leaves out the product with the stored values. That is done for the check only, untimed."""
    left, right = torch.from_numpy(u), torch.from_numpy(v).T

    def in_place(indices: tuple[torch.Tensor, ...], allocate: Callable[..., np.ndarray] = np.empty) -> torch.Tensor:
        """Shares the index arrays with the input, where the plain call copies them."""
        output = torch.sparse_csr_tensor(*indices, torch.from_numpy(allocate(a.nnz, a.dtype)), a.shape)
        return torch.sparse.sampled_addmm(output, left, right, beta=0, out=output)

    def scaled(call: Callable[..., torch.Tensor], *arguments: object) -> sp.csr_array:
        return with_values(a, call(*arguments).values().numpy() * a.data)

    for index_type in (np.int32, np.int64):
        matrix, name = csr(a, index_type), f"sampled_addmm, {index_type.__name__}"
        plain = partial(torch.sparse.sampled_addmm, matrix, left, right, beta=0)
        shared = partial(in_place, (matrix.crow_indices(), matrix.col_indices()))
        yield Contender(plain, name, answer=partial(scaled, plain))
        yield Contender(shared, f"{name}, out=", answer=partial(scaled, shared, np.zeros))


def contract(subscripts: str, a: np.ndarray, b: np.ndarray) -> Iterator[Contender]:
    left, right, output = subscripts.replace("->", ",").split(",")
    x, y = torch.from_numpy(a), torch.from_numpy(b)
    yield Contender(lambda: torch.einsum(subscripts, x, y).contiguous().numpy(), "einsum")
    swapped = f"{right},{left}->{output}"
    yield Contender(lambda: torch.einsum(swapped, y, x).contiguous().numpy(), "operands swapped")
