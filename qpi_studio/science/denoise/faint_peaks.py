"""Sharp peaks that are significant, but too weak to be told from a speckle on a faint ridge by their layer alone.

The power of speckle and noise is exponentially distributed about its expected value. A pixel whose power is too high
for the mean of its surroundings is a suspect. In a trial it is turned down to an ordinary bright speckle, and the
network, which also sees the other layers and the symmetry, shows whether a ridge lies under it. If not, it is a peak.
Sums of neighbouring layers are tested likewise, for a weaker peak that lasts.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qpi_studio.data.progress import Progress, part, silent
from qpi_studio.science.denoise.layerwise import each_layer
from qpi_studio.science.denoise.peaks import LIKELY, SKIRT, Peaks, strength_of
from qpi_studio.science.denoise.spectra import TINY, Symmetry, box, opposite, pixels_per_speckle
from qpi_studio.science.denoise.surroundings import around, by_direction, in_ring, is_summit, ring
from qpi_studio.science.denoise.tiles import is_centrosymmetric

FALSE_ALARMS = 0.01  # the chance that even speckle gives one suspect anywhere in the cube
RUNS = {1: (0.0, 0.6), 4: (0.6, 0.85), 16: (0.85, 1.0)}  # layers that are summed, and the share of the work
SURROUNDINGS_PX = 2.5, 8.0
WIDEST_SPECKLE = 6.0  # pixels, as after a Blackman window; among wider ones, a sharp peak stands out all the more
# Times the power in the brightest direction: the least for a suspect, and what it is turned down to.
LEAST_OVER_RIDGE, BRIGHT_SPECKLE = 5.5, 2.5
OWN_TRACE = 0.4  # what a turned-down peak may itself add to the denoised power, relative to the surroundings


def significant_contrast(pixel_count: float, per_speckle: float = 1.0) -> float:
    """The power, over the mean of its surroundings, that chance gives any of these pixels once in 1 / FALSE_ALARMS.

    That mean comes from n independent values, so a pixel exceeds t times it with the chance (1 + t / n)⁻ⁿ.
    """
    n = ring(*SURROUNDINGS_PX).shape[1] / per_speckle
    return float(n * np.expm1(np.log(pixel_count / 2 / FALSE_ALARMS) / n))  # q and -q are one trial


def set_aside_faint(
    values: np.ndarray, peaks: Peaks, symmetry: Symmetry, *, pixel_count: int, progress: Progress = silent
) -> None:
    """Move the faint peaks from `values` to `peaks`, which holds the strong ones already.

    `pixel_count` is that of the whole cube, of which `values` may be some layers.
    """
    if min(values.shape[1:]) <= 2 * SURROUNDINGS_PX[1]:
        return
    per_speckle = min(pixels_per_speckle(values[len(values) // 2]), WIDEST_SPECKLE)
    contrast = significant_contrast(pixel_count * sum(1 / length for length in RUNS), per_speckle)
    for length, shares in RUNS.items():
        runs = np.array_split(np.arange(len(values)), max(1, round(len(values) / length)))
        if length > 1 and len(runs[0]) <= length // 4:
            break
        sums = values if length == 1 else np.array([values[run].sum(axis=0) for run in runs])
        for number, on_peak in _peaks_in(sums, symmetry, contrast, part(progress, *shares)):
            for index in runs[number].tolist():
                peaks.take_at(index, values[index], on_peak)


def _peaks_in(
    values: np.ndarray, symmetry: Symmetry, contrast: float, progress: Progress
) -> Iterator[tuple[int, np.ndarray]]:
    """Each layer that has a peak, with a mask of the peaks' pixels."""
    each = each_layer(
        lambda index, _: _Suspects.of(strength_of(values[index]), contrast), range(len(values)), part(progress, 0, 0.1)
    )
    found = {index: suspects for index, suspects in enumerate(each) if suspects.y.size}
    ridges = _ridges(values, symmetry, found, part(progress, 0.1, 1.0)) if found else []
    for (index, suspects), (here, nearby, beyond) in zip(found.items(), ridges, strict=True):
        background = np.abs(values[index, suspects.y, suspects.x]) / np.sqrt(suspects.contrast)
        here = np.where(suspects.is_likely, np.minimum(here, beyond), here)  # its own skirt is no ridge
        expected = 1 + (here / background) ** 2 - (nearby / background) ** 2 - OWN_TRACE
        if (taken := suspects.skirt & (suspects.contrast > contrast * expected)[:, None]).any():
            on_peak = np.zeros(values.shape[1:], bool)
            on_peak[suspects.pixels[0][taken], suspects.pixels[1][taken]] = True
            yield index, on_peak


