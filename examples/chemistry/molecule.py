"""A closed-shell molecule from PySCF, with its integrals transformed to spin orbitals by einloom."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from equations import FOCK, INTEGRALS, Parts
from pyscf import gto, scf

import einloom as el

GEOMETRIES = {  # in ångström
    "water": "O 0 0 0; H 0 0.757 0.587; H 0 -0.757 0.587",
    "methanol": "C -0.046 0.663 0; O -0.046 -0.755 0; H -1.086 0.976 0; H 0.438 1.071 0.889; H 0.438 1.071 -0.889; "
    "H 0.861 -1.055 0",
}
STORAGE = ("dense", "spin", "symmetry")


class Hamiltonian(NamedTuple):
    f: Parts
    g: Parts
    levels: tuple[Any, Any]  # the energies of the occupied spin orbitals, and of the virtual ones


def hartree_fock(atoms: str, basis: str, symmetry: bool = False) -> Any:
    molecule = gto.M(atom=GEOMETRIES.get(atoms, atoms), basis=basis, symmetry=symmetry, verbose=0)
    if molecule.groupname in (abelian := {"Dooh": "D2h", "Coov": "C2v", "SO3": "D2h"}):
        molecule.build(symmetry_subgroup=abelian[molecule.groupname])
    return scf.RHF(molecule).run(conv_tol=1e-12)


@el.program
def four_index_transform(integrals: Any, orbitals: Any) -> Any:
    """One product of five, which costs n**8 as it is written and 4 n**5 in the best order."""
    return el.einsum("wxyz,wp,xq,yr,zs->pqrs", integrals, orbitals, orbitals, orbitals, orbitals)


def hamiltonian(field: Any, storage: str) -> Hamiltonian:
    """A tile holds the orbitals of one spin and, with `storage="symmetry"`, of one irreducible representation."""
    orbitals = field.mo_coeff
    spatial = four_index_transform(field.mol.intor("int2e"), orbitals).transpose(0, 2, 1, 3)  # as <pq|rs>
    fock = orbitals.T @ field.get_fock() @ orbitals
    irreps = np.asarray(field.get_orbsym()) if storage == "symmetry" else np.zeros(len(fock), int)
    spaces = {"o": field.mo_occ > 0, "v": field.mo_occ == 0}
    tiles = {
        space: [
            (spin, irrep, np.flatnonzero(own & (irreps == irrep)))
            for spin in (0, 1)
            for irrep in np.unique(irreps[own])
        ]
        for space, own in spaces.items()
    }

    def one_electron(p: tuple, q: tuple) -> np.ndarray | None:
        return fock[np.ix_(p[2], q[2])] if p[:2] == q[:2] else None

    def two_electron(p: tuple, q: tuple, r: tuple, s: tuple) -> np.ndarray | None:
        """PySCF numbers the representations so that a product of two is the exclusive or."""
        if p[1] ^ q[1] != r[1] ^ s[1] or p[0] + q[0] != r[0] + s[0]:
            return None
        direct = spatial[np.ix_(p[2], q[2], r[2], s[2])] if p[0] == r[0] else 0
        return direct - spatial[np.ix_(p[2], q[2], s[2], r[2])].swapaxes(2, 3) if p[0] == s[0] else direct

    def part(name: str) -> Any:
        places = product(*(enumerate(tiles[space]) for space in name))
        block_at = one_electron if len(name) == 2 else two_electron
        blocks = ((numbers, block_at(*own)) for numbers, own in (zip(*place) for place in places))
        lengths = [[len(tile[2]) for tile in tiles[space]] for space in name]
        tensor = el.BlockTensor({numbers: block for numbers, block in blocks if block is not None}, lengths)
        return tensor.to_dense() if storage == "dense" else tensor

    occupied, virtual = (np.concatenate([field.mo_energy[tile[2]] for tile in tiles[space]]) for space in "ov")
    return Hamiltonian(
        {name: part(name) for name in FOCK}, {name: part(name) for name in INTEGRALS}, (occupied, virtual)
    )
