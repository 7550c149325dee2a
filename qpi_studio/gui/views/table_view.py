"""A table of results that can be copied into a spreadsheet."""

from typing import Any

import numpy as np
from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtGui import QGuiApplication, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QTableView

from qpi_studio.data.results import Column, Table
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
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        value = self.table.columns[index.column()].values[index.row()]
        return f"{value:.5g}" if isinstance(value, float | np.floating) else str(value)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal:
            column = self.table.columns[section]
            return f"{column.name}\n{column.unit}"
        return None


class TableView(QTableView):
    def __init__(self) -> None:
        super().__init__()
        self._model = _Model(self)
        self.setModel(self._model)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 5)
        self.horizontalHeader().setResizeContentsPrecision(5)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.setAlternatingRowColors(True)
        self.setShowGrid(False)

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

    def copy(self) -> None:
        """The selected rows, or all, with their headings."""
        rows = sorted(index.row() for index in self.selectionModel().selectedRows()) or list(range(len(self.table)))
        chosen = Table(tuple(Column(column.name, column.unit, column.values[rows]) for column in self.table.columns))
        QGuiApplication.clipboard().setText(delimited(chosen, "\t"))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        self.copy() if event.matches(QKeySequence.StandardKey.Copy) else super().keyPressEvent(event)
