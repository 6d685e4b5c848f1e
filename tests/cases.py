"""Random einsums and programs. A case is made from one seed, so that every rank of a job can make the same one."""

import numpy as np

from tests.oracle import DENSE_KINDS, SPARSE_KINDS, as_kind, in_blocks, whole_numbers

WITH_BLOCKS = {"block_share": 0.7, "sparse_share": 0.15}
EXTENTS = [1, 2, 2, 3, 3, 4, 5, 7, 9, 17, 33]


def pick(rng, options):
    return options[rng.integers(len(options))]


def operand(rng, shape, dtype, sparse_share=0.5, block_share=0.0):
    """An operand of a random kind, and the array that it stands for."""
    if block_share and rng.random() < block_share and len(shape) and np.dtype(dtype).kind in "fc":
        return in_blocks(whole_numbers(rng, shape, dtype), rng, pick(rng, [0, 0.4, 0.6, 0.8, 0.8, 1]))
    sparse = rng.random() < sparse_share
    array = whole_numbers(rng, shape, dtype, pick(rng, [0, 0.1, 0.3, 0.3, 0.6, 1]) if sparse else 1)
    return as_kind(array, pick(rng, SPARSE_KINDS if sparse else DENSE_KINDS), rng)


def random_einsum(rng, **shares):
    extents = {letter: pick(rng, EXTENTS) if rng.random() > 0.01 else 0 for letter in "abcde"[: rng.integers(1, 6)]}
    terms = ["".join(rng.permutation(list(extents))[: rng.integers(5)]) for _ in range(rng.integers(1, 5))]
    used = sorted(set("".join(terms)))
    output = "".join(rng.permutation(used)[: rng.integers(len(used) + 1)])
    dtype = pick(rng, ["f8", "f8", "f4", "c16", "i8", "?"])
    pairs = [operand(rng, [extents[letter] for letter in term], dtype, **shares) for term in terms]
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


def random_program(rng, **shares):
    """A function that works on NumPy arrays too, its operands, and the arrays that they stand for."""
    sizes = [pick(rng, EXTENTS) for _ in range(2)]
    pairs = [operand(rng, (pick(rng, sizes), pick(rng, sizes)), "f8", **shares) for _ in range(rng.integers(2, 6))]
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


def random_equations(rng, block_share=0.0):
    """As `random_program`: sums of products of a few tensors, some of them placed in several ways or used again."""
    extents = {"o": pick(rng, [1, 2, 3, 4]), "v": pick(rng, [2, 3, 5])}
    kinds = ["".join(rng.choice(list("ov"), pick(rng, [1, 2, 2, 2, 3, 4]))) for _ in range(rng.integers(2, 5))]
    dtype, seed = pick(rng, ["f8", "f8", "c16"]), rng.integers(2**32)
    pairs = [operand(rng, [extents[space] for space in kind], dtype, 0, block_share) for kind in kinds]
    names = {"o": "ijkl", "v": "abcd"}

    def function(*tensors):
        own, known, results = np.random.default_rng(seed), list(zip(kinds, tensors)), []

        def term(output, common):
            """It starts from the factor that the sum's terms often have in `common`."""
            factors = [common] if own.random() < 0.7 else []
            while len(factors) < 4 and (not set(output) <= {*"".join(f[0] for f in factors)} or own.random() < 0.5):
                factors.append(labelled())
            if not set(output) <= {*"".join(labels for labels, _ in factors)} or not factors:
                return None
            x = np.einsum(f"{','.join(f[0] for f in factors)}->{output}", *(f[1] for f in factors))
            swaps = [(m, n) for n in range(len(output)) for m in range(n) if (output[m] < "i") == (output[n] < "i")]
            for _ in range(own.integers(3) if swaps else 0):
                order, (m, n) = list(range(len(output))), pick(own, swaps)
                order[m], order[n] = n, m
                x = x + pick(own, [-1, -1, 1, 0.5]) * x.transpose(order)
            return pick(own, [x, x, -x, 0.5 * x, x * 3, x / 3])

        def labelled():
            kind, tensor = pick(own, known)
            free = {space: list(own.permutation(list(names[space][: max(3, kind.count(space))]))) for space in "ov"}
            return "".join(free[space].pop() for space in kind), tensor

        for _ in range(own.integers(1, 4)):
            common = labelled()
            output = "".join(own.permutation(list("ijab"))[: own.integers(5)])
            terms = [x for x in (term(output, common) for _ in range(own.integers(2, 8))) if x is not None]
            if terms:
                results.append(total := sum(terms[1:], terms[0]) / 16)
                kind = "".join("v" if index < "i" else "o" for index in output)
                known.append((kind, pick(own, [total, terms[0], total / (1 + abs(total))])))
        return tuple(results or tensors[:1])

    return function, *zip(*pairs)
