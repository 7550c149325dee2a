"""Fit a parabolic band or a Dirac cone to the rings that it leaves in q space."""

from dataclasses import replace

import numpy as np
import scipy

from qpi_studio.data.errors import QpiStudioError
from qpi_studio.data.progress import Progress, silent
from qpi_studio.science.fitting.folding import Folded, Rings
from qpi_studio.science.fitting.likelihood import Parameter, PatternFit, Samples, best_fit
from qpi_studio.science.fitting.peaks import Limits
from qpi_studio.science.fitting.result import Crossings, FittedBand
from qpi_studio.science.fitting.ring_model import SAMPLES_PER_PIXEL, RingModel, ring_radius
from qpi_studio.science.fitting.ring_search import NOTHING, SMALLEST_PX, Isotropic, find_ring
from qpi_studio.science.fitting.ring_starts import first_starts, likely_setpoint, neighbouring_starts
from qpi_studio.science.fitting.ripples import HANDICAP, Quantity, setpoint_parameters
from qpi_studio.science.fitting.uncertainty import Uncertainty

# The gain in log-likelihood over a smooth background that the best ring in noise does not reach.
EVIDENCE, EVIDENCE_IN_ONE_LAYER = 100, 25
REACHES_PX = (1.5, 3.5)  # a ring's wedge has room for no larger patches
MOST_LAYERS = 48  # more are averaged in groups


