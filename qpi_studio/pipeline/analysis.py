"""A recipe applied to one measurement."""

from functools import cached_property
from typing import TYPE_CHECKING

from qpi_studio.data.cube import Cube, Space
from qpi_studio.data.errors import QpiStudioError
from qpi_studio.data.results import Section
from qpi_studio.pipeline.cache import chain
from qpi_studio.pipeline.report import Report
from qpi_studio.pipeline.stage import Data, Run, Source, Stage
from qpi_studio.pipeline.step import Step
from qpi_studio.pipeline.undenoised import traceable

if TYPE_CHECKING:
    from qpi_studio.pipeline.recipe import Recipe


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

    def cube(self, space: Space) -> Cube:
        stage = self.stage(space)
        cube = stage.cube()
        if stage.steps and self.run.cache.get(stage.key) is None:
            self.run.cache.put(stage.key, cube)
        return cube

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

    @cached_property
    def topography(self) -> Cube:
        """The topograph, after the steps that act on it."""
        stage = self.stage("real").channel("topography")
        return stage.layers(stage.energy.size // 2)

    def unprocessed(self, space: Space, energy: float) -> Cube:
        """The measured layer nearest to an energy; in q space, after the recipe's transform and nothing else."""
        source = self.last.history()[0]
        points = source.points()
        cube = source.cube() if points is None else points.picture()
        layer = cube.layers(cube.nearest_layer(energy))
        transforms = [step for step in self.last.steps if step.gives == space != layer.space]
        return Source(layer).then(*transforms[:1]).cube()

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
        key = chain(self.stage(cut.space).key, cut.record())
        if (section := self.run.cache.get(key)) is None:
            section = cut.section(self.cube(cut.space))
            self.run.cache.put(key, section)
        return section

    def fit(self, name: str) -> Report:
        """The result of the named fit."""
        fit = self.recipe.fit(name)
        key = self.fit_key(name)
        if (report := self.run.cache.get(key)) is None:
            report = fit.run(self, self.run.progress)
            self.run.cache.put(key, report)
        return report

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
