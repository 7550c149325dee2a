"""Where to start the fit of rings. Its misfit has several minima about a pixel apart."""

from collections.abc import Callable, Mapping
from itertools import product

import numpy as np
import scipy

from qpi_studio.data.progress import Progress
from qpi_studio.science.fitting.likelihood import Parameter, PatternFit, Samples, best_fit
from qpi_studio.science.fitting.ring_model import SAMPLES_PER_PIXEL, RingModel
from qpi_studio.science.fitting.ripples import PHASES, SETPOINTS, setpoint_parameters

STRUCTURE = 0.08  # a correlation between residuals a pixel apart that noise seldom reaches


def _fine_resemblance(samples: Samples) -> Callable[[np.ndarray], np.ndarray]:
    """Like `Samples.resemblance`, on the scale of a pixel. It sees the notch at 2k that some phases cut in a ring."""

    def detail(power: np.ndarray) -> np.ndarray:
        logs = np.log(power + samples.mean(power) / 2 + 1e-30)
        return scipy.ndimage.gaussian_filter1d(logs, 0.7 * SAMPLES_PER_PIXEL, order=2, mode="nearest")

    measured, root = detail(samples.power), np.sqrt(samples.weight)
    if len(measured) > 3:  # the speckle is what all layers share, where they have signal
        share = samples.power / (samples.power + samples.mean(samples.power) / 2)
        measured = measured - share * np.median(measured / share, axis=0)

    def resemblance(pattern: np.ndarray) -> np.ndarray:
        expected = detail(pattern) * root
        return (expected * measured * root).sum(axis=1) / (np.linalg.norm(expected, axis=1) + 1e-30)

    return resemblance


def first_starts(
    samples: Samples,
    model: RingModel,
    parameters: Mapping[str, Parameter],
    seen: np.ndarray,
    motions: Mapping[str, np.ndarray],
    width_px: float,
) -> list[dict[str, float]]:
    """For each phase and two widths, the band that resembles the data most.

    The search found only the brightest radii. `motions` says how far each free parameter moves the rings
    of the layers that are `seen`, in pixels.
    """
    usual = {name: item.start for name, item in parameters.items()}
    names, motion = list(motions), np.array(list(motions.values())).T
    shifts = np.linspace(-2.5, 2.5, 17 if width_px < 3 else 31) * max(1, width_px / 2)
    # Changes of the parameters that move the rings by up to a few pixels, evenly or with a tilt.
    left, sizes, right = np.linalg.svd(motion / np.abs(motion).max(axis=0), full_matrices=False)
    amounts = np.array(list(product(shifts, repeat=len(names)))) / np.abs(left).max(axis=0)
    changes = amounts / sizes @ right / np.abs(motion).max(axis=0)
    nearest = np.abs((changes @ motion.T)[..., None] - shifts).argmin(axis=2)
    widths, layers = usual["log width"] + np.log([width_px**-0.7, 1.6]), np.flatnonzero(seen)
    across = (model.mixture.above @ model.mixture.across)[seen]
    varied, slopes = "phase slope", np.array([0.0, -0.6, 0.6] if "phase slope" in usual else [0.0])
    if "phase jump" in usual:
        across, varied, slopes = model.below[model.mixture.above.argmax(axis=1)][seen], "phase jump", np.array(PHASES)
    starts = []
    for width, judge in zip(widths.tolist(), (_fine_resemblance(samples), samples.resemblance), strict=True):
        trials = ({"log width": width, "phase": phase, "shift": shift} for phase, shift in product(PHASES, shifts))
        table = np.array([judge(model(usual | trial)) for trial in trials]).reshape(len(PHASES), shifts.size, -1)
        for phase in PHASES:
            turns = np.rint((phase + slopes[:, None, None] * across) / PHASES[1]).astype(int) % len(PHASES)
            scores = table[turns, nearest, layers].sum(axis=2)
            slope, best = np.unravel_index(scores.argmax(), scores.shape)
            start = {name: usual[name] + change for name, change in zip(names, changes[best], strict=True)}
            starts.append(start | {"log width": width, "phase": phase} | ({varied: slopes[slope]} if slope else {}))
    return starts


def neighbouring_starts(values: Mapping[str, float], free: list[str], moves: np.ndarray) -> list[dict[str, float]]:
    """A fit's values with the rings moved by about a pixel, where another phase may fit better still.

    `moves` (parameter, 2) are the changes that move the rings evenly, and with a tilt.
    """
    even, tilt = moves.T
    kept = {name: values[name] for name in ("log width", "width slope", "phase jump", "setpoint") if name in values}
    return [
        kept
        | {"phase": values["phase"] + turn}
        | dict(zip(free, [values[name] for name in free] + way * move, strict=True))
        for move, way, turn in product((even, (even + tilt) / 2, (even - tilt) / 2), (-1.2, 1.2), (0, np.pi / 2))
    ]


def likely_setpoint(fit: PatternFit, free: list[str], progress: Progress) -> float | None:
    """The set-point bias that fits best, or None if the residuals of a fit without one show no structure."""
    samples, lag = fit.samples, SAMPLES_PER_PIXEL
    residual = np.log((samples.power + samples.cushion) / (fit.model + samples.cushion))
    used, root = samples.weight > 0, np.sqrt(samples.weight)
    residual = root * (residual - (residual * used).sum(axis=0) / np.maximum(used.sum(axis=0), 1))  # less the speckle

    if np.vdot(residual[:, lag:], residual[:, :-lag]) < STRUCTURE * np.vdot(residual, residual):
        return None
    band = {name: fit.values[name] for name in free}
    fits = [
        best_fit(
            samples,
            fit.signal,
            fit.parameters | setpoint_parameters(bias),
            [band | {"phase": phase} for phase in PHASES[1::2]],
            iterations=0,
            progress=progress,
        )
        for bias in SETPOINTS
    ]
    return min(fits, key=PatternFit.misfit).values["setpoint"]
