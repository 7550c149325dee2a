"""Nanonis .3ds grids: a text header, then one record of parameters and sweeps for each pixel."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from qpi_studio.data.cube import Cube, Frame
from qpi_studio.data.errors import FileError
from qpi_studio.data.measurement import Measurement, Reader
from qpi_studio.data.points import Points
from qpi_studio.data.progress import Progress
from qpi_studio.io.channels import assign_roles, split_unit
from qpi_studio.io.files import decode, naming
from qpi_studio.io.header import MAX_HEADER_BYTES, Header, check_size
from qpi_studio.io.placement import Placement, place_in_frame

BLOCK_BYTES = 2**20  # small enough to be transposed within the processor's cache
SAMPLED_RECORDS = 256
_ENTRY = re.compile(r'^([^=\r\n]+)=(?:"((?:[^\r]|\r(?!\n[^=\r\n]+=))*?)"[ \t]*|([^\r\n]*))\r?$', re.MULTILINE)


def is_grid(start: bytes) -> bool:
    return b"Grid dim=" in start


@dataclass(frozen=True)
class _Body:
    """Where the records are. It reads with plain calls and holds no handle, so acquisition is not disturbed."""

    path: Path
    offset: int
    record_values: int
    count: int

    def blocks(self, progress: Progress) -> Iterator[tuple[slice, np.ndarray, int]]:
        """Runs of records as big-endian (record, value) arrays, each with a checksum. The buffer is reused."""
        size = max(1, BLOCK_BYTES // (4 * self.record_values))
        buffer = np.empty((min(size, self.count), self.record_values), ">f4")
        with naming(self.path), self.path.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, self.count, size):
                progress(start / self.count, f"Reading {self.path.name}")
                block = buffer[: self.count - start]
                if file.readinto(block.data.cast("B")) != block.nbytes:
                    raise FileError(self.path, "the file has become shorter since it was opened.")
                yield slice(start, start + len(block)), block, int(block.view(np.uint32).sum(dtype=np.uint32))


@dataclass(frozen=True, eq=False)
class _Grid:
    body: _Body
    checksums: list[int]
    placement: Placement
    sweep: np.ndarray  # in stored order
    sweep_signal: str
    parameters: np.ndarray  # (record, parameter)

    def _labels(self, name: str) -> dict[str, str]:
        keys = ("name", "unit", "sweep", "energy_unit")
        return dict(zip(keys, (*split_unit(name), *split_unit(self.sweep_signal)), strict=True))

    def read_channel(self, name: str, number: int, progress: Progress) -> Cube | Points:
        order, index = np.argsort(self.sweep, kind="stable"), self.placement.index
        first = self.parameters.shape[1] + number * order.size
        in_file_order = np.array_equal(index, np.arange(index.size))
        values = np.empty((order.size, self.placement.size), np.float32)
        if index.size < self.placement.size:
            values[:] = np.nan
        for (records, block, checksum), expected in zip(self.body.blocks(progress), self.checksums, strict=True):
            if checksum != expected:
                raise FileError(self.body.path, "the file has been changed since it was opened. Open it again.")
            where = index[records]
            sweeps = block[: where.size, first : first + order.size].astype(np.float32).T
            target = slice(records.start, records.start + where.size) if in_file_order else where
            values[:, target] = sweeps[order]
        return self.placement.wrap(values, self.sweep[order], **self._labels(name))

    def read_parameter(self, name: str, number: int, progress: Progress) -> Cube | Points:
        return self.placement.place(self.parameters[None, :, number], np.zeros(1), **self._labels(name))


def read_grid(path: Path, progress: Progress) -> Measurement:
    header, offset, file_bytes = _read_header(path)
    nx, ny = header.counts("Grid dim", 2, "x")
    [points], [parameter_count] = header.counts("Points", 1), header.counts("# Parameters (4 byte)", 1)
    check_size(path, nx, ny, points)
    channels = _names(header.text("Channels"))
    names = _names(f"{header.text('Fixed parameters')};{header.get('Experiment parameters')}")
    if not channels or len(names) > parameter_count or parameter_count < 2:
        raise FileError(
            path, f"the header lists {len(channels)} channels and {len(names)} of {parameter_count} parameters."
        )
    record_values = parameter_count + len(channels) * points
    count, spare_bytes = divmod(file_bytes - offset, 4 * record_values)
    if count > nx * ny or (count == nx * ny and spare_bytes > 2):
        raise FileError(path, f"the file is damaged: it holds more data than its {nx} × {ny} pixels need.")
    if count == 0:
        raise FileError(path, "the grid holds no complete spectrum yet.")

    body = _Body(path, offset, record_values, count)
    parameters, sampled, checksums = _survey(body, parameter_count, progress)
    column = dict(zip((name.lower() for name in names), parameters.T.astype(float), strict=False))
    sweep = _sweep(header, parameters[0, :2], points)
    centre_x, centre_y, width, height, angle = header.numbers("Grid settings", 5, ";")
    centred, size_nm = Frame((1e9 * centre_x, 1e9 * centre_y), angle), (1e9 * abs(width), 1e9 * abs(height))
    positions = np.stack([1e9 * column.get(axis, np.zeros(len(parameters))) for axis in ("x (m)", "y (m)")], axis=1)
    placement = place_in_frame(positions, centred, size_nm, (nx, ny))
    grid = _Grid(body, checksums, placement, sweep, header.get("Sweep Signal", "Bias (V)"), parameters)

    readers: dict[str, Reader] = {name: partial(grid.read_channel, name, i) for i, name in enumerate(channels)}
    maps = {
        "{} [parameter] ({})".format(*split_unit(n)) if n in channels else n: i for i, n in enumerate(names) if i > 1
    }
    readers |= {name: partial(grid.read_parameter, name, i) for name, i in maps.items()}
    readers |= placement.order_readers()
    heights = [name for name in ("Z [parameter] (m)", "Z (m)", "Scan:Z (m)") if name in maps]
    with_contrast = [name for name in heights if np.unique(parameters[:, maps[name]]).size > 1]
    order = np.argsort(sweep, kind="stable")
    sweeps = sampled[:, parameter_count:].reshape(-1, len(channels), points).transpose(1, 2, 0)[:, order]
    readers, roles = assign_roles(
        readers,
        dict(zip(channels, sweeps, strict=True)),
        bias=sweep[order] if split_unit(grid.sweep_signal)[1] == "V" else None,
        topography=next(iter(with_contrast + heights), None),
    )
    facts = {
        "format": "Nanonis grid",
        "pixels": [nx, ny],
        "measured_pixels": len(parameters),
        "scattered": placement.shape is None,
        "size_nm": list(size_nm),
        "centre_nm": list(centred.origin_nm),
        "angle_deg": angle,
        "sweep": grid.sweep_signal,
        "sweep_range": [float(sweep[0]), float(sweep[-1])],
        "layers": points,
    }
    content = repr((channels, facts, checksums)).encode() + sweep.tobytes() + parameters.tobytes() + sampled.tobytes()
    return Measurement(readers, channels, roles, hashlib.sha256(content).hexdigest(), path, header.entries, facts)


def _names(listing: str) -> tuple[str, ...]:
    """The names in a list, with a repeated one numbered so that no channel hides another."""
    names = [name.strip() for name in listing.split(";") if name.strip()]
    return tuple(Header(Path(), ((name, "") for name in names)).entries)


def _read_header(path: Path) -> tuple[Header, int, int]:
    """The header, where the data start, and the file's size."""
    with naming(path), path.open("rb") as file:
        start, file_bytes = file.read(MAX_HEADER_BYTES), file.seek(0, 2)
    if not (end := re.search(rb":HEADER_END:\r?\n", start)):
        raise FileError(path, "the header has no end mark, so the file is cut short or damaged.")
    entries = _ENTRY.findall(decode(start[: end.start()]))
    return Header(path, ((key.strip(), quoted or bare.strip()) for key, quoted, bare in entries)), end.end(), file_bytes


