"""Fit a parabolic band or a Dirac cone to the rings that it leaves in q space."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import product

import numpy as np
import scipy

from qpi_studio.data.progress import Progress, silent
from qpi_studio.science.fitting.folding import Folded, Rings
from qpi_studio.science.fitting.likelihood import Parameter, Samples, best_fit
from qpi_studio.science.fitting.peaks import Limits
from qpi_studio.science.fitting.result import Crossings, FittedBand
from qpi_studio.science.fitting.ring_search import SMALLEST_PX, Isotropic, find_ring, radius_squared
from qpi_studio.science.fitting.ripples import PHASES, Mixture, Quantity, blur_transfer
from qpi_studio.science.fitting.uncertainty import Uncertainty

MOST_LAYERS = 48  # more are averaged in groups
SAMPLES_PER_PIXEL = 4


def ring_response(q: np.ndarray, k_squared: np.ndarray) -> np.ndarray:
    """k² Λ(q) of a two-dimensional electron gas, up to a constant. A complex k² holds the broadening."""
    x = q / (2 * np.sqrt(-k_squared))
    return np.arcsinh(x) / (x * np.sqrt(1 + x * x))


def ring_radius(band: Isotropic, energy: np.ndarray) -> np.ndarray:
    """2k in rad/nm, and zero where the band has no states."""
    return np.sqrt(np.maximum(radius_squared(band, energy), 0))


class _RingModel:
    """The power at each radius. "log width" is that of the broadening in eV, and "shift" moves all rings, in pixels."""

    def __init__(
        self, band: Isotropic, energy: np.ndarray, radius: np.ndarray, pixel: float, quantity: Quantity
    ) -> None:
        self.band, self.pixel, self.radius = band, pixel, radius
        self.mixture = Mixture(energy, quantity)
        count = scipy.fft.next_fast_len(int(SAMPLES_PER_PIXEL * (radius.max() / pixel + 12)), real=True)
        self.q = (np.arange(count) + 0.5) * pixel / SAMPLES_PER_PIXEL
        self.distance = np.pi * np.arange(count) * SAMPLES_PER_PIXEL / count
        self.response = lru_cache(maxsize=8)(self._response)

    def _response(self, edge: float, steepness: float, log_width: float, slope: float) -> np.ndarray:
        energy = self.mixture.nodes + 1j * np.exp(log_width + slope * self.mixture.across)
        k_squared = radius_squared(type(self.band)(edge, steepness), energy)[:, None] / 4
        return (ring_response(self.q, k_squared) * np.abs(k_squared) / -k_squared).astype(np.complex64)

    def __call__(self, values: Mapping[str, float]) -> np.ndarray:
        names = (*self.band.parameters, "log width", "width slope")
        power = self.mixture.power(self.response(*(values.get(name, 0.0) for name in names)), values)
        # Blurring √q times a profile along q is, to second order, blurring it in the plane.
        root = np.sqrt(self.q, dtype=np.float32)
        blurred = scipy.fft.idct(scipy.fft.dct(power * root) * blur_transfer(self.distance, values)) / root
        radius = self.radius * values["scale"] - self.pixel * values.get("shift", 0.0)
        place = np.interp(radius, self.q, np.arange(self.q.size))
        below = np.minimum(place.astype(int), self.q.size - 2)
        share = (place - below).astype(np.float32)
        return np.maximum(blurred[:, below] * (1 - share) + blurred[:, below + 1] * share, 0)


def fit_rings(
    data: Folded, template: Isotropic, limits: Limits, quantity: Quantity, *, progress: Progress = silent
) -> tuple[FittedBand, Crossings]:
    """Find the dispersing ring and fit all layers at once, with the broadening and the scattering phase free.

    Parameters
    ----------
    data : in rad/nm and eV
    template : only its type matters
    limits : the lowest and highest value of any of the band's parameters
    """
    data = _without_spots(data.merged(np.arange(data.energy.size) // -(-data.energy.size // MOST_LAYERS)))
    band, width_px = find_ring(Rings(data, data.pixel), template, limits)
    ring = ring_radius(band, data.energy)
    reach = data.pixel * max(10, 6 * width_px)
    data = data.cells((np.abs(data.points) > ring.min() - reach) & (np.abs(data.points) < ring.max() + reach))
    rings = Rings(data, data.pixel / SAMPLES_PER_PIXEL)
    seen = (ring > SMALLEST_PX * data.pixel) & (ring < rings.radius.max())
    weight = rings.count * (np.abs(rings.radius - ring[:, None]) < reach) * seen[:, None]
    samples = Samples(rings.power, weight, (rings.radius / rings.radius.max()) ** np.arange(1, 4)[:, None])
    model = _RingModel(band, data.energy, rings.radius, data.pixel, quantity)

    # How far each ring moves, in pixels, for a unit change in each parameter.
    moved = [band.with_parameters(**{name: value + 1e-7}) for name, value in band.parameters.items()]
    motion = np.array([ring_radius(other, data.energy) - ring for other in moved]).T[seen] / (1e-7 * data.pixel)
    pixel_ev, *_ = per_pixel = 1 / np.median(np.abs(motion), axis=0)
    parameters = {
        name: Parameter(value, 0.01 * step, limits.get(name, (-np.inf, np.inf)))
        for (name, value), step in zip(band.parameters.items(), per_pixel, strict=True)
    }
    parameters["log width"] = Parameter(
        np.log(width_px * pixel_ev / 3), 0.02, tuple(np.log([0.15 * pixel_ev, 30 * pixel_ev]))
    )
    if data.energy.size > 2:
        parameters["width slope"] = Parameter(0.0, 0.02, prior=0.5)
    parameters |= model.mixture.parameters()
    starts = _starts(samples, model, parameters, seen, motion, width_px)
    fit = best_fit(samples, model, parameters, starts, progress=progress)

    errors = Uncertainty(fit, band, data, rings.of_cell, reaches_px=(1.5, 3.5))
    layers = np.broadcast_to(np.arange(data.energy.size)[:, None], weight.shape)
    shift, error = errors.local_changes("shift", np.linspace(-2, 2, 21) * width_px, layers, progress)
    radius = ring_radius(band.with_parameters(**errors.fitted.band.parameters), data.energy) + shift * data.pixel
    found = np.isfinite(radius)
    return errors.fitted, Crossings(radius[found] / 2 + 0j, error[found] * data.pixel / 2 + 0j, data.energy[found])


def _without_spots(data: Folded) -> Folded:
    """Leave out bright spots that stay put in most layers, such as the Bragg peaks of a lattice that nobody named."""
    if data.energy.size < 3:
        return data
    rings = Rings(data, data.pixel)
    steady, around = (np.median(np.log(power + 1e-9), axis=0) for power in (data.power, rings.power))
    bump = around - scipy.ndimage.median_filter(around, 15, mode="nearest") > np.log(1.5)
    typical = np.bincount(rings.of_cell, steady) / np.bincount(rings.of_cell)
    return data.cells(~bump[rings.of_cell] | (steady < typical[rings.of_cell] + np.log(12)))


def _starts(
    samples: Samples,
    model: _RingModel,
    parameters: Mapping[str, Parameter],
    seen: np.ndarray,
    motion: np.ndarray,
    width_px: float,
) -> list[dict[str, float]]:
    """For each phase, the band and width that resemble the data most. The search found only the brightest radii."""
    usual = {name: item.start for name, item in parameters.items()}
    names = [name for name in model.band.parameters if np.ptp(parameters[name].bounds)]
    motion = motion[:, [name in names for name in model.band.parameters]]
    shifts = np.linspace(-2.5, 2.5, 17) * max(1, width_px / 1.5)
    # Changes of the parameters that move the rings by up to a few pixels, evenly or with a tilt.
    left, sizes, right = np.linalg.svd(motion / np.abs(motion).max(axis=0), full_matrices=False)
    amounts = np.array(list(product(shifts, repeat=len(names)))) / np.abs(left).max(axis=0)
    changes = amounts / sizes @ right / np.abs(motion).max(axis=0)
    nearest = np.abs((changes @ motion.T)[..., None] - shifts).argmin(axis=2)
    starts = []
    for phase in PHASES:
        options = []
        for log_width in usual["log width"] + np.array([-0.5, 0.5]):
            start = {"phase": phase, "log width": log_width}
            table = np.array([samples.resemblance(model(usual | start | {"shift": shift}))[seen] for shift in shifts])
            scores = table[nearest, np.arange(seen.sum())].sum(axis=1)
            start |= {name: usual[name] + change for name, change in zip(names, changes[scores.argmax()], strict=True)}
            options.append((scores.max(), start))
        starts.append(max(options, key=lambda option: option[0])[1])
    return starts
