"""A grid over many defects that each scatter on their own, so that their ripples add."""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import ArrayLike

from qpi_studio.data.errors import SettingsError
from qpi_studio.data.progress import Progress, part, silent
from qpi_studio.science.simulate.green import Propagator, Sites
from qpi_studio.science.simulate.sample import Material, Scatterer
from qpi_studio.science.simulate.scan import Scan, displacement, viewer
from qpi_studio.science.simulate.scattering import ripples
from qpi_studio.science.simulate.tunnelling import Simulated, integration_nodes, record

MARGIN = 0.3  # of the frame: defects lie there too, so that the map is no more periodic than a real one
LARGEST_CANVAS = 4000
INTERPOLATION_WIDTH = 0.8  # σ in grid steps of the kernel that carries a continuum band's ripples to the pixels


def simulate(
    material: Material,
    scatterers: Sequence[Scatterer],
    scan: Scan,
    energies: ArrayLike,
    *,
    seed: int = 0,
    progress: Progress = silent,
) -> Simulated:
    """Simulate a spectroscopic grid with the T-matrix of each kind of defect.

    Parameters
    ----------
    energies : array_like
        In eV from the Fermi level, evenly spaced or not. The layers come out in ascending order.
    seed : int
        Sets the defects' positions, the drift and the noise, each independently of the others' settings.
    """
    energies = np.unique(np.asarray(energies, dtype=float))
    if not (scatterers and energies.size and np.isfinite(energies).all()):
        raise SettingsError("A simulation needs a kind of scatterer and at least one finite energy.")
    placing, drifting, noisy = np.random.default_rng(seed).spawn(3)
    nodes = integration_nodes(energies, scan.setpoint_v, material.broadening_ev)
    canvas = _Canvas(material, nodes, scan)
    drift = displacement(scan, drifting)
    seen = scan.to_crystal(scan.points - drift)
    steady = canvas.viewer(scan.to_crystal(scan.points))
    drifted = canvas.viewer(seen) if scan.drift_nm else steady
    occupied = [canvas.place(scatterer, placing) for scatterer in scatterers]
    structure = scipy.fft.rfft2(np.array(occupied))

    widest = canvas.sites.footprint(max(scatterer.width_nm for scatterer in scatterers))
    beyond = [max(reach, span.max()) + span.max() for reach, span in zip(canvas.reach, widest[:2], strict=True)]
    propagator = Propagator(material, nodes, canvas.sites, (beyond[0], beyond[1]))
    density, clean = np.empty((nodes.size, *seen.shape), np.float32), np.empty(nodes.size)
    singles = np.empty((len(scatterers), energies.size, *seen.shape), np.float32)
    for index, energy in enumerate(nodes):
        waiting = part(progress, 0.95 * index / nodes.size, 0.95 * (index + 1) / nodes.size)
        waiting(0.0, "Scattering")
        green = propagator(energy)
        clean[index] = propagator.density(green)
        spectra = [canvas.spectrum(ripples(green, propagator, kind, canvas.reach, waiting)) for kind in scatterers]
        density[index] = canvas.view(drifted, (structure * spectra).sum(axis=0))
        if energy in energies:
            singles[:, energies.searchsorted(energy)] = [canvas.view(steady, spectrum) for spectrum in spectra]

    progress(0.95, "Tunnelling")
    layers = nodes.searchsorted(energies)
    noise = scan.noise * np.sqrt(np.mean([density[layer].var() for layer in layers]))
    _add_crystal(density, clean, nodes, material, seen, scan.atoms)
    channels, scale = record(density, nodes, energies, scan, noise, noisy)
    singles *= scale
    return Simulated(
        *channels,
        singles=tuple(scan.cube(single, energies, "S", "One defect") for single in singles),
        defects_nm=tuple(canvas.in_frame(sites) for sites in occupied),
        background=scale * clean[layers],
        displacement_nm=np.array([drift.real, drift.imag], np.float32),
        lattice=material.lattice(scan.angle_deg),
    )


