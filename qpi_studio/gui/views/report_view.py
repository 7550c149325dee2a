"""Any report: its summary, and a choice of its pictures, plots and tables."""

from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QDialog, QStackedWidget, QWidget

from qpi_studio.data.cube import Cube
from qpi_studio.data.results import Plot, Table
from qpi_studio.export.figures import Drawing, save_drawing
from qpi_studio.export.pictures import map_picture
from qpi_studio.export.tables import file_name, write_tables
from qpi_studio.gui.editors import Choice
from qpi_studio.gui.studio import Studio
from qpi_studio.gui.views.image_view import ImageView
from qpi_studio.gui.views.plot_view import PlotView
from qpi_studio.gui.views.table_view import TableView
from qpi_studio.gui.widgets import column, label, row, say, tool_button
from qpi_studio.pipeline.report import Report

FIGURE_KINDS = {".pdf": "PDF", ".svg": "SVG", ".png": "PNG"}
TABLE_KINDS = {".csv": "CSV", ".xlsx": "Excel workbook", ".tex": "LaTeX"}
_VIEWS: dict[type, type[QWidget]] = {Cube: ImageView, Plot: PlotView, Table: TableView}


class ReportView(QWidget):
    filled = Signal()

    def __init__(self, studio: Studio) -> None:
        super().__init__()
        self._studio = studio
        self.report: Report | None = None
        self._items: dict[str, Cube | Plot | Table] = {}
        self._pages: dict[type, QWidget] = {}  # made on first use, to keep the launch quick
        self._wanted = ""
        self.summary = label("", wrap=True)
        self.choice = Choice()
        self.choice.edited.connect(self._choose)
        self._stack, self._body = QStackedWidget(), QWidget()
        self._stack.setMinimumHeight(250)
        self._enlarge = tool_button("enlarge", "Open in a window of its own", self._pop_out)
        buttons = row(self.choice, tool_button("export", "Export this…", self.export), self._enlarge, gap=2)
        column(buttons, self._stack, on=self._body, gap=4)
        column(self.summary, self._body, on=self).setStretch(1, 1)
        self._body.hide()
        self.summary.hide()
        studio.document.view_changed.connect(self._follow)

    @property
    def item(self) -> Cube | Plot | Table | None:
        return self._items[self.choice.value()] if self._items else None

    def show_report(self, report: Report | None) -> None:
        if report is self.report:
            return
        self.report = report
        self._items = {**report.tables(), **report.plots(), **report.pictures()} if report else {}
        say(self.summary, report and report.summary())
        self._body.setVisible(bool(self._items))
        if self._items:
            self.choice.offer(list(self._items))
            self.choice.show_value(self._wanted if self._wanted in self._items else next(iter(self._items)))
            self._show()
        self.filled.emit()

    def export(self) -> None:
        item, name = self.item, self.choice.currentText()
        kinds = TABLE_KINDS if isinstance(item, Table) else FIGURE_KINDS
        if item is None or not (
            path := self._studio.ask_save("Export", f"{self._studio.stem}_{file_name(name)}", kinds)
        ):
            return
        if isinstance(item, Table):
            write = partial(write_tables, {name: item}, path)
        else:
            content = map_picture(item, self._studio.results.energy) if isinstance(item, Cube) else item
            write = partial(save_drawing, Drawing(content), path)
        self._studio.write("Exporting", lambda _: write())

    def _choose(self) -> None:
        self._wanted = self.choice.value()
        self._show()

    def _follow(self, names: set[str]) -> None:
        if "energy" in names and isinstance(self.item, Cube) and self.item.energy.size > 1:
            self._show()

    def _show(self) -> None:
        item = self.item
        if type(item) not in self._pages:
            self._pages[type(item)] = _VIEWS[type(item)]()
            self._stack.addWidget(self._pages[type(item)])
        page = self._pages[type(item)]
        self._stack.setCurrentWidget(page)
        if isinstance(page, ImageView) and isinstance(item, Cube):
            page.show_picture(map_picture(item, self._studio.results.energy))
        elif isinstance(page, PlotView) and isinstance(item, Plot):
            page.show_plot(item)
        elif isinstance(page, TableView) and isinstance(item, Table):
            page.show_table(item)

    def _pop_out(self) -> None:
        """A larger copy, which closes when the report it shows is out of date."""
        dialog, copy = QDialog(self.window()), ReportView(self._studio)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setWindowTitle(self.choice.currentText())
        copy._wanted = self.choice.currentText()
        copy._enlarge.hide()
        copy.show_report(self.report)
        column(copy, on=dialog, margin=10)
        self._studio.document.changed.connect(dialog.close)
        dialog.resize(860, 600)
        dialog.show()
