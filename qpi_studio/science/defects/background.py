"""What a map holds besides its defects: a slow surface and the atomic lattice."""

import numpy as np
import scipy

from qpi_studio.science.fourier import q_axis, transform
from qpi_studio.science.level import remove_surface

ABOVE_SURROUNDINGS = 40  # in power
ABOVE_NEIGHBOURS = 12  # a grain of speckle has others like it nearby
STEADY = 0.92  # mean amplitude squared over mean power: 1 for a lattice, however drifted, and π / 4 for speckle
MOST_PEAKS = 16
MOST_COMPONENTS = 6
MOST_LAYERS = 48


def main_components(values: np.ndarray) -> np.ndarray:
    """The few mixtures of layers that hold most of the contrast, as (component, y, x), with NaN where unmeasured."""
    count = np.zeros(values.shape[1:])
    flat = []
    for group in np.array_split(values, min(len(values), MOST_LAYERS)):
        layers = [layer for layer in group if np.isfinite(layer).any()]
        if layers:
            mean = np.mean(layers, axis=0, dtype=float)
            image = np.nan_to_num(remove_surface(mean, order=2), posinf=0, neginf=0)
            if image.std() > 1e-6 * np.abs(mean[np.isfinite(mean)]).max(initial=0):
                flat.append((image / image.std()).astype(np.float32).ravel())
                count += np.isfinite(mean)
    if not flat:
        return np.empty((0, *count.shape), np.float32)
    stack = np.array(flat)
    variances, axes = np.linalg.eigh(stack @ stack.T)
    kept = np.flatnonzero(variances > 1e-4 * variances[-1])[::-1][:MOST_COMPONENTS]
    components = (axes[:, kept].T @ stack).reshape(-1, *count.shape) / np.sqrt(variances[-1] / count.size)
    return np.where(2 * count > len(flat), components, np.nan).astype(np.float32)


class Background:
    """Projects out a quadratic surface, and a slowly modulated wave at each sharp peak in the images' transform."""

    def __init__(self, images: np.ndarray) -> None:
        ny, nx = images.shape[1:]
        self._bases = [(_waves(ny, 0.0, 2), _waves(nx, 0.0, 2))]
        for qx, qy, spread in _sharp_peaks(images):
            degree = int(min(2 + np.pi * spread, 20, min(nx, ny) / 8))  # a degree of n follows n / π pixels of q
            self._bases.append((_waves(ny, qy, degree), _waves(nx, qx, degree)))

    def project(self, image: np.ndarray, *, transposed: bool = False) -> np.ndarray:
        for along_y, along_x in self._bases[::-1] if transposed else self._bases:
            image = image - along_y @ (along_y.T @ image @ along_x) @ along_x.T
        return image

    def remove(self, image: np.ndarray) -> np.ndarray:
        """The image less the background, with zero where it is unmeasured."""
        measured = np.isfinite(image)
        rest = np.where(measured, image - image[measured].mean(dtype=float), 0).astype(np.float32)
        for _ in range(2 if measured.all() else 12):  # holes spoil the projection, and repeating it mends that
            rest = self.project(rest) * measured
        return rest


def _waves(size: int, q: float, degree: int) -> np.ndarray:
    """Orthonormal columns that span a wave of `q` rad/pixel under any polynomial envelope."""
    envelopes = np.polynomial.legendre.legvander(np.linspace(-1, 1, size), degree)
    angle = q * np.arange(size)[:, None]
    columns, sizes, _ = np.linalg.svd(np.c_[envelopes * np.cos(angle), envelopes * np.sin(angle)], full_matrices=False)
    return columns[:, sizes > 1e-3 * sizes[0]].astype(np.float32)


def _sharp_peaks(images: np.ndarray) -> list[tuple[float, float, float]]:
    """Rows of qx and qy in rad/pixel, and of how many pixels of q drift has spread the peak over."""
    if not len(images):
        return []
    ny, nx = images.shape[1:]
    power = (np.abs(transform(images, window="hann")) ** 2).sum(axis=0)
    coarse = scipy.ndimage.median_filter(power[::3, ::3], 7, mode="wrap")
    excess = power / (coarse[np.ix_(np.arange(ny) // 3, np.arange(nx) // 3)] + 1e-7 * power.max() + 1e-30)
    rows, columns = np.ogrid[-(ny // 2) : ny - ny // 2, -(nx // 2) : nx - nx // 2]
    excess[np.hypot(rows, columns) < 6] = 0
    is_peak = (excess > ABOVE_SURROUNDINGS) & (power == scipy.ndimage.maximum_filter(power, 9, mode="wrap"))
    peaks = np.argwhere(is_peak & ((rows <= 0) | (rows == ny // 2)))
    near = np.arange(-8, 9)
    distance = np.hypot(near[:, None], near)
    plain = transform(images, window="none")
    found = []
    for row, column in peaks[np.argsort(-power[tuple(peaks.T)])][: 4 * MOST_PEAKS]:
        around = np.ix_((row + near) % ny, (column + near) % nx)
        waves = plain[:, around[0], around[1]] * np.exp(-0.5 * (distance / 4) ** 2)
        amplitude = np.abs(scipy.fft.ifft2(waves[np.square(np.abs(waves)).sum(axis=(1, 2)).argmax()]))
        is_sharp = power[row, column] > ABOVE_NEIGHBOURS * power[around][distance > 3].max()
        if not is_sharp and amplitude.mean() ** 2 < STEADY * np.mean(amplitude**2):
            continue
        weights = excess[around] * (excess[around] > ABOVE_SURROUNDINGS / 2) * (distance <= (3 if is_sharp else 8))
        dy, dx = weights.sum(axis=1) @ near / weights.sum(), weights.sum(axis=0) @ near / weights.sum()
        spread = max(np.sqrt(np.count_nonzero(weights) / np.pi) - 1.2, 0.4)
        qx, qy = q_axis(nx, 1)[column] + 2 * np.pi * dx / nx, q_axis(ny, 1)[row] + 2 * np.pi * dy / ny
        found.append((float(qx), float(qy), float(spread)))
    return found[:MOST_PEAKS]
