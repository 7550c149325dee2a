"""A folder's files as a list whose previews are made only when their rows are painted."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PySide6.QtCore import QAbstractListModel, QLocale, QModelIndex, QPersistentModelIndex, Qt

from qpi_studio.data.errors import QpiStudioError
from qpi_studio.data.progress import Progress
from qpi_studio.export import catalogue
from qpi_studio.gui.studio import Studio
from qpi_studio.gui.widgets import plain_tip
from qpi_studio.io.preview import Listed, preview

Index = QModelIndex | QPersistentModelIndex
_DECIMAL_UNITS = QLocale.DataSizeFormat.DataSizeSIFormat
BATCH_S = 0.04  # a file that the user opens waits no longer than this, and one preview
MOST_WANTED = 32  # rows that were scrolled past are forgotten
MOST_KEPT = 4000  # 64 MB of thumbnails


@dataclass(frozen=True, eq=False)
class Card:
    lines: tuple[str, ...]
    problem: str = ""
    rgba: np.ndarray | None = None
    curve: np.ndarray | None = None  # from 0 to 1
    aspect: float = 1.0  # height over width


def make_card(file: Listed) -> Card:
    seen = preview(file.path)
    details = (catalogue.geometry(seen), ", ".join(filter(None, (catalogue.settings(seen), catalogue.sweep(seen)))))
    lines = (seen.problem,) if seen.problem else details
    if seen.picture is None or not np.isfinite(seen.picture).any():
        return Card(lines, seen.problem)
    if seen.picture.ndim == 1:
        curve = seen.picture[np.isfinite(seen.picture)].astype(float)
        return Card(lines, curve=(curve - curve.min()) / (np.ptp(curve) or 1.0))
    width, height = seen.facts.get("size_nm") or seen.facts.get("pixels") or (1, 1)
    aspect = float(np.clip(np.nan_to_num(height / (width or 1)), 0.15, 6))
    return Card(lines, rgba=catalogue.thumbnail(seen.picture), aspect=aspect)


def make_cards(files: list[Listed], progress: Progress) -> dict[Listed, Card]:
    cards, start = {}, time.perf_counter()
    for file in files:
        progress(0.0)
        cards[file] = make_card(file)
        if time.perf_counter() - start > BATCH_S:
            break
    return cards


class FolderModel(QAbstractListModel):
    def __init__(self, studio: Studio) -> None:
        super().__init__(studio)
        self._jobs = studio.jobs
        self.files: list[Listed] = []
        self.cards: dict[Listed, Card] = {}  # a file that has changed is another key
        self._wanted: dict[Listed, None] = {}
        self._is_working = False

    def show_files(self, files: list[Listed]) -> None:
        self.beginResetModel()
        self.files, self._wanted = files, {}
        self.endResetModel()

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.files)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role == Qt.ItemDataRole.ToolTipRole:
            file = self.files[index.row()]
            stamp = time.strftime("%Y-%m-%d %H:%M", time.localtime(max(file.modified, 0)))
            lines = self.cards[file].lines if file in self.cards else ()
            size = "Folder" if file.is_folder else QLocale.c().formattedDataSize(file.size, 1, _DECIMAL_UNITS)
            return plain_tip("\n".join(filter(None, (file.path.name, *lines, f"{size}, {stamp}"))))
        return self.files[index.row()].path.name if role == Qt.ItemDataRole.DisplayRole else None

    def card(self, file: Listed) -> Card | None:
        """The file's card if it has been made. If not, it soon will be."""
        if file not in self.cards and not file.is_folder:
            self._wanted.pop(file, None)
            self._wanted = dict.fromkeys([*self._wanted, file][-MOST_WANTED:])
            self._work()
        return self.cards.get(file)

    def _work(self) -> None:
        if self._wanted and not self._is_working:
            self._is_working = True
            files = list(self._wanted)
            work, failed = partial(make_cards, files), partial(self._failed, files[0])
            self._jobs.submit("browse previews", work, self._arrived, lane="files", failed=failed)

    def _failed(self, file: Listed, error: QpiStudioError) -> None:
        self._arrived({file: Card((str(error),), str(error))})

    def _arrived(self, cards: dict[Listed, Card]) -> None:
        self.cards |= cards
        for oldest in list(self.cards)[:-MOST_KEPT]:
            del self.cards[oldest]
        # Painting asks again for whatever is still missing and still on screen.
        self._wanted, self._is_working = {}, False
        if self.files:
            self.dataChanged.emit(self.index(0), self.index(len(self.files) - 1), [Qt.ItemDataRole.DecorationRole])
