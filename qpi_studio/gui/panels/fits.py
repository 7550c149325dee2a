"""The recipe's fits, with their results."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from qpi_studio.data.errors import QpiStudioError
from qpi_studio.gui.export_dialog import PaperDialog
from qpi_studio.gui.manual import page_about
from qpi_studio.gui.panels.band_tools import BandTool, OctetTool, OverlayTool
from qpi_studio.gui.panels.check_tool import CheckTool
from qpi_studio.gui.panels.items import ItemPanel, Tool
from qpi_studio.gui.panels.peak_tools import PeakTool, SpotTool
from qpi_studio.gui.panels.point_picker import FIT_TOOLS
from qpi_studio.gui.panels.sample_tools import SamplesTool
from qpi_studio.gui.studio import Studio
from qpi_studio.gui.views.board import Board
from qpi_studio.gui.widgets import push_button, say
from qpi_studio.pipeline.checks import CheckMeasurement
from qpi_studio.pipeline.fit import Fit
from qpi_studio.pipeline.fits import CompareSamples, ModelOverlay, OctetFit, SpotFit
from qpi_studio.pipeline.fits.band_settings import BandSettings
from qpi_studio.pipeline.fits.peaks import PeakSettings
from qpi_studio.pipeline.report import Report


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
        CheckMeasurement: CheckTool,
        **FIT_TOOLS,
    }

    def __init__(self, studio: Studio, board: Board) -> None:
        self._board, self._is_in_front = board, False
        self._reported: type | None = None  # the kind of fit whose result is on show
        super().__init__(studio, board.fit_report)
        tip = "The multi-panel figure, every table and a methods paragraph"
        self.publish = push_button("Export for a paper…", tip, lambda: studio.attempt(self.export_paper))
        self.footer.insertWidget(0, self.publish)
        studio.results.fits_changed.connect(self.refresh)
        self.refresh()

    def export_paper(self) -> None:
        PaperDialog(self.studio).open()

    def set_in_front(self, is_in_front: bool) -> None:
        self._is_in_front = is_in_front
        self._place_result()

    def _show_details(self) -> None:
        super()._show_details()
        self.publish.setVisible(self.item is not None and not isinstance(self.item, CheckMeasurement))
        self._place_result()

    def _place_result(self) -> None:
        """A fit in q space can spare the topograph. One in real space needs that, and can spare the cut."""
        is_real = page_about(type(self.item)) in ("cleanup", "maps") or getattr(self.item, "space", "") == "real"
        spared = self._board.cut if is_real else self._board.topography
        self._board.show_fit(spared if self._is_in_front and self.report.has_items else None)

    def describe(self, index: int) -> tuple[str, bool]:
        fit = self.items[index]
        failed = isinstance(self.studio.results.fits.get(fit.name), QpiStudioError)
        note = "failed" if failed else "" if fit.name.startswith(fit.title) else fit.title
        return f"{fit.name}:  {note}" if note else fit.name, failed

    def _earlier(self, kind: type[Fit], before: int | None) -> list[str]:
        return [fit.name for fit in self.items[:before] if isinstance(fit, kind)]

    def offered(self) -> Mapping[str, Sequence[str]]:
        peaks, bands = (self._earlier(kind, self.index) for kind in (PeakSettings, BandSettings))
        return {**super().offered(), "peaks": peaks, "band": bands}

    def new_item(self, kind: Any) -> Fit:
        cut, entry = self.studio.results.cut, self.studio.document.entry
        if cut is None and issubclass(kind, PeakSettings):
            raise QpiStudioError("Peaks are fitted along a cut. Press L and drag in a map to draw one first.")
        given: dict[str, Any] = {"cut": cut.name} if cut and "cut" in kind.model_fields else {}
        if kind is CompareSamples:
            given = {
                "peaks": self._earlier(PeakSettings, None),
                "band": next(iter(self._earlier(BandSettings, None)), None),
            }
            given |= {"reference": entry.paths[0].stem} if entry else {}
        stem = kind.model_fields["name"].default
        return kind(name=self.studio.document.recipe.free_name(kind.title if stem == "Fit" else stem), **given)

    def insert(self, item: Any) -> None:
        super().insert(item)
        if isinstance(item, CompareSamples) and not self.studio.document.recipe.inputs:
            for tool in self.active_tools:
                if isinstance(tool, SamplesTool):
                    tool.add_alike()

    def show_result(self) -> None:
        found = self.studio.results.fits.get(self.item.name)
        report = found if isinstance(found, Report) else None
        pages = {name: page for tool in self.active_tools for name, page in tool.pages.items()}
        if type(self.item) is not self._reported:  # or its choice of plots would stay on offer
            self._reported = type(self.item)
            self.report.show_report(None)
        say(self.problem, None if report else found)
        self.report.show_report(
            report,
            {} if found and not report else pages,
            notice="" if report else "No result." if found else "Fitting…",
        )
        if found is None:
            scene = self.studio.results.scene
            say(self.report.summary, "Fitting…" if scene and scene.is_whole else "Waiting for the recipe's steps…")
        elif report is None:
            say(self.report.summary, None)
