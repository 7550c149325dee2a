"""The base of every fit that a recipe can hold."""

from typing import TYPE_CHECKING

from qpi_studio.data.progress import Progress
from qpi_studio.pipeline.declared import Declared, setting
from qpi_studio.pipeline.report import Report

if TYPE_CHECKING:
    from qpi_studio.pipeline.analysis import Analysis


class Fit(Declared):
    """Numbers drawn from a recipe's result. The docstring of a subclass is its help text."""

    name: str = setting("Fit", "Name", "Names the fit in tables and file names.", min_length=1)

    def cut_names(self) -> tuple[str, ...]:
        """The recipe's cuts that the fit reads."""
        return ()

    def fit_names(self) -> tuple[str, ...]:
        """The recipe's other fits that this one builds on. They must come before it."""
        return ()

    def run(self, analysis: "Analysis", progress: Progress) -> Report:
        """Draw on `analysis.q`, `analysis.real`, `analysis.section(cut)` and `analysis.fit(name)`."""
        raise NotImplementedError
