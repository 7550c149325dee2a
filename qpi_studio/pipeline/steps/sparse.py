"""Compressed sensing: thinning a map out, and making it whole again."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, field_validator

from qpi_studio.data.cube import Cube
from qpi_studio.data.errors import QpiStudioError
from qpi_studio.data.lattice import Pair
from qpi_studio.data.progress import Progress, part
from qpi_studio.pipeline.cache import chain
from qpi_studio.pipeline.declared import setting
from qpi_studio.pipeline.report import Preview, Report
from qpi_studio.pipeline.stage import Stage
from qpi_studio.pipeline.step import Context, CubeStep, GeometricStep
from qpi_studio.pipeline.steps.sparse_layout import Layout
from qpi_studio.pipeline.steps.sparse_report import ReconstructionReport
from qpi_studio.science.sparse.drift import register_batches
from qpi_studio.science.sparse.joint import reconstruct_jointly
from qpi_studio.science.sparse.patterns import random_pixels
from qpi_studio.science.sparse.reconstruction import FEWEST_POINTS, Reconstruction, reconstruct_lasso
from qpi_studio.science.sparse.sampling import OffGridSampling, Sampling
from qpi_studio.science.sparse.smoothing import Symmetry

Method = Literal["learned", "lasso"]


@dataclass(frozen=True, eq=False)
class SubsampleReport(Report):
    kept: np.ndarray  # (y, x)

    def summary(self) -> str:
        return f"Kept {self.kept.sum():,} of {self.kept.size:,} pixels."


class Subsample(GeometricStep):
    """Keep a random share of the pixels, as a sparse measurement would, and blank the rest.

    With the same seed, a larger share includes every smaller one.
    """

    title = "Subsample"
    rank = 10

    fraction: float = setting(0.2, "Fraction", "The share of the pixels to keep, from 0 to 1.", gt=0, le=1)
    seed: int = setting(0, "Seed", "Another number gives another pattern.", ge=0)

    def estimate(self, source: Stage) -> SubsampleReport:
        _, ny, nx = source.layers(0).shape
        kept = np.zeros(ny * nx, bool)
        kept[random_pixels((ny, nx), round(self.fraction * ny * nx), seed=self.seed)] = True
        return SubsampleReport(kept.reshape(ny, nx))

    def apply(self, block: Cube, context: Context) -> Cube:
        return block.replace(values=np.where(context.report.kept, block.values, np.float32(np.nan)))


class Reconstruct(CubeStep):
    """Make complete maps from a grid with holes, or from spectra at scattered positions.

    Points that are held out set the parameters, and give a verdict for each energy: enough data, or not.
    """

    title = "Reconstruct"
    rank = 15

    method: Method = setting(
        "learned",
        "Method",
        "Learned finds the power spectrum and treats all energies together. LASSO needs two to six times the points.",
    )
    symmetry: Symmetry | None = setting(
        None, "Symmetry", "Assume that the power spectrum has this symmetry. It weakens any order that breaks it."
    )
    angle_deg: float | None = setting(
        None, "Mirror line", "Anticlockwise from x. Empty follows the lattice if it is known, else x.", unit="°"
    )
    register_batches: bool = setting(
        False, "Register batches", "Find the drift by matching the batches of a sparse measurement to each other."
    )
    drift_nm: tuple[Pair, ...] | None = setting(
        None,
        "Measured drift",
        "How far (x, y) the features had moved by the last point. Several pairs stand for equal intervals of time.",
        unit="nm",
        min_length=1,
    )
    q_max: float | None = setting(
        None,
        "q range",
        "The result reaches ± this in qx and qy. Empty keeps the pixels.",
        unit="rad/nm",
        advanced=True,
        gt=0,
    )
    q_step: float | None = setting(
        None,
        "q resolution",
        "The q pixel: 2π over the field. Empty keeps the field.",
        unit="rad/nm",
        advanced=True,
        gt=0,
    )
    lambdas: tuple[PositiveFloat, ...] | None = setting(
        None,
        "λ",
        "LASSO's penalty in standard deviations of a layer: one value, or one for each layer. Empty cross-validates.",
        advanced=True,
        min_length=1,
    )
    folds: int = setting(10, "Folds", "One in this many points is held out at a time.", advanced=True, ge=2, le=30)
    seed: int = setting(0, "Seed", "Decides which points are held out together.", advanced=True, ge=0)
    keep_measured: bool = setting(
        True, "Keep measured pixels", "Off replaces them too by the model, which has less noise.", advanced=True
    )

    @field_validator("lambdas", mode="before")
    @classmethod
    def _one_lambda(cls, given: Any) -> Any:
        return (given,) if isinstance(given, int | float) else given

    @field_validator("drift_nm", mode="before")
    @classmethod
    def _one_pair(cls, given: Any) -> Any:
        is_pair = isinstance(given, list | tuple) and all(isinstance(item, int | float) for item in given)
        return (given,) if is_pair else given

    def applies(self, name: str) -> bool:
        learned = self.method == "learned"
        has_mirror = learned and self.symmetry not in (None, "C4", "C6", "isotropic")
        return {"symmetry": learned, "angle_deg": has_mirror, "lambdas": not learned}.get(name, True)

    def acts_on(self, role: str) -> bool:
        return True

    def apply(self, source: Stage, progress: Progress) -> tuple[Cube, ReconstructionReport]:
        is_main = "conductance" in source.measurement.roles_of(source.role)
        layout, drift_nm = self._layout(source, part(progress, 0, 0.1))
        sampling = layout.sampling()
        notes, coverage, data = layout.faults(sampling), layout.coverage(), layout.data
        keeps = self.keep_measured and not isinstance(sampling, OffGridSampling)
        known, inferred = np.isfinite(layout.values), np.ones(layout.grid.shape, bool)
        if keeps:
            inferred.flat[sampling.pixels] = ~known[known.any(axis=1)].all(axis=0)
        if isinstance(data, Cube) and data.inferred is not None and data.inferred.shape == inferred.shape:
            inferred |= data.inferred

        def report(result: Reconstruction, *, done: bool) -> ReconstructionReport:
            scores = result.error.copy(), result.p_value.copy(), result.lasso_error.copy(), result.penalty.copy()
            labels = self.method, data.energy, data.sweep, data.energy_unit
            return ReconstructionReport(*labels, *scores, sampling.count, coverage, tuple(notes), drift_nm, done)

        def relay(fraction: float, message: str = "", preview: Any = None) -> None:
            if preview is not None:
                ready = np.flatnonzero(np.isfinite(preview.maps[:, 0, 0]))
                cube = layout.cube(preview.maps, inferred).layers(ready)
                preview = Preview(cube, report(preview, done=False)) if is_main and ready.size else None
            progress(0.1 + 0.9 * fraction if self.register_batches else fraction, message, preview)

        if keeps and sampling.fraction == 1 and known.all():
            notes.append("Every pixel was measured, so there is nothing to infer.")
            result = Reconstruction.blank(len(known), sampling.shape)
        else:
            result = self._solve(layout, sampling, is_main, relay)
            if short := int(np.sum(known.sum(axis=1) < FEWEST_POINTS)):
                notes.append(
                    f"{short} of the layers have too few points, under {FEWEST_POINTS}, and are not filled in."
                )
        if keeps:
            for image, values, measured in zip(result.maps, layout.values, known, strict=True):
                image.flat[sampling.pixels[measured]] = values[measured]
        final = report(result, done=True)
        if is_main and np.isfinite(final.error).any() and not final.enough.any():
            warnings.warn(final.verdict(), stacklevel=2)  # `Recipe.run` returns no report
        return layout.cube(result.maps, inferred), final

    def _layout(self, source: Stage, progress: Progress) -> tuple[Layout, np.ndarray | None]:
        points = source.points()
        layout = Layout.of(source.cube() if points is None else points)
        if self.drift_nm is None and not self.register_batches:
            return layout.windowed(self.q_max, self.q_step), None
        if points is None:
            raise QpiStudioError(
                "A grid does not keep the order of its points, so only scattered spectra can be corrected for drift "
                "here. For a grid measured row by row, use the drift correction step."
            )
        drift_nm = _registered(source.channel("map"), progress) if self.drift_nm is None else np.array(self.drift_nm)
        return layout.without_drift(drift_nm).windowed(self.q_max, self.q_step), drift_nm

    def _solve(self, layout: Layout, sampling: Sampling, is_main: bool, progress: Progress) -> Reconstruction:
        values, data = layout.values, layout.data
        if self.method == "lasso":
            lambdas = self.lambdas if is_main else None  # another channel has other layers and other noise
            if lambdas and len(lambdas) not in (1, len(values)):
                raise QpiStudioError(
                    f"There are {len(lambdas)} values of λ for {len(values)} layers. Clear λ to find it anew."
                )
            each = lambdas and lambdas * (len(values) // len(lambdas))
            return reconstruct_lasso(
                values, sampling, folds=self.folds, seed=self.seed, penalties=each, progress=progress
            )
        lattice = data.lattice if isinstance(data, Cube) else None
        own_angle = lattice.angle_rad if lattice else 0.0
        return reconstruct_jointly(
            values,
            sampling,
            pixel=layout.grid.pixel,
            symmetry=self.symmetry,
            angle_rad=own_angle if self.angle_deg is None else float(np.radians(self.angle_deg)),
            folds=self.folds,
            seed=self.seed,
            compare=is_main,
            progress=progress,
        )


def _registered(analysed: Stage, progress: Progress) -> np.ndarray:
    """The drift in nm. It always comes from the analysed channel, so that the others move with it."""
    key = chain(analysed.key, "drift of the batches")
    if (drift_nm := analysed.run.cache.get(key)) is None:
        layout = Layout.of(analysed.points() or analysed.cube())
        pixels = register_batches(layout.values, layout.sampling(), progress=progress)
        drift_nm = layout.grid.frame.to_scanner(pixels * layout.grid.pixel) - layout.grid.frame.origin_nm
        analysed.run.cache.put(key, drift_nm)
    return drift_nm