def _add_crystal(
    density: np.ndarray, clean: np.ndarray, nodes: np.ndarray, material: Material, seen: np.ndarray, contrast: float
) -> None:
    """Add the clean density of states, with its atoms."""
    peaks = material.lattice().bragg_peaks
    atoms = np.mean([np.cos(qx * seen.real + qy * seen.imag) for qx, qy in peaks[: len(peaks) // 2]], 0, np.float32)
    # A contrast that was the same at every energy would be cancelled entirely by the feedback.
    contrasts = contrast * (1 - 0.5 * nodes / (np.abs(nodes).max() or 1.0))
    for layer, level, share in zip(density, clean.tolist(), contrasts.tolist(), strict=True):
        layer += level * (1 + share * atoms)


class _Canvas:
    """A periodic patch of sites around the frame, with the origin at index 0, on which ripples add by FFT."""

    def __init__(self, material: Material, nodes: np.ndarray, scan: Scan) -> None:
        self.scan, self.sites = scan, Sites.of(material, nodes)
        dx, dy = self.sites.spacing_nm
        self.width_nm = material.orbital_width * material.crystal[1]
        if not material.tight_binding:
            self.width_nm = INTERPOLATION_WIDTH * dx
        frame = scan.to_crystal(scan.points)
        needed = [
            (np.abs(axis).max() + 4 * self.width_nm) / spacing for axis, spacing in ((frame.real, dx), (frame.imag, dy))
        ]
        if 2 * (1 + MARGIN) * max(needed) > LARGEST_CANVAS:
            raise SettingsError("The frame spans too many wavelengths of these bands to simulate. Make it smaller.")
        columns, rows = (scipy.fft.next_fast_len(int((1 + MARGIN) * count) + 2, real=True) for count in needed)
        self.reach, self.shape = (columns, rows), (2 * rows, 2 * columns)
        self.column, self.row = (np.rint(scipy.fft.fftfreq(2 * count) * 2 * count).astype(int) for count in self.reach)
        fade_x, fade_y = (
            np.cos(np.interp(np.abs(offset), [count, offset.size // 2], [0, np.pi / 2]), dtype=np.float32) ** 2
            for offset, count in zip((self.column, self.row), needed, strict=True)
        )
        self._fade = fade_y[:, None] * fade_x
        self._sharpen = np.ones(1, np.float32)
        if not material.tight_binding:  # undo the kernel's smoothing, since here it is no orbital
            cycles = scipy.fft.fftfreq(2 * rows)[:, None] ** 2 + scipy.fft.rfftfreq(2 * columns) ** 2
            self._sharpen = np.exp(2 * (np.pi * INTERPOLATION_WIDTH) ** 2 * cycles, dtype=np.float32) * (cycles < 0.25)
        self._in_frame = scan.to_frame(dx * self.column + 1j * dy * self.row[:, None])

    def viewer(self, points: np.ndarray) -> "scipy.sparse.csr_array":
        return viewer(points, self.sites, self.shape, self.width_nm)

    def spectrum(self, pattern: np.ndarray) -> np.ndarray:
        """The transform of a centred pattern, faded out in the margin so that it ends without an edge."""
        return scipy.fft.rfft2(scipy.fft.ifftshift(pattern[:-1, :-1]) * self._fade) * self._sharpen

    def view(self, matrix: "scipy.sparse.csr_array", spectrum: np.ndarray) -> np.ndarray:
        return (matrix @ scipy.fft.irfft2(spectrum, self.shape).ravel()).reshape(self.scan.counts[::-1])

    def place(self, scatterer: Scatterer, rng: np.random.Generator) -> np.ndarray:
        """The number of defects on each site. Random ones are as dense in the margin as in the frame."""
        occupied = np.zeros(self.shape, np.float32)
        exist, inside = self.sites.exist(self.column, self.row[:, None]), self.scan.holds(self._in_frame)
        if scatterer.positions_nm is None:
            within, around = np.flatnonzero(exist & inside), np.flatnonzero(exist & ~inside)
            for sites in (within, around):
                count = round(scatterer.count * sites.size / within.size)
                np.add.at(occupied.ravel(), rng.choice(sites, count, replace=count > sites.size), 1)
        for x, y in scatterer.positions_nm or ():
            if not self.scan.holds(np.array(complex(x, y))):
                raise SettingsError(f"The defect at ({x:g}, {y:g}) nm lies outside the frame.")
            occupied.flat[np.where(exist, np.abs(self._in_frame - complex(x, y)), np.inf).argmin()] += 1
        return occupied

    def in_frame(self, occupied: np.ndarray) -> np.ndarray:
        """Rows of (x, y) in nm, one for each defect in the frame."""
        points = np.repeat(self._in_frame.ravel(), (occupied * self.scan.holds(self._in_frame)).ravel().astype(int))
        return np.c_[points.real, points.imag]
