"""Nanonis .dat spectra: a header, the line [DATA], then a table whose first column is the sweep."""

import csv
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qpi_studio.data.errors import FileError
from qpi_studio.io.files import decode, naming, read_text
from qpi_studio.io.header import MAX_HEADER_BYTES, Header

_DATA_LINE = re.compile(r'^[ \t"]*\[DATA\][ \t",;]*$', re.MULTILINE | re.IGNORECASE)
_NO_VALUE = {"", "n/a", "#n/a", "na", "-"}


@dataclass(frozen=True, eq=False)
class Spectrum:
    header: Header
    columns: tuple[str, ...]
    table: np.ndarray  # (row, column), in stored order

    @property
    def place_m(self) -> list[float]:
        """The tip's X, Y and Z; NaN where the header gives none."""
        keys = ("X (m)", "Y (m)", "Z (m)")
        return [
            self.header.numbers(key, 1)[0] if re.match(r"[-+.\d]", self.header.get(key)) else np.nan for key in keys
        ]


def is_spectrum(start: bytes) -> bool:
    return b"[data]" in start.replace(b"\0", b"").lower() and not decode(start[:32]).startswith("[Param")


def read_spectrum(path: Path) -> Spectrum:
    """Read a spectrum as Nanonis wrote it, or as a spreadsheet saved it again."""
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    if not (mark := _DATA_LINE.search(text)):
        raise FileError(path, "there is no line [DATA], so this is no Nanonis spectrum.")
    head, body = text[: mark.start()].split("\n"), text[mark.end() :].split("\n")
    heading = next((line for line in body if line.strip(' \t",;')), "")
    separator = next((mark for mark in "\t;,|" if mark in heading), "\t")
    try:
        entries = [_entry(line, separator) for line in head if line.strip(' \t",;')]
        rows = list(enumerate(csv.reader(body, delimiter=separator), start=len(head)))
    except csv.Error as error:
        raise FileError(path, f"the table cannot be read: {error}.") from None
    rows = [(line, cells) for line, cells in rows if any(cell.strip() for cell in cells)]
    if len(rows) < 2 or len(names := _trimmed(rows[0][1])) < 2:
        raise FileError(path, "after [DATA] there must be a line of column names, then rows of two or more numbers.")
    columns = tuple(Header(path, ((name.strip(), "") for name in names)).entries)
    table = np.array([_numbers(path, line, cells, len(columns)) for line, cells in rows[1:]])
    if not np.isfinite(table[:, 0]).any():
        raise FileError(path, f"the sweep column {columns[0]!r} holds no number.")
    return Spectrum(Header(path, entries), columns, table[np.isfinite(table[:, 0])])


def plain_reader(first: Spectrum) -> Callable[[Path], tuple[np.ndarray, list[float]] | None]:
    """A quick reader for the thousands of files that the controller wrote just like `first`.

    It gives a file's table and (X, Y, Z), and None for any file that needs `read_spectrum`.
    """
    heading, shape = "\t".join(first.columns).encode(), first.table.shape
    limit = 64 * first.table.size + MAX_HEADER_BYTES

    def read(path: Path) -> tuple[np.ndarray, list[float]] | None:
        with naming(path), path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                return None
            head, _, body = file.read().partition(b"\n[DATA]")
        lines = body.strip().splitlines()
        if len(lines) != shape[0] + 1 or lines[0].rstrip() != heading:
            return None
        starts = [head.find(key) for key in (b"\nX (m)\t", b"\nY (m)\t", b"\nZ (m)\t")]
        try:
            place = [float(head[at + 7 : at + 47].splitlines()[0]) if at >= 0 else np.nan for at in starts]
            table = np.loadtxt(lines[1:], delimiter="\t", comments=None, ndmin=2)
        except (ValueError, IndexError):
            return None
        is_whole = (
            table.shape == shape and np.isfinite(table[:, 0].sum() + place[0] + place[1]) and not np.isinf(place[2])
        )
        return (table, place) if is_whole else None

    return read


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells = cells[:-1]
    return cells


def _entry(line: str, separator: str) -> tuple[str, str]:
    key, *values = _trimmed(next(csv.reader([line], delimiter=separator))) or [""]
    return key.strip(), separator.join(values).strip()


def _numbers(path: Path, line: int, cells: list[str], count: int) -> list[float]:
    if len(cells) < count or len(_trimmed(cells)) > count:
        raise FileError(path, f"line {line} has {len(_trimmed(cells))} values for {count} columns.")
    try:
        return list(map(float, cells[:count]))
    except ValueError:
        return [_number(path, line, cell.strip()) for cell in cells[:count]]


def _number(path: Path, line: int, cell: str) -> float:
    try:
        return np.nan if cell.lower() in _NO_VALUE else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        raise FileError(path, f"line {line} has {cell[:40]!r} where a number should be.") from None
