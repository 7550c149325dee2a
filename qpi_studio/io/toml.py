"""TOML files that people read and edit."""

import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import tomli_w

from qpi_studio.data.errors import FileError
from qpi_studio.io.files import AnyPath, read_text

_DECIMAL_COMMAS = re.compile(r"(\s*\w+\s*=\s*)([-+]?\d+,\d+(?:[eE][-+]?\d+)?|\[[-+\d,eE ]+;[-+\d,eE; ]+\])\s*(#.*)?")


def read_toml(path: AnyPath) -> dict[str, Any]:
    """Valid TOML is read as it stands. Otherwise, slips that can mean only one thing are mended first."""
    text = re.sub(r"\r\n?", "\n", read_text(path))
    try:
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(text)
        return tomllib.loads(_mended(text))
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"this is not valid TOML: {error}.") from None


def _mended(text: str) -> str:
    """Without what word processors and web pages add. Lines keep their numbers, for error messages."""
    lines = text.translate(str.maketrans("\xa0“”„−", ' """-')).split("\n")
    title = next((number for number, line in enumerate(lines) if re.search(r"^\s*\[|=|^\s*\w+\s*:", line)), 0)
    for number, line in enumerate(lines):
        if number < title or line.startswith("```"):
            lines[number] = ""
        elif (found := _DECIMAL_COMMAS.fullmatch(line)) and not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", found[2]):
            lines[number] = found[1] + found[2].replace(",", ".").replace(";", ",")  # but 2,000 may be two thousand
    return "\n".join(lines)


def write_toml(record: Mapping[str, Any]) -> str:
    """Each list of tables as [[name]] sections, however short, and each list of numbers on one line."""
    lists = {name: items for name, items in record.items() if isinstance(items, list)}
    sections = [tomli_w.dumps({name: value for name, value in record.items() if name not in lists})]
    for name, items in lists.items():
        sections += [f"[{tomli_w.dumps({name: item})}".replace("]", "]]", 1) for item in items]
    one_line = re.compile(r"\[\n[-+.,e\d\s\[\]]*?\n\]")
    return one_line.sub(
        lambda found: re.sub(r"\s", "", found[0]).replace(",]", "]").replace(",", ", "), "\n".join(sections)
    )
