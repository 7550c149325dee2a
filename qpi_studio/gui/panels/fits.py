"""The recipe's fits, with their results."""

from typing import Any

from qpi_studio.data.errors import QpiStudioError
from qpi_studio.gui.panels.items import ItemPanel
from qpi_studio.gui.studio import Studio
from qpi_studio.gui.widgets import say
from qpi_studio.pipeline.fit import Fit


class FitsPanel(ItemPanel):
    title, part, noun = "Fits", "fits", "fit"
    hint = "Add a fit to follow peaks along a cut through every energy."

    def __init__(self, studio: Studio) -> None:
        super().__init__(studio)
        studio.results.fits_changed.connect(self.refresh)
        self.refresh()

    def describe(self, index: int) -> tuple[str, bool]:
        fit = self.items[index]
        found = self.studio.results.fits.get(fit.name)
        failed = isinstance(found, QpiStudioError)
        return f"{fit.name}:  {'waiting' if found is None else 'failed' if failed else fit.title.lower()}", failed

    def new_item(self, kind: Any) -> Fit:
        cut = self.studio.results.cut
        along = {"cut": cut.name} if cut and "cut" in kind.model_fields else {}
        return kind(name=self.studio.document.recipe.free_name("Fit"), **along)

    def show_result(self) -> None:
        found = self.studio.results.fits.get(self.item.name)
        say(self.problem, found if isinstance(found, QpiStudioError) else None)
        self.report.show_report(None if isinstance(found, QpiStudioError) else found)
