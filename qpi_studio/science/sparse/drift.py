"""Drift between points taken hours apart: smooth in time, and not in position.

A drift is an array of rows (x, y): how far the sample's features have moved through the frame since the first
point, at equal intervals of which the last ends with the last point.
"""

import numpy as np
import scipy

from qpi_studio.data.errors import QpiStudioError
from qpi_studio.data.progress import Progress, silent
from qpi_studio.science.sparse.components import fill_gaps
from qpi_studio.science.sparse.reconstruction import Layers
from qpi_studio.science.sparse.sampling import OffGridSampling, Sampling, Shape
from qpi_studio.science.sparse.smoothing import Smoother
from qpi_studio.science.sparse.spectrum import power_of

MOST_BATCHES, SMALLEST_BATCH = 12, 100
COMPONENTS = 12
REACH = 0.2  # of the field: the largest steady drift that is looked for
NEARBY = np.arange(-8, 8.01, 0.125)  # pixels about the curve so far, in which each batch is looked for
SWEEPS = 6
CLEAR = 4.5  # how many times the noise a typical batch's match must reach


def drift_at(drift: np.ndarray, count: int) -> np.ndarray:
    """The displacement, as rows of (x, y), at each of `count` points taken at a steady pace."""
    knots = np.vstack([[0.0, 0.0], drift])
    return scipy.interpolate.make_interp_spline(np.linspace(0, 1, len(knots)), knots, k=1)(np.linspace(0, 1, count))


def passes_over_field(rows: np.ndarray, columns: np.ndarray) -> float:
    """How many times the tip covered the field. A short tour of n points has steps of about 0.8 sqrt(area / n)."""
    step = np.hypot(np.diff(rows), np.diff(columns)).mean()
    return float(rows.size * (step / 0.8) ** 2 / ((np.ptp(rows) + 1) * (np.ptp(columns) + 1)))


