"""A cube's spectra as the rows of a matrix with no gaps."""

import numpy as np

from qpi_studio.data.errors import QpiStudioError

MOST_MISSING = 0.1  # of a spectrum's points


def usable_spectra(values: np.ndarray, energy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The spectra (spectrum, energy) of a stack (energy, y, x), their distinct energies, and their pixels (y, x).

    Layers with nothing measured are dropped and repeated energies averaged. A spectrum that lacks a few points
    has them interpolated; one that lacks more is left out.
    """
    measured = np.isfinite(values)
    layers = np.flatnonzero(measured.any(axis=(1, 2)))
    used = measured.sum(axis=0) >= max((1 - MOST_MISSING) * layers.size, 1)
    if not used.any():
        raise QpiStudioError("No spectrum is measured over this range of energies.")
    spectra = values.reshape(len(values), -1).T[np.ix_(used.ravel(), layers)]
    energy = energy[layers]
    for row in np.flatnonzero(measured.sum(axis=0)[used] < layers.size):
        known = np.isfinite(spectra[row])
        spectra[row] = np.interp(energy, energy[known], spectra[row, known])
    starts = np.flatnonzero(np.diff(energy, prepend=-np.inf) > 1e-6 * np.ptp(energy))
    if starts.size < energy.size:
        spectra = np.add.reduceat(spectra, starts, axis=1) / np.diff(starts, append=energy.size).astype(np.float32)
    return spectra, energy[starts], used
