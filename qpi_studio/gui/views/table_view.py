"""A table of results that can be copied into a spreadsheet."""

from typing import Any

import numpy as np
from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtGui import QGuiApplication, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QTableView

from qpi_studio.data.results import Column, Table
from qpi_studio.data.units import number
from qpi_studio.export.tables import delimited

Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()


class _Model(QAbstractTableModel):
    table = Table(())

    def rowCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.table)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.table.columns)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        column = self.table.columns[index.column()]
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return _alignment(column)
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        value = column.values[index.row()]
        if not isinstance(value, float | np.floating):
            return str(value)
        digits = 2 if "error" in column.name.lower() and -10 < value < 10 else 5  # exports keep every digit
        return "–" if np.isnan(value) else number(float(value), digits)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal:
            return None
        column = self.table.columns[section]
        if role == Qt.ItemDataRole.DisplayRole:
            return (
                f"{column.name}\n{column.unit}"
                if any(one.unit for one in self.table.columns)
                else column.name.replace(" ", "\n", 1)
            )
        return _alignment(column) if role == Qt.ItemDataRole.TextAlignmentRole else None


def _alignment(column: Column) -> Qt.AlignmentFlag:
    is_number = np.issubdtype(column.values.dtype, np.number)
    return Qt.AlignmentFlag.AlignVCenter | (Qt.AlignmentFlag.AlignRight if is_number else Qt.AlignmentFlag.AlignLeft)


class TableView(QTableView):
    def __init__(self) -> None:
        super().__init__()
        self._model = _Model(self)
        self.setModel(self._model)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 5)
        self.horizontalHeader().setResizeContentsPrecision(12)
        self.horizontalHeader().setHighlightSections(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.setAlternatingRowColors(True)
        self.setShowGrid(False)
        self.setWordWrap(False)

    @property
    def table(self) -> Table:
        return self._model.table

    def show_table(self, table: Table) -> None:
        is_new = [column.heading for column in table.columns] != [column.heading for column in self.table.columns]
        self._model.beginResetModel()
        self._model.table = table
        self._model.endResetModel()
        if is_new:
            self.resizeColumnsToContents()
            for place in range(len(table.columns)):  # with room for the longer numbers of a later result
                self.setColumnWidth(place, self.columnWidth(place) + self.fontMetrics().averageCharWidth())

    def copy(self) -> None:
        """The selected rows, or all, with their headings."""
        rows = sorted(index.row() for index in self.selectionModel().selectedRows()) or list(range(len(self.table)))
        chosen = Table(tuple(Column(column.name, column.unit, column.values[rows]) for column in self.table.columns))
        QGuiApplication.clipboard().setText(delimited(chosen, "\t"))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        self.copy() if event.matches(QKeySequence.StandardKey.Copy) else super().keyPressEvent(event)
