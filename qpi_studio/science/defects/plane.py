"""A periodic canvas round the frame, on which defects lie at fractional pixels."""

import numpy as np
import scipy


class Plane:
    """The frame fills the canvas's first rows and columns. Spectra are those of `rfft2`, and q is in rad/pixel."""

    def __init__(self, frame: tuple[int, ...], margin: tuple[int, ...]) -> None:
        self.frame = frame
        self.shape = tuple(
            scipy.fft.next_fast_len(size + extra, real=True) if extra else size
            for size, extra in zip(frame, margin, strict=True)
        )
        ny, nx = self.shape
        self.qy, self.qx = 2 * np.pi * np.fft.fftfreq(ny), 2 * np.pi * np.fft.rfftfreq(nx)
        self.dy, self.dx = np.fft.fftfreq(ny, 1 / ny)[:, None], np.fft.fftfreq(nx, 1 / nx)
        self.radius = np.hypot(self.dy, self.dx).astype(np.float32)  # from the origin
        # Every column but those at q = 0 and q = π stands for its mirror image too.
        self._share = (np.where(2 * np.arange(self.qx.size) % nx, 2, 1) / (ny * nx)).astype(np.float32)

    def to_q(self, images: np.ndarray) -> np.ndarray:
        return scipy.fft.rfft2(images, self.shape)

    def to_r(self, spectra: np.ndarray) -> np.ndarray:
        return scipy.fft.irfft2(spectra, self.shape)

    def to_half_pixels(self, spectra: np.ndarray) -> np.ndarray:
        """The images at twice as many rows and columns."""
        ny, nx = self.shape
        finer = np.zeros((*spectra.shape[:-2], 2 * ny, nx + 1), np.complex64)
        finer[..., self.dy.ravel().round().astype(int), : self.qx.size] = 4 * spectra
        return scipy.fft.irfft2(finer, (2 * ny, 2 * nx))

    def in_frame(self, images: np.ndarray) -> np.ndarray:
        return images[..., : self.frame[0], : self.frame[1]]

    def total(self, spectrum: np.ndarray) -> float:
        """The mean over all q. Of a power spectrum, that is the image's sum of squares."""
        return float((spectrum * self._share).sum())

    def smooth(self, power: np.ndarray, width_px: float) -> np.ndarray:
        """A real spectrum averaged over neighbouring q, by a Gaussian window of this width in real space."""
        return self.to_q(self.to_r(power) * np.exp(-0.5 * np.minimum(self.radius / width_px, 9) ** 2)).real

    def structure_factor(self, positions: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        """Σ strength exp(−i q · r) over the positions, which are rows of (x, y)."""
        along_y, along_x = self._phases(positions)
        return (along_y.T * strengths.astype(np.float32)) @ along_x

    def read(self, spectrum: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The image at the positions."""
        along_y, along_x = self._phases(positions)
        return ((along_y.conj() @ (spectrum * self._share).astype(np.complex64)) * along_x.conj()).sum(axis=1).real

    def _phases(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = positions.T[..., None]
        return np.exp(-1j * y * self.qy).astype(np.complex64), np.exp(-1j * x * self.qx).astype(np.complex64)
