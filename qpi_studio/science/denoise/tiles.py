"""Running a network over a layer of any size in bounded memory."""

import math
from collections.abc import Callable

import numpy as np

from qpi_studio.science.denoise.spectra import inverted

LARGEST_SIDE = 320


def is_centrosymmetric(magnitude: np.ndarray) -> bool:
    """Whether |F(q)| = |F(-q)|, as for any real map."""
    return bool(np.abs(magnitude - inverted(magnitude)).mean() <= 1e-3 * magnitude.mean())


def by_tiles(
    predict: Callable[[np.ndarray, np.ndarray], np.ndarray],
    shape: tuple[int, ...],
    *,
    margin: int,
    multiple: int = 1,
    half: bool = False,
) -> np.ndarray:
    """Assemble an image from `predict(rows, columns)`, called on overlapping tiles that wrap round the edges.

    The sides of a tile are multiples of `multiple`. With `half`, only qy <= 0 is computed, and the rest is its inverse.
    """
    image = np.zeros(shape, np.float32)
    needed = shape[0] // 2 + 1 if half else shape[0]

    def spans(count: int, size: int) -> list[tuple[np.ndarray, np.ndarray]]:
        step = multiple * math.ceil(count / math.ceil(count / LARGEST_SIDE) / multiple)
        parts = np.split(np.arange(count), range(step, count, step))
        sides = [multiple * math.ceil((len(part) + 2 * margin) / multiple) for part in parts]
        return [(part, (part[0] - margin + np.arange(side)) % size) for part, side in zip(parts, sides, strict=True)]

    for rows, padded_rows in spans(needed, shape[0]):
        for columns, padded_columns in spans(shape[1], shape[1]):
            tile = predict(padded_rows, padded_columns)
            image[np.ix_(rows, columns)] = tile[margin : margin + len(rows), margin : margin + len(columns)]
    if half:
        image[needed:] = inverted(image)[needed:]
        image = (image + inverted(image)) / 2  # the rows that are their own inverse were computed twice
    return image
