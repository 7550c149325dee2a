"""Createc images (.dat), point spectra (.VERT) and grids (.specgrid). They hold converter counts."""

import re
import zlib
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from qpi_studio.data.errors import FileError
from qpi_studio.data.measurement import Measurement
from qpi_studio.data.progress import Progress
from qpi_studio.io.assemble import Channels, assemble, map_cube, scaled_rows
from qpi_studio.io.files import MAX_TEXT_BYTES, decode, naming, parsing
from qpi_studio.io.header import MOST_DEFLATION, Header, check_size

HEADER_BYTES = 16384
GRID_HEADER_BYTES = 1024
CONVERTER_SPAN_V = 20.0
IMAGE_BITS = {0: "Topography", 1: "Current"}
SPECTRUM_BITS = {0: "Current", 1: "dI/dV", 2: "d2I/dV2", 10: "dI/dV Y", 11: "d2I/dV2 Y", 12: "Z"}
SPECTRUM_BITS |= {3 + number: f"ADC{number}" for number in range(4)}


def is_createc(start: bytes) -> bool:
    return start.startswith((b"[Parameter]", b"[Paramet32]", b"[Paramco32]", b"[ParVERT3"))


@dataclass(frozen=True)
class _Converter:
    header: Header
    preamp_decades: float

    def scale(self, name: str) -> tuple[float, str]:
        """One count of a channel in SI, and the unit."""
        bits = re.match(r"\d\d(?!\d)", self.header.get("DAC-Type"))
        volts = CONVERTER_SPAN_V / 2 ** int(bits[0] if bits else 16)
        if name in ("Topography", "Z"):
            metres = 1e-10 * volts * _number(self.header, "GainZ") * _number(self.header, "ZPiezoconst")
            return (metres if name == "Topography" else -metres), "m"  # in a spectrum Z counts towards the sample
        return (volts * float(np.power(10.0, -self.preamp_decades)), "A") if name == "Current" else (volts, "V")


def _number(header: Header, key: str) -> float:
    return header.numbers(key, 1)[0]


def _selected(code: int, names: dict[int, str]) -> list[str]:
    return [names.get(bit, f"Signal {bit + 1}") for bit in range(32) if code >> bit & 1]


def _read_header(path: Path) -> Header:
    with naming(path), path.open("rb") as file:
        text = decode(file.read(HEADER_BYTES).partition(b"\0")[0])
    pairs = (line.partition("=") for line in text.splitlines() if "=" in line)
    return Header(path, ((name, value.strip()) for key, _, value in pairs if (name := key.split(" / ")[0].strip())))


def _settings(header: Header, kind: str) -> dict[str, object]:
    facts: dict[str, object] = {"format": f"Createc {kind}", "bias_v": _number(header, "BiasVoltage") / 1e3}
    if key := next((key for key in ("SetPoint", "Current[A]") if header.get(key)), None):
        facts["setpoint_a"] = _number(header, key)
    return facts


def read_createc(path: Path, progress: Progress) -> Measurement:
    header = _read_header(path)
    with naming(path), path.open("rb") as file:
        mark, size = file.read(11), file.seek(0, 2)
    if mark.startswith(b"[ParVERT") or path.suffix.lower() == ".vert":
        return _read_spectrum(path, header, mark, size)
    [nx], [ny], [count] = (header.counts(key, 1) for key in ("Num.X", "Num.Y", "Channels"))
    check_size(path, nx, ny, count, count)
    names = _selected(int(_number(header, "Channelselectval")) if header.get("Channelselectval") else 0, IMAGE_BITS)
    if count not in (len(names), 2 * len(names)):  # old releases have no selection
        names = _selected(2 ** min(count, 2) - 1, IMAGE_BITS)
    if count > 2 * len(names):
        raise FileError(path, f"the header does not say what its {count} images are.")
    frames = _read_frames(path, mark, size, count * ny * nx).reshape(count, ny, nx)
    is_constant_height = header.get("CHMode", "0") != "0" and header.get("CHModeGainpreamp")
    converter = _Converter(header, _number(header, "CHModeGainpreamp" if is_constant_height else "Gainpreamp"))
    pixel_nm = _number(header, "Length x[A]") / 10 / nx, _number(header, "Length y[A]") / 10 / ny
    facts = _settings(header, "scan")
    channels: Channels = []
    for number, frame in enumerate(frames):
        backward, which = divmod(number, len(names))
        factor, unit = converter.scale(names[which])
        name = f"{names[which]}{' [bwd]' * backward}"
        channels.append(map_cube(scaled_rows(frame[::-1], factor), facts["bias_v"], pixel_nm, name=name, unit=unit))
    return assemble(path, channels, header.entries, facts)


def _read_frames(path: Path, mark: bytes, size: int, values: int) -> np.ndarray:
    """The images, which follow one spare value."""
    dtype, is_packed = np.dtype("<i2" if mark == b"[Parameter]" else "<f4"), mark == b"[Paramco32]"
    needed, body = dtype.itemsize * (values + 1), b""
    if needed <= (size - HEADER_BYTES) * (MOST_DEFLATION if is_packed else 1):
        with naming(path), path.open("rb") as file:
            file.seek(HEADER_BYTES)
            body = file.read()
        if is_packed and (body.startswith(b"\x78") or len(body) < needed):
            with parsing(path, "Createc"):
                stream = zlib.decompressobj()
                body = stream.decompress(body, needed + 2**20)  # room for the spare rows, and to reach the checksum
            body = body if stream.eof and len(body) < 1.25 * needed + 2**15 else b""
    if len(body) < needed:
        raise FileError(path, f"the file is cut short or damaged: it does not hold the {values:,} values it lists.")
    return np.frombuffer(body, dtype, values, dtype.itemsize)