def fit_rings(
    data: Folded,
    template: Isotropic,
    limits: Limits,
    quantity: Quantity,
    *,
    setpoint_v: float | None = None,
    line_error_px: float = 0.0,
    progress: Progress = silent,
) -> tuple[FittedBand, Crossings]:
    """Find the dispersing ring and fit all layers at once, with the broadening and the scattering phase free.

    Parameters
    ----------
    data : in rad/nm and eV
    template : only its type matters
    limits : the lowest and highest value of any of the band's parameters
    setpoint_v : the bias at which the feedback held the current; zero if it did not, or None if that is not known
    line_error_px : how far processing, or a wrong line shape, may have moved the rings, which adds to the errors
    """
    data = _without_spots(data.merged(np.arange(data.energy.size) // -(-data.energy.size // MOST_LAYERS)))
    band, width_px = find_ring(Rings(data, data.pixel), template, limits)
    ring = ring_radius(band, data.energy)
    reach = data.pixel * max(10, 6 * width_px)
    data = data.cells((np.abs(data.points) > ring.min() - reach) & (np.abs(data.points) < ring.max() + reach))
    rings = Rings(data, data.pixel / SAMPLES_PER_PIXEL)
    seen = (ring > SMALLEST_PX * data.pixel) & (ring < rings.radius.max())
    window = np.minimum(reach, 0.4 * ring + 2 * data.pixel)  # further out, the defect's own shape decides
    weight = rings.count * (np.abs(rings.radius - ring[:, None]) < window[:, None]) * seen[:, None]
    samples = Samples(rings.power, weight, (rings.radius / rings.radius.max()) ** np.arange(1, 4)[:, None])
    model = RingModel(band, data.energy, rings.radius, data.pixel, quantity)

    # How far each ring moves, in pixels, for a unit change in each parameter.
    moved = [band.with_parameters(**{name: value + 1e-7}) for name, value in band.parameters.items()]
    motion = np.array([ring_radius(other, data.energy) - ring for other in moved]).T[seen] / (1e-7 * data.pixel)
    parameters = _parameters(model, limits, motion, width_px)
    free = [name for name in band.parameters if parameters[name].bounds[0] < parameters[name].bounds[1]]
    motion = motion[:, np.isin(list(band.parameters), free)]
    # The changes of the free parameters that move all rings by a pixel, and the large and small ones oppositely.
    tilt = (2 * ring[seen] - ring[seen].min() - ring[seen].max()) / (np.ptp(ring[seen]) or 1.0)
    moves = np.linalg.lstsq(motion, np.c_[np.ones(tilt.size), tilt])[0]

    def fitted_with(parameters: dict[str, Parameter]) -> PatternFit:
        starts = first_starts(samples, model, parameters, seen, dict(zip(free, motion.T, strict=True)), width_px)
        first = best_fit(samples, model, parameters, starts, finalists=2, progress=progress)
        starts = neighbouring_starts(first.values, free, moves)
        return min(
            first, best_fit(samples, model, parameters, starts, finalists=2, progress=progress), key=PatternFit.misfit
        )

    fit = fitted_with(parameters)
    errors = Uncertainty(fit, band, data, rings.of_cell, reaches_px=REACHES_PX)
    _check_evidence(fit, errors.dispersion, shared=seen.sum() > 2)
    if setpoint_v is None and quantity == "g" and seen.sum() > 2:
        setpoint_v = likely_setpoint(fit, free, progress)
    if setpoint_v and quantity == "g":
        other = fitted_with(parameters | setpoint_parameters(setpoint_v))
        if other.misfit() * HANDICAP**2 < fit.misfit():
            errors = Uncertainty(other, band, data, rings.of_cell, reaches_px=REACHES_PX)

    radii = ring_radius(band.with_parameters(**errors.fitted.band.parameters), data.energy)
    if len(errors.fitted.free) > 1 and not np.ptp(radii[seen]) > data.pixel:
        raise QpiStudioError("The ring disperses by less than a pixel, so it determines no band. Fix one parameter.")
    layers = np.broadcast_to(np.arange(data.energy.size)[:, None], weight.shape)
    shift, error = errors.local_changes("shift", np.linspace(-2, 2, 21) * width_px, layers, progress)
    radius = radii + shift * data.pixel
    found = np.isfinite(radius)
    stretch = np.linalg.lstsq(motion, ring[seen] / data.pixel)[0]
    fitted = replace(errors.fitted, scale_slope=stretch).widened(line_error_px * moves)
    return fitted, Crossings(radius[found] / 2 + 0j, error[found] * data.pixel / 2 + 0j, data.energy[found])


def _parameters(model: RingModel, limits: Limits, motion: np.ndarray, width_px: float) -> dict[str, Parameter]:
    pixel_ev, *_ = per_pixel = 1 / np.median(np.abs(motion), axis=0)
    parameters = {
        name: Parameter(value, 0.01 * step, limits.get(name, (-np.inf, np.inf)))
        for (name, value), step in zip(model.band.parameters.items(), per_pixel, strict=True)
    }
    parameters["log width"] = Parameter(
        np.log(width_px * pixel_ev / 3), 0.02, tuple(np.log([0.15 * pixel_ev, 30 * pixel_ev]))
    )
    if model.mixture.nodes.size > 2:
        parameters["width slope"] = Parameter(0.4, 0.02, prior=0.7)
    # A defect of finite size changes the amplitude and the phase across each ring.
    parameters |= model.mixture.parameters() | dict.fromkeys(("tilt", "twist"), Parameter(0.0, 0.01, prior=1.0))
    if np.ptp(model.below):  # electrons and holes of a cone scatter with different phases
        parameters["phase jump"] = Parameter(0.0, 0.01)
    return parameters


def _check_evidence(fit: PatternFit, dispersion: float, *, shared: bool) -> None:
    smooth = PatternFit(fit.samples, lambda values: np.zeros_like(fit.pattern), {})
    smooth.improve(10)
    if smooth.misfit(shared) - fit.misfit(shared) < (EVIDENCE if shared else EVIDENCE_IN_ONE_LAYER) * dispersion:
        raise QpiStudioError(NOTHING)


def _without_spots(data: Folded) -> Folded:
    """Leave out bright spots that stay put in most layers, such as the Bragg peaks of a lattice that nobody named."""
    rings = Rings(data, data.pixel)
    steady, around = (np.median(np.log(power + 1e-9), axis=0) for power in (data.power, rings.power))
    bump = around - scipy.ndimage.median_filter(around, 15, mode="nearest") > np.log(1.5)
    typical = np.bincount(rings.of_cell, steady) / np.bincount(rings.of_cell)
    excess = steady - typical[rings.of_cell]
    bright = np.flatnonzero(bump[rings.of_cell] & (excess > np.log(12)))
    if not bright.size:
        return data
    places = np.c_[data.points.real, data.points.imag] / data.pixel
    halos = scipy.spatial.KDTree(places).query_ball_point(places[bright], excess[bright] - 1)  # the window's side lobes
    return data.cells(np.setdiff1d(np.arange(len(places)), np.concatenate(halos)))
