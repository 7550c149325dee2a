"""Rehearsing a sparse measurement on a full grid, to see what fraction of the pixels it needs."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from qpi_studio.data.cube import Cube
from qpi_studio.data.errors import QpiStudioError
from qpi_studio.data.lattice import Pair
from qpi_studio.data.progress import Progress, part, silent
from qpi_studio.data.results import Column, Plot, Series, Table
from qpi_studio.pipeline.declared import Declared, setting
from qpi_studio.pipeline.report import Preview, Report
from qpi_studio.pipeline.stage import Data, Run, Source
from qpi_studio.pipeline.steps.fourier import Fourier
from qpi_studio.pipeline.steps.sparse import Method, Reconstruct, without_previews
from qpi_studio.pipeline.steps.sparse_layout import Layout
from qpi_studio.pipeline.steps.sparse_report import METHOD_NAMES
from qpi_studio.science.sparse.drift import drift_at, sample_between_pixels
from qpi_studio.science.sparse.patterns import batched_pattern
from qpi_studio.science.sparse.reconstruction import FEWEST_POINTS, ripple_variance
from qpi_studio.science.sparse.registration import RegistrationError
from qpi_studio.science.sparse.smoothing import Symmetry

UNCORRECTED, REGISTERED, KNOWN = "With drift, uncorrected", "With drift, registered", "With drift, known"


@dataclass(frozen=True, eq=False)
class RehearsalReport(Report):
    """The scores are indexed (case, fraction), and are NaN where a case was not run or could not be registered."""

    cases: tuple[str, ...]
    fractions: np.ndarray
    points: np.ndarray
    quality_db: np.ndarray  # the original's variance over the squared error, at the pixels left out
    enough: np.ndarray  # how many energies got the verdict "enough data"
    layers: int
    transforms: dict[str, Cube]  # of the layer with the most contrast

    def summary(self) -> str:
        done = np.flatnonzero(np.isfinite(self.quality_db[0]))
        scores = ", ".join(f"{self.quality_db[0, i]:.1f} dB from {100 * self.fractions[i]:.3g} %" for i in done)
        sentences = [f"{self.cases[0]}: {scores}. The original's own noise counts as error."]
        where = " at nine in ten energies" if self.layers > 1 else ""
        if (enough := self.fractions[self.enough[0] >= 0.9 * self.layers]).size:
            sentences.append(f"The verdict is “enough data”{where} from {100 * enough.min():.3g} %.")
        elif done.size == self.fractions.size:
            sentences.append(f"No fraction tried is enough data{where}.")
        if (
            REGISTERED in self.cases
            and (failed := done[np.isnan(self.quality_db[self.cases.index(REGISTERED), done])]).size
        ):
            sentences.append(f"The batches could not be registered at {100 * self.fractions[failed].max():.3g} %.")
        return " ".join(sentences)

    def pictures(self) -> dict[str, Cube]:
        return self.transforms

    def plots(self) -> dict[str, Plot]:
        series = tuple(
            Series(case, 100 * self.fractions, quality, "line" if np.isfinite(quality).sum() > 1 else "points")
            for case, quality in zip(self.cases, self.quality_db, strict=True)
        )
        return {"Quality": Plot("Pixels measured (%)", "Signal over error (dB)", series)}

    def tables(self) -> dict[str, Table]:
        columns = (
            Column("case", "", np.repeat(self.cases, self.fractions.size)),
            Column("measured", "%", np.tile(100 * self.fractions, len(self.cases))),
            Column("spectra", "", np.tile(self.points, len(self.cases))),
            Column("signal over error", "dB", self.quality_db.ravel()),
            Column("energies with enough data", "", self.enough.ravel()),
        )
        return {"Quality": Table(columns)}


class Rehearsal(Declared):
    """Thin out a full grid, reconstruct it, and compare the result with the original at the pixels left out."""

    title = "Rehearsal"

    fractions: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = setting(
        (0.03, 0.05, 0.1, 0.2), "Fractions", "The shares of the pixels to try, from 0 to 1.", min_length=1
    )
    with_lasso: bool = setting(True, "Compare with LASSO", "Also reconstruct each fraction with LASSO.")
    drift_nm: Pair | None = setting(
        None, "Drift", "How far (x, y) the sample moves during the measurement. Empty has no drift.", unit="nm"
    )
    symmetry: Symmetry | None = setting(None, "Symmetry", "Assume that the power spectrum has this symmetry.")
    batches: int = setting(10, "Batches", "As in the plan. They matter only with drift.", advanced=True, ge=1, le=1000)
    seed: int = setting(0, "Seed", "Another number gives another pattern.", advanced=True, ge=0)

    def run(self, data: Data, progress: Progress = silent) -> RehearsalReport:
        """Rehearse on a real-space cube, or on a measurement's conductance."""
        original = _full_grid(data, progress)
        fractions, size = np.unique(self.fractions), original.values[0].size
        points = np.rint(fractions * size).astype(int)
        if points[0] < FEWEST_POINTS:
            raise QpiStudioError(
                f"Too few points: {100 * fractions[0]:.3g} % of this grid is {points[0]}, and a reconstruction needs "
                f"{FEWEST_POINTS}. Try fractions from {np.ceil(100 * FEWEST_POINTS / size) / 100:g}."
            )
        cases = [METHOD_NAMES["learned"], *[METHOD_NAMES["lasso"]] * self.with_lasso]
        cases += [UNCORRECTED, REGISTERED, KNOWN] if self.drift_nm else []
        quality, enough = np.full((2, len(cases), fractions.size), np.nan)
        variance = ripple_variance(original.values)
        shown, whole = int(np.nanargmax(variance)), Layout.of(original)
        transforms = {"Original": _transform(original.layers(shown))}
        for column, count in enumerate(points.tolist()):
            pixels, _ = batched_pattern(whole.grid.shape, count, batches=self.batches, seed=self.seed)
            left_out = np.ones(whole.grid.shape, bool)
            left_out[pixels[:, 1], pixels[:, 0]] = False
            for row, case in enumerate(cases):
                start, jobs = column * len(cases) + row, quality.size
                share = without_previews(
                    part(progress, start / jobs, (start + 1) / jobs), f"{case}, {100 * count / size:.3g} %"
                )
                try:
                    layout = self._measured(whole, original, pixels, case, share)
                except RegistrationError:
                    continue
                method: Method = "lasso" if case == METHOD_NAMES["lasso"] else "learned"
                step = Reconstruct(method=method, symmetry=self.symmetry, seed=self.seed)
                cube, report = step.complete(layout, share, compare=False)
                errors = np.array(
                    [_mean_square((a - b)[left_out]) for a, b in zip(cube.values, original.values, strict=True)]
                )
                scored = np.isfinite(errors + variance)
                quality[row, column] = 10 * np.log10(variance[scored].sum() / errors[scored].sum())
                enough[row, column] = report.enough.sum()
                transforms[f"{case}, {100 * fractions[column]:.3g} %"] = _transform(cube.layers(shown))
            scores = quality.copy(), enough.copy()
            so_far = RehearsalReport(tuple(cases), fractions, points, *scores, len(variance), dict(transforms))
            progress((column + 1) / fractions.size, self.title, Preview(report=so_far))
        return so_far

    def _measured(self, whole: Layout, original: Cube, pixels: np.ndarray, case: str, progress: Progress) -> Layout:
        """What the tip would have found at these pixels, placed where the analysis would believe it to be."""
        if case in METHOD_NAMES.values():
            values = original.values[:, pixels[:, 1], pixels[:, 0]]
        else:
            seen = pixels - drift_at(np.array([self.drift_nm]), len(pixels)) / original.pixel
            values = sample_between_pixels(original.values, seen[:, 1], seen[:, 0])
        layout = replace(whole, values=values, positions=whole.grid.frame.to_scanner(pixels * original.pixel))
        if case == REGISTERED:
            return layout.without_drift(layout.registered_drift(part(progress, 0, 0)))
        return layout.without_drift(np.array([self.drift_nm])) if case == KNOWN else layout


def _full_grid(data: Data, progress: Progress) -> Cube:
    source = Source(data, Run(progress=progress))
    if source.points() is not None or source.space != "real" or np.isfinite(source.cube().values).mean() < 0.9:
        raise QpiStudioError("A rehearsal needs a full real-space grid. Crop an unfinished one to its measured part.")
    if not np.nansum(ripple_variance(source.cube().values)):
        raise QpiStudioError("The grid is featureless or too small, so there is nothing to rehearse on.")
    return source.cube()


def _transform(layer: Cube) -> Cube:
    return Source(layer).then(Fourier()).cube().magnitude()


def _mean_square(values: np.ndarray) -> float:
    known = values[np.isfinite(values)].astype(float)
    return float(known @ known / known.size) if known.size else np.nan