def _read_spectrum(path: Path, header: Header, mark: bytes, size: int) -> Measurement:
    if not mark.startswith(b"[ParVERT"):
        raise FileError(path, "this spectrum is from STMAFM 2, whose columns are not labelled. It cannot be read.")
    if size > MAX_TEXT_BYTES:
        raise FileError(path, f"a spectrum may have {MAX_TEXT_BYTES >> 20} MB at most.")
    with naming(path):
        lines = decode(path.read_bytes()[HEADER_BYTES:]).strip().splitlines()
    with parsing(path, "Createc"):
        names = _selected(int(lines[0].split()[3]), SPECTRUM_BITS)
        table = np.loadtxt([line.replace(",", ".") for line in lines[1:]] or ["0"], ndmin=2, comments=None)
    if table.shape[1] - len(names) not in (3, 4) or not names or not np.isfinite(table[:, :3]).all():
        raise FileError(path, f"the file is damaged: {table.shape[1]} columns do not hold its {len(names)} channels.")
    bias, height = table[:, 1] / 1e3, table[:, 2] * -1e-13 * _number(header, "ZPiezoconst")  # both in mV
    sweeps_height = np.count_nonzero(np.diff(height)) > np.count_nonzero(np.diff(bias))
    sweep, label, sweep_unit = (height, "Z rel", "m") if sweeps_height else (bias, "Bias", "V")
    converter = _Converter(header, _number(header, "Vertmangain"))
    passes: Channels = []
    whole: Channels = []
    for name, column in zip(names, table[:, -len(names) :].T, strict=True):
        factor, unit = converter.scale(name)
        values = factor * column[:, None, None]
        for tag, rows in _passes(sweep).items():
            axis = {"sweep": label, "energy_unit": sweep_unit}
            passes.append(map_cube(values[rows], sweep[rows], (1, 1), name=name + tag, unit=unit, **axis))
        axis = {"sweep": "Point", "energy_unit": ""}
        whole.append(map_cube(values, np.arange(len(table)), (1, 1), name=f"{name} [in time]", unit=unit, **axis))
    is_one_pass = bool(passes) and passes[0].energy.size == len(table)
    return assemble(path, passes + whole * (not is_one_pass), header.entries, _settings(header, "spectrum"))


def _passes(sweep: np.ndarray) -> dict[str, slice]:
    """The long runs in one direction, by their tags. Ramps to and from the set-point are shorter, and left out."""
    way = np.sign(np.diff(sweep))
    turns = [0, *(np.flatnonzero(np.diff(way)) + 1).tolist(), way.size]
    runs = [slice(start, stop + 1) for start, stop in pairwise(turns) if stop > start and way[start]]
    longest = max((run.stop - run.start for run in runs), default=0)
    runs = [run for run in runs if run.stop - run.start > max(0.9 * longest, 2)][:64]
    return {
        f"{f' [{number // 2 + 1:05}]' * (number > 1)}{' [bwd]' * bool(way[run.start] != way[runs[0].start])}": run
        for number, run in enumerate(runs)
    }


def read_specgrid(path: Path, progress: Progress) -> Measurement:
    """A header of 256 integers, the sweep, then each pixel's (point, channel) table. It states no length."""
    with naming(path), path.open("rb") as file:
        start, size = file.read(GRID_HEADER_BYTES).ljust(GRID_HEADER_BYTES, b"\0"), file.seek(0, 2)
    field = np.frombuffer(start, "<i4").tolist()
    points, decades, count, selection = field[7], field[9], field[14], field[15]
    # Releases differ in where they put the pixel counts, and in the width of the sweep's table.
    counts = [(field[23], field[24]), (field[19] - field[18] + 1, field[21] - field[20] + 1)]
    for (nx, ny), width in ((shape, width) for shape in counts for width in (3, 2)):
        if size == GRID_HEADER_BYTES + 4 * points * (width + nx * ny * count):
            break
    else:
        raise FileError(path, "its length does not fit its header, so the grid is unfinished or damaged.")
    check_size(path, nx, ny, points, count)
    with naming(path):
        stored = np.fromfile(path, "<f4", offset=GRID_HEADER_BYTES)
    bias = stored[: points * width : width].astype(float) / 1e3
    tables = stored[points * width :].reshape(ny, nx, points, count)[::-1]
    if len(names := _selected(selection, SPECTRUM_BITS)) != count:
        names = [f"Signal {number + 1}" for number in range(count)]
    image = path.with_name(f"{path.name}.dat")
    header = _read_header(image) if image.is_file() else None
    channels: Channels = []
    for number, name in enumerate(names):
        progress(number / count, f"Reading {path.name}")
        factor, unit = _Converter(header, decades).scale(name) if header else (1.0, "counts")
        values = np.moveaxis(scaled_rows(tables[..., number], factor), -1, 0)
        for tag, rows in (_passes(bias) or {"": slice(None)}).items():
            channels.append(map_cube(values[rows], bias[rows], None, name=name + tag, unit=unit))
    facts = _settings(header, "grid") | {"companions": [image.name]} if header else {"format": "Createc grid"}
    return assemble(path, channels, header.entries if header else {}, facts)
