"""The loop that alternates between learning a spectrum and filtering with it, steered by held-out points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from qpi_studio.science.sparse.lasso import Tick
from qpi_studio.science.sparse.sampling import Sampling
from qpi_studio.science.sparse.smoothing import Smoother
from qpi_studio.science.sparse.spectrum import Spectrum, learn_spectrum
from qpi_studio.science.sparse.wiener import wiener_estimate

COUPLINGS = [0.6, 0.85, 0.2]  # the first serves until the spectrum is good enough to compare them
FEWEST_ROUNDS, MOST_ROUNDS = 3, 10
WORTHWHILE = 0.015  # the fall in held-out error for which one more round is run


@dataclass(frozen=True)
class Learned:
    """The round that predicted the held-out points best."""

    spectrum: Spectrum
    coupling: float
    rounds: int
    predicted: np.ndarray  # (component, point), NaN for points in no fold
    error: float


def learn(
    values: np.ndarray,
    sampling: Sampling,
    folds: Sequence[np.ndarray],
    smoother: Smoother,
    *,
    tick: Tick,
    show: Callable[[int, np.ndarray], None],
    most_rounds: int,
) -> Learned:
    """Learn once for each fold, without its points, until the held-out error stops falling.

    Parameters
    ----------
    values : (component, point) array
    show : callable
        Receives the number and the estimated transform of each round.
    """
    held_out, covariance = np.any(folds, axis=0), values @ values.T / values.shape[1]
    parts = [(values[:, ~fold], sampling.subset(~fold), sampling.subset(fold)) for fold in folds]
    unbiased = [train.adjoint(known) / np.float32(train.fraction) for known, train, _ in parts]

    def attempt(spectra: list[Spectrum], coupling: float, rounds: int) -> tuple[Learned, list[np.ndarray], np.ndarray]:
        predicted, following = np.full(values.shape, np.nan, np.float32), []
        for spectrum, (known, train, test), fold in zip(spectra, parts, folds, strict=True):
            estimate = wiener_estimate(known, train, spectrum, coupling=coupling, tick=tick)
            predicted[:, fold] = test.forward(estimate.signal)
            following.append(estimate.unbiased)
        error = float(np.mean((predicted - values)[:, held_out] ** 2))
        return Learned(spectra[0], coupling, rounds, predicted, error), following, estimate.signal

    best, couplings = None, COUPLINGS[:1]
    for rounds in range(1, most_rounds + 1):
        spectra = [learn_spectrum(estimate, covariance, smoother, tick) for estimate in unbiased]
        if rounds == FEWEST_ROUNDS and len(values) > 1:
            couplings = COUPLINGS
        attempts = (attempt(spectra, coupling, rounds) for coupling in couplings)
        now, unbiased, signal = min(attempts, key=lambda result: result[0].error)
        show(rounds, signal)
        couplings, before = [now.coupling], best.error if best else np.inf
        # The first round is always poorer than the next; only chance can make it score better.
        best = now if best is None or rounds == 2 or now.error < best.error else best
        if rounds >= FEWEST_ROUNDS and not now.error < (1 - WORTHWHILE) * before:
            break
    assert best is not None
    return best


def finish(values: np.ndarray, sampling: Sampling, learned: Learned, smoother: Smoother, *, tick: Tick) -> np.ndarray:
    """The components' transform from all points, after one more round in which the held-out ones teach too."""
    unbiased = wiener_estimate(values, sampling, learned.spectrum, coupling=learned.coupling, tick=tick).unbiased
    spectrum = learn_spectrum(unbiased, values @ values.T / values.shape[1], smoother, tick)
    return wiener_estimate(values, sampling, spectrum, coupling=learned.coupling, tick=tick).signal
