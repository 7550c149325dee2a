"""The frame around each linked view: its title, its buttons and what it says when it is empty."""

import numpy as np
from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtWidgets import QFrame, QMenu, QStackedLayout, QToolButton, QWidget, QWidgetAction

from qpi_studio.export.pictures import Picture
from qpi_studio.gui.forms import Form
from qpi_studio.gui.studio import Studio
from qpi_studio.gui.views.image_view import ImageView
from qpi_studio.gui.widgets import changing_label, column, label, row, tool_button
from qpi_studio.pipeline.exports import Contrast, Figure, View


class Pane(QFrame):
    enlarge_requested = Signal()
    export_requested = Signal()
    copy_requested = Signal()

    def __init__(self, studio: Studio, view: View, title: str) -> None:
        super().__init__()
        self.studio, self.view, self.title = studio, view, title
        self.setObjectName("pane")
        self.caption, self._notice = changing_label("faint"), label("", "faint", wrap=True)
        self._notice.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._notice.setMargin(16)
        self._header = row(label(title, "heading"), self.caption, gap=0)
        self._header.setContentsMargins(6, 0, 0, 0)
        self._header.setStretch(1, 1)
        self.caption.setIndent(8)
        self.add_button(tool_button("copy", "Copy the figure to the clipboard", self.copy_requested.emit))
        self.add_button(tool_button("export", "Export the figure and its numbers…", self.export_requested.emit))
        self.add_button(tool_button("enlarge", "Fill the window, or go back", self.enlarge_requested.emit))
        self._pages = QStackedLayout()
        self._pages.addWidget(self._notice)
        column(self._header, on=self, margin=3, gap=0).addLayout(self._pages, 1)

    def add_button(self, button: QToolButton, place: int = -1) -> None:
        button.setIconSize(QSize(14, 14))
        button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._header.insertWidget(place, button)

    def add_page(self, page: QWidget) -> None:
        self._pages.addWidget(page)

    def turn_to(self, page: QWidget | str) -> None:
        """Show a page, or a notice in its place."""
        if isinstance(page, str):
            self._notice.setText(page)
            self.caption.setText("")
        self._pages.setCurrentWidget(self._notice if isinstance(page, str) else page)

    def figure(self) -> Figure:
        """The export that shows what is on screen."""
        return Figure(view=self.view)


class ImagePane(Pane):
    """A pane with a picture, whose contrast and zoom are kept with the file."""

    def __init__(self, studio: Studio, view: View, title: str) -> None:
        super().__init__(studio, view, title)
        self.image = ImageView()
        self.add_page(self.image)
        self.contrast_form = Form(skip=() if view == "cut" else ("per_energy",))
        self.contrast_form.setContentsMargins(10, 8, 10, 8)
        self.contrast_form.setMinimumWidth(260)
        self.contrast_form.edited.connect(self._set_contrast)
        popup = QWidgetAction(self)
        popup.setDefaultWidget(self.contrast_form)
        button, menu = tool_button("contrast", "Colours and contrast"), QMenu(self)
        menu.addAction(popup)
        menu.aboutToShow.connect(lambda: self.contrast_form.show_value(self.contrast))
        button.setMenu(menu)
        button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        self.lock = tool_button("lock", "Lock the contrast across layers", self._toggle_lock)
        self.lock.setCheckable(True)
        self.add_button(button, 2)
        self.add_button(self.lock, 3)
        self.image.canvas.hovered.connect(self._describe)
        self.image.canvas.box.sigRangeChangedManually.connect(self._keep_zoom)
        self.image.canvas.box.reset.connect(self._keep_zoom)

    @property
    def contrast(self) -> Contrast:
        return self.studio.document.view.contrasts.get(self.view) or Contrast.of_view(self.view)

    @property
    def zoom_key(self) -> str:
        """Panes with the same key zoom together."""
        return self.view

    def show_picture(self, picture: Picture, left: Picture | None = None) -> None:
        contrast = self.contrast
        self.image.show_picture(picture, contrast, left)
        self.caption.setText(picture.caption)
        self.lock.setChecked(contrast.limits is not None)
        self.turn_to(self.image)

    def restore_zoom(self) -> None:
        ranges = self.studio.document.view.ranges.get(self.zoom_key)
        if ranges != self._ranges():
            self.image.zoom(ranges)

    def figure(self) -> Figure:
        view, picture = self.studio.document.view, self.image.picture
        x_range = y_range = None
        if picture and (ranges := self._ranges()):
            x_range, y_range = (
                (max(low, axis.edges[0]), min(high, axis.edges[1]))
                for (low, high), axis in zip(ranges, (picture.x, picture.y), strict=True)
            )
        q_unit = picture.x.unit if picture and picture.x.unit == view.q_unit else "rad/nm"
        return (
            super()
            .figure()
            .replace(x_range=x_range, y_range=y_range, q_unit=q_unit, contrast=self.contrast, overlays=view.overlays)
        )

    def _ranges(self) -> tuple[tuple[float, ...], ...] | None:
        return (
            tuple(tuple(map(float, pair)) for pair in self.image.canvas.box.viewRange())
            if self.image.is_zoomed
            else None
        )

    def _keep_zoom(self) -> None:
        ranges = {**self.studio.document.view.ranges, self.zoom_key: self._ranges()}
        self.studio.document.look(ranges={key: value for key, value in ranges.items() if value})

    def _set_contrast(self, contrast: Contrast) -> None:
        self.studio.document.look(contrasts={**self.studio.document.view.contrasts, self.view: contrast})

    def _toggle_lock(self) -> None:
        scale = self.image.scale
        limits = (scale.low, scale.high) if scale and self.lock.isChecked() else None
        self._set_contrast(self.contrast.replace(limits=limits))

    def _describe(self, point: np.ndarray | None) -> None:
        self.studio.pointed.emit("" if point is None else self.image.describe(point))
