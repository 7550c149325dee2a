"""Finding every defect by learning what one looks like (sparse blind deconvolution).

The images are whitened, so that even a defect that rings widely becomes a compact spot. Its pattern is averaged over
a few seeds. Matching that pattern to what is still unexplained finds more defects, which improve the pattern, and so
on. The pattern is kept even under inversion, and that defines a defect's centre. What one kind of defect leaves
unexplained is searched for another.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np
import scipy

from qpi_studio.data.errors import QpiStudioError
from qpi_studio.data.progress import Progress, silent
from qpi_studio.science.defects.background import Background, main_components
from qpi_studio.science.defects.plane import Plane
from qpi_studio.science.defects.seeds import Seeds, find_seeds
from qpi_studio.science.fourier import taper

SMALLEST_FRAME = 16
MARGIN_PX = 24
WHITENING_PX = 12.0  # the reach in real space of the filter that flattens the spectrum
SIGNIFICANT = 4.5  # standard deviations of the match
WEAKEST = 0.35  # of the typical defect of a kind
FAINTEST_KIND = 0.1  # of the first kind's power for each defect; anything fainter is the first one's misfit
APART_PX = 1.0
EDGE_PX = 6
ROUNDS = 14
CLUSTERED = 1.7  # times as many neighbours as randomly placed defects have


class NoDefectsError(QpiStudioError):
    """The map shows no separate defects."""


@dataclass(frozen=True, eq=False)
class Defects:
    positions: np.ndarray  # rows of (x, y) in pixels
    kinds: np.ndarray  # from 1, for the kind that makes most of the map's contrast
    strengths: np.ndarray  # relative to the typical defect of the kind
    seen_in: str = ""  # the picture in which they were found


@dataclass(frozen=True, eq=False)
class _Kind:
    positions: np.ndarray
    strengths: np.ndarray
    pattern: np.ndarray  # (component, qy, qx), whitened and real
    matched: np.ndarray  # the pattern over the noise at each q, scaled to measure a defect's strength
    width_px: float

    def only(self, kept: np.ndarray) -> "_Kind":
        return replace(self, positions=self.positions[kept], strengths=self.strengths[kept])


def find_defects(
    values: np.ndarray, topograph: np.ndarray | None = None, *, most_kinds: int = 3, progress: Progress = silent
) -> Defects:
    """The point defects of a stack of maps (energy, y, x), or of its topograph (y, x) where they are clearer."""
    if min(values.shape[1:]) < SMALLEST_FRAME:
        raise NoDefectsError(f"Finding defects takes a map of at least {SMALLEST_FRAME} × {SMALLEST_FRAME} pixels.")
    if not len(components := main_components(values)):
        raise NoDefectsError("The map is flat, so it shows no defects.")
    ticks = count()

    def tick() -> None:
        progress(1 - 0.995 ** next(ticks), "Finding defects")  # the number of rounds is not known in advance

    search = _Search(components, tick)
    kinds, seen_in = search.kinds(most_kinds), "map"
    # Defects that differ in detail get pieced together from specks. They may look alike in a coarser picture.
    in_pieces = search.in_pieces(kinds)
    others = {"map's coarse features": components} if in_pieces else {}
    if topograph is not None and (in_pieces or search.too_faint(kinds)):
        others["topograph"] = main_components(_aligned_rows(topograph)[None])
    if in_pieces:
        others["map's local contrast"] = main_components(search.envelope()[None])
    for name, images in others.items():
        if len(images):
            coarse = _Search(images, tick, coarse=True)
            whole = coarse.kinds(1)
            if not (coarse.too_faint(whole) or (images is components and coarse.in_pieces(whole))):
                kinds, seen_in = whole, name
                break
    if not kinds:
        raise NoDefectsError(
            "No defect stands out from the map: there are none, or they are too faint or too dense. Mark them by hand."
        )
    return Defects(
        np.concatenate([kind.positions for kind in kinds]),
        np.repeat(np.arange(1, len(kinds) + 1), [len(kind.positions) for kind in kinds]),
        np.concatenate([kind.strengths for kind in kinds]),
        seen_in,
    )


def centre_defects(values: np.ndarray, defects: Defects, *, progress: Progress = silent) -> Defects:
    """Roughly placed defects, each moved onto its centre and given its strength. None is added or removed."""
    if not len(components := main_components(values)):
        return defects
    search = _Search(components, partial(progress, 0.0, "Centring defects"))
    members = [defects.kinds == kind for kind in np.unique(defects.kinds)]
    kinds = [search.new_kind(defects.positions[chosen], 3.0) for chosen in members]
    for _ in range(ROUNDS // 2):
        kinds = search.adjust(search.learn(kinds))
    positions, strengths = np.empty_like(defects.positions), np.empty(len(defects.kinds))
    for chosen, kind in zip(members, kinds, strict=True):
        positions[chosen], strengths[chosen] = kind.positions, kind.strengths.clip(min=0)
    return replace(defects, positions=positions, strengths=strengths)


def _aligned_rows(topograph: np.ndarray) -> np.ndarray:
    return topograph - np.ma.median(np.ma.masked_invalid(topograph), axis=1).filled(0)[:, None]


class _Search:
    """A coarse search leaves the spectrum nearly as it is, so that it follows large features and not their detail."""

    def __init__(self, images: np.ndarray, tick: Callable[[], None], *, coarse: bool = False) -> None:
        self.tick = tick
        self.floor = 8.0 if coarse else 3e-3  # of the mean power; weaker parts of the spectrum are not amplified
        self.resolution = 2.0 if coarse else 0.6  # the least distance between defects, times their pattern's mean q
        self.plane = plane = Plane(images.shape[1:], (MARGIN_PX, MARGIN_PX))
        self.measured = np.zeros(plane.shape, bool)
        plane.in_frame(self.measured)[:] = np.isfinite(images[0])
        self.area, background = int(self.measured.sum()), Background(images)
        whitened = [self._whitened(image, background) for image in images]
        self.images, self.power = (np.array(part) for part in zip(*whitened, strict=True))

    def _whitened(self, image: np.ndarray, background: Background) -> tuple[np.ndarray, np.ndarray]:
        """The image with a flat spectrum, and the spectrum that it had."""
        self.tick()
        plane, rest = self.plane, background.remove(image)
        window = np.outer(*(taper(size, "tukey", edge_fraction=0.15) for size in plane.frame)).astype(np.float32)
        power = plane.smooth(np.abs(plane.to_q(rest * window)) ** 2, WHITENING_PX) / np.square(window).sum()
        power = np.maximum(power, 0) + self.floor * rest.var() + 1e-4
        # A step at the frame's edge or at a hole would be amplified, so the image is continued smoothly there.
        filled, unknown = np.zeros(plane.shape, np.float32), np.ones(plane.shape, bool)
        plane.in_frame(filled)[:], plane.in_frame(unknown)[:] = rest, ~np.isfinite(image)

        def roughness(guess: np.ndarray, known: float = 0.0) -> np.ndarray:
            trial = known * filled
            trial[unknown] = guess
            return plane.to_r(plane.to_q(trial) / power)[unknown]

        size = int(unknown.sum())
        operator = scipy.sparse.linalg.LinearOperator((size, size), roughness, dtype=np.float32)
        filled[unknown] = scipy.sparse.linalg.cg(operator, -roughness(np.zeros(size), 1.0), rtol=3e-3, maxiter=30)[0]
        return plane.to_r(plane.to_q(filled) / np.sqrt(power)) * self.measured, power

    def kinds(self, most: int) -> list[_Kind]:
        """The kinds of defect, from the one that makes most of the contrast."""
        kinds: list[_Kind] = []
        while len(kinds) < most and not self.in_pieces(kinds) and (seeds := self.seeds(kinds)):
            more = self.grow(kinds, seeds)
            if len(more) == len(kinds) or (kinds and self.in_pieces(more)):
                break
            kinds = more
        return sorted(kinds, key=self._contrast, reverse=True)

    def in_pieces(self, kinds: list[_Kind]) -> bool:
        """Whether the defects crowd in clusters and have all manner of strengths, as pieces of larger things do."""
        if sum(len(kind.positions) for kind in kinds) < 12:
            return False
        positions = np.concatenate([kind.positions for kind in kinds])
        tree, radii = scipy.spatial.KDTree(positions), np.array([1, 1 / 3])  # in mean spacings
        neighbours = tree.count_neighbors(tree, radii * np.sqrt(self.area / len(positions))) / len(positions) - 1
        is_uneven = np.ptp(np.quantile(np.concatenate([kind.strengths for kind in kinds]), (0.1, 0.9))) > 0.5
        return bool(is_uneven and (neighbours > CLUSTERED * np.pi * radii**2 + 0.5).any())

    def too_faint(self, kinds: list[_Kind]) -> bool:
        """Whether the noise hides typical defects."""
        return not kinds or self._least_strength(self._match(kinds[0], self.unexplained(kinds))) > 0.7

    def envelope(self) -> np.ndarray:
        """The local contrast, in which every defect is a bright spot."""
        power = self.plane.in_frame(np.square(self.images).sum(axis=0))
        return np.where(self.plane.in_frame(self.measured), scipy.ndimage.gaussian_filter(power, 3) ** 0.5, np.nan)

    def unexplained(self, kinds: list[_Kind]) -> np.ndarray:
        self.tick()
        plane = self.plane
        model = np.sum([kind.pattern * plane.structure_factor(kind.positions, kind.strengths) for kind in kinds], 0)
        return plane.to_q(self.images - plane.to_r(model) * self.measured if kinds else self.images)

    def _contrast(self, kind: _Kind) -> float:
        """The power that a kind of defect has in the map as it was measured."""
        return self.plane.total(kind.pattern**2 * self.power) * float(kind.strengths @ kind.strengths)

    def seeds(self, kinds: list[_Kind]) -> Seeds | None:
        rest = self.unexplained(kinds)

        def views() -> Iterator[np.ndarray]:
            yield rest
            for floor in (1.3 * np.quantile(self.power, 0.2, axis=(1, 2)), self.power.mean(axis=(1, 2))):
                yield rest * np.maximum(1 - floor[:, None, None] / self.power, 0).astype(np.float32)

        sure = [kind.only(kind.strengths > 0.6) for kind in kinds]
        return find_seeds(self.plane, views(), float(self.measured.mean()), partial(_is_free, sure, 2.0), self.tick)

    def grow(self, known: list[_Kind], seeds: Seeds) -> list[_Kind]:
        """All kinds, fitted together, once the seeds have grown into a new one."""
        kinds = [*known, self.new_kind(seeds.positions, seeds.width_px)]
        for turn in range(ROUNDS):
            kinds = self.learn(kinds)
            powers = [self.plane.total(kind.pattern**2) for kind in kinds]
            if min(powers) <= FAINTEST_KIND * powers[0] * (turn > 1):
                return known
            before = [len(kind.positions) for kind in kinds]
            kinds = self._recruit(kinds) if turn < ROUNDS - 1 else kinds
            recruited = [len(kind.positions) for kind in kinds]
            kinds = self._prune(self.adjust(kinds))
            if not all(len(kind.positions) for kind in kinds):
                return known
            if turn > 2 and before == recruited == [len(kind.positions) for kind in kinds]:
                break
        # Ripples from beyond the frame, and the misfit beside known defects, must not pass for a kind of their own.
        places = kinds[-1].positions
        is_inner = ((places > EDGE_PX) & (places < np.subtract(self.plane.frame[::-1], EDGE_PX + 1))).all(axis=1)
        return kinds if not known or np.sum(is_inner & _is_free(kinds[:-1], 3.0, places)) > 2 else known

    def new_kind(self, positions: np.ndarray, width_px: float) -> _Kind:
        blank = np.zeros(self.power.shape, np.float32)
        return _Kind(positions, np.ones(len(positions)), blank, blank, width_px)

    def learn(self, kinds: list[_Kind]) -> list[_Kind]:
        kinds = list(kinds)
        for index in reversed(range(len(kinds))):
            kinds[index] = self._learn(kinds[index], self.unexplained(kinds))
        return kinds

    def adjust(self, kinds: list[_Kind]) -> list[_Kind]:
        for _ in range(3):
            rest = self.unexplained(kinds)
            kinds = [self._adjust(kind, rest) for kind in kinds]
        return kinds

    def _learn(self, kind: _Kind, rest: np.ndarray) -> _Kind:
        """The kind with its pattern averaged anew over its defects, and rid of what is only noise."""
        plane, typical = self.plane, max(float(np.median(kind.strengths)), 0.1)
        kind = replace(kind, strengths=kind.strengths / typical, pattern=kind.pattern * typical)
        reach = min(max(5 + 3 * kind.width_px, 8 / self._mean_q(kind)), MARGIN_PX)
        factor, number = plane.structure_factor(kind.positions, kind.strengths), float(kind.strengths @ kind.strengths)
        weight = np.maximum(plane.smooth(np.abs(factor) ** 2, reach), number)
        window = np.exp(-(np.minimum(plane.radius / reach, 3) ** 4))
        pattern = plane.to_q(plane.to_r(kind.pattern + (rest * factor.conj()).real / weight) * window).real
        noise = plane.smooth(np.abs(rest) ** 2, reach / 3)
        chance = noise * float(np.mean(window**2) / number) / np.maximum(plane.smooth(pattern**2, reach / 3), 1e-12)
        pattern *= np.clip(1 - (4 * chance) ** 2, 0, 1)
        matched = pattern / (noise + 0.1 * self.area)
        return replace(kind, pattern=pattern, matched=matched / (plane.total(matched * pattern) or 1.0))

    def _mean_q(self, kind: _Kind) -> float:
        plane, power = self.plane, np.square(kind.pattern).sum(axis=0) + 1e-12
        return plane.total(power * np.hypot(plane.qx, plane.qy[:, None])) / plane.total(power)

    def _apart(self, kind: _Kind) -> float:
        return max(APART_PX, self.resolution / self._mean_q(kind))

    def _match(self, kind: _Kind, rest: np.ndarray) -> np.ndarray:
        """The spectrum of the strength that one more defect would have at each place."""
        return (kind.matched * rest).sum(axis=0)

    def _least_strength(self, match: np.ndarray) -> float:
        noise = 1.48 * np.median(np.abs(self.plane.to_r(match)[self.measured]))
        return max(WEAKEST, SIGNIFICANT * float(noise))

    def _recruit(self, kinds: list[_Kind]) -> list[_Kind]:
        """Add each defect that explains more than any other would nearby. Its side lobes then go with it."""
        plane, rest = self.plane, self.unexplained(kinds)
        matches = [self._match(kind, rest) for kind in kinds]
        strengths = plane.to_half_pixels(np.array(matches)) * self.measured.repeat(2, 0).repeat(2, 1)
        gains = np.array([image * plane.total(k.pattern**2) ** 0.5 for image, k in zip(strengths, kinds, strict=True)])
        best = scipy.ndimage.maximum_filter(gains.max(axis=0), 2 * int(4 + 2 * kinds[0].width_px) + 1)
        grown = []
        for kind, match, strength, gain in zip(kinds, matches, strengths, gains, strict=True):
            rows, columns = np.nonzero((gain == best) & (strength > self._least_strength(match)))
            places = np.c_[columns, rows] / 2
            free = _is_free(kinds, self._apart(kind), places)
            more = np.r_[kind.positions, places[free]], np.r_[kind.strengths, strength[rows, columns][free]]
            grown.append(_Kind(*more, kind.pattern, kind.matched, kind.width_px))
        return grown

    def _adjust(self, kind: _Kind, rest: np.ndarray) -> _Kind:
        """A damped Newton step in every defect's strength and position."""
        plane, match, power = self.plane, self._match(kind, rest), (kind.matched * kind.pattern).sum(axis=0)
        q = plane.qx, plane.qy[:, None]
        curvature = np.array([[plane.total(power * a * b) for a in q] for b in q])
        slopes = np.transpose([plane.read(1j * axis * match, kind.positions) for axis in q])
        step = slopes @ np.linalg.pinv(curvature, 1e-2) / np.maximum(kind.strengths, 0.5)[:, None]
        positions = np.clip(kind.positions + np.clip(0.7 * step, -0.5, 0.5), -2, np.add(plane.frame[::-1], 1))
        return replace(kind, positions=positions, strengths=kind.strengths + 0.7 * plane.read(match, kind.positions))

    def _prune(self, kinds: list[_Kind]) -> list[_Kind]:
        kept, rest = [], self.unexplained(kinds)
        for kind in kinds:
            strengths = kind.strengths.copy()
            for first, second in sorted(scipy.spatial.KDTree(kind.positions).query_pairs(0.7 * self._apart(kind))):
                strengths[first], strengths[second] = strengths[first] + strengths[second], 0
            least = 0.85 * self._least_strength(self._match(kind, rest))
            kept.append(replace(kind, strengths=strengths).only(strengths > least))
        return kept


def _is_free(kinds: list[_Kind], distance: float, places: np.ndarray) -> np.ndarray:
    taken = np.concatenate([np.empty((0, 2)), *(kind.positions for kind in kinds)])
    return scipy.spatial.KDTree(taken).query(places)[0] > distance
