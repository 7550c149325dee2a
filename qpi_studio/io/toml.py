"""TOML files that people read and edit."""

import re
import tomllib
from collections.abc import Mapping
from typing import Any

import tomli_w

from qpi_studio.data.errors import FileError
from qpi_studio.io.files import AnyPath, read_text


def read_toml(path: AnyPath) -> dict[str, Any]:
    try:
        return tomllib.loads(re.sub(r"\r\n?", "\n", read_text(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FileError(path, f"this is not valid TOML: {error}.") from None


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
