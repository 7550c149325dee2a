"""Measurements with known faults."""

import uuid
from functools import cache

import numpy as np

import qpi_studio as qs
from qpi_studio.io.channels import split_unit

X, Y, CURRENT, Z = "LI Demod 1 X (A)", "LI Demod 1 Y (A)", "Current (A)", "Z (m)"


def measurement(channels, energy, *, pixel_nm=0.1):
    """From arrays by channel name. The first is the map; an image is a map at the first energy."""
    cubes = {}
    for name, values in channels.items():
        label, unit = split_unit(name)
        own = energy if np.ndim(values) == 3 else energy[:1]
        cubes[name] = qs.Cube.from_array(values, own, pixel_nm, name=label, unit=unit)
    roles = {"conductance": next(iter(cubes)), "current": CURRENT, "topography": Z}
    readers = {name: lambda _, cube=cube: cube for name, cube in cubes.items()}
    return qs.Measurement(readers, tuple(cubes), {r: n for r, n in roles.items() if n in cubes}, uuid.uuid4().hex)


@cache
def simulated(name="cuprate", **changes):
    return qs.simulation_preset(name, **{"pixels": 96, "layers": 17, **changes}).run()


def channels_of(result):
    """Copies that a test may spoil."""
    cubes = {X: result.conductance.values, CURRENT: result.current.values, Z: result.topography.values[0]}
    return {name: values.copy() for name, values in cubes.items()}


def measured(result, channels=None):
    return measurement(channels or channels_of(result), result.conductance.energy, pixel_nm=result.conductance.pixel)


def after(shape, row, column=0):
    """True from one pixel on, in the order of a raster."""
    return np.arange(np.prod(shape)).reshape(shape) >= row * shape[1] + column


def step_edge(shape, row, angle_deg, *, width_px=0.5, wander_px=0.0):
    y, x = np.indices(shape)
    edge = row + np.tan(np.radians(angle_deg)) * (x - shape[1] / 2) + wander_px * np.sin(7 * x / shape[1])
    return (1 + np.tanh((y - edge) / width_px)) / 2


def with_spikes(values, count, size, seed=0):
    """The values with spikes of either sign, and where those are."""
    rng = np.random.default_rng(seed)
    where = np.zeros(values.shape, bool)
    where.flat[rng.choice(values.size, count, replace=False)] = True
    return values + where * size * rng.choice([-1, 1], values.shape).astype(np.float32), where


def lock_in_pair(conductance, phase_deg, *, crosstalk=0.0, noise=0.0, seed=0):
    """X and Y. The crosstalk, in quadrature, and the noise are multiples of the mean conductance."""
    rng, level = np.random.default_rng(seed), np.nanmean(conductance)
    signal = (conductance + 1j * crosstalk * level) * np.exp(1j * np.radians(phase_deg))
    return {
        name: part + noise * level * rng.standard_normal(part.shape)
        for name, part in ((X, signal.real), (Y, signal.imag))
    }


def run(data, *steps):
    """The result of the steps, and the last one's report."""
    analysis = qs.Recipe(steps).analyse(data)
    return analysis.result, analysis.reports[-1][1]