def register_batches(values: np.ndarray, sampling: Sampling, *, progress: Progress = silent) -> np.ndarray:
    """Find the drift, in pixels, by matching each stretch of the measurement to all the others.

    Parameters
    ----------
    values : (energy, point) array
        In the order of acquisition, like `sampling`.
    """
    passes = round(passes_over_field(sampling.rows, sampling.columns))
    count = min(passes, MOST_BATCHES, sampling.count // SMALLEST_BATCH)
    if count < 3:
        raise QpiStudioError(
            f"Registration needs at least 3 batches of {SMALLEST_BATCH} points that each cover the field. "
            "Give the drift that you measured instead."
        )
    signals, shape = _strongest_components(values, sampling, progress), sampling.padded().shape
    batches, time = np.array_split(np.arange(sampling.count), count), np.linspace(0, 1, sampling.count)
    moments, smoother = np.array([time[batch].mean() for batch in batches]), Smoother(shape, (1.0, 1.0))

    def transforms(shift: np.ndarray) -> np.ndarray:
        rows, columns = sampling.rows - shift[:, 1], sampling.columns - shift[:, 0]
        return np.stack([OffGridSampling(rows[b], columns[b], shape).adjoint(signals[:, b]) for b in batches])

    shift = np.outer(time, _steady_drift(transforms(np.zeros((time.size, 2))), shape))
    for sweep in range(SWEEPS):
        progress(sweep / SWEEPS, "Registering the batches")
        spectra = transforms(shift)
        total = spectra.sum(axis=0)
        power = power_of(total)
        power /= np.median(power, axis=(1, 2), keepdims=True) / np.log(2)
        weight = 1 - 1 / smoother.adapt(power, lambda: progress(sweep / SWEEPS, "Registering the batches")).power  # noqa: B023
        matches = [_best_match((weight * own * (total - own).conj()).sum(axis=0), shape) for own in spectra]
        offsets, clarity = np.array([match[0] for match in matches]), np.array([match[1] for match in matches])
        found = np.array([shift[batch].mean(axis=0) for batch in batches]) + offsets * (1 - 1 / count)
        shift = _smooth_curve(moments, found, np.clip(clarity - 3, 0.05, 10) ** 2, time)
    if np.median(clarity) < CLEAR:
        raise QpiStudioError(
            "The batches do not match each other clearly enough to show their drift. Give the drift that you measured."
        )
    return (shift - shift[0])[np.linspace(0, time.size - 1, 2 * count + 1).round().astype(int)[1:]]


def _strongest_components(values: np.ndarray, sampling: Sampling, progress: Progress) -> np.ndarray:
    layers = Layers.of(values, sampling)
    if not layers.scale.any():
        raise QpiStudioError("The spectra are all the same, so they cannot show a drift.")
    filled = fill_gaps(layers.values[layers.scale > 0], lambda: progress(0.0, "Registering the batches"))
    variances, axes = np.linalg.eigh(filled @ filled.T / sampling.count)
    # Weak components count for nearly as much as strong ones, unless they are mere rounding.
    return (axes / np.sqrt(np.abs(variances) + 0.01)).T[-COMPONENTS:] @ filled


def _correlation(cross: np.ndarray, shape: Shape, dy: np.ndarray, dx: np.ndarray) -> np.ndarray:
    """A cross spectrum's correlation at the shifts (dy, dx), which need not be whole pixels."""
    along_y = np.exp(2j * np.pi * np.outer(dy, np.fft.fftfreq(shape[0]))).astype(np.complex64)
    along_x = np.exp(2j * np.pi * np.outer(np.fft.rfftfreq(shape[1]), dx)).astype(np.complex64)
    along_x[0] /= 2  # the other columns stand for two each
    return (along_y @ cross @ along_x).real


def _steady_drift(spectra: np.ndarray, shape: Shape) -> np.ndarray:
    """The total drift (x, y) at a constant rate that best lines up every pair of batches."""
    dy, dx = (np.arange(-2 * round(REACH * n), 2 * round(REACH * n) + 1) / 2 for n in shape)
    count, score = len(spectra), np.zeros((dy.size, dx.size))
    for apart in range(1, count):
        cross = np.einsum("bkyx,bkyx->yx", spectra[apart:], spectra[:-apart].conj())
        score += _correlation(cross, shape, dy * apart / count, dx * apart / count)
    row, column = np.unravel_index(score.argmax(), score.shape)
    return np.array([dx[column], dy[row]])


def _best_match(cross: np.ndarray, shape: Shape) -> tuple[np.ndarray, float]:
    """The shift (x, y) of the highest correlation nearby, and its height over that of chance."""
    noise = np.sqrt(power_of(cross).sum() / 2) or 1.0
    clarity = _correlation(cross, shape, NEARBY, NEARBY) / noise
    # Of equal matches, as a lattice gives, the one nearest to the curve wins.
    row, column = np.unravel_index((clarity - 0.4 * np.hypot(NEARBY, NEARBY[:, None])).argmax(), clarity.shape)
    fine = np.arange(-0.5, 0.51, 1 / 64)
    clarity = _correlation(cross, shape, NEARBY[row] + fine, NEARBY[column] + fine) / noise
    down, across = np.unravel_index(clarity.argmax(), clarity.shape)
    return np.array([NEARBY[column] + fine[across], NEARBY[row] + fine[down]]), float(clarity.max())


def _smooth_curve(moments: np.ndarray, shifts: np.ndarray, weights: np.ndarray, time: np.ndarray) -> np.ndarray:
    if moments.size < 5:
        return np.polynomial.polynomial.polyval(time, np.polynomial.polynomial.polyfit(moments, shifts, 2)).T
    splines = (scipy.interpolate.make_smoothing_spline(moments, axis, weights / weights.mean()) for axis in shifts.T)
    return np.stack([spline(time) for spline in splines], axis=1)
