"""What the positions alone say about a pattern: whether it aliases, and whether it leaves a gap."""

import numpy as np
import scipy

from qpi_studio.science.sparse.sampling import Sampling


def strongest_alias(sampling: Sampling) -> tuple[float, tuple[float, float]]:
    """How much of any wave the pattern copies to another q, from 0 to 1, and the shift (qx, qy) in rad/pixel.

    The peak about q = 0 is left out: it only says how large the measured region is.
    """
    ny, nx = sampling.shape
    copies = np.abs(sampling.adjoint(np.ones(sampling.count, np.float32))) * np.sqrt(ny * nx) / sampling.count
    qy, qx = 2 * np.pi * np.fft.fftfreq(ny)[:, None], 2 * np.pi * np.fft.rfftfreq(nx)
    spans = np.ptp(sampling.rows) + 1, np.ptp(sampling.columns) + 1
    copies[(np.abs(qy) * spans[0] < 4 * np.pi) & (qx * spans[1] < 4 * np.pi)] = 0
    # Of equally strong copies, the nearest one limits the q range.
    rivals = copies >= 0.7 * copies.max()
    row, column = np.unravel_index(np.where(rivals, np.hypot(qx, qy), np.inf).argmin(), copies.shape)
    return float(copies.max()), (float(qx[column]), float(qy[row, 0]))


def uncovered_share(sampling: Sampling, shape: tuple[int, int]) -> float:
    """The share of a map that is further from every point than random sampling ever leaves it."""
    empty = np.ones(shape, bool)
    rows, columns = (np.rint(at).astype(int) for at in (sampling.rows, sampling.columns))
    empty[rows.clip(0, shape[0] - 1), columns.clip(0, shape[1] - 1)] = False
    return float(np.mean(scipy.ndimage.distance_transform_edt(empty) > 2.5 * np.sqrt(empty.size / sampling.count)))
