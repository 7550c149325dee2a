"""A test of whether a transform holds anything but white noise."""

import numpy as np
import scipy

from qpi_studio.data.progress import Progress, silent
from qpi_studio.science.denoise.spectra import pixels_per_speckle, power, typical_magnitudes

TILES_PX = (4, 8, 16, 32)
FALSE_ALARMS = 1e-4  # the chance that white noise fails any one of the tests


def is_white(values: np.ndarray, progress: Progress = silent) -> bool:
    """Whether the power is flat in q, in each layer and in their sum, and neighbouring layers are unrelated.

    `values` holds complex layers without sharp peaks.
    """
    pooled, likeness, previous = np.zeros(values.shape[1:]), 0.0, 0 * values[0]
    shared = pixels_per_speckle(values[0])
    for index in range(len(values)):
        progress(index / len(values))
        layer = values[index] / typical_magnitudes(values[index : index + 1])[0]
        strength = power(layer)
        if _is_uneven(strength, shared, FALSE_ALARMS / len(values)):
            return False
        pooled += strength / strength.mean()
        likeness += np.vdot(layer, previous).real / strength.sum()
        previous = layer
    scatter = np.sqrt(len(values) * shared / pooled.size)
    unrelated = scipy.special.ndtr(-abs(likeness) / scatter) > FALSE_ALARMS
    return bool(unrelated) and not _is_uneven(pooled, shared / len(values), FALSE_ALARMS)


def _is_uneven(strength: np.ndarray, variance: float, chance: float) -> bool:
    """A chi-squared test on the mean power of tiles, given the relative variance that one pixel would add."""
    half = strength[: len(strength) // 2] / strength.mean()
    for size in TILES_PX:
        ny, nx = np.array(half.shape) // size
        if ny * nx > 1:
            tiles = half[: ny * size, : nx * size].reshape(ny, size, nx, size).mean(axis=(1, 3))
            # The cube root of a mean of powers is close to normal, with a ninth of its variance.
            chi_squared = 9 * np.cbrt(tiles).var() * tiles.size * size**2 / variance
            if scipy.special.chdtrc(tiles.size - 1, chi_squared) < chance:
                return True
    return False
