"""Ridding a defect's pattern of noise. Far ripples are faint in real space, but they are sharp in q."""

import numpy as np
import scipy

from qpi_studio.science.defects.plane import Plane

OCTAVES = 4  # of the distance from the defect; the last begins at a quarter of the frame
ABOVE_NOISE = 2.0  # in power


class Fading:
    """Keeps, at each distance from the centre, only those q that stand above the noise."""

    def __init__(self, plane: Plane) -> None:
        (ny, nx), self._rings = plane.frame, []
        for octave in range(OCTAVES):
            middle = max(ny, nx) * 2.0 ** (octave - OCTAVES)
            side = scipy.fft.next_fast_len(int(np.ceil(4 * middle)), real=True)  # inner rings need less room
            canvas = Plane(tuple(min(size, side) for size in plane.shape), (0, 0))
            radius = canvas.radius[: min(canvas.shape[0], ny) // 2 + 1]
            place = np.clip(np.log2(np.maximum(radius, 1) / max(ny, nx)) + OCTAVES, 0, OCTAVES - 1)
            ring = np.cos(np.pi / 2 * np.minimum(np.abs(place - octave), 1)) * (np.abs(canvas.dx) <= nx / 2)
            self._rings.append((canvas, ring, 0.3 * middle))

    def __call__(self, even: np.ndarray, odd: np.ndarray) -> np.ndarray:
        """The faded patterns. `odd` is a sample of the noise in `even`; both are the rows at dy ≥ 0."""
        faded = np.zeros_like(even)
        for canvas, ring, width_px in self._rings:
            rows, columns = len(ring), canvas.dx
            spectra = canvas.even_to_q(even[:, :rows].take(columns, axis=2) * ring)
            chance = canvas.odd_to_q(odd[:, :rows].take(columns, axis=2) * ring)
            power, noise = canvas.smooth(spectra**2, width_px), canvas.smooth(chance**2, width_px / 2)
            gain = np.clip(1 - ABOVE_NOISE * noise / np.maximum(power, 1e-30), 0, 1)
            faded[:, :rows, columns] += ring * canvas.even_to_r(gain * spectra, rows)
        return faded
