"""Tables of numbers in text, however a person or a spreadsheet saved them."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qpi_studio.data.errors import FileError

SEPARATORS = "\t;|, "  # in this order, since a comma may be a decimal mark and a space may be padding
NO_VALUE = {"", "n/a", "#n/a", "na", "-", "--", "–", "—", "null", "none", "#num!", "#value!", "#div/0!"}
_NUMBER = re.compile(r"[-+]?((\d[\d.,']*|[.,]\d+)([ed][-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_TYPED = str.maketrans({"−": "-", "–": "-", "\xa0": "", "\u202f": "", "\u2009": "", "\u200b": "", "\ufeff": ""})
Row = tuple[int, str]  # a line's number, and its text


@dataclass(frozen=True, eq=False)
class TextTable:
    above: list[str]  # the lines before the headings
    headings: list[str]  # one for each column, or none
    values: np.ndarray  # (row, column)


def cells_of(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split() if separator == " " else [cell.strip() for cell in line.split(separator)]
    return [cell.strip() for cell in next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))]


def _plain(cell: str) -> str:
    return re.sub(r"(?<=\d) (?=\d{3}(?!\d))", "", cell.translate(_TYPED).strip().lstrip("'"))


def _count_numbers(cells: list[str]) -> int:
    """How many cells are numbers; none if the row is mostly words."""
    numbers = sum(bool(_NUMBER.fullmatch(_plain(cell))) for cell in cells[:64])
    blanks = sum(cell.lower() in NO_VALUE for cell in cells[:64])
    return numbers if 2 * numbers > len(cells[:64]) - blanks else 0


def read_table(path: Path, text: str, *, first_line: int = 1) -> TextTable:
    """The block of numbers in a text. Titles, comments, empty rows and columns, and a footer are passed over."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    rows = [(number, line) for number, line in enumerate(lines, first_line) if line.strip(' \t",;|\x1a\xa0')]
    try:
        separator, width = _layout(path, rows)
        start = next(i for i, (_, line) in enumerate(rows) if _is_data(line, separator, width))
        stop = next(i for i in range(len(rows), start, -1) if _is_data(rows[i - 1][1], separator, width))
        above = [line for _, line in rows[:start]]
        headings = _headings(above, separator, width)
        # A heading can come again on each page.
        body = [row for row in rows[start:stop] if row[1].lstrip()[0] not in "#%" or row[1].lstrip()[:4] == "#N/A"]
        body = [row for row in body if not start or row[1] != rows[start - 1][1]]
        values = _values(path, body, separator, max(width, len(headings)))
    except csv.Error as error:
        raise FileError(path, f"the table cannot be read: {error}.") from None
    headings += [""] * (values.shape[1] - len(headings)) * bool(headings)
    filled = np.flatnonzero(~np.isnan(values).all(axis=0))
    if headings:
        kept = [column for column, name in enumerate(headings) if name or column in filled]
        return TextTable(above, [headings[column] for column in kept], values[:, kept])
    blank = [not cell for cell in cells_of(body[0][1], separator)] + [True] * values.shape[1]
    kept = [column for column in range(values.shape[1]) if column in filled or not blank[column]]
    return TextTable(above, [], values[:, kept[0] : kept[-1] + 1])


