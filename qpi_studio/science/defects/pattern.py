"""The signed pattern of one defect, from a map of many.

The map's transform is P(q) L(q), where P = Σ exp(−i q · r) over the defects and L is the pattern. The multi-atom sum,
Re(map × conj P), is |P|² L: it has the sign of L but keeps the speckle |P|². Dividing that out fails where P is
small and where the frame cuts ripples off. So L is fitted to the map by least squares, which is that division
wherever it is sound. The fit learns how far the ripples stand above the noise, and fades them beyond.
"""

from collections.abc import Callable

import numpy as np
import scipy

from qpi_studio.science.defects.background import Background, main_components
from qpi_studio.science.defects.plane import Plane
from qpi_studio.science.defects.search import Defects

ROUNDS, STEPS, POLISHES = 2, 10, 2


def multi_atom_sum(spectra: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Re(spectra Σ exp(i q · r)) for each defect, for `fourier.transform`'s spectra and rows of (x, y) in pixels."""
    along_y, along_x = (
        np.exp(2j * np.pi * np.outer(places, np.arange(size) - size // 2) / size)
        for places, size in zip(positions.T[::-1], spectra.shape[1:], strict=True)
    )
    return (spectra * (along_y.T @ along_x / len(positions)).astype(np.complex64)).real


def prepare_fit(values: np.ndarray, defects: Defects, tick: Callable[[], None]) -> "PatternFit":
    """The fit for a stack of maps. Ripples wrap round the frame only if that fits clearly better, as in a supercell."""
    components = main_components(values)
    background = Background(components)
    cut_off, wrapped = (PatternFit(values.shape[1:], defects, background, periodic=way) for way in (False, True))
    if not len(components):
        return cut_off
    left = [1 - fit(components[0], tick)[1] for fit in (cut_off, wrapped)]
    return wrapped if left[1] < 0.9 * left[0] else cut_off


class PatternFit:
    """Fits the patterns of all kinds of defect together, to one layer at a time."""

    def __init__(self, frame: tuple[int, ...], defects: Defects, background: Background, *, periodic: bool) -> None:
        self.background, self.periodic = background, periodic
        self.plane = plane = Plane(frame, (0, 0) if self.periodic else (frame[0] // 2 + 2, frame[1] // 2 + 2))
        self.kinds = np.unique(defects.kinds)
        members = [defects.kinds == kind for kind in self.kinds]
        self.factors = np.array([plane.structure_factor(defects.positions[m], defects.strengths[m]) for m in members])
        speckle = sum(np.abs(factor) ** 2 / plane.total(np.abs(factor) ** 2) for factor in self.factors)
        self.damping = 1 / np.maximum(speckle / 2.5, 1)  # a bright grain of speckle would overshoot
        self.within = (np.abs(plane.dy) <= frame[0] / 2) & (np.abs(plane.dx) <= frame[1] / 2)
        # Rings widen outwards, since the ripples' height changes ever more slowly.
        self.rings = np.rint(6 * np.log1p(plane.radius / 4)).astype(int) * self.within
        self.ring_sizes = np.maximum(np.bincount(self.rings[self.within]), 1)
        octaves = np.clip(np.log2(np.maximum(plane.radius, 1) / max(frame)) + 4, 0, 3)  # up to half the frame
        self.bands = [
            (max(frame) * 2.0**k / 45, np.cos(np.pi / 2 * np.minimum(np.abs(octaves - k), 1)) * self.within)
            for k in range(4)
        ]
        whole = plane.to_q(np.ones(frame, np.float32))
        squares = [plane.structure_factor(defects.positions[m], defects.strengths[m] ** 2) for m in members]
        seen = plane.to_r((whole * np.conj(squares)).real)  # how many defects show the pattern at each offset
        self.seen = np.maximum(seen, 1e-3)

    def __call__(self, layer: np.ndarray, tick: Callable[[], None]) -> tuple[np.ndarray, float]:
        """Each kind's pattern in real space, centred on pixel n // 2, and the share of the contrast explained."""
        plane, measured = self.plane, np.isfinite(layer)
        shape = (len(self.kinds), *plane.frame)
        if not measured.any():
            return np.full(shape, np.nan, np.float32), np.nan
        data = self.background.remove(layer)
        if not (size := float(np.sqrt(np.mean(np.square(data, dtype=float))))):
            return np.zeros(shape, np.float32), np.nan
        data = data / size

        def predict(patterns: np.ndarray) -> np.ndarray:
            tick()
            image = plane.in_frame(plane.to_r((plane.to_q(patterns).real * self.factors).sum(axis=0)))
            return self.background.project(image * measured) * measured

        def gather(image: np.ndarray) -> np.ndarray:
            image = self.background.project(image * measured, transposed=True) * measured
            return plane.to_q(image) * self.factors.conj()

        def normal(patterns: np.ndarray) -> np.ndarray:
            return plane.to_r(gather(predict(patterns)).real)

        target, seen = plane.to_r(gather(data).real), self.seen * float(measured.mean())
        patterns, variances, noise = np.zeros_like(target), self._by_ring(np.square(target / seen)), 0.1
        for _ in range(ROUNDS):
            spread = np.sqrt(variances * self.within)
            patterns = _solve(normal, target, patterns, spread, seen, noise)
            # MacKay's update of the prior: the patterns' power over the share of it that the data determine.
            determined = variances * seen / (variances * seen + noise) * self.within
            misfit = float(np.square(data - predict(patterns)).sum())
            noise = max(misfit / max(measured.sum() - determined.sum() / 2, 0.3 * measured.sum()) / 2, 1e-3)
            variances = self._by_ring(np.square(patterns)) / np.maximum(self._by_ring(determined), 1e-6)
        for _ in range(POLISHES):
            patterns = self._polish(patterns, plane.to_r(gather(data - predict(patterns)) * self.damping), seen)
        misfit = float(np.square(data - predict(patterns)).sum())
        rows, columns = (np.arange(count) - count // 2 for count in plane.frame)
        return size * patterns[:, rows[:, None], columns], 1 - misfit / data.size

    def _polish(self, patterns: np.ndarray, misfit: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Add the averaged misfit, then keep at each distance only those q that stand above the noise.

        Far ripples are too faint for a prior that knows only their distance, but they are sharp in q.
        The odd part of the misfit holds no signal, so it is a sample of the noise.
        """
        plane = self.plane
        whole = patterns + misfit / np.maximum(seen, 0.15 * seen.max(axis=(1, 2), keepdims=True))
        polished = np.zeros_like(patterns)
        for width, band in self.bands:
            spectra = plane.to_q(whole * band)
            power, noise = plane.smooth(spectra.real**2, width), plane.smooth(spectra.imag**2, width / 2)
            gain = np.clip(1 - 1.5 * noise / np.maximum(power, 1e-30), 0, 1)
            polished += band * plane.to_r(gain * spectra.real)
        return polished

    def _by_ring(self, images: np.ndarray) -> np.ndarray:
        sums = [np.bincount(self.rings[self.within], image[self.within]) for image in images]
        return (np.array(sums) / self.ring_sizes).astype(np.float32)[:, self.rings]


def _solve(
    normal: Callable[[np.ndarray], np.ndarray],
    target: np.ndarray,
    start: np.ndarray,
    spread: np.ndarray,
    diagonal: np.ndarray,
    noise: float,
) -> np.ndarray:
    """Solves (normal + noise / spread²) x = target by conjugate gradients, in units that make the diagonal 1."""
    scale = spread / np.sqrt(spread**2 * diagonal + noise)
    ridge = noise / (spread**2 * diagonal + noise)

    def apply(vector: np.ndarray) -> np.ndarray:
        trial = vector.reshape(target.shape)
        return (scale * normal(scale * trial) + ridge * trial).ravel()

    operator = scipy.sparse.linalg.LinearOperator((target.size,) * 2, apply, dtype=np.float32)
    first = np.divide(start, scale, out=np.zeros_like(start), where=scale > 0).ravel()
    solution = scipy.sparse.linalg.cg(operator, (scale * target).ravel(), first, rtol=2e-3, maxiter=STEPS)[0]
    return scale * solution.reshape(target.shape)


def centred_spectra(patterns: np.ndarray) -> np.ndarray:
    """The real transforms of even patterns (..., y, x) about pixel n // 2, scaled as by `fourier.transform`."""
    axes = (-2, -1)
    return scipy.fft.fftshift(scipy.fft.fft2(scipy.fft.ifftshift(patterns, axes), norm="forward").real, axes)
