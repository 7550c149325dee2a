"""Gaussian smoothing whose width is chosen without ground truth."""

import numpy as np
import scipy

from qpi_studio.data.progress import Progress, silent

PAPER_WIDTHS_PX = np.arange(2, 16) / 10
WIDTHS_PX = np.concatenate([PAPER_WIDTHS_PX, [1.7, 1.9, 2.2, 2.5, 2.8, 3.2, 3.6, 4.0, 5.0]])
SAMPLED_PIXELS = 2**21


def blind_losses(
    images: np.ndarray, widths_px: np.ndarray, *, blind_px: int = 0, progress: Progress = silent
) -> np.ndarray:
    """The mean squared error (layer, width) of predicting every pixel from its surroundings alone.

    The Gaussian's centre is cut out to `blind_px` on each side, so that a pixel's own noise cannot predict it.
    """
    ny, nx = images.shape[1:]
    dy, dx = (np.abs(scipy.fft.fftfreq(size, 1 / size)).astype(np.float32) for size in (ny, nx))
    squared = np.where(np.maximum(dy[:, None], dx) <= blind_px, np.inf, dy[:, None] ** 2 + dx**2)
    # By Parseval's theorem the error is a sum over the transform, in which most columns stand for two.
    copies = np.where(2 * np.arange(nx // 2 + 1) % nx == 0, 1.0, 2.0)
    powers = (np.abs(scipy.fft.rfft2(images, norm="forward")) ** 2 * copies).reshape(len(images), -1)
    losses = np.empty((len(images), len(widths_px)))
    for index, width in enumerate(widths_px.tolist()):
        progress(index / len(widths_px), "Choosing the width")
        kernel = np.exp(-np.minimum((squared - squared.min()) / (2 * width**2), 50))
        losses[:, index] = powers @ np.square(1 - scipy.fft.rfft2(kernel / kernel.sum()).real).ravel()
    return losses


def choose_width(
    images: np.ndarray, widths_px: np.ndarray = WIDTHS_PX, *, blind_px: int = 0, progress: Progress = silent
) -> tuple[float, np.ndarray]:
    """The median of the layers' best widths in pixels, and the mean loss at each width relative to the least."""
    sampled = images[:: max(1, images.size // SAMPLED_PIXELS)]
    losses = blind_losses(sampled, widths_px, blind_px=blind_px, progress=progress) + 1e-20
    best = np.quantile(widths_px[losses.argmin(axis=1)], 0.5, method="lower")
    return float(best), (losses / losses.min(axis=1, keepdims=True)).mean(axis=0)
