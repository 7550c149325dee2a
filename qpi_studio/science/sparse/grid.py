"""The pixels onto which scattered spectra are reconstructed, and with them the window in q space."""

from dataclasses import dataclass

import numpy as np
import scipy

from qpi_studio.data.cube import Frame
from qpi_studio.data.errors import QpiStudioError
from qpi_studio.science.sparse.reconstruction import Layers
from qpi_studio.science.sparse.sampling import OffGridSampling
from qpi_studio.science.sparse.smoothing import half_plane_q
from qpi_studio.science.sparse.spectrum import power_of

SNAP = 0.05  # of a pixel: positions this close to a lattice differ from it only by the rounding in the file
PIXELS_PER_SPACING, FINEST_PER_SPACING = 3, 8  # points on no lattice are 11 % to 1.6 % of the pixels
MOST_PIXELS = 2048**2


@dataclass(frozen=True)
class Grid:
    """Pixel (0, 0) lies at the origin of `frame`, which is given in the coordinates of the points."""

    frame: Frame
    pixel: tuple[float, float]  # (dx, dy)
    shape: tuple[int, int]  # (ny, nx)

    def indices(self, positions: np.ndarray) -> np.ndarray:
        """Rows of (x, y), as rows of (column, row) that need not be whole numbers."""
        return self.frame.from_scanner(positions) / self.pixel


def grid_for(positions: np.ndarray, values: np.ndarray | None = None) -> tuple[Grid, np.ndarray]:
    """The pixel lattice that rows of (x, y) were drawn from, or else a fine grid over them.

    That grid reaches the highest q at which `values`, indexed (energy, point), show a signal.
    Returns the grid, and the positions rid of their rounding if they lie on it.
    """
    if grid := _lattice_of(np.unique(positions, axis=0)):
        return grid, grid.frame.to_scanner(np.rint(grid.indices(positions)) * grid.pixel)
    low, size = positions.min(axis=0), np.ptp(positions, axis=0)
    if not size.all():
        raise QpiStudioError("The spectra lie along one line, so they make no map.")
    spacing = float(np.sqrt(size.prod() / len(positions)))
    pixel = spacing / PIXELS_PER_SPACING
    if values is not None:
        pixel = min(pixel, np.pi / (1.15 * _highest_q(positions - low, values, spacing) or np.pi / pixel))
    pixel = max(pixel, float(size.max()) / 1024)
    nx, ny = (scipy.fft.next_fast_len(int(n) + 1, real=True) for n in np.ceil(size / pixel))
    pixel = float((size / (nx - 1, ny - 1)).max())
    return Grid(Frame(tuple(low.tolist())), (pixel, pixel), (ny, nx)), positions


def q_window(
    grid: Grid, *, q_max: float | None = None, q_step: float | None = None, q_pixels: int | None = None
) -> Grid:
    """The grid whose transform reaches ±`q_max` in `q_pixels` steps of `q_step`, given at most two of those.

    What they leave open stays as in `grid`: the step if possible, else the range.
    """
    if q_max is None and q_step is None and q_pixels is None:
        return grid
    if q_max and q_pixels:
        q_step = 2 * q_max / q_pixels
    extent = np.multiply(grid.pixel, grid.shape[::-1])
    field = extent if q_step is None else np.full(2, 2 * np.pi / q_step)
    if (field < 0.99 * extent).any():
        raise QpiStudioError(
            f"A q step of {q_step:.4g} repeats the map every {field[0]:.4g}, but the points span {extent.max():.4g}. "
            f"Choose a step of at most {2 * np.pi / extent.max():.4g}."
        )
    counts = np.full(2, q_pixels) if q_pixels else np.rint(field / (np.pi / q_max if q_max else np.array(grid.pixel)))
    if counts.prod() > MOST_PIXELS or counts.max() < 4:
        raise QpiStudioError(f"This q range and step give {counts[0]:.0f} × {counts[1]:.0f} pixels; use 4 to 2048.")
    nx, ny = np.maximum(counts, 1).astype(int).tolist()
    return Grid(grid.frame, (float(field[0] / nx), float(field[1] / ny)), (ny, nx))


