"""Coupled cluster in spin orbitals, with every term written out and nothing factored by hand.

i to n are occupied orbitals and a to f virtual ones. `f["ov"]` is that part of the Fock matrix, and `g["ovvo"]` that
part of the antisymmetrised integrals <pq||rs>. The functions work with any `einsum`, and on NumPy arrays as they are.
"""

from collections.abc import Callable
from typing import Any

import einloom as el

Tensor = Any
Parts = dict[str, Tensor]

FOCK = ("oo", "ov", "vo", "vv")
INTEGRALS = ("oooo", "ooov", "oovv", "ovoo", "ovvo", "ovvv", "vvoo", "vvvo", "vvvv")


def p_ij(x: Tensor) -> Tensor:
    return x - x.transpose(1, 0, 2, 3)


def p_ab(x: Tensor) -> Tensor:
    return x - x.transpose(0, 1, 3, 2)


def energy(f: Parts, g: Parts, t1: Tensor, t2: Tensor, e: Callable = el.einsum) -> Tensor:
    return (
        e("ia,ia->", f["ov"], t1)
        + 1 / 4 * e("ijab,ijab->", g["oovv"], t2)
        + 1 / 2 * e("ijab,ia,jb->", g["oovv"], t1, t1)
    )


def singles(f: Parts, g: Parts, t1: Tensor, t2: Tensor, e: Callable = el.einsum) -> Tensor:
    """The 14 terms of the residual."""
    return (
        f["vo"].T
        + e("ac,ic->ia", f["vv"], t1)
        - e("ki,ka->ia", f["oo"], t1)
        + e("kaci,kc->ia", g["ovvo"], t1)
        + e("kc,ikac->ia", f["ov"], t2)
        + 1 / 2 * e("kacd,kicd->ia", g["ovvv"], t2)
        + 1 / 2 * e("klic,klca->ia", g["ooov"], t2)
        - e("kc,ic,ka->ia", f["ov"], t1, t1)
        + e("klic,kc,la->ia", g["ooov"], t1, t1)
        + e("kacd,kc,id->ia", g["ovvv"], t1, t1)
        - e("klcd,kc,id,la->ia", g["oovv"], t1, t1, t1)
        + e("klcd,kc,lida->ia", g["oovv"], t1, t2)
        - 1 / 2 * e("klcd,kicd,la->ia", g["oovv"], t2, t1)
        - 1 / 2 * e("klcd,klca,id->ia", g["oovv"], t2, t1)
    )


