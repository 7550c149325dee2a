"""The diagonal of (z − H)⁻¹ for a large sparse H, by nested dissection.

A line of sites cuts the lattice in two, each half is cut again, and so on. The halves are eliminated first, so the
dense matrices are only as large as a region's perimeter, and an n × n lattice costs n³ operations.
"""

from dataclasses import dataclass

import numpy as np
import scipy
import threadpoolctl

from qpi_studio.data.progress import Progress, silent

LEAF = 64  # regions with no more unknowns than this are inverted whole


@dataclass(frozen=True, eq=False)
class _Region:
    cut: np.ndarray  # the unknowns eliminated here
    rim: np.ndarray  # those outside the region that it touches
    coupling: np.ndarray  # −H from the cut to the cut and the rim
    halves: tuple[tuple[int, np.ndarray], ...]  # each half's number, and where its rim lies among cut and rim


class Dissection:
    """The order of elimination for a real symmetric `hamiltonian`, whose unknowns lie at the rows of `positions`."""

    def __init__(
        self, hamiltonian: "scipy.sparse.csr_array", positions: np.ndarray, progress: Progress = silent
    ) -> None:
        self._hamiltonian, self._positions = hamiltonian, positions
        self._regions: list[_Region] = []  # halves before the region that holds them
        self._divide(np.arange(len(positions)), progress)

    def _divide(self, members: np.ndarray, progress: Progress) -> int:
        progress(0.0)
        rim = np.setdiff1d(self._hamiltonian[members].indices, members)
        cut, halves = members, []
        if members.size > LEAF:
            along = self._positions[members, np.ptp(self._positions[members], axis=0).argmax()]
            low = along < along.mean()
            cut = np.intersect1d(self._hamiltonian[members[low]].indices, members[~low])
            sides = members[low], np.setdiff1d(members[~low], cut)
            halves = [self._divide(side, progress) for side in sides if side.size]
        front = np.r_[cut, rim]
        order = front.argsort()
        places = [order[front.searchsorted(self._regions[half].rim, sorter=order)] for half in halves]
        coupling = -self._hamiltonian[cut][:, front].toarray().astype(np.float32)
        self._regions.append(_Region(cut, rim, coupling, tuple(zip(halves, places, strict=True))))
        return len(self._regions) - 1

    def diagonal(self, z: complex, progress: Progress = silent) -> np.ndarray:
        """G_ii(z) for every unknown."""
        scipy.linalg.inv(np.eye(1))  # loads its library, so that the limit reaches it
        # numpy and scipy each bring a BLAS. Taking turns on many small matrices, their threads slow both tenfold.
        with threadpoolctl.threadpool_limits(1, "blas"):
            return self._diagonal(z, progress)

    def _diagonal(self, z: complex, progress: Progress) -> np.ndarray:
        factors = []
        on_rim: dict[int, np.ndarray] = {}
        for number, region in enumerate(self._regions):
            progress(0.5 * number / len(self._regions))
            count, size = region.coupling.shape
            front = np.zeros((size, size), np.complex64)
            front[:count] = region.coupling
            front[range(count), range(count)] += z
            for half, place in region.halves:
                front[np.ix_(place, place)] += on_rim.pop(half)
            inverse = scipy.linalg.inv(front[:count, :count], check_finite=False)
            reply = inverse @ front[:count, count:]
            on_rim[number] = front[count:, count:] - front[:count, count:].T @ reply
            factors.append((inverse, reply))

        diagonal = np.empty(len(self._positions), np.complex64)
        for number, region in reversed(list(enumerate(self._regions))):
            progress(1 - 0.5 * number / len(self._regions))
            (inverse, reply), outer = factors.pop(), on_rim.pop(number)
            mixed = -reply @ outer
            inner = inverse - mixed @ reply.T
            diagonal[region.cut] = inner.diagonal()
            if region.halves:
                green = np.block([[inner, mixed], [mixed.T, outer]])
                on_rim |= {half: green[np.ix_(place, place)] for half, place in region.halves}
        return diagonal
