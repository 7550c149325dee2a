"""Cross-validation, and the test of whether a reconstruction predicts better than the all-zero answer."""

import numpy as np
import scipy

SIGNIFICANCE = 0.01
SMALLEST_GAIN = 0.01  # of the variance; less than this is no reconstruction, however many points confirm it
REAL_SLOPE_SPREAD = 0.25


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


def trust(values: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """For each row of (energy, point), a factor from 0 to 1 that fades what the held-out points do not bear out.

    Without it, whatever was learned from noise would show as faint features in q space. The held-out values rise
    with the prediction at a slope near 1 if it is real, and of 0 if not. The factor is the expected slope, where the
    odds of a real one come from all layers together.
    """
    scored = np.isfinite(predicted + values)
    values, predicted = np.where(scored, values, 0), np.where(scored, predicted, 0)
    size = np.sum(predicted**2, axis=1, dtype=float) + 1e-20
    slope = np.sum(values * predicted, axis=1) / size
    misses = np.sum((values - slope[:, None].astype(np.float32) * predicted) ** 2, axis=1)
    doubt = misses / np.maximum(scored.sum(axis=1), 1) / size + 1e-6  # the variance of the slope
    spread = doubt + REAL_SLOPE_SPREAD**2
    evidence = (slope**2 / doubt - (slope - 1) ** 2 / spread - np.log(spread / doubt)) / 2
    share = 0.25
    for _ in range(20):
        is_real = scipy.special.expit(evidence + scipy.special.logit(share))
        share = (is_real.sum() + 0.25) / (is_real.size + 1)
    return is_real * np.clip(1 + (slope - 1) * REAL_SLOPE_SPREAD**2 / spread, 0, 1)
