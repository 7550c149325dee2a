"""The recipe's fits, with their results."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from qpi_studio.data.errors import QpiStudioError
from qpi_studio.gui.panels.band_tools import BandTool, OctetTool, OverlayTool
from qpi_studio.gui.panels.items import ItemPanel, Tool
from qpi_studio.gui.panels.peak_tools import PeakTool, SpotTool
from qpi_studio.gui.panels.point_picker import FIT_TOOLS
from qpi_studio.gui.panels.sample_tools import SamplesTool, publish
from qpi_studio.gui.studio import Studio
from qpi_studio.gui.widgets import push_button, say
from qpi_studio.pipeline.fit import Fit
from qpi_studio.pipeline.fits import CompareSamples, ModelOverlay, OctetFit, SpotFit
from qpi_studio.pipeline.fits.band import BandSettings
from qpi_studio.pipeline.fits.peaks import PeakSettings


class FitsPanel(ItemPanel):
    title, part, noun = "Fits", "fits", "fit"
    hint = (
        "Add a fit to follow peaks along a cut through every energy, "
        "or to find a band or a Fermi surface in the whole of q space."
    )
    tools: ClassVar[Mapping[type, Callable[[ItemPanel], Tool]]] = {
        PeakSettings: PeakTool,
        SpotFit: SpotTool,
        OctetFit: OctetTool,
        BandSettings: BandTool,
        ModelOverlay: OverlayTool,
        CompareSamples: SamplesTool,
        **FIT_TOOLS,
    }

    def __init__(self, studio: Studio) -> None:
        super().__init__(studio)
        tip = "Write the multi-panel figure, every table and a methods paragraph"
        self.publish = push_button("Export for a paper…", tip, partial(publish, studio))
        self.outcome.insertWidget(self.outcome.indexOf(self.report) + 1, self.publish)
        studio.results.fits_changed.connect(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        super().refresh()
        self.publish.setVisible(bool(self.items))

    def describe(self, index: int) -> tuple[str, bool]:
        fit = self.items[index]
        found = self.studio.results.fits.get(fit.name)
        failed = isinstance(found, QpiStudioError)
        return f"{fit.name}:  {'waiting' if found is None else 'failed' if failed else fit.title}", failed

    def _earlier(self, kind: type[Fit], before: int | None) -> list[str]:
        return [fit.name for fit in self.items[:before] if isinstance(fit, kind)]

    def offered(self) -> Mapping[str, Sequence[str]]:
        peaks, bands = (self._earlier(kind, self.index) for kind in (PeakSettings, BandSettings))
        return {**super().offered(), "peaks": peaks, "band": bands}

    def new_item(self, kind: Any) -> Fit:
        cut, entry = self.studio.results.cut, self.studio.document.entry
        given: dict[str, Any] = {"cut": cut.name} if cut and "cut" in kind.model_fields else {}
        if kind is CompareSamples:
            given = {
                "peaks": self._earlier(PeakSettings, None),
                "band": next(iter(self._earlier(BandSettings, None)), None),
            }
            given |= {"reference": entry.paths[0].stem} if entry else {}
        return kind(name=self.studio.document.recipe.free_name(kind.model_fields["name"].default), **given)

    def show_result(self) -> None:
        found = self.studio.results.fits.get(self.item.name)
        say(self.problem, found if isinstance(found, QpiStudioError) else None)
        self.report.show_report(None if isinstance(found, QpiStudioError) else found)
