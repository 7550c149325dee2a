"""Gwyddion .gwy files: nested objects of named, typed values. Images and volumes are read."""

import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from qpi_studio.data.cube import Cube
from qpi_studio.data.errors import FileError
from qpi_studio.data.measurement import Measurement
from qpi_studio.data.progress import Progress
from qpi_studio.io.assemble import NO_SWEEP, Channels, assemble, map_cube
from qpi_studio.io.files import naming, parsing
from qpi_studio.io.header import check_size
from qpi_studio.io.si import to_si

_NUMBERS = {"b": "?", "c": "B", "i": "<i", "q": "<q", "d": "<d"}
_TYPOGRAPHY = re.compile(r"</?(sup|sub|i|b)>")


def is_gwyddion(start: bytes) -> bool:
    return start.startswith((b"GWYP", b"GWYO"))


class _Cursor:
    """Every read moves on and stops at the end, so no damage can make it loop or allocate."""

    def __init__(self, content: bytes) -> None:
        self.content, self.at = content, 4

    def number(self, form: str) -> Any:
        self.at += struct.calcsize(form)
        return struct.unpack_from(form, self.content, self.at - struct.calcsize(form))[0]

    def text(self) -> str:
        start, self.at = self.at, self.content.index(b"\0", self.at) + 1
        return self.content[start : self.at - 1].decode(errors="replace")

    def value(self, code: str) -> Any:
        if code == "s":
            return self.text()
        if code == "o":
            self.text()  # the class, which the keys imply
            end, members = self.number("<I") + self.at, {}
            while self.at < end:
                name = self.text()
                members[name] = self.value(chr(self.number("B")))
            return members
        if code in _NUMBERS:
            return self.number(_NUMBERS[code])
        count = self.number("<I")
        if code in "SO":
            return [self.value(code.lower()) for _ in range(count)]
        array = np.frombuffer(self.content, _NUMBERS[code.lower()], count, self.at)
        self.at += array.nbytes
        return array


def read_gwyddion(path: Path, progress: Progress) -> Measurement:
    with naming(path):
        content = path.read_bytes()
    if content.startswith(b"GWYO"):
        raise FileError(path, "this is the format of Gwyddion 1. Open it in a later Gwyddion and save it again.")
    with parsing(path, "Gwyddion"):
        container = _Cursor(content).value("o")
        channels: Channels = []
        for key in sorted(container, key=lambda key: (not key.startswith("/brick"), len(key), key)):
            progress(0.5, f"Reading {path.name}")
            if re.fullmatch(r"/\d+/data|/brick/\d+", key):
                channels.append(_cube(path, container[key], str(container.get(f"{key}/title", "Data"))))
        notes: dict[str, Any] = next((value for key, value in container.items() if key.endswith("/meta")), {})
        header = {key: _TYPOGRAPHY.sub("", str(value)) for key, value in notes.items()}
    return assemble(path, channels, header, {"format": "Gwyddion"})


def _unit(field: dict[str, Any], *keys: str) -> tuple[float, str]:
    return to_si(next((field[key].get("unitstr", "") for key in keys if key in field), ""))


def _cube(path: Path, field: dict[str, Any], title: str) -> Cube:
    nx, ny, layers = field["xres"], field["yres"], field.get("zres", 1)
    check_size(path, nx, ny, layers)
    factor, unit = _unit(field, "si_unit_w") if "zres" in field else _unit(field, "si_unit_z")
    values = field["data"].reshape(layers, ny, nx)[:, ::-1].astype(np.float32) * np.float32(factor)
    metres, length_unit = _unit(field, "si_unit_xy", "si_unit_x")
    pixel_nm = 1e9 * metres * abs(field["xreal"]) / nx, 1e9 * metres * abs(field["yreal"]) / ny
    energy, axis = np.zeros(1), NO_SWEEP
    if "zres" in field:
        energy = field.get("zoff", 0.0) + field["zreal"] * (np.arange(layers) + 0.5) / layers
        volts, sweep_unit = _unit(field, "si_unit_z")
        if table := field.get("calibration"):
            line = table[0] if isinstance(table, list) else table
            energy, (volts, sweep_unit) = line["data"].reshape(layers), _unit(line, "si_unit_y")
        energy = volts * np.where(np.abs(energy) < 1e-12 * np.ptp(energy), 0.0, energy)
        axis = {"sweep": "Bias" if sweep_unit == "V" else "Sweep", "energy_unit": sweep_unit}
    name = re.sub(r" ?[(\[](Forward|Right)[)\]]", "", re.sub(r"[(\[](Backward|Left)[)\]]", "[bwd]", title)).strip()
    return map_cube(values, energy, pixel_nm if length_unit == "m" else None, name=name or "Data", unit=unit, **axis)