def doubles(f: Parts, g: Parts, t1: Tensor, t2: Tensor, e: Callable = el.einsum) -> Tensor:
    """The 31 terms of the residual."""
    return (
        g["vvoo"].transpose(2, 3, 0, 1)
        + p_ab(e("bc,ijac->ijab", f["vv"], t2))
        - p_ij(e("kj,ikab->ijab", f["oo"], t2))
        + 1 / 2 * e("klij,klab->ijab", g["oooo"], t2)
        + 1 / 2 * e("abcd,ijcd->ijab", g["vvvv"], t2)
        + p_ij(p_ab(e("kbcj,ikac->ijab", g["ovvo"], t2)))
        + p_ij(e("abcj,ic->ijab", g["vvvo"], t1))
        - p_ab(e("kbij,ka->ijab", g["ovoo"], t1))
        + 1 / 2 * p_ij(p_ab(e("klcd,ikac,ljdb->ijab", g["oovv"], t2, t2)))
        + 1 / 4 * e("klcd,ijcd,klab->ijab", g["oovv"], t2, t2)
        - 1 / 2 * p_ab(e("klcd,ijac,klbd->ijab", g["oovv"], t2, t2))
        - 1 / 2 * p_ij(e("klcd,ikab,jlcd->ijab", g["oovv"], t2, t2))
        + 1 / 2 * p_ab(e("klij,ka,lb->ijab", g["oooo"], t1, t1))
        + 1 / 2 * p_ij(e("abcd,ic,jd->ijab", g["vvvv"], t1, t1))
        - p_ij(p_ab(e("kbcj,ka,ic->ijab", g["ovvo"], t1, t1)))
        + p_ab(e("kc,ka,ijbc->ijab", f["ov"], t1, t2))
        + p_ij(e("kc,ic,jkab->ijab", f["ov"], t1, t2))
        + p_ij(e("klic,kc,ljab->ijab", g["ooov"], t1, t2))
        + p_ab(e("kacd,kc,ijdb->ijab", g["ovvv"], t1, t2))
        - p_ij(p_ab(e("kadc,id,jkbc->ijab", g["ovvv"], t1, t2)))
        + p_ij(p_ab(e("klic,la,jkbc->ijab", g["ooov"], t1, t2)))
        - 1 / 2 * p_ij(e("kljc,ic,klab->ijab", g["ooov"], t1, t2))
        - 1 / 2 * p_ab(e("kbcd,ka,ijcd->ijab", g["ovvv"], t1, t2))
        - 1 / 2 * p_ij(p_ab(e("kbcd,ic,ka,jd->ijab", g["ovvv"], t1, t1, t1)))
        - 1 / 2 * p_ij(p_ab(e("kljc,ic,ka,lb->ijab", g["ooov"], t1, t1, t1)))
        - p_ij(e("klcd,kc,id,ljab->ijab", g["oovv"], t1, t1, t2))
        - p_ab(e("klcd,kc,la,ijdb->ijab", g["oovv"], t1, t1, t2))
        + 1 / 4 * p_ij(e("klcd,ic,jd,klab->ijab", g["oovv"], t1, t1, t2))
        + 1 / 4 * p_ab(e("klcd,ka,lb,ijcd->ijab", g["oovv"], t1, t1, t2))
        + p_ij(p_ab(e("klcd,ic,lb,kjad->ijab", g["oovv"], t1, t1, t2)))
        + 1 / 4 * p_ij(p_ab(e("klcd,ic,ka,jd,lb->ijab", g["oovv"], t1, t1, t1, t1)))
    )


def gaps(occupied: Tensor, virtual: Tensor, excited: int) -> Tensor:
    """The orbital energies of so many occupied orbitals, less those of as many virtual ones."""
    axes = [
        tuple(slice(None) if other == mode else None for other in range(2 * excited)) for mode in range(2 * excited)
    ]
    terms = [(occupied if mode < excited else -virtual)[axis] for mode, axis in enumerate(axes)]
    return sum(terms[1:], terms[0])


def iteration(f: Parts, g: Parts, levels: tuple, t1: Tensor, t2: Tensor, e: Callable = el.einsum) -> tuple:
    """The next amplitudes, by a Jacobi step, and the energy of the given ones."""
    steps = singles(f, g, t1, t2, e) / gaps(*levels, 1), doubles(f, g, t1, t2, e) / gaps(*levels, 2)
    return t1 + steps[0], t2 + steps[1], energy(f, g, t1, t2, e)


def triples(g: Parts, levels: tuple, t1: Tensor, t2: Tensor, e: Callable = el.einsum) -> Tensor:
    """The (T) correction, for real canonical orbitals. As written, it has several tensors of six indices."""

    def permuted(x: Tensor) -> Tensor:
        x = x - x.transpose(1, 0, 2, 3, 4, 5) - x.transpose(2, 1, 0, 3, 4, 5)
        return x - x.transpose(0, 1, 2, 4, 3, 5) - x.transpose(0, 1, 2, 5, 4, 3)

    connected = permuted(-e("jkae,iebc->ijkabc", t2, g["ovvv"]) - e("imbc,majk->ijkabc", t2, g["ovoo"]))
    disconnected = permuted(e("ia,jkbc->ijkabc", t1, g["oovv"]))
    return 1 / 36 * e("ijkabc,ijkabc->", connected / gaps(*levels, 3), connected + disconnected)