def _survey(body: _Body, parameter_count: int, progress: Progress) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """One pass over the file: the parameters of every measured record, some whole records, and checksums."""
    parameters = np.empty((body.count, parameter_count), np.float32)
    stride = max(1, body.count // SAMPLED_RECORDS)
    sampled, checksums = [], []
    for records, block, checksum in body.blocks(progress):
        parameters[records] = block[:, :parameter_count]
        sampled.append(block[-records.start % stride :: stride].astype(np.float32))
        checksums.append(checksum)
    # A crash can leave zeros where the last records were to go.
    written = np.flatnonzero((np.nan_to_num(parameters) != 0).any(axis=1))
    parameters = parameters[: written[-1] + 1] if written.size else parameters
    ends = parameters[:, :2].astype(float)
    with np.errstate(invalid="ignore"):
        strays = np.flatnonzero(~(np.abs(ends - ends[0]) <= 1e-3 * np.abs(ends[0]).max()).all(axis=1))
    if strays.size:
        raise FileError(
            body.path,
            f"the file is damaged: from record {strays[0]} on, the sweep's start and end are no longer those of the "
            "first. Bytes were probably lost or changed when it was copied as text.",
        )
    return parameters, np.concatenate(sampled)[: -(-len(parameters) // stride)], checksums


def _sweep(header: Header, ends: np.ndarray, points: int) -> np.ndarray:
    """The sweep in stored order. A multi-segment grid has it in a table; its start and end parameters mislead."""
    if header.get("Filetype").upper() != "MLS":
        start, end = (float(str(value)) for value in ends)  # the decimal that was typed, not its float32
        return _even(start, end, points)
    table = next((value for key, value in header.entries.items() if key.startswith("Segment Start")), "")
    try:
        rows = [row.split(",") for row in table.split(";") if row.strip()]
        segments = [(float(row[0]), float(row[1]), int(row[4])) for row in rows]
    except (ValueError, IndexError):
        segments = []
    if not segments or not all(1 <= steps <= points and np.isfinite(start + end) for start, end, steps in segments):
        raise FileError(header.path, "the multi-segment sweep has no readable table of segments.")
    sweep = np.concatenate([_even(*segment) for segment in segments])
    if sweep.size != points:  # neighbours share their joint
        joints = np.cumsum([steps for *_, steps in segments])[:-1]
        sweep = np.delete(sweep, joints[np.isclose(sweep[joints], sweep[joints - 1], rtol=1e-6, atol=1e-12)])
    if sweep.size != points:
        raise FileError(header.path, f"the segments give {sweep.size} biases, but each spectrum has {points}.")
    return sweep


def _even(start: float, end: float, points: int) -> np.ndarray:
    sweep = np.linspace(start, end, points)
    return np.where(np.abs(sweep) < 1e-12 * abs(end - start), 0.0, sweep)