@dataclass(frozen=True)
class _Suspects:
    """Those of one layer. Arrays are indexed by suspect, and then by its 3 × 3 pixels."""

    y: np.ndarray
    x: np.ndarray
    contrast: np.ndarray  # in power, over the mean of the surroundings
    is_likely: np.ndarray  # so strong that only a ridge that runs on can explain it, and no small spot
    pixels: tuple[np.ndarray, np.ndarray]
    skirt: np.ndarray  # which of the pixels belong to it
    damping: np.ndarray  # the factor that turns it down

    @classmethod
    def of(cls, strength: np.ndarray, contrast: float) -> "_Suspects":
        y, x = np.nonzero(strength > contrast / 2 * box(strength, 15) + TINY)  # cheaply rules out nearly all pixels
        level = in_ring(strength, y, x, *SURROUNDINGS_PX).mean(axis=1) + TINY
        ridge = by_direction(strength, y, x, *SURROUNDINGS_PX).max(axis=1)
        kept = is_summit(strength, y, x) & (strength[y, x] > np.maximum(contrast * level, LEAST_OVER_RIDGE * ridge))
        y, x, level, ridge = y[kept], x[kept], level[kept], ridge[kept]
        pixels = around(strength.shape, y, x, ring(0, 1.5))
        skirt = strength[pixels] > SKIRT * level[:, None]
        damping = np.where(skirt, np.sqrt(BRIGHT_SPECKLE * ridge / strength[y, x])[:, None], 1)
        return cls(y, x, strength[y, x] / level, strength[y, x] > LIKELY * ridge, pixels, skirt, damping)


def _ridges(
    values: np.ndarray, symmetry: Symmetry, found: dict[int, _Suspects], progress: Progress
) -> list[np.ndarray]:
    """For each layer in `found`, three rows: the trial's magnitude at each suspect, round it, and further on."""
    from qpi_studio.science.denoise.pretrained import PATCH_PX, patches  # torch takes a second to import

    trial, shape, places, copies = np.empty_like(values), values.shape[1:], {}, []
    is_paired = is_centrosymmetric(np.abs(values[0]))
    for index, layer in enumerate(values):
        progress(0.0)
        trial[index] = layer
    for index, suspects in found.items():
        trial[index][suspects.pixels] *= suspects.damping
        own = np.ravel_multi_index((suspects.y, suspects.x), shape)
        partner = np.ravel_multi_index((opposite(shape[0])[suspects.y], opposite(shape[1])[suspects.x]), shape)
        judged, copy = np.unique(np.minimum(own, partner) if is_paired else own, return_inverse=True)
        places[index] = np.transpose(np.unravel_index(judged, shape))
        copies.append(copy)
    denoised = patches(trial, symmetry, places, progress)
    return [
        _levels(squares.astype(float), PATCH_PX // 2)[:, copy] for squares, copy in zip(denoised, copies, strict=True)
    ]


def _levels(squares: np.ndarray, middle: int) -> np.ndarray:
    """Of each square: the middle, the rms of its surroundings, and the brightest of their outer half."""
    (y, x), (far_y, far_x) = middle + ring(*SURROUNDINGS_PX), middle + ring(SURROUNDINGS_PX[1] / 2, SURROUNDINGS_PX[1])
    nearby = np.sqrt(np.mean(squares[:, y, x] ** 2, axis=1))
    return np.array([squares[:, middle, middle], nearby, squares[:, far_y, far_x].max(axis=1)])
