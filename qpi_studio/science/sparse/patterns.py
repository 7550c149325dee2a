"""Which pixels to measure, and in what order."""

import numpy as np

from qpi_studio.data.progress import Progress, part, silent
from qpi_studio.science.sparse.route import short_route
from qpi_studio.science.sparse.sampling import Shape


def random_pixels(shape: Shape, count: int, *, seed: int) -> np.ndarray:
    """Distinct indices into a flattened map. With one seed, a larger count continues a smaller one."""
    return np.random.default_rng(seed).permutation(shape[0] * shape[1])[:count]


def batched_pattern(
    shape: Shape, count: int, *, batches: int, seed: int, progress: Progress = silent
) -> tuple[np.ndarray, np.ndarray]:
    """Random pixels in batches that each cover the map, and that each are toured from where the last one ended.

    Returns
    -------
    pixels : (count, 2) array of (column, row), in the order in which to measure them
    batch : (count,) array that numbers the batches from 1
    """
    pixels = np.stack(np.divmod(random_pixels(shape, count, seed=seed), shape[1])[::-1], axis=1)
    groups, here = np.array_split(pixels, min(batches, count)), np.zeros(2)
    for index, group in enumerate(groups):
        share = part(progress, index / len(groups), (index + 1) / len(groups))
        group[:] = group[short_route(group, here, progress=share)]
        here = group[-1]
    return pixels, np.repeat(np.arange(len(groups)) + 1, [len(group) for group in groups])
