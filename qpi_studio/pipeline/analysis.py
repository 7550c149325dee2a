"""A recipe applied to one measurement."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from qpi_studio.data.cube import Cube, Space
from qpi_studio.data.errors import QpiStudioError
from qpi_studio.data.once import once
from qpi_studio.data.results import Section
from qpi_studio.pipeline.cache import chain
from qpi_studio.pipeline.report import Report
from qpi_studio.pipeline.stage import Data, Layered, Run, Source, Stage, Whole
from qpi_studio.pipeline.step import Step
from qpi_studio.pipeline.steps.fourier import Fourier
from qpi_studio.pipeline.undenoised import traceable

if TYPE_CHECKING:
    from qpi_studio.pipeline.recipe import Recipe

Result = TypeVar("Result")


class Analysis:
    """The cubes, cuts, fits and reports of a recipe, each computed when first asked for."""

    def __init__(self, recipe: "Recipe", data: Data, run: Run) -> None:
        self.recipe, self.data, self.run = recipe, data, run
        self.last = Source(recipe.with_channels(data), run).then(*recipe.steps)
        self.measurement = self.last.measurement

    def stage(self, space: Space) -> Stage:
        """The last stage in a space."""
        for stage in reversed(self.last.history()):
            if stage.space == space:
                return stage
        cause = "Add a Fourier step." if space == "q" else "The data are in q space already."
        raise QpiStudioError(f"The recipe has no result in {space} space. {cause}")

    def spectra_stage(self) -> Stage:
        """The last real-space stage that still has its sweep, which a gap map, say, no longer has."""
        for stage in reversed(self.stage("real").history()):
            if stage.energy.size > 1:
                return stage
        raise QpiStudioError("The data have one layer, so they hold no spectra.")

    @property
    def spectra(self) -> Cube:
        return self._whole(self.spectra_stage())

    def cube(self, space: Space) -> Cube:
        return self._whole(self.stage(space))

    def _whole(self, stage: Stage) -> Cube:
        return self._kept(stage.key, stage.cube) if isinstance(stage, Layered) else stage.cube()

    def magnitude(self, space: Space) -> Cube:
        """The cube without phases. Views and cuts need no more, and a complex cube takes twice the memory."""
        stage = self.stage(space)
        if not np.iscomplexobj(stage.layers(0).values):
            return self.cube(space)
        return self._kept(chain(stage.key, "magnitude"), stage.magnitude)

    def _kept(self, key: str, compute: Callable[[], Result]) -> Result:
        if (result := self.run.cache.get(key)) is None:
            self.run.cache.put(key, result := compute())
        return result

    @property
    def real(self) -> Cube:
        """The cube after the last real-space step."""
        return self.cube("real")

    @property
    def q(self) -> Cube:
        """The cube after the last q-space step."""
        return traceable(self.cube("q"), self.stage("q"))

    @property
    def result(self) -> Cube:
        """The cube after the last step."""
        return traceable(self.cube(self.last.space), self.last)

    @once
    def topography(self) -> Cube:
        """The topograph, after the steps that act on it."""
        stage = self.stage("real").channel("topography")
        return stage.layers(stage.energy.size // 2)

    def unprocessed(self, space: Space, energy: float) -> Cube:
        """The measured layer nearest to an energy; in q space, after the recipe's transform and nothing else."""
        source, *later = self.last.history()
        if later and isinstance(later[0], Whole) and not later[0].step.costly:  # it only gives the file its axes
            source = later[0]
        points = source.points()
        cube = source.cube() if points is None else points.picture()
        layer = cube.layers(cube.nearest_layer(energy))
        if layer.space == space:
            return layer
        transform = next((step for step in self.last.steps if isinstance(step, Fourier)), Fourier())
        return Source(layer).then(transform).cube()

    @property
    def reports(self) -> list[tuple[Step, Report | None]]:
        """Each enabled step, with what it found."""
        return [(stage.steps[-1], stage.report) for stage in self.last.history()[1:]]

    def pinned(self) -> "Recipe":
        """The recipe with every estimate written in, so that a replay on this file agrees."""
        steps = [step.replace(**report.pins()) if report else step for step, report in self.reports]
        channel = self.measurement.channel_for("map") if self.measurement.path else None
        return self.recipe.replace(steps=steps, conductance=channel)

    def section(self, name: str) -> Section:
        """The result along the named cut."""
        cut = self.recipe.cut(name)
        return self._kept(
            chain(self.stage(cut.space).key, cut.record()), lambda: cut.section(self.magnitude(cut.space))
        )

    def fit(self, name: str) -> Report:
        """The result of the named fit."""
        return self._kept(self.fit_key(name), lambda: self.recipe.fit(name).run(self, self.run.progress))

    def fit_key(self, name: str) -> str:
        """The hash of all that the named fit depends on."""
        fit = self.recipe.fit(name)
        cuts = [self.recipe.cut(cut).record() for cut in fit.cut_names()]
        inputs = [self.run.inputs[name].fingerprint for name in sorted(self.run.inputs)]
        return chain(self.last.key, fit.record(), cuts, [self.fit_key(other) for other in fit.fit_names()], inputs)

    def input(self, name: str) -> "Analysis":
        """The same recipe on one of its named inputs."""
        if name not in self.run.inputs:
            raise QpiStudioError(f"The recipe has no input named {name!r}.")
        return Analysis(self.recipe, self.run.inputs[name], self.run)