def _layout(path: Path, rows: list[Row]) -> tuple[str, int]:
    """The separator that finds numbers in the most lines, and the usual number of cells."""
    sample = [line for _, line in rows[:: max(1, len(rows) // 32)] + rows[-8:] if line.lstrip()[0] not in "#%"]
    widths = {}
    for separator in SEPARATORS:
        split = [cells_of(line, separator) for line in sample if separator in line.strip(" ")]
        widths[separator] = Counter(len(cells) for cells in split if _count_numbers(cells) > 1)
    separator = max(SEPARATORS, key=lambda separator: widths[separator].total())
    if not widths[separator]:
        raise FileError(path, "this is no format that QPI Studio reads, nor text with rows of two or more numbers.")
    return separator, widths[separator].most_common(1)[0][0]


def _is_data(line: str, separator: str, width: int) -> bool:
    """A row that starts like data counts as data even if it is broken, so that it is reported and not dropped."""
    cells = cells_of(line, separator)
    count, first = _count_numbers(cells), next((cell for cell in cells if cell), "")
    starts_with_number = bool(_NUMBER.fullmatch(_plain(first)))
    return line.lstrip()[0] not in "#%" and (
        count > 0 if starts_with_number else count > 1 and len(cells) == width and first.lower() in NO_VALUE
    )


def _headings(above: list[str], separator: str, width: int) -> list[str]:
    """The names in the last line of `above`, which is taken off the list. Units may have a line of their own."""
    rows = [_heading_cells(line.lstrip("#% ") if line.lstrip()[0] in "#%" else line, separator) for line in above[-2:]]
    if not rows or sum(map(bool, rows[-1])) < 2 or not width - 2 <= len(rows[-1]) <= width + 1 - (separator == " "):
        return []
    if separator == " " and (len(rows[-1]) != width or any(cell.endswith(":") for cell in rows[-1])):
        return []
    above.pop()
    is_units = all(re.fullmatch(r"[(\[]?([fpnµμumk]?(e?V|A|S|m|Hz|s)|Å|a\.u\.|)[)\]]?", cell) for cell in rows[-1])
    if is_units and len(rows) == 2 and len(rows[0]) == len(rows[1]) and sum(map(bool, rows[0])) > 1:
        above.pop()
        return [f"{name} ({unit.strip('()[]')})" if unit else name for name, unit in zip(*rows, strict=True)]
    return rows[-1]


def _heading_cells(line: str, separator: str) -> list[str]:
    if separator != " " or '"' in line:
        return [" ".join(cell.split()) for cell in cells_of(line, separator)]
    aligned = re.split(r"\s{2,}|\t", line.strip())
    return aligned if len(aligned) > 1 else re.findall(r"\S+(?: [(\[][^)\]]*[)\]])*", line)


def _values(path: Path, body: list[Row], separator: str, width: int) -> np.ndarray:
    lines = [line for _, line in body]
    if separator == "," or not any("," in line for line in lines):
        try:
            return _padded(np.loadtxt(lines, delimiter=separator.strip(" ") or None, comments=None, ndmin=2), width)
        except ValueError:
            pass
    table = [(number, cells_of(line, separator)) for number, line in body]
    usual = Counter(len(cells) for _, cells in table).most_common(1)[0][0]
    used = 1 + max(column for _, cells in table for column, cell in enumerate(cells[:usual]) if cell)
    for number, cells in table:
        if len(cells) < used or any(cells[max(usual, width) :]):
            raise FileError(path, f"line {number} has {len(cells)} values, and the other rows have {used}.")
    decimal = _decimal_mark(path, table, separator)
    has_numbers = [any(_NUMBER.fullmatch(_plain(cells[column])) for _, cells in table) for column in range(used)]
    numbers = [
        [
            _number(path, number, cell, decimal) if wanted else np.nan
            for cell, wanted in zip(cells, has_numbers, strict=False)
        ]
        for number, cells in table
    ]
    return _padded(np.array(numbers), width)


def _padded(values: np.ndarray, width: int) -> np.ndarray:
    return np.pad(values, ((0, 0), (0, max(width - values.shape[1], 0))), constant_values=np.nan)


def _decimal_mark(path: Path, table: list[tuple[int, list[str]]], separator: str) -> str:
    """The table's decimal mark, judged from the numbers in which a mark cannot be one of thousands."""
    marks, doubtful = set(), None
    for number, cells in table:
        for cell in map(_plain, cells):
            if not _NUMBER.fullmatch(cell) or (last := max(cell.rfind("."), cell.rfind(","))) < 0:
                continue
            if not _GROUPED.fullmatch(cell):
                marks.add(cell[last])
            elif cell.count(cell[last]) > 1:
                marks.add("," if cell[last] == "." else ".")
            elif cell[last] == ",":
                doubtful = doubtful or (number, cell)
    if not marks and doubtful and separator != ";":
        raise FileError(
            path,
            f"line {doubtful[0]} has {doubtful[1]}, and no number shows whether its comma marks decimals or "
            "thousands. Save the table with decimal points and no thousands separators.",
        )
    return "".join(marks) or ("," if doubtful else ".")


def _number(path: Path, line: int, cell: str, decimal: str) -> float:
    if cell.lower() in NO_VALUE:
        return np.nan
    text = _plain(cell).replace("'", "").lower()
    if decimal in (".", ",") and _NUMBER.fullmatch(text):
        whole, mark, fraction = text.partition(decimal)
        text = re.sub(r"[.,](?=\d{3}(?!\d))", "", whole) + mark + fraction
    try:
        return float(text.replace(",", ".").replace("d", "e").replace("_", "?"))
    except ValueError:
        raise FileError(path, f"line {line} has {cell[:40]!r} where a number should be.") from None
