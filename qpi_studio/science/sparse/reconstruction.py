"""What every reconstructor shares: the background that it takes off first, and the result that it fills in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qpi_studio.data.progress import Progress, silent
from qpi_studio.science.sparse.lasso import cross_validate_lasso, solve_lasso
from qpi_studio.science.sparse.sampling import Sampling, Shape, to_maps
from qpi_studio.science.sparse.validation import held_out_error, p_value, split_folds

FEWEST_POINTS = 30


@dataclass(frozen=True)
class Layers:
    """Measurements made ready for a solver: less their mean and tilt, of unit variance, NaN where missing."""

    values: np.ndarray  # (energy, point)
    sampling: Sampling
    plane: np.ndarray  # (energy, 3): the background at pixel (0, 0), and its slopes per row and per column
    scale: np.ndarray  # (energy,)

    @classmethod
    def of(cls, values: np.ndarray, sampling: Sampling) -> "Layers":
        design = np.c_[np.ones(sampling.count), sampling.rows, sampling.columns]
        ready = np.full(values.shape, np.nan, np.float32)
        plane, scale = np.full((len(values), 3), np.nan), np.zeros(len(values))
        for index, layer in enumerate(values):
            if (known := np.isfinite(layer)).sum() >= FEWEST_POINTS:
                plane[index] = _background(layer[known].astype(float), design[known])
                rest = layer[known] - design[known] @ plane[index]
                scale[index] = rest.std() if np.ptp(layer[known]) else 0.0
                ready[index, known] = rest / scale[index] if scale[index] else 0.0
        return cls(ready, sampling, plane, scale)

    def measured(self, index: int) -> tuple[np.ndarray, Sampling]:
        """One layer without its missing points."""
        known = np.isfinite(self.values[index])
        return self.values[index, known], self.sampling if known.all() else self.sampling.subset(known)

    def restored(self, index: int, image: np.ndarray | float) -> np.ndarray:
        """A solver's map, in the unit of the measurements and with their background."""
        level, per_row, per_column = self.plane[index]
        ny, nx = self.sampling.shape
        return image * self.scale[index] + (level + per_row * np.arange(ny)[:, None] + per_column * np.arange(nx))


def _background(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """A plane where the map is clearly tilted. Otherwise the mean, since a chance tilt is not sparse in q."""
    centre, mean = design.mean(axis=0), values.mean()
    slopes = np.linalg.lstsq(design[:, 1:] - centre[1:], values - mean)[0]
    if np.var(design[:, 1:] @ slopes) <= (0.02 + 14 / values.size) * values.var():
        return np.array([mean, 0, 0])
    return np.array([mean - centre[1:] @ slopes, *slopes])


@dataclass(frozen=True)
class Reconstruction:
    """Filled in layer by layer. A layer is NaN until it is done, and for good if it has too few points."""

    maps: np.ndarray  # (energy, y, x)
    error: np.ndarray  # held out, as a share of the all-zero answer's
    p_value: np.ndarray
    penalty: np.ndarray  # LASSO's λ, in standard deviations of the layer
    lasso_error: np.ndarray  # on the same held-out points as `error`

    @classmethod
    def blank(cls, count: int, shape: Shape) -> "Reconstruction":
        return cls(np.full((count, *shape), np.nan, np.float32), *np.full((4, count), np.nan))

    @classmethod
    def begun(cls, layers: Layers) -> "Reconstruction":
        """Complete only for the layers that are flat."""
        result = cls.blank(len(layers.values), layers.sampling.shape)
        for index in np.flatnonzero((layers.scale == 0) & np.isfinite(layers.plane[:, 0])).tolist():
            result.maps[index] = layers.restored(index, 0.0)
        return result

    def score(self, index: int, values: np.ndarray, predicted: np.ndarray) -> None:
        self.error[index], self.p_value[index] = held_out_error(values, predicted), p_value(values, predicted)


def reconstruct_lasso(
    values: np.ndarray,
    sampling: Sampling,
    *,
    folds: int = 10,
    seed: int = 0,
    penalties: Sequence[float] | None = None,
    progress: Progress = silent,
) -> Reconstruction:
    """Solve the LASSO for each layer, with its own λ from k-fold cross-validation.

    Parameters
    ----------
    values : (energy, point) array
        In any unit, and NaN where missing.
    penalties : sequence of float, optional
        λ for each layer, in standard deviations of that layer.
    progress : Progress
        Its previews are the `Reconstruction` so far.
    """
    layers = Layers.of(values, sampling)
    result = Reconstruction.begun(layers)
    for index in np.flatnonzero(layers.scale).tolist():
        share, message = index / len(values), f"LASSO, layer {index + 1} of {len(values)}"

        def tick(share: float = share, message: str = message) -> None:
            progress(share, message)

        known, at = layers.measured(index)
        given = None if penalties is None else penalties[index]
        groups = split_folds(known.size, folds=folds, seed=seed)
        penalty, predicted = cross_validate_lasso(known, at, groups, penalty=given, tick=tick)
        spectrum = solve_lasso(known, at, penalty, tick=tick).spectrum
        result.maps[index] = layers.restored(index, to_maps(spectrum, at.shape))
        result.score(index, known, predicted)
        result.penalty[index], result.lasso_error[index] = penalty, result.error[index]
        progress((index + 1) / len(values), message, result)
    return result
