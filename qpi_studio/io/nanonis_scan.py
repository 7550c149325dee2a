"""Nanonis .sxm scans: a tagged text header, then one frame for each channel and direction."""

import hashlib
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from qpi_studio.data.cube import Cube, Frame
from qpi_studio.data.errors import FileError
from qpi_studio.data.measurement import Measurement, Reader
from qpi_studio.data.progress import Progress
from qpi_studio.io.channels import assign_roles, find_named, split_unit
from qpi_studio.io.files import naming
from qpi_studio.io.header import Header, check_size, read_until
from qpi_studio.io.placement import place_in_frame


def is_scan(start: bytes) -> bool:
    return b":NANONIS_VERSION:" in start[:256]


def scan_layout(path: Path) -> tuple[Header, int, tuple[int, int], list[tuple[str, bool]]]:
    """The header, where the data start, (nx, ny), and each frame's name and whether it was scanned backwards."""
    text, offset, file_bytes = read_until(path, rb":SCANIT_END:\s*\x1a\x04")
    parts = re.split(r"^:(.+):[ \t]*$", text.replace("\r\n", "\n"), flags=re.MULTILINE)
    values = (value.strip("\n").rstrip() if "\t" in value else value.strip() for value in parts[2::2])
    header = Header(path, zip(parts[1::2], values, strict=True))
    nx, ny = header.counts("SCAN_PIXELS", 2)[:: -1 if header.get("NANONIS_VERSION") == "1" else 1]
    frames = _frames(header)
    check_size(path, nx, ny, len(frames), len(frames))
    needed, held = 4 * len(frames) * nx * ny, file_bytes - offset
    if not needed <= held <= needed + 2:
        raise FileError(path, f"the file is damaged: {len(frames)} frames need {needed} bytes, and it has {held}.")
    return header, offset, (nx, ny), frames


def settings_in(header: Mapping[str, str]) -> dict[str, float]:
    """The bias and the current set-point, where the header of a scan, a grid or a spectrum has them."""
    controller = next(iter(_table(header.get("Z-CONTROLLER", ""))), {})
    panel = f"{header.get('Z-Controller>Setpoint')} {header.get('Z-Controller>Setpoint unit')}"
    number = r"[-+]?\d{1,9}(?:[.,]\d*)?(?:E[-+]?\d{1,2})?"
    found = {
        "bias_v": re.fullmatch(f"({number})", header.get("BIAS") or header.get("Bias>Bias (V)", ""), re.IGNORECASE),
        "setpoint_a": re.fullmatch(f"({number}) A", controller.get("setpoint", panel), re.IGNORECASE),
    }
    return {name: float(match[1].replace(",", ".")) for name, match in found.items() if match}


def read_scan(path: Path, progress: Progress) -> Measurement:
    header, offset, (nx, ny), frames = scan_layout(path)
    with naming(path), path.open("rb") as file:
        file.seek(offset)
        if len(body := file.read(needed := 4 * len(frames) * nx * ny)) < needed:
            raise FileError(path, "the file has become shorter since it was opened.")
    stored = np.frombuffer(body, ">f4").reshape(len(frames), ny, nx)
    if header.get("SCAN_DIR").lower() == "down":
        stored = stored[:, ::-1]
    images = {
        name: image[:, ::-1] if backward else image for (name, backward), image in zip(frames, stored, strict=True)
    }

    width, height = (1e9 * abs(side) for side in header.numbers("SCAN_RANGE", 2))
    x, y = (1e9 * place for place in header.numbers("SCAN_OFFSET", 2)) if header.get("SCAN_OFFSET") else (0.0, 0.0)
    [angle], [bias] = (header.numbers(key, 1) if header.get(key) else [0.0] for key in ("SCAN_ANGLE", "BIAS"))
    placement = place_in_frame(np.empty((0, 2)), Frame((x, y), angle), (width, height), (nx, ny))
    bias_of = _biases(header, bias)

    def read(channel: str, backward: bool, progress: Progress) -> Cube:
        name, unit = split_unit(channel)
        x, y = (pitch * np.arange(count) for pitch, count in zip(placement.pixel_nm, (nx, ny), strict=True))
        energy = np.array([bias_of(channel, backward)])
        return Cube(images[channel][None], energy, x, y, unit, name, frame=placement.frame)

    readers: dict[str, Reader] = {name: partial(read, name, backward) for name, backward in frames}
    samples = {name: image[:, :: max(1, nx // 64)] for name, image in images.items()}
    readers, roles = assign_roles(readers, samples, bias=None, topography=find_named(images, "z"))
    facts = {
        "format": "Nanonis scan",
        "pixels": [nx, ny],
        "measured_pixels": int(np.isfinite(stored[0]).sum()),
        "size_nm": [width, height],
        "centre_nm": [x, y],
        "angle_deg": angle,
        "bias_v": bias,
        **settings_in(header.entries),
    }
    fingerprint = hashlib.sha256(repr(header.entries).encode() + body).hexdigest()
    return Measurement(readers, tuple(images), roles, fingerprint, path, header.entries, facts)


def _table(text: str) -> list[dict[str, str]]:
    rows = [[cell.strip() for cell in line.strip().split("\t")] for line in text.splitlines() if line.strip()]
    return [dict(zip((name.lower() for name in rows[0]), row, strict=False)) for row in rows[1:]]


def _frames(header: Header) -> list[tuple[str, bool]]:
    frames = []
    for row in _table(header.text("DATA_INFO")):
        direction = row.get("direction", "both").lower()
        for backward in (False, True) if direction == "both" else (direction.startswith("b"),):
            frames.append((f"{row.get('name', '')}{' [bwd]' if backward else ''} ({row.get('unit', '')})", backward))
    if not frames:
        raise FileError(header.path, "the header lists no channel.")
    return frames


def _biases(header: Header, bias: float) -> Callable[[str, bool], float]:
    """A channel's bias. A multipass table has a forward and a backward row for each pass, which may override it."""
    rows = _table(header.get("Multipass-Config"))

    def bias_of(channel: str, backward: bool) -> float:
        found = re.match(r"\[P(\d+)\]", channel)
        line = 2 * (int(found[1]) - 1) + backward if found else -1
        if not 0 <= line < len(rows) or rows[line].get("bias_override", "").upper() != "TRUE":
            return bias
        return Header(header.path, rows[line].items()).numbers("bias_override_value", 1)[0]

    return bias_of
