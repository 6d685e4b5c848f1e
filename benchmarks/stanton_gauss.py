"""CCSD in the usual hand factorisation, by Stanton, Gauss, Watts and Bartlett (1991), to count its flops.

It takes and gives what `iteration` of the chemistry example does. `folded` is the common refinement that never builds
the term of W(abef) with two amplitudes, and doubles its twin in W(mnij) instead.
"""

from typing import Any

from equations import Parts, Tensor, energy, gaps, p_ab, p_ij

from einloom import einsum as e


def iteration(f: Parts, g: Parts, levels: tuple, t1: Tensor, t2: Tensor, folded: bool) -> tuple[Any, ...]:
    pairs = p_ab(e("ia,jb->ijab", t1, t1))
    tau, half_tau = t2 + pairs, t2 + 1 / 2 * pairs
    f_me = f["ov"] + e("nf,mnef->me", t1, g["oovv"])
    f_ae = f["vv"] - 1 / 2 * e("me,ma->ae", f["ov"], t1) + e("mf,mafe->ae", t1, g["ovvv"])
    f_ae -= 1 / 2 * e("mnaf,mnef->ae", half_tau, g["oovv"])
    f_mi = f["oo"] + 1 / 2 * e("ie,me->mi", t1, f["ov"]) + e("ne,mnie->mi", t1, g["ooov"])
    f_mi += 1 / 2 * e("inef,mnef->mi", half_tau, g["oovv"])
    w_mnij = g["oooo"] + p_ab(e("je,mnie->mnij", t1, g["ooov"]))
    w_mnij += (1 + folded) / 4 * e("ijef,mnef->mnij", tau, g["oovv"])
    w_abef = g["vvvv"] + p_ij(e("mb,maef->abef", t1, g["ovvv"]))
    if not folded:
        w_abef += 1 / 4 * e("mnab,mnef->abef", tau, g["oovv"])
    w_mbej = g["ovvo"] + e("jf,mbef->mbej", t1, g["ovvv"]) + e("nb,mnje->mbej", t1, g["ooov"])
    w_mbej -= e("jnfb,mnef->mbej", 1 / 2 * t2 + e("jf,nb->jnfb", t1, t1), g["oovv"])

    r1 = f["vo"].T + e("ie,ae->ia", t1, f_ae) - e("ma,mi->ia", t1, f_mi) + e("imae,me->ia", t2, f_me)
    r1 += e("nf,nafi->ia", t1, g["ovvo"]) - 1 / 2 * e("imef,maef->ia", t2, g["ovvv"])
    r1 += 1 / 2 * e("mnae,nmie->ia", t2, g["ooov"])
    r2 = g["vvoo"].transpose(2, 3, 0, 1) + p_ab(e("ijae,be->ijab", t2, f_ae - 1 / 2 * e("mb,me->be", t1, f_me)))
    r2 -= p_ij(e("imab,mj->ijab", t2, f_mi + 1 / 2 * e("je,me->mj", t1, f_me)))
    r2 += 1 / 2 * e("mnab,mnij->ijab", tau, w_mnij) + 1 / 2 * e("ijef,abef->ijab", tau, w_abef)
    r2 += p_ij(p_ab(e("imae,mbej->ijab", t2, w_mbej) - e("ma,mbij->ijab", t1, e("ie,mbej->mbij", t1, g["ovvo"]))))
    r2 += p_ij(e("ie,abej->ijab", t1, g["vvvo"])) - p_ab(e("ma,mbij->ijab", t1, g["ovoo"]))
    return t1 + r1 / gaps(*levels, 1), t2 + r2 / gaps(*levels, 2), energy(f, g, t1, t2)
