"""The five linked views and the energy slider, arranged to suit the file."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QSplitter, QWidget

from qpi_studio.gui.studio import Studio
from qpi_studio.gui.views.canvas import Canvas
from qpi_studio.gui.views.cut_editor import CutTool
from qpi_studio.gui.views.energy_bar import EnergyBar
from qpi_studio.gui.views.energy_panes import CutPane, SpectrumPane
from qpi_studio.gui.views.map_panes import MapPane, RealPane
from qpi_studio.gui.views.pane import Pane
from qpi_studio.gui.widgets import column


class Board(QWidget):
    def __init__(self, studio: Studio) -> None:
        super().__init__()
        self._studio = studio
        self.tool = CutTool(self)
        self.topography = RealPane(studio, self.tool, "topography", "Topograph")
        self.map = RealPane(studio, self.tool, "map", "Map")
        self.q = MapPane(studio, self.tool, "q", "q space")
        self.cut, self.spectrum = CutPane(studio), SpectrumPane(studio)
        self.panes: tuple[Pane, ...] = (self.topography, self.map, self.q, self.cut, self.spectrum)
        self.energy_bar = EnergyBar(studio)
        self.enlarged: Pane | None = None
        upper, lower = _splitter(self.panes[:3], (100, 100, 100)), _splitter(self.panes[3:], (202, 100))
        self.splitters = (_splitter((upper, lower), (120, 85), Qt.Orientation.Vertical), upper, lower)
        column(self.splitters[0], self.energy_bar, on=self, gap=4).setStretch(0, 1)
        for pane in self.panes:
            pane.enlarge_requested.connect(partial(self.enlarge, pane))
        for canvas in self.findChildren(Canvas):
            canvas.box.wheeled.connect(self.energy_bar.step)
        for pane in (self.topography, self.map):
            pane.hovered.connect(self.spectrum.refresh)
        studio.results.scene_changed.connect(self._arrange)

    def enlarge(self, pane: Pane | None) -> None:
        """Let one pane fill the board; asked again, show all."""
        self.enlarged = None if pane is self.enlarged else pane
        self._arrange()

    def pointed_pane(self) -> Pane:
        """The pane under the mouse, else the enlarged one, else q space or whatever there is."""
        visible = [pane for pane in (self.q, *self.panes) if not pane.isHidden()]
        return next((pane for pane in visible if pane.underMouse()), visible[0])

    def _arrange(self) -> None:
        if (scene := self._studio.results.scene) is None:
            return
        has_sweep = scene.energy.size > 1
        has_map = scene.real is not None and scene.real.values[0].size > 1
        wanted = {
            self.topography: has_map and scene.topography is not None,
            self.map: has_map,
            self.q: has_map or scene.real is None,
            self.cut: has_map or scene.real is None,
            self.spectrum: scene.real is not None and (scene.has_spectra or not has_map),
        }
        if self.enlarged and not wanted[self.enlarged]:
            self.enlarged = None
        for pane, is_wanted in wanted.items():
            pane.setVisible(is_wanted and self.enlarged in (None, pane))
        for splitter, panes in zip(self.splitters[1:], (self.panes[:3], self.panes[3:]), strict=True):
            splitter.setVisible(not all(pane.isHidden() for pane in panes))
        self.energy_bar.setVisible(has_sweep)
        for canvas in self.findChildren(Canvas):
            canvas.box.wheel_steps_energy = has_sweep and wanted[self.cut]


def _splitter(
    widgets: tuple[QWidget, ...], shares: tuple[int, ...], orientation: Qt.Orientation = Qt.Orientation.Horizontal
) -> QSplitter:
    splitter = QSplitter(orientation)
    splitter.setChildrenCollapsible(False)
    splitter.setHandleWidth(5)
    for widget in widgets:
        splitter.addWidget(widget)
    splitter.setSizes([100 * share for share in shares])
    return splitter
