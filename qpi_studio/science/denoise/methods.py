"""Each method as a function of the same form, and the routine that applies one to a whole cube."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from qpi_studio.data.progress import Progress, part, silent
from qpi_studio.science.denoise.faint_peaks import set_aside_faint
from qpi_studio.science.denoise.features import REACH
from qpi_studio.science.denoise.peaks import SURE, set_aside
from qpi_studio.science.denoise.spectra import Symmetry, blur
from qpi_studio.science.denoise.weights import Weights
from qpi_studio.science.denoise.whiteness import is_white

# Given complex layers that it may overwrite, a method yields the magnitudes of the wanted ones.
Method = Callable[[np.ndarray, Symmetry, Sequence[int], Progress], Iterator[np.ndarray]]

CHUNK_PIXELS = 2**25  # layers that are worked on together, which bounds the memory


def speckle(values: np.ndarray, symmetry: Symmetry, wanted: Sequence[int], progress: Progress) -> Iterator[np.ndarray]:
    """The default method."""
    from qpi_studio.science.denoise.pretrained import patterns  # torch takes a second to import

    if is_white(values, part(progress, 0.0, 0.02)):
        # A featureless signal cannot be told from noise, and a colour scale would blow up the network's faint guesses.
        return (np.full(values.shape[1:], np.abs(values[index]).mean()) for index in wanted)
    return patterns(values, symmetry, wanted, part(progress, 0.02, 1.0))


def gaussian(width_px: float) -> Method:
    """Smoothing of the magnitudes. A width of 0 leaves them raw."""
    return _layer_by_layer(lambda layer, tick: blur(np.abs(layer), width_px))


def network(weights: Weights) -> Method:
    """A network trained by Noise2Self or Noise2Noise."""
    from qpi_studio.science.denoise.dncnn import DnCNN

    trained = DnCNN.from_weights(weights)

    def denoise_layer(layer: np.ndarray, tick: Callable[[], None]) -> np.ndarray:
        trained.tick = tick
        return trained.denoise(layer)

    return _layer_by_layer(denoise_layer)


def _layer_by_layer(denoise_layer: Callable[[np.ndarray, Callable[[], None]], np.ndarray]) -> Method:
    def method(values: np.ndarray, _: Symmetry, wanted: Sequence[int], progress: Progress) -> Iterator[np.ndarray]:
        for done, index in enumerate(wanted):
            tick = partial(progress, done / len(wanted))
            tick()
            yield denoise_layer(values[index], tick)

    return method


@dataclass(frozen=True)
class Denoised:
    magnitudes: np.ndarray
    peak_pixels: np.ndarray  # (y, x), true where some layer has a sharp peak that was kept as measured

    @property
    def is_flat(self) -> bool:
        """Whether every layer is constant, apart from its peaks."""
        rest = (layer[np.isfinite(layer) & ~self.peak_pixels] for layer in self.magnitudes)
        return all(np.allclose(values, values[:1], rtol=1e-4, atol=0) for values in rest)


def live_layers(values: np.ndarray) -> np.ndarray:
    """The indices of the layers that hold anything but NaN and zeros."""
    return np.flatnonzero([any((np.isfinite(row) & (row != 0)).any() for row in layer) for layer in values])


def working_copy(values: np.ndarray, layers: np.ndarray, progress: Progress = silent) -> np.ndarray:
    """Some layers, with zero in place of any pixel that is not finite."""
    copy = np.empty((len(layers), *values.shape[1:]), values.dtype)
    for target, index in zip(copy, layers.tolist(), strict=True):
        progress(0.0)
        target[...] = np.where(np.isfinite(values[index]), values[index], 0)
    return copy


def denoise(
    values: np.ndarray,
    method: Method = speckle,
    symmetry: Symmetry | None = None,
    *,
    keep_peaks: bool = True,
    wanted: Sequence[int] | None = None,
    progress: Progress = silent,
) -> Denoised:
    """Denoise a transform.

    Parameters
    ----------
    values : complex array (layers, y, x)
        Layers in order of energy, with q = 0 at n // 2. What is NaN stays NaN.
    symmetry
        The result is averaged over it. None assumes nothing.
    keep_peaks
        Whether sharp peaks bypass the method and the symmetry, and come out as measured.
    wanted
        The ascending indices of the layers to return, if not all. The method still sees the others.
    """
    symmetry = symmetry or Symmetry(values.shape[1:])
    asked = np.arange(len(values)) if wanted is None else np.asarray(wanted)
    result = Denoised(np.zeros((len(asked), *values.shape[1:]), np.float32), np.zeros(values.shape[1:], bool))
    live = live_layers(values)
    size = max(1, CHUNK_PIXELS // values[0].size)
    chunks = np.array_split(np.arange(live.size), -(-live.size // size)) if live.size else []
    for number, chunk in enumerate(chunks):
        share = part(progress, number / len(chunks), (number + 1) / len(chunks))
        overlap = min(REACH, size // 4)
        layers = live[max(chunk[0] - overlap, 0) : chunk[-1] + 1 + overlap]
        own = np.flatnonzero(np.isin(layers, np.intersect1d(live[chunk], asked))).tolist()
        work = working_copy(values, layers, share)
        peaks = set_aside(work, part(share, 0.0, 0.1), contrast=SURE) if keep_peaks else None
        if peaks:
            set_aside_faint(work, peaks, symmetry, pixel_count=values.size, progress=part(share, 0.1, 0.25))
        for index, image in zip(own, method(work, symmetry, own, part(share, 0.25, 1.0)), strict=True):
            target = result.magnitudes[np.searchsorted(asked, layers[index])]
            target[...] = symmetry.average(image[None])[0]
            if peaks:
                peaks.restore(index, target)
                np.put(result.peak_pixels, peaks.pixels[index], True)
    for index, target in zip(asked.tolist(), result.magnitudes, strict=True):
        progress(1.0)
        target[~np.isfinite(values[index])] = np.nan
    return result