def _highest_q(offsets: np.ndarray, values: np.ndarray, spacing: float) -> float:
    """The largest |qx| or |qy| with a sharp peak or a broad excess of power that chance cannot explain."""
    pixel = max(spacing / FINEST_PER_SPACING, float(offsets.max()) / 1024)
    nx, ny = (scipy.fft.next_fast_len(int(n) + 2, real=True) for n in offsets.max(axis=0) / pixel)
    sampling = OffGridSampling(offsets[:, 1] / pixel, offsets[:, 0] / pixel, (ny, nx))
    layers = np.nan_to_num(Layers.of(values[:: -(-len(values) // 8)], sampling).values)
    q, highest = half_plane_q((ny, nx), (pixel, pixel)), 0.0
    for layer in layers[layers.any(axis=1)]:
        power = power_of(sampling.adjoint(layer))
        power /= power.mean()
        broad = scipy.ndimage.gaussian_filter(np.minimum(power, 8), 4, mode=("wrap", "mirror"))
        found = q[(power > 20) | (broad > 1.8)]
        highest = max(highest, np.abs([found.real, found.imag]).max(initial=0))
    return highest


def _lattice_of(positions: np.ndarray) -> Grid | None:
    if len(positions) < 4:
        return None
    tree = scipy.spatial.KDTree(positions)
    steps = (positions[tree.query(positions, k=min(5, len(positions)))[1][:, 1:]] - positions[:, None]).reshape(-1, 2)
    steps = steps[np.argsort(np.hypot(*steps.T))]
    across = np.abs(steps @ steps[0]) < 0.15 * np.hypot(*steps.T) * np.hypot(*steps[0])
    if not across.any():
        return None
    first = steps[0], steps[across][0]
    basis = np.array([steps[np.hypot(*(steps - step).T) < 0.3 * np.hypot(*steps[0])].mean(axis=0) for step in first])
    # Index the points outwards from the middle, so that each fit is precise enough to index the next shell.
    distance, order = tree.query(np.median(positions, axis=0), k=len(positions))
    origin, reach = positions[order[0]], max(8 * np.hypot(*steps[0]), distance[min(12, len(order) - 1)])
    while True:
        near = positions[order[distance <= reach]]
        indices = np.rint((near - origin) @ np.linalg.inv(basis))
        design = np.c_[indices, np.ones(len(near))]
        change = np.linalg.lstsq(design, near - origin - indices @ basis)[0]
        basis, origin = basis + change[:2], origin + change[2]
        if np.abs((near - origin) @ np.linalg.inv(basis) - indices).max() > SNAP:
            return None
        if len(near) == len(positions):
            return _rectangular(positions, origin, basis)
        reach *= 2


def _rectangular(positions: np.ndarray, origin: np.ndarray, basis: np.ndarray) -> Grid | None:
    along = max([*basis, *-basis], key=lambda axis: round(axis[0] / np.hypot(*axis), 4) - 1e-5 * np.sign(axis[1]))
    angle = -float(np.degrees(np.arctan2(along[1], along[0])))
    turn = Frame(tuple(origin.tolist()), angle if abs(angle) > 1e-3 else 0.0)
    pixel = np.abs(turn.from_scanner(origin + basis)).max(axis=0)
    exact = turn.from_scanner(positions) / pixel
    low, counts = np.rint(exact.min(axis=0)), np.ptp(np.rint(exact), axis=0) + 1
    if np.abs(exact - np.rint(exact)).max() > SNAP or counts.prod() > min(MOST_PIXELS, 400 * len(positions)):
        return None
    corner = Frame(tuple(turn.to_scanner(low * pixel).tolist()), turn.angle_deg)
    return Grid(corner, tuple(pixel.tolist()), (int(counts[1]), int(counts[0])))
