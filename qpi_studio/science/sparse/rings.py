"""The radial average of a q-space map, fitted by two Gaussians on a constant."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import scipy

from qpi_studio.science import cuts

FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))


@dataclass(frozen=True)
class Rings:
    """Pairs are the inner ring, then the outer. Everything is NaN where there was nothing to fit."""

    position: np.ndarray
    sigma: np.ndarray
    height: np.ndarray
    floor: float
    position_error: np.ndarray
    height_error: np.ndarray

    @property
    def fwhm(self) -> np.ndarray:
        return FWHM_PER_SIGMA * self.sigma

    @property
    def signal_to_noise(self) -> np.ndarray:
        """Each ring's height over the constant."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.height / self.floor

    @property
    def clear(self) -> np.ndarray:
        """Whether each ring stands further above its error than the best bump in noise does."""
        return self.height > 5 * self.height_error

    def curve(self, radius: np.ndarray) -> np.ndarray:
        return _model(np.r_[self.position, self.sigma, self.height, self.floor], radius)


def radial_average(values: np.ndarray, qx: np.ndarray, qy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Radii out to the nearest edge, and the mean magnitude of (layer, qy, qx) at each, as (layer, radius)."""
    pixel = np.array([qx[1] - qx[0], qy[1] - qy[0]])
    circles = cuts.azimuthal(np.zeros(2), min(qx[-1], qy[-1]), 0, 360, step=pixel.min())
    samples_px = (circles.samples - (qx[0], qy[0])) / pixel
    return circles.position, cuts.sample(values, samples_px, circles.bins, circles.position.size)


def _model(parameters: np.ndarray, radius: np.ndarray) -> np.ndarray:
    position, sigma, height = parameters[:6].reshape(3, 2, 1)
    return (height * np.exp(-(((radius - position) / sigma) ** 2) / 2)).sum(axis=0) + parameters[6]


def fit_two_rings(radius: np.ndarray, profile: np.ndarray) -> Rings:
    """Least squares, started from each pair of the three most prominent bumps. `radius` is evenly spaced."""
    step, known = radius[1] - radius[0], np.isfinite(profile)
    radius, scale = radius[known], float(np.abs(profile[known]).max(initial=0))
    profile = profile[known].astype(float) / (scale or 1)
    bumps, found = scipy.signal.find_peaks(scipy.ndimage.gaussian_filter1d(profile, 1), prominence=0)
    if radius.size < 10 or not bumps.size:
        nothing = np.full(2, np.nan)
        return Rings(nothing, nothing, nothing, np.nan, nothing, nothing)
    starts = [*bumps[np.argsort(-found["prominences"])[:3]], *[radius.size // 2] * (bumps.size < 2)]
    floor = max(float(np.median(profile)), 1e-6)
    lowest = [*[radius[0]] * 2, *[0.4 * step] * 2, 0, 0, 0]
    highest = [*[radius[-1]] * 2, *[np.ptp(radius) / 4] * 2, np.inf, np.inf, np.inf]
    fits = (
        scipy.optimize.least_squares(
            lambda parameters: _model(parameters, radius) - profile,
            np.r_[radius[pair], 1.5 * step, 1.5 * step, np.maximum(profile[pair] - floor, 1e-3), floor],
            bounds=(lowest, highest),
            max_nfev=60,
        )
        for pair in map(list, combinations(starts, 2))
    )
    best = min(fits, key=lambda fit: fit.cost)
    # Interpolation makes neighbouring radii share pixels, which about halves the number of independent ones.
    variance = 2 * 2 * best.cost / (radius.size - 7)
    errors = np.sqrt(variance * np.abs(np.diag(np.linalg.inv(best.jac.T @ best.jac + 1e-12 * np.eye(7)))))
    order = np.argsort(best.x[:2])
    position, sigma, height = best.x[:6].reshape(3, 2)[:, order]
    return Rings(position, sigma, scale * height, scale * best.x[6], errors[order], scale * errors[4 + order])
