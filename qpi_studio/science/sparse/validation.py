"""Cross-validation, and the test of whether a reconstruction predicts better than the all-zero answer."""

import numpy as np
import scipy

SIGNIFICANCE = 0.01
SMALLEST_GAIN = 0.01  # of the variance; less than this is no reconstruction, however many points confirm it


def split_folds(count: int, *, folds: int, seed: int) -> list[np.ndarray]:
    """Masks that split `count` points at random into groups of equal size."""
    labels = np.random.default_rng([seed, count]).permutation(count) % folds
    return [labels == fold for fold in range(min(folds, count))]


def held_out_error(values: np.ndarray, predicted: np.ndarray) -> float:
    """The cross-validation error as a share of the all-zero answer's. NaN marks points that were not predicted."""
    scored = np.isfinite(predicted + values)
    naive = np.sum(values[scored] ** 2, dtype=float)
    return float(np.sum((values - predicted)[scored] ** 2, dtype=float) / naive) if naive else 1.0


def p_value(values: np.ndarray, predicted: np.ndarray) -> float:
    """Two-sided paired t-test of the squared held-out errors against those of the all-zero answer; 1 if no better.

    Two points in different folds each help to predict the other, so a chance agreement counts twice. The variance
    is raised by the share of the points that were held out, which doubles it for a full k-fold cross-validation.
    """
    scored = np.isfinite(predicted + values)
    gain = (values**2 - (values - predicted) ** 2)[scored].astype(float)
    if gain.size < 3 or gain.mean() <= 0:
        return 1.0
    variance = gain.var(ddof=1) / gain.size * (1 + gain.size / np.isfinite(values).sum())
    return float(2 * scipy.special.stdtr(gain.size - 1, -gain.mean() / np.sqrt(variance))) if variance else 0.0


def is_enough(error: np.ndarray, p: np.ndarray) -> np.ndarray:
    """The verdict, from `held_out_error` and `p_value`."""
    return (p < SIGNIFICANCE) & (error < 1 - SMALLEST_GAIN)


def trust(values: np.ndarray, predicted: np.ndarray) -> float:
    """A factor from 0 to 1 that fades a prediction which the held-out points do not bear out.

    Without it, whatever was learned from noise would show as faint features in q space.
    """
    scored = np.isfinite(predicted + values)
    values, predicted = values[scored].astype(float), predicted[scored].astype(float)
    if not predicted.any():
        return 0.0
    slope = values @ predicted / (predicted @ predicted)
    doubt = np.sqrt(np.mean((values - slope * predicted) ** 2) / (predicted @ predicted))
    return float(np.clip(slope / (doubt + 1e-12) / 2 - 0.75, 0, 1))  # none at 1.5 standard errors, all at 3.5
