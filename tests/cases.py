"""Random einsums and programs. A case is made from one seed, so that every rank of a job can make the same one."""

import numpy as np

from tests.oracle import DENSE_KINDS, SPARSE_KINDS, as_kind, whole_numbers

EXTENTS = [1, 2, 2, 3, 3, 4, 5, 7, 9, 17, 33]


def pick(rng, options):
    return options[rng.integers(len(options))]


def operand(rng, shape, dtype, sparse_share=0.5):
    """An operand of a random kind, and the array that it stands for."""
    sparse = rng.random() < sparse_share
    array = whole_numbers(rng, shape, dtype, pick(rng, [0, 0.1, 0.3, 0.3, 0.6, 1]) if sparse else 1)
    return as_kind(array, pick(rng, SPARSE_KINDS if sparse else DENSE_KINDS), rng)


def random_einsum(rng):
    extents = {letter: pick(rng, EXTENTS) if rng.random() > 0.01 else 0 for letter in "abcde"[: rng.integers(1, 6)]}
    terms = ["".join(rng.permutation(list(extents))[: rng.integers(5)]) for _ in range(rng.integers(1, 5))]
    used = sorted(set("".join(terms)))
    output = "".join(rng.permutation(used)[: rng.integers(len(used) + 1)])
    dtype = pick(rng, ["f8", "f8", "f4", "c16", "i8", "?"])
    pairs = [operand(rng, [extents[letter] for letter in term], dtype) for term in terms]
    return f"{','.join(terms)}->{output}", *zip(*pairs)


def _unary(rng):
    return pick(
        rng,
        [
            lambda x: -x,
            lambda x: x * 2,
            lambda x: x + 1,
            lambda x: x / 4,
            lambda x: x**2,
            lambda x: np.maximum(x, 0.5),
            lambda x: np.sqrt(abs(x)),
            lambda x: np.exp(-abs(x) / 9),
            lambda x: np.log(1 + abs(x)),
            lambda x: np.tanh(x / 9),
            lambda x: np.where(x > 0.3, x, 0),
            lambda x: x.T,
            lambda x: x - x.sum(axis=-1, keepdims=True),
            lambda x: x * x.sum(axis=1, keepdims=True),
            lambda x: x / (1 + abs(x).sum(axis=0)),
            lambda x: x / (1 + abs(x).max(axis=1)[:, None]),
            lambda x: x * x.min(axis=0),
            lambda x: x * x.mean(),
            lambda x: x[::-1],
            lambda x: x[:, 1:] if x.shape[1] > 1 else x,
            lambda x: x.reshape(x.shape[::-1]),
            lambda x: np.take(x, np.arange(x.shape[0]) // 2, axis=0),
            lambda x: (x[:, :, None] * x[:, None, :]).sum(axis=2),
        ],
    )


def _binary(rng):
    return pick(
        rng,
        [
            lambda x, y: x + y,
            lambda x, y: x - y,
            lambda x, y: x * y,
            lambda x, y: x * y,
            lambda x, y: x / (1 + y * y),
            lambda x, y: np.minimum(x, y),
            lambda x, y: np.hypot(x, y),
            lambda x, y: np.where(x > 0.3, y, x),
            lambda x, y: np.where(x > 0.3, y, 0),
            lambda x, y: x * y[:1],
            lambda x, y: x + y[:, :1],
        ],
    )


def random_program(rng):
    """A function that works on NumPy arrays too, its operands, and the arrays that they stand for."""
    sizes = [pick(rng, EXTENTS) for _ in range(2)]
    pairs = [operand(rng, (pick(rng, sizes), pick(rng, sizes)), "f8") for _ in range(rng.integers(2, 6))]
    seed, steps, outputs = rng.integers(2**32), rng.integers(1, 8), rng.integers(1, 3)

    def function(*tensors):
        own, values = np.random.default_rng(seed), list(tensors)
        for _ in range(steps):
            x = values[-1] if own.random() < 0.6 else pick(own, values)
            choice, candidates = own.random(), [*values, *(value.T for value in values)]
            if choice < 0.35:
                values.append(_unary(own)(x))
            elif choice < 0.7:
                y = pick(own, [y for y in candidates if y.shape == x.shape])
                values.append(_binary(own)(*((x, y) if own.random() < 0.5 else (y, x))))
            elif choice < 0.85:
                values.append(x @ pick(own, [y for y in candidates if y.shape[0] == x.shape[1]]) / 8)
            else:
                values.append(pick(own, [y for y in candidates if y.shape[1] == x.shape[0]]) @ x / 8)
        return tuple(values[-outputs:])

    return function, *zip(*pairs)
