"""Sharp peaks, such as Bragg peaks and charge order, which are set aside and come back as measured."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy

from qpi_studio.data.progress import Progress, part, silent
from qpi_studio.science.denoise.spectra import TINY, box, power, typical_magnitudes

# A peak must outshine its surroundings in every direction, or it would be a speckle on a ridge. Each search gives the
# surroundings' inner and outer radius in pixels, how many bright directions are overlooked, and the contrast in power.
# Speckle passes the first at about one pixel in ten million. The others find pairs of peaks, and broad ones.
SEARCHES = ((2.5, 7, 0, 14.0), (2.5, 7, 5, 1000.0), (5, 10, 0, 100.0))
SECTORS, LINES = 8, 16
SKIRT = 4.0  # a pixel that touches a peak belongs to it while its power is this many times that of the surroundings
TOUCHING = np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))  # in a stack of squares, one for each peak


@dataclass(frozen=True)
class Peaks:
    """For each layer, the flat indices of its peaks' pixels and the magnitudes measured there."""

    pixels: list[np.ndarray]
    heights: list[np.ndarray]

    def take(self, index: int, layer: np.ndarray, strength: np.ndarray, ceiling: np.ndarray) -> None:
        """Note the pixels of a layer that have a finite ceiling, and cut their `strength` down to it."""
        where = np.nonzero(np.isfinite(ceiling))
        self.pixels[index] = np.append(self.pixels[index], np.ravel_multi_index(where, layer.shape))
        self.heights[index] = np.append(self.heights[index], np.abs(layer[where]))
        layer[where] *= np.sqrt(np.minimum((ceiling[where] + TINY) / (strength[where] + TINY), 1))

    def restore(self, layer: int, image: np.ndarray) -> np.ndarray:
        """Write one layer's peaks into `image`."""
        np.put(image, self.pixels[layer], self.heights[layer])
        return image


def set_aside(values: np.ndarray, progress: Progress = silent) -> Peaks:
    """Cut the sharp peaks in `values` down to their surroundings, in place, and return them.

    A peak counts if it stands out in its own layer, or in the sum over layers, where noise averages away.
    """
    peaks = Peaks([np.empty(0, int)] * len(values), [np.empty(0, np.float32)] * len(values))
    pooled = np.zeros(values.shape[1:], np.float32)
    for index, (layer, strength) in enumerate(_strengths(values, part(progress, 0.0, 0.7))):
        ceiling = _ceilings(strength)
        peaks.take(index, layer, strength, ceiling)
        pooled += np.minimum(strength, ceiling) / len(values)
    # A low quantile takes off most of the pooled noise, but little of the shared speckle, which has zeros.
    floor = scipy.ndimage.percentile_filter(pooled[::4, ::4], 15, size=7, mode="wrap")
    floor = floor.repeat(4, axis=0).repeat(4, axis=1)[: values.shape[1], : values.shape[2]]
    if len(values) > 1 and (lasting := np.isfinite(_ceilings(np.maximum(pooled - floor, 0) + 0.02 * floor))).any():
        outside = 1.001 - box(lasting.astype(np.float32), 9)
        for index, (layer, strength) in enumerate(_strengths(values, part(progress, 0.7, 1.0))):
            ceiling = np.where(lasting, box(np.where(lasting, 0, strength), 9) / outside, np.inf)
            np.put(ceiling, peaks.pixels[index], np.inf)
            peaks.take(index, layer, strength, ceiling)
    return peaks


def _strengths(values: np.ndarray, progress: Progress) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each layer, with its power on a scale of about 1."""
    for index, layer in enumerate(values):
        progress(index / len(values))
        yield layer, power(layer / max(typical_magnitudes(layer[None])[0], np.finfo(np.float32).tiny))


def _ceilings(strength: np.ndarray) -> np.ndarray:
    """The power of the surroundings at each pixel of a peak, and infinity elsewhere."""
    ceiling = np.full(strength.shape, np.inf, np.float32)
    if min(strength.shape) < 8:
        return ceiling
    # A peak cannot raise the geometric mean much, so this cheaply rules out nearly all pixels.
    typical = np.exp(scipy.ndimage.uniform_filter(np.log(strength + TINY), 21, mode="wrap"))
    y, x = np.nonzero(strength > SEARCHES[0][3] * typical)
    is_summit = strength[y, x] >= _gather(strength, y, x, _offsets(0, 1.5)).max(axis=1)
    y, x = y[is_summit], x[is_summit]
    for inner, outer, overlooked, contrast in SEARCHES:
        offsets = _offsets(inner, outer)
        means = _gather(strength, y, x, offsets) @ _directions(inner, outer)
        found = strength[y, x] > contrast * np.sort(means, axis=1)[:, -1 - overlooked] + TINY
        reach = int(inner) + 2
        square = np.mgrid[-reach : reach + 1, -reach : reach + 1]
        rows, columns = _around(strength.shape, y[found], x[found], square.reshape(2, -1))
        levels = np.broadcast_to(np.median(means[found], axis=1, keepdims=True), rows.shape)
        bright = (strength[rows, columns] > SKIRT * levels + TINY).reshape(-1, *square.shape[1:])
        labels = scipy.ndimage.label(bright, TOUCHING)[0]
        inside = (labels == labels[:, [reach]][:, :, [reach]]).reshape(rows.shape)
        np.minimum.at(ceiling, (rows[inside], columns[inside]), levels[inside])
    return ceiling


@cache
def _offsets(inner: float, outer: float) -> np.ndarray:
    grid = np.mgrid[-int(outer) : int(outer) + 1, -int(outer) : int(outer) + 1].reshape(2, -1)
    return grid[:, (np.hypot(*grid) >= inner) & (np.hypot(*grid) <= outer)]


@cache
def _directions(inner: float, outer: float) -> np.ndarray:
    """Weights (offset, direction) that average the surroundings over sectors, and along lines for thin ridges."""
    dy, dx = _offsets(inner, outer)[..., None]
    sectors = np.rint(np.arctan2(dy, dx) * SECTORS / (2 * np.pi)) % SECTORS == np.arange(SECTORS)
    angles = np.pi * np.arange(LINES) / LINES
    members = np.hstack([sectors, np.abs(dy * np.cos(angles) - dx * np.sin(angles)) < 0.55])
    return members / members.sum(axis=0)


def _around(shape: tuple[int, ...], y: np.ndarray, x: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (y[:, None] + offsets[0]) % shape[0], (x[:, None] + offsets[1]) % shape[1]


def _gather(image: np.ndarray, y: np.ndarray, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return image[_around(image.shape, y, x, offsets)]
