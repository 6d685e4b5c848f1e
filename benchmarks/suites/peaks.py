"""Peak resident memory of a first call of a dense program, over its `peak_bytes`. Needs Linux and glibc."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np

import einloom as el
from benchmarks.cases import Selection
from benchmarks.processes import in_fresh_process
from benchmarks.results import Reading
from benchmarks.suites.memory import reset_peak, status_bytes

Call = tuple[Callable, tuple]  # a program and its arguments, for a size


def _random(*shapes: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    return tuple(map(np.random.default_rng(0).random, shapes))


def _coupled_cluster(size: int, in_blocks: bool) -> tuple:
    import equations

    def part(name: str) -> object:
        (array,) = _random(shape := tuple(size * {"o": 2, "v": 8}[space] for space in name))
        spins = np.array(list(product((0, 1), repeat=len(name)))).reshape(-1, 2, len(name) // 2).sum(axis=2)
        present = np.equal(*spins.T).reshape([2] * len(name))
        return el.blocked(array, [(extent // 2,) * 2 for extent in shape], present) if in_blocks else array

    f, g = ({name: part(name) for name in names} for names in (equations.FOCK, equations.INTEGRALS))
    return f, g, (np.full(2 * size, -1.0), np.ones(8 * size)), part("ov"), part("oovv")


def ccsd(size: int, in_blocks: bool = False) -> Call:
    from equations import iteration

    return el.program(iteration), _coupled_cluster(size, in_blocks)


def ccsd_in_blocks(size: int) -> Call:
    return ccsd(size, True)


def triples_under_a_limit(size: int) -> Call:
    from equations import triples

    return el.program(triples, memory_limit=size**2 << 21), _coupled_cluster(size // 2, False)[1:]


def four_index_transform(size: int) -> Call:
    program = el.program(lambda g, c: el.einsum("wxyz,wp,xq,yr,zs->pqrs", g, c, c, c, c))
    return program, _random((6 * size,) * 4, (6 * size, 5 * size))


def chain(size: int) -> Call:
    return el.program(lambda a, b, c: np.tanh(a @ b + a @ c) @ (b @ c.T) + a), _random(*[(250 * size,) * 2] * 3)


def kalman(size: int) -> Call:
    from examples.kalman import MOTION, MOTION_NOISE, SENSOR, step

    state, covariance, measured, variance = _random(*((2000 * size**2, *own) for own in ((7,), (7, 7), (4,), ())))
    return el.program(step), (state, covariance, measured, variance, MOTION, SENSOR, MOTION_NOISE)


def measure(build: Callable[[int], Call]) -> Reading:
    program, arguments = build(4)  # so that the compilers are loaded, whose memory belongs to the interpreter
    with ThreadPoolExecutor(1) as apart:  # the blocks that a thread keeps for later calls end with it
        apart.submit(program, *arguments).result()
    program, arguments = build(12)
    planned, before = program.plan(*arguments).peak_bytes, reset_peak()
    program(*arguments)
    ratio = (status_bytes("VmHWM") - before) / planned
    return Reading(f"{build.__name__}, {planned / 2**20:.0f} MiB", ratio, 1.1, "x", floor=0.9)


def run(_: Selection) -> Iterator[Reading]:
    for build in ccsd, ccsd_in_blocks, triples_under_a_limit, four_index_transform, chain, kalman:
        yield in_fresh_process(measure, build)
