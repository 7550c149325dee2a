"""From a density of states to what the microscope records, and the truth that goes with it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from qpi_studio.data.cube import Cube
from qpi_studio.data.lattice import Lattice
from qpi_studio.science.simulate.scan import Scan

DECAY_PER_NM = 20.0  # of the current with height, for a work function near 4 eV
SETPOINT_A = 1e-10
MEAN_CONDUCTANCE_S = 1e-9  # at constant height


@dataclass(frozen=True, eq=False)
class Simulated:
    """The channels of a simulated grid, and its ground truth. Energies in eV stand on the bias axis as volts."""

    conductance: Cube  # S
    current: Cube  # A
    topography: Cube  # m
    singles: tuple[Cube, ...]  # for each kind of defect, the change in dI/dV around one at pixel n // 2, free of faults
    defects_nm: tuple[np.ndarray, ...]  # for each kind, rows of (x, y) of those in the frame, before drift
    background: np.ndarray  # dI/dV of the clean material at each energy, in S
    displacement_nm: np.ndarray  # (ux, uy) on each pixel: the pixel at r saw the sample at r − u
    lattice: Lattice
    amplitude: Callable[..., np.ndarray]  # gives |FFT| of all the ripples without speckle, indexed like `response`

    def response(self, kind: int = 0) -> np.ndarray:
        """The complex transform of one defect's pattern about its own centre, with q = 0 at index n // 2."""
        centred = scipy.fft.ifftshift(self.singles[kind].values, axes=(1, 2))
        return scipy.fft.fftshift(scipy.fft.fft2(centred, norm="forward"), axes=(1, 2))


def integration_nodes(energies: np.ndarray, setpoint_v: float | None, broadening_ev: float) -> np.ndarray:
    """The energies, and as many more as the integral from zero to the set-point bias needs."""
    if setpoint_v is None:
        return energies
    nodes = np.union1d(energies, [0.0, setpoint_v])
    step = max(np.ptp(nodes) / 48, 2 * broadening_ev)
    pieces = np.ceil(np.diff(nodes) / step - 0.01).astype(int)
    between = [np.linspace(nodes[index], nodes[index + 1], count + 1) for index, count in enumerate(pieces)]
    return np.unique(np.concatenate([nodes, *between]))


def integral_from_zero(density: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """∫ from 0 to each node by the trapezoid rule, outwards from the node nearest zero."""
    first = int(np.abs(nodes).argmin())
    total = np.empty_like(density)
    total[first] = float(nodes[first]) * density[first]
    for index in (*range(first + 1, nodes.size), *range(first - 1, -1, -1)):
        inner = index - np.sign(index - first)
        total[index] = total[inner] + float(nodes[index] - nodes[inner]) / 2 * (density[index] + density[inner])
    return total


def record(
    density: np.ndarray, nodes: np.ndarray, energies: np.ndarray, scan: Scan, noise: float, rng: np.random.Generator
) -> tuple[tuple[Cube, Cube, Cube], float]:
    """Conductance, current and topograph, and the siemens that one unit of density gives on average.

    `density` is indexed (node, y, x), and `noise` is in its unit. The feedback sets the height at which the current
    at the set-point bias is the same everywhere, and so divides every layer by one map.
    """
    integral = integral_from_zero(density, nodes)
    if scan.setpoint_v is None:
        held, target = density.mean(axis=0), MEAN_CONDUCTANCE_S
    else:
        held, target = integral[nodes.searchsorted(scan.setpoint_v)] * np.sign(scan.setpoint_v), SETPOINT_A
    mean = float(np.abs(held).mean())
    relative = np.maximum(held / mean, 0.05, dtype=np.float32)  # added ripples can overshoot where defects crowd
    scale = target / mean
    gain = scale if scan.setpoint_v is None else scale / relative
    layers = nodes.searchsorted(energies)
    conductance, current = density[layers], integral[layers]
    step_v = np.ptp(energies) / max(energies.size - 1, 1)
    for channel, rms in ((conductance, noise), (current, noise * step_v)):
        channel *= gain
        for layer in channel if rms else ():
            layer += float(scale * rms) * rng.standard_normal(layer.shape, np.float32)
    height_nm = np.log(relative) / DECAY_PER_NM + scan.height_noise_nm * rng.standard_normal(relative.shape)
    return (
        scan.cube(conductance, energies, "S", "dI/dV"),
        scan.cube(current, energies, "A", "Current"),
        scan.cube(1e-9 * height_nm[None], np.array([scan.setpoint_v or 0.0]), "m", "Z"),
    ), scale
