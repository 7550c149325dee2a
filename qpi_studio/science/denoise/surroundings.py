"""The pixels round a possible peak, against which it is judged."""

from functools import cache

import numpy as np

SECTORS, LINES = 8, 16


def is_summit(strength: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Whether each pixel is at least as strong as its eight neighbours."""
    return strength[y, x] >= in_ring(strength, y, x, 0, 1.5).max(axis=1)


def in_ring(image: np.ndarray, y: np.ndarray, x: np.ndarray, inner: float, outer: float) -> np.ndarray:
    """For each pixel, the values between two distances from it, as (pixel, offset)."""
    return image[around(image.shape, y, x, ring(inner, outer))]


def by_direction(image: np.ndarray, y: np.ndarray, x: np.ndarray, inner: float, outer: float) -> np.ndarray:
    """The means of `in_ring` over sectors, and along lines for thin ridges, as (pixel, direction)."""
    return in_ring(image, y, x, inner, outer) @ _directions(inner, outer)


def around(shape: tuple[int, ...], y: np.ndarray, x: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns (pixel, offset), which wrap round the edges."""
    return (y[:, None] + offsets[0]) % shape[0], (x[:, None] + offsets[1]) % shape[1]


@cache
def ring(inner: float, outer: float) -> np.ndarray:
    """The offsets (dy, dx) between two distances, as two rows."""
    grid = np.mgrid[-int(outer) : int(outer) + 1, -int(outer) : int(outer) + 1].reshape(2, -1)
    return grid[:, (np.hypot(*grid) >= inner) & (np.hypot(*grid) <= outer)]


@cache
def _directions(inner: float, outer: float) -> np.ndarray:
    dy, dx = ring(inner, outer)[..., None]
    sectors = np.rint(np.arctan2(dy, dx) * SECTORS / (2 * np.pi)) % SECTORS == np.arange(SECTORS)
    angles = np.pi * np.arange(LINES) / LINES
    members = np.hstack([sectors, np.abs(dy * np.cos(angles) - dx * np.sin(angles)) < 0.55])
    return members / members.sum(axis=0)
