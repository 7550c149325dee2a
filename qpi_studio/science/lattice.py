"""Finding the atomic lattice in an image, from its Bragg peaks."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import scipy

from qpi_studio.data.errors import NoLatticeError
from qpi_studio.data.lattice import Lattice, LatticeKind, Pair
from qpi_studio.science.fourier import measured_box, q_axis, transform
from qpi_studio.science.level import remove_surface
from qpi_studio.science.symmetry import rotation

REGULAR_RATIO, REGULAR_DEG = 0.05, 5.0  # a lattice this near to square or hexagonal counts as such
SEARCH_RATIO, SEARCH_DEG = 0.18, 14.0  # how far drift may have bent the peaks that are looked for
MIN_PERIODS = 4  # across the frame; slower waves cannot be told from the background
ABOVE_RING, ABOVE_STREAK = 14.0, 8.0  # in power; smoothed noise reaches about 12 times the median
SMALLEST_NM = 0.1  # a finer pattern is vibration, not atoms


@dataclass(frozen=True, eq=False)
class _Spectrum:
    power: np.ndarray
    qx: np.ndarray
    qy: np.ndarray

    @classmethod
    def of(cls, image: np.ndarray, pixel: Pair) -> "_Spectrum":
        measured = np.isfinite(image)
        if not measured.any() or min(image[measured_box(measured)].shape) < 3 * MIN_PERIODS:
            raise NoLatticeError("The image is too small to show a lattice.")
        flat = remove_surface(image[measured_box(measured)], order=2)
        if np.nanstd(flat) <= 1e-7 * np.nanmax(np.abs(image)):
            raise NoLatticeError("The image is flat, so it shows no lattice.")
        power = np.abs(transform((flat / np.nanstd(flat))[None], window="hann")[0]) ** 2
        return cls(power, q_axis(flat.shape[1], pixel[0]), q_axis(flat.shape[0], pixel[1]))

    @property
    def step(self) -> np.ndarray:
        return np.array([self.qx[1] - self.qx[0], self.qy[1] - self.qy[0]])

    def centred(self, guess: np.ndarray, *, reach_px: int = 0) -> np.ndarray:
        """The sub-pixel centre of the highest peak within `reach_px` of a guess, by mean shift."""
        origin = np.array([self.qx[0], self.qy[0]])
        start = np.rint((guess - origin) / self.step).astype(int)
        offsets = np.arange(-reach_px - 6, reach_px + 7)
        patch = self.power.take(start[1] + offsets, 0, mode="wrap").take(start[0] + offsets, 1, mode="wrap")
        within = np.where(np.hypot(offsets[:, None], offsets) <= reach_px, patch, -1)
        y, x = offsets[list(np.unravel_index(within.argmax(), patch.shape))]
        for _ in range(20):
            nearness = 1 - ((offsets[:, None] - y) ** 2 + (offsets - x) ** 2) / 2.4**2  # spans the window's main lobe
            weights = patch * nearness.clip(min=0) + 1e-30
            x, y = weights.sum(0) @ offsets / weights.sum(), weights.sum(1) @ offsets / weights.sum()
        return origin + (start + np.array([x, y])) * self.step

    def peaks(self, most: int = 24) -> tuple[np.ndarray, np.ndarray]:
        """Sharp peaks of one half plane as (peak, 2), and their strengths."""
        ring = np.rint(np.hypot(self.qx, self.qy[:, None]) / self.step.max()).astype(int)
        upper = (self.qy[:, None] > 0) | ((self.qy[:, None] == 0) & (self.qx > 0))
        # A QPI ring or 1/f noise raises a whole circle; a Bragg peak stands above its circle.
        by_ring = self.power[upper][np.argsort(ring[upper].astype(np.uint16), kind="stable")]
        parts = np.split(by_ring, np.cumsum(np.bincount(ring[upper], minlength=ring.max() + 1))[:-1])
        floor = np.array([np.sort(part)[part.size // 2] if part.size else np.inf for part in parts])
        floor = np.maximum(floor, 1e-7 * self.power.max())[ring]
        smooth = scipy.ndimage.gaussian_filter(self.power, 0.7, mode="wrap")
        is_peak = upper & (ring >= MIN_PERIODS) & (smooth > ABOVE_RING * floor)
        rows, columns = np.nonzero(is_peak & (smooth == scipy.ndimage.maximum_filter(smooth, 3, mode="wrap")))
        # Row noise and step edges make streaks, along the axes or through q = 0. A bump on one is no peak.
        radial = np.arctan2(rows - self.qy.size // 2, columns - self.qx.size // 2)
        angles = np.stack(np.broadcast_arrays(0, np.pi / 2, radial), axis=1)[..., None]
        along = np.r_[-16:-2, 3:17]
        lines = [rows[:, None, None] + along * np.sin(angles), columns[:, None, None] + along * np.cos(angles)]
        streak = np.median(scipy.ndimage.map_coordinates(smooth / floor, lines, order=1, mode="grid-wrap"), axis=2)
        height = smooth[rows, columns]
        sharp = height / floor[rows, columns] > ABOVE_STREAK * streak.max(axis=1, initial=0)
        strength = (height / np.sqrt(floor[rows, columns]))[sharp]
        best = np.argsort(-strength)[:most]
        return np.stack([self.qx[columns[sharp]], self.qy[rows[sharp]]], axis=1)[best], strength[best]


def _shape(q1: np.ndarray, q2: np.ndarray) -> tuple[float, float]:
    """How much the lengths of two peaks differ, as a fraction, and the acute angle between them."""
    short, long = sorted((np.hypot(*q1), np.hypot(*q2)))
    return long / short - 1, float(np.degrees(np.arccos(min(abs(q1 @ q2) / (short * long), 1))))


def classify(
    q1: np.ndarray, q2: np.ndarray, *, ratio: float = REGULAR_RATIO, degrees: float = REGULAR_DEG
) -> LatticeKind:
    unequal, angle = _shape(q1, q2)
    if angle >= 90 - degrees:
        return "square" if unequal <= ratio else "rectangular"
    return "hexagonal" if abs(angle - 60) <= degrees and unequal <= ratio else "oblique"


def lattice_from(q1: np.ndarray, q2: np.ndarray, kind: LatticeKind | None = None) -> Lattice:
    """The lattice of two peaks. The first stays first; the second becomes its anticlockwise neighbour."""
    if min(np.hypot(*q1), np.hypot(*q2)) == 0 or _shape(q1, q2)[1] < 10:
        raise NoLatticeError("The two Bragg peaks lie on one line through q = 0. Choose two different directions.")
    q2 = q2 * np.sign(q1[0] * q2[1] - q1[1] * q2[0])
    kind = kind or classify(q1, q2)
    if kind == "hexagonal" and q1 @ q2 < 0:
        q2 = q1 + q2
    return Lattice((float(q1[0]), float(q1[1])), (float(q2[0]), float(q2[1])), kind)


def find_lattice(
    image: np.ndarray, pixel: Pair, *, kind: LatticeKind | None = None, constant: float | None = None
) -> Lattice:
    """The strongest square, rectangular or hexagonal set of Bragg peaks, to a fraction of a pixel.

    Parameters
    ----------
    pixel : (dx, dy), in nm
    kind : look only for this kind
    constant : the lattice constant in nm, if known; lattices more than 18 % from it are passed over
    """
    spectrum = _Spectrum.of(image, pixel)
    peaks, strength = spectrum.peaks()
    best, best_score = None, 0.0
    for i, j in combinations(range(len(peaks)), 2):
        found = classify(peaks[i], peaks[j], ratio=SEARCH_RATIO, degrees=SEARCH_DEG)
        unequal, angle = _shape(peaks[i], peaks[j])
        if kind == "rectangular" and found == "square":
            found = kind
        if found == "oblique" or kind not in (None, found):
            continue
        # Two faint strays can look like a lattice, a rectangular one above all, unless the user expects it.
        faintest = 0.1 if found == "rectangular" else 0.03
        if not (kind or constant) and (unequal > 2 or strength[j] < faintest * strength[0]):
            continue
        lattice = lattice_from(peaks[i], peaks[j], found)
        if lattice.constant_nm < SMALLEST_NM or (constant and not _has_constant(lattice, constant)):
            continue
        # Equal lengths and an ideal angle break ties against harmonics and satellites.
        misfit = min(abs(angle - 90), abs(angle - 60)) / SEARCH_DEG
        score = min(strength[i], strength[j]) * (0.3 if found == "rectangular" else 1) / (1 + misfit**2)
        if found == "hexagonal":  # the third pair of peaks confirms it
            third = lattice.bragg_peaks[2]
            misses = np.minimum(np.hypot(*(peaks - third).T), np.hypot(*(peaks + third).T))
            score *= 1 if misses.min() < 0.08 * np.hypot(*third) + spectrum.step.max() else 0.3
        if score > best_score:
            best, best_score = lattice, score
    if best is None:
        wanted = f"{kind + ' ' if kind else ''}lattice{f' near {constant:g} nm' if constant else ''}"
        raise NoLatticeError(f"No {wanted} shows in the image.")
    ring = best.bragg_peaks
    # The first peak is the one nearest to +x; the 5° keep a frame at 45° from choosing by noise.
    first = int(np.argmax(ring @ rotation(np.radians(5))[:, 0] / np.hypot(*ring.T)))
    return lattice_from(spectrum.centred(ring[first]), spectrum.centred(ring[(first + 1) % len(ring)]), kind)


def _has_constant(lattice: Lattice, constant: float) -> bool:
    constants = [lattice.constant_nm, lattice_from(lattice.basis[1], lattice.basis[0], lattice.kind).constant_nm]
    return any(abs(found / constant - 1) <= SEARCH_RATIO for found in constants)


def refine_peaks(image: np.ndarray, pixel: Pair, peaks: np.ndarray) -> np.ndarray:
    """Each rough (qx, qy), moved to the sub-pixel centre of the peak beside it."""
    spectrum = _Spectrum.of(image, pixel)
    reach = [int(np.clip(0.08 * np.hypot(*(peak / spectrum.step)), 2, 10)) for peak in peaks]
    return np.array([spectrum.centred(peak, reach_px=px) for peak, px in zip(peaks, reach, strict=True)])


def regular(lattice: Lattice) -> Lattice:
    """The nearest lattice that is exactly of its kind, with the same cell area."""
    if lattice.kind == "oblique":
        return lattice
    lengths = np.hypot(*lattice.basis.T) if lattice.kind == "rectangular" else np.ones(2)
    angle = np.pi / 3 if lattice.kind == "hexagonal" else np.pi / 2
    ideal = lengths[:, None] * np.array([[1, 0], [np.cos(angle), np.sin(angle)]])
    left, stretch, right = np.linalg.svd(np.linalg.solve(ideal, lattice.basis))
    q1, q2 = np.sqrt(stretch.prod()) * ideal @ left @ right
    return lattice_from(q1, q2, lattice.kind)


def describe(lattice: Lattice) -> tuple[float, float, float]:
    """|q1|, |q2| and the angle between them in degrees."""
    q1, q2 = np.hypot(*lattice.basis.T)
    return q1, q2, float(np.degrees(np.arccos(lattice.basis[0] @ lattice.basis[1] / (q1 * q2))))


def symmetry_directions(lattice: Lattice | None) -> np.ndarray:
    """Angles of the Bragg peaks and of the directions between them; multiples of 45° with no lattice."""
    if lattice is None:
        return np.radians(np.arange(0, 360, 45))
    peaks = lattice.bragg_peaks
    both = np.concatenate([peaks, peaks + np.roll(peaks, 1, axis=0)])
    return np.arctan2(both[:, 1], both[:, 0])
