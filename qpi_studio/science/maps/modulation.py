"""One modulation's local amplitude and phase, and filters in q that lead back to real space."""

import numpy as np
import scipy

from qpi_studio.data.errors import QpiStudioError
from qpi_studio.data.lattice import Pair
from qpi_studio.science.fourier import q_axis, transform

CORE_PX = 5


def local_mean(image: np.ndarray, width_px: Pair | float) -> np.ndarray:
    """The mean of the measured pixels under a Gaussian of these widths along (x, y). Nothing wraps round the frame."""
    measured = np.isfinite(image)
    along_x, along_y = (
        np.exp(-0.5 * np.minimum(scipy.linalg.toeplitz(np.arange(size)) / width, 8) ** 2).astype(np.float32)
        for size, width in zip(image.shape[::-1], np.broadcast_to(width_px, 2), strict=True)
    )
    weight = along_y @ measured.astype(np.float32) @ along_x
    return np.where(measured, along_y @ np.where(measured, image, 0) @ along_x / np.maximum(weight, 1e-9), np.nan)


def lock_in(image: np.ndarray, x: np.ndarray, y: np.ndarray, q: Pair, width_px: Pair) -> np.ndarray:
    """A exp(iφ) at each pixel, where the image goes as A cos(q · r + φ) nearby."""
    carrier = np.outer(np.exp(-1j * q[1] * y), np.exp(-1j * q[0] * x)).astype(np.complex64)
    return 2 * local_mean((image - local_mean(image, width_px)) * carrier, width_px)


def strongest_wave(values: np.ndarray, pixel: Pair, near: Pair | None = None) -> Pair:
    """The sub-pixel q of the highest peak of layers (energy, y, x): away from q = 0, or within two pixels of `near`."""
    spectra = np.nan_to_num(np.abs(transform(values, window="hann"))).astype(float)
    power = np.square(spectra).sum(axis=0)
    qy, qx = q_axis(power.shape[0], pixel[1]), q_axis(power.shape[1], pixel[0])
    step = 2 * np.pi / np.multiply(power.shape[::-1], pixel)
    distance = np.hypot((qx - (near or (0, 0))[0]) / step[0], (qy[:, None] - (near or (0, 0))[1]) / step[1])
    is_top = power == scipy.ndimage.maximum_filter(power, 3, mode="wrap")
    allowed = distance <= 2.5 if near else is_top & (distance >= CORE_PX) & (qy[:, None] >= 0)
    if not (power * allowed).any():
        raise QpiStudioError("The map shows no modulation there." if near else "The map shows no modulation.")
    row, column = np.unravel_index((power * allowed).argmax(), power.shape)
    around = np.arange(-2, 3)
    patch = power.take(row + around, 0, mode="wrap").take(column + around, 1, mode="wrap")
    dx, dy = step * [patch.sum(axis=0) @ around, patch.sum(axis=1) @ around] / patch.sum()
    return float(qx[column] + dx), float(qy[row] + dy)


def padded_axes(shape: tuple[int, ...], pixel: Pair) -> tuple[np.ndarray, np.ndarray]:
    """The qx and qy on which `filtered` takes its mask. They are odd in number, and so symmetric about q = 0."""
    nx, ny = (
        next(m for m in range(3 * n // 2 | 1, 4 * n + 4, 2) if scipy.fft.next_fast_len(m) == m) for n in shape[::-1]
    )
    return q_axis(nx, pixel[0]), q_axis(ny, pixel[1])


def soft_mask(inside: np.ndarray) -> np.ndarray:
    """A region of q space with its partner at −q, and an edge soft enough not to ring."""
    return scipy.ndimage.gaussian_filter((inside | inside[::-1, ::-1]).astype(np.float32), 1.0, mode="wrap")


def filtered(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The part of the image, less its mean, that a mask on `padded_axes` lets through. Unmeasured pixels stay so."""
    measured = np.isfinite(image)
    if not measured.any():
        return image
    rest = np.where(measured, image - image[measured].mean(dtype=float), 0).astype(np.float32)
    spectrum = scipy.fft.rfft2(rest, mask.shape)
    passed = scipy.fft.irfft2(spectrum * scipy.fft.ifftshift(mask)[:, : spectrum.shape[1]], mask.shape)
    return np.where(measured, passed[: image.shape[0], : image.shape[1]], np.nan)
