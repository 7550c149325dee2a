"""How alike two maps are, at every offset between them."""

import numpy as np
import scipy


def _standardised(image: np.ndarray, measured: np.ndarray) -> np.ndarray:
    values = image[measured].astype(float)
    if values.size < 3 or not values.std() > 1e-7 * np.abs(values).max():
        return np.full(image.shape, np.nan, np.float32)
    return np.where(measured, (image - values.mean()) / values.std(), 0).astype(np.float32)


def cross_correlation(first: np.ndarray, second: np.ndarray, reach: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The mean of first(r) second(r + d), each scaled to unit variance, and the number of pixels in that mean.

    Both are indexed (dy, dx), up to `reach` (y, x) pixels either way. Nothing wraps round the frame.
    """
    sizes = np.maximum(first.shape, second.shape) + reach
    shape = [scipy.fft.next_fast_len(int(size), real=True) for size in sizes]
    lags = np.ix_(*(np.arange(-most, most + 1) for most in reach))

    def correlate(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return scipy.fft.irfft2(scipy.fft.rfft2(one, shape).conj() * scipy.fft.rfft2(other, shape), shape)[lags]

    masks = np.isfinite(first), np.isfinite(second)
    overlap = np.rint(correlate(*masks))
    products = correlate(_standardised(first, masks[0]), _standardised(second, masks[1]))
    return np.where(overlap > 0, products / np.maximum(overlap, 1), np.nan), overlap


def coefficient(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Pearson's coefficient, and its 68 % error.

    Neighbouring pixels are not independent, so the error is Bartlett's, from the two maps' own correlations.
    """
    both = np.isfinite(first) & np.isfinite(second)
    one, other = _standardised(first, both), _standardised(second, both)
    count = max(int(both.sum()), 1)
    value = float(np.sum(one * other, dtype=float) / count)
    powers = [
        scipy.ndimage.uniform_filter(np.abs(scipy.fft.fft2(z)) ** 2 / count, 3, mode="wrap") for z in (one, other)
    ]
    return value, float((1 - min(value**2, 1)) * np.sqrt(np.mean(powers[0] * powers[1], dtype=float) / count))


def radial_mean(image: np.ndarray, x: np.ndarray, y: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Distances from x = y = 0, out to the nearest edge, and the image's mean at each."""
    rings = np.rint(np.hypot(x, y[:, None]) / step).astype(int)
    wanted = np.arange(int(min(x[-1], y[-1]) / step) + 1)
    return step * wanted, scipy.ndimage.mean(image, rings, wanted)
