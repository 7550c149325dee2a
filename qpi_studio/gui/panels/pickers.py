"""Settings that are easier dragged than typed: Bragg peaks and a crop."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog

from qpi_studio.data.cube import Cube
from qpi_studio.data.errors import NoLatticeError
from qpi_studio.export.pictures import map_picture
from qpi_studio.gui.panels.items import ItemPanel, Tool
from qpi_studio.gui.scene import layer_at
from qpi_studio.gui.views.image_view import ImageView
from qpi_studio.gui.widgets import column, label, push_button, row
from qpi_studio.pipeline.analysis import Analysis
from qpi_studio.pipeline.exports import Contrast
from qpi_studio.pipeline.stage import Source, Stage
from qpi_studio.pipeline.steps.fourier import Fourier
from qpi_studio.pipeline.steps.geometry import Affine, Level


class Picker(QDialog):
    """A picture of a step's input to drag things on. `settings` turns them into the step's settings."""

    def __init__(self, panel: ItemPanel, title: str, advice: str, cube: Cube, contrast: Contrast | None = None) -> None:
        super().__init__(panel.window())
        self._panel = panel
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle(title)
        self.image = ImageView()
        self.image.show_picture(map_picture(cube, panel.studio.results.energy), contrast)
        done = push_button("OK", "Put this into the recipe", self.accept, main=True)
        done.setDefault(True)
        buttons = row(None, push_button("Cancel", "Leave the recipe as it is", self.reject), done)
        self.accepted.connect(self._apply)
        self.controls = row()  # a subclass adds its own
        advice_label = label(advice, "faint", wrap=True)
        column(advice_label, self.controls, self.image, buttons, on=self, margin=10).setStretch(2, 1)
        self.resize(620, 640)

    def settings(self) -> dict[str, Any]:
        raise NotImplementedError

    def _apply(self) -> None:
        self._panel.studio.attempt(lambda: self._panel.replace_item(self._panel.item.replace(**self.settings())))


def real_pictures(stage: Stage, energy: float) -> dict[str, Cube]:
    """The pictures to draw on in real space: the map, and the topograph with its rows levelled."""
    pictures = {"Map": layer_at(stage, energy)}
    if "topography" in stage.measurement.roles:
        topograph = layer_at(stage.channel("topography"), energy)
        pictures["Topograph"] = Source(topograph).then(Level(method="rows")).cube()
    return pictures


class BraggPicker(Picker):
    def __init__(self, panel: ItemPanel, found: tuple[Cube, np.ndarray]) -> None:
        advice = "Drag the markers onto two neighbouring Bragg peaks. Each is then centred on the peak beside it."
        super().__init__(
            panel, "Bragg peaks", advice, found[0], Contrast(scale="log", low_percent=40, high_percent=100)
        )
        self.markers = [
            pg.TargetItem(
                tuple(peak), size=22, pen=pg.mkPen("#5fe3ff", width=1.5), brush=(0, 0, 0, 0), label=f"Q{number}"
            )
            for number, peak in enumerate(found[1], start=1)
        ]
        for marker in self.markers:
            self.image.canvas.box.addItem(marker, ignoreBounds=True)

    def settings(self) -> dict[str, Any]:
        return {
            "peaks": [(round(marker.pos().x(), 4), round(marker.pos().y(), 4)) for marker in self.markers],
            "refine": True,
        }


class CropPicker(Picker):
    def __init__(self, panel: ItemPanel, cube: Cube) -> None:
        super().__init__(panel, "Crop", "Drag the rectangle and its corners.", cube)
        step = panel.item
        (left, right), (bottom, top) = (
            sorted(given) if given else np.quantile(axis, (0.1, 0.9))
            for given, axis in ((step.x_nm, cube.x), (step.y_nm, cube.y))
        )
        self.region = pg.RectROI((left, bottom), (right - left, top - bottom), pen=pg.mkPen("#ffffff", width=2))
        for corner in ((0, 0), (0, 1), (1, 0)):
            self.region.addScaleHandle(corner, (1 - corner[0], 1 - corner[1]))
        self.image.canvas.box.addItem(self.region, ignoreBounds=True)

    def settings(self) -> dict[str, Any]:
        x, y = np.array([self.region.pos(), self.region.pos() + self.region.size()]).round(4).T.tolist()
        return {"x_nm": x, "y_nm": y}


class PickingTool(Tool):
    def pick(self, picker: Callable[[ItemPanel, Any], Picker], prepare: Callable[[Analysis], Any]) -> None:
        """Prepare a picture in the background, then open the picker on it. A step's analysis ends just before it."""
        scene, item = self.studio.results.scene, self.panel.item
        until = self.panel.index if self.panel.part == "steps" else None
        if scene is None or not self.studio.results.is_current:
            return

        def show(found: Any) -> None:
            if self.panel.item == item:
                picker(self.panel, found).open()

        self.studio.jobs.submit(
            "picker", lambda progress: prepare(scene.analyse(progress, until=until)), show, lane="recipe"
        )


class LatticeTool(PickingTool):
    def __init__(self, panel: ItemPanel) -> None:
        super().__init__(panel)
        self.mark = push_button("Mark Bragg peaks…", "Drag two markers on the transform of the topograph", self._mark)
        self.affine = push_button("Correct by hand", "Use an affine correction, which needs no atoms", self._go_manual)
        row(self.mark, self.affine, None, on=self)

    def refresh(self) -> None:
        self.affine.setVisible(isinstance(self.studio.results.outcome(self.panel.index).error, NoLatticeError))

    def _go_manual(self) -> None:
        self.panel.replace_item(Affine())

    def _mark(self) -> None:
        step = self.panel.item

        def prepare(analysis: Analysis) -> tuple[Cube, np.ndarray]:
            picture = step.picture(analysis.last)
            q = Source(picture).then(Level(), Fourier(window="hann")).cube()
            try:
                return q, step.find(picture).basis
            except NoLatticeError:
                return q, np.diag([q.x[-1], q.y[-1]]) / 2

        self.pick(BraggPicker, prepare)


class CropTool(PickingTool):
    def __init__(self, panel: ItemPanel) -> None:
        super().__init__(panel)
        self.choose = push_button("Choose on the map…", "Drag a rectangle on the uncropped map", self._choose)
        row(self.choose, None, on=self)

    def _choose(self) -> None:
        energy = self.studio.results.energy
        self.pick(CropPicker, lambda analysis: layer_at(analysis.last, energy))
