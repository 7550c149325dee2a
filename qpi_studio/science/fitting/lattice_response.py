"""Λ(q, E) = Σ_k G(k) G(k + q) of a tight-binding band on a square lattice, with or without a d-wave gap.

In real space it is G(r)². Everything is even in x and y, so each transform is a product of cosine matrices
on a quarter of the zone.
"""

import numpy as np

from qpi_studio.science.bands import TightBinding


def d_wave(kx: np.ndarray, ky: np.ndarray) -> np.ndarray:
    """(cos kx − cos ky) / 2, for k in 1/a."""
    return (np.cos(kx) - np.cos(ky)) / 2


def cosine_pair(steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Matrices from sites 0 ... `steps` of an even function to as many q from 0 to π, and back."""
    index = np.arange(steps + 1)
    forward = (np.cos(np.pi * np.outer(index, index) / steps) * np.where(index % steps, 2, 1)).astype(np.float32)
    return forward, forward / np.float32(2 * steps)


class LatticeResponse:
    """Λ on (`steps` + 1)² wave vectors from 0 to π/a, summed over `mesh`² points in the same quarter."""

    def __init__(self, steps: int, mesh: int) -> None:
        self.k = (np.pi * (np.arange(mesh) + 0.5) / mesh).astype(np.float32)
        self.to_sites = (np.cos(np.outer(np.arange(steps + 1), self.k)) / mesh).astype(np.float32)
        self.to_q = cosine_pair(steps)[0]

    def __call__(
        self, band: TightBinding, energy: np.ndarray, *, gap_ev: float = 0.0, strength: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """T Λ indexed (energy, qy, qx) at complex energies in eV, divided by |T|; then |T|, and G on one site.

        The defect's potential is 4 |t0| tan(`strength`), so 0 is the Born limit and π/2 the unitary one.
        """
        level = band.energy(self.k / band.lattice_nm, self.k[:, None] / band.lattice_nm).astype(np.float32)
        gap = np.float32(gap_ev) * d_wave(self.k, self.k[:, None])
        squares, unit = level**2 + gap**2, abs(band.hoppings[0])
        weak, strong = np.cos(strength), 4 * unit * np.sin(strength)
        result = np.empty((len(energy), *self.to_q.shape), np.complex64)
        sizes, local = np.empty(len(energy)), np.empty(len(energy), complex)
        for index, (out, z) in enumerate(zip(result, np.asarray(energy, complex).tolist(), strict=True)):
            if gap_ev:
                parts = _reciprocal((z * z).real - squares, (z * z).imag)
                normal = z * self._on_sites(*parts) + self._on_sites(*(level * part for part in parts))
                hole = 2 * z * complex(*(part.mean() for part in parts)) - normal[0, 0]
            else:
                normal = self._on_sites(*_reciprocal(z.real - level, z.imag))
            t_matrix = complex(1 / (weak - strong * normal[0, 0]))
            ripples = t_matrix * normal**2
            if gap_ev:
                ripples -= self._on_sites(*(gap * part for part in parts)) ** 2 / complex(weak + strong * hole)
            sizes[index], local[index] = abs(t_matrix), normal[0, 0]
            ripples *= unit**2 / abs(t_matrix)
            out.real, out.imag = (self.to_q @ part.copy() @ self.to_q.T for part in (ripples.real, ripples.imag))
        return result, sizes, local

    def _on_sites(self, real: np.ndarray, imag: np.ndarray) -> np.ndarray:
        return self.to_sites @ real @ self.to_sites.T + 1j * (self.to_sites @ imag @ self.to_sites.T)


def _reciprocal(real: np.ndarray, imag: float) -> tuple[np.ndarray, np.ndarray]:
    """In real numbers, which is several times faster than complex division."""
    size = 1 / (real * real + imag * imag)
    return real * size, -imag * size
