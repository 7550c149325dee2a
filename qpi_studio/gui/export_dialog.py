"""Exporting one view as a figure, with a preview of the page."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication, QImage, QPixmap
from PySide6.QtWidgets import QDialog, QLabel, QWidget

from qpi_studio.data.errors import QpiStudioError
from qpi_studio.export.batch import default_name
from qpi_studio.export.figures import drawing_of, render, save_figure
from qpi_studio.export.tables import file_name
from qpi_studio.gui.forms import Form
from qpi_studio.gui.studio import Studio
from qpi_studio.gui.views.report_view import FIGURE_KINDS
from qpi_studio.gui.widgets import column, label, push_button, row
from qpi_studio.pipeline.exports import Figure

PREVIEW_PX = 480
REMEMBERED = ("format", "width_mm", "font_pt")


def copy_figure(studio: Studio, figure: Figure) -> None:
    """Put a figure on the clipboard, at a size that suits a lab book."""
    analyse, figure = studio.results.analysis_for_job(), figure.replace(format="png", dpi=250)

    def done(png: bytes) -> None:
        QGuiApplication.clipboard().setImage(QImage.fromData(png))
        studio.told.emit("The figure is on the clipboard.")

    studio.jobs.submit(
        "copy",
        lambda progress: render(drawing_of(analyse(progress), figure), figure),
        done,
        lane="files",
        title="Drawing",
    )


class ExportDialog(QDialog):
    def __init__(self, studio: Studio, figure: Figure) -> None:
        self._analyse = studio.results.analysis_for_job()
        super().__init__(studio.window)
        self._studio = studio
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Export figure")
        earlier = {name: studio.settings.value(f"figure/{name}", getattr(figure, name)) for name in REMEMBERED}
        self.form = Form(skip=("view",))
        self.form.show_value(figure.replace(**earlier), {"cut": [cut.name for cut in studio.document.recipe.cuts]})
        self.form.edited.connect(self._draw)
        self.preview: QLabel = label("Drawing…", "faint", wrap=True)
        self.preview.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.preview.setFixedSize(PREVIEW_PX, PREVIEW_PX)
        self.save_button = push_button("Save…", "Write the figure, and its numbers as CSV", self._save)
        self.save_button.setStyleSheet("font-weight: 600")
        buttons = row(
            push_button("Add to recipe", "Have the recipe write this figure each time it is run", self._keep),
            push_button("Copy", "Put the figure on the clipboard", lambda: copy_figure(studio, self.form.value)),
            None,
            push_button("Cancel", "", self.reject),
            self.save_button,
        )
        side = QWidget()
        side.setMinimumWidth(280)
        column(self.form, None, on=side)
        column(row(self.preview, side, gap=14), buttons, on=self, margin=12, gap=10)
        self.finished.connect(self._stop)
        self._draw(self.form.value)

    def _stop(self) -> None:
        self._studio.jobs.drop("figure preview")

    def _draw(self, figure: Figure) -> None:
        dots = int(25.4 * PREVIEW_PX * self.devicePixelRatio() / figure.width_mm)
        small, analyse = figure.replace(format="png", dpi=max(50, min(dots, 1200))), self._analyse
        self._studio.jobs.submit(
            "figure preview",
            lambda progress: render(drawing_of(analyse(progress), small), small),
            self._show,
            lane="files",
            failed=self._show,
        )

    def _show(self, png: bytes | QpiStudioError) -> None:
        if isinstance(png, QpiStudioError):
            self.preview.setText(str(png))
            return
        size = self.preview.size() * self.devicePixelRatio()
        image = QImage.fromData(png).scaled(
            size, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
        )
        image.setDevicePixelRatio(self.devicePixelRatio())
        self.preview.setPixmap(QPixmap.fromImage(image))

    def _keep(self) -> None:
        document = self._studio.document
        document.edit("Add Figure", exports=(*document.recipe.exports, self.form.value))
        self._studio.reveal_requested.emit("exports", len(document.recipe.exports) - 1)
        self.accept()

    def _save(self) -> None:
        figure, studio = self.form.value, self._studio
        kinds = {f".{figure.format}": FIGURE_KINDS[f".{figure.format}"]} | FIGURE_KINDS
        if path := studio.ask_save("Export figure", f"{studio.stem}_{file_name(default_name(figure))}", kinds):
            for name in REMEMBERED:
                studio.settings.setValue(f"figure/{name}", getattr(figure, name))
            studio.export("Exporting", partial(save_figure, path=path, figure=figure))
            self.accept()
