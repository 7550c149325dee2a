"""A quick look at the files of a folder: their settings and a small picture, without reading a large file whole."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from qpi_studio.data.cube import Cube, Frame
from qpi_studio.data.errors import FileError, QpiStudioError
from qpi_studio.data.measurement import Measurement
from qpi_studio.data.progress import silent
from qpi_studio.io.array_files import Listing, list_hdf5, list_npy
from qpi_studio.io.arrays import guessed_order
from qpi_studio.io.channels import ANY_LOCK_IN, find_named
from qpi_studio.io.files import AnyPath, by_number, naming
from qpi_studio.io.grid_file import GridFile
from qpi_studio.io.header import check_size
from qpi_studio.io.load import ENDINGS, format_of, read_path
from qpi_studio.io.nanonis_scan import scan_layout, settings_in
from qpi_studio.io.rhk import read_rhk

SIDE = 64  # pixels of a thumbnail, at most
GRID_SIDE = 48  # each pixel of a grid costs a seek
MOST_BYTES_READ_WHOLE = {"Text table": 2**20}
MOST_BYTES = 2**24
Peek = tuple[Mapping[str, Any], np.ndarray | None]  # facts and a picture


@dataclass(frozen=True, eq=False)
class Preview:
    """`facts` are named as in `Measurement.facts`. `picture` is an image (y, x), row 0 at the bottom, or a curve."""

    path: Path
    facts: Mapping[str, Any] = field(default_factory=dict)
    picture: np.ndarray | None = None
    problem: str = ""


@dataclass(frozen=True)
class Listed:
    path: Path
    is_folder: bool
    size: int
    modified: float


def listing(folder: AnyPath) -> list[Listed]:
    """The subfolders, then the files of known kinds, in the order of their names and numbers."""
    found = []
    with naming(folder), os.scandir(Path(folder).expanduser()) as entries:
        for entry in entries:
            try:
                if entry.name[0] != "." and (entry.is_dir() or (entry.is_file() and _is_known(entry.name))):
                    found.append(Listed(Path(entry), entry.is_dir(), entry.stat().st_size, entry.stat().st_mtime))
            except OSError:  # it has gone since, or is a broken link
                continue
    return sorted(found, key=lambda one: (not one.is_folder, by_number(one.path.name.lower())))


def _is_known(name: str) -> bool:
    return name.lower().endswith(ENDINGS)


def browse(folder: AnyPath) -> Iterator[Preview]:
    """A preview of each data file in a folder. A file that cannot be read has its `problem`."""
    return (preview(one.path) for one in listing(folder) if not one.is_folder)


def preview(path: Path) -> Preview:
    try:
        with naming(path), np.errstate(all="ignore"):
            kind = format_of(path).name
            is_small = path.stat().st_size <= MOST_BYTES_READ_WHOLE.get(kind, MOST_BYTES)
            peek = _ALWAYS.get(kind) or (_whole if is_small else _IF_LARGE.get(kind, _unseen))
            facts, picture = peek(path)
    except QpiStudioError as error:
        return Preview(path, problem=error.cause if isinstance(error, FileError) else str(error))
    return Preview(path, {"format": kind, **facts}, None if picture is None else _small(picture))


def _small(picture: np.ndarray) -> np.ndarray:
    """Block means, since picking every nth pixel of a lattice would show fringes that are not there."""
    picture = np.atleast_1d(np.squeeze(picture)).astype(float)
    counts = np.isfinite(picture).astype(float)
    sums = np.where(counts, picture, 0.0)
    for axis, size in enumerate(picture.shape):
        starts = np.linspace(0, size, min(size, SIDE), endpoint=False).astype(int)
        sums, counts = (np.add.reduceat(array, starts, axis) for array in (sums, counts))
    return sums / np.where(counts, counts, np.nan)


def _of_measurement(measurement: Measurement) -> Peek:
    facts = {**settings_in(measurement.header), **measurement.facts}
    data = measurement.conductance
    if data.values[0].size == 1:
        return facts, data.values.real
    data = measurement.topography if "topography" in measurement.roles else data
    cube = data if isinstance(data, Cube) else data.picture()
    return facts, cube.layers(int(0.7 * cube.energy.size)).magnitude().values[0]


def _whole(path: Path) -> Peek:
    return _of_measurement(read_path(path))


def _scan(path: Path) -> Peek:
    header, offset, (nx, ny), frames = scan_layout(path)
    names = [name for name, _ in frames]
    wanted = (find_named(dict.fromkeys(names), pattern) for pattern in ("z", "current"))
    for number in [*(names.index(name) for name in wanted if name), 0]:
        image = np.fromfile(path, ">f4", nx * ny, offset=offset + 4 * number * nx * ny).reshape(ny, nx)
        if _has_contrast(image):  # at constant height Z has none
            break
    image = image[:: -1 if header.get("SCAN_DIR").lower() == "down" else 1, :: -1 if frames[number][1] else 1]
    size_nm = [1e9 * abs(side) for side in header.numbers("SCAN_RANGE", 2)]
    return {"pixels": [nx, ny], "size_nm": size_nm, **settings_in(header.entries)}, image


def _has_contrast(image: np.ndarray) -> bool:
    return bool(np.fmax.reduce(image, axis=None) > np.fmin.reduce(image, axis=None))


def _grid(path: Path) -> Peek:
    """The heights at some of the pixels or, where those are flat, one energy of the lock-in channel."""
    file = GridFile.open(path)
    (nx, ny), names = file.pixels, file.parameter_names[:64]
    _, _, width, height, angle = file.header.numbers("Grid settings", 5, ";")
    rows, columns = (np.linspace(0, n - 1, min(n, GRID_SIDE)).round().astype(int) for n in (ny, nx))
    records = rows[:, None] * nx + columns
    parameters = _sampled(file, records, 0, max(len(names), 2))
    ends = parameters[records < file.count, :2]
    if (np.abs(ends - ends[0]) > 1e-3 * np.abs(ends[0]).max())[ends.any(axis=1)].any():
        raise FileError(path, "the file is damaged: the sweep's start and end change from record to record.")
    stored = dict(zip(names, np.moveaxis(parameters, -1, 0), strict=False))
    image = stored.get("Z (m)", np.zeros(1))
    channel = file.channels.index(find_named(dict.fromkeys(file.channels), ANY_LOCK_IN) or file.channels[0])
    for fraction in (0.7, 0.0):  # sweeps that were cut short end in NaN
        if not _has_contrast(image):
            image = _sampled(file, records, file.parameter_count + int((channel + fraction) * file.points), 1)[..., 0]
    if {"X (m)", "Y (m)"} <= stored.keys() and nx > 1:
        along = Frame(angle_deg=angle).from_scanner(np.stack([stored["X (m)"], stored["Y (m)"]], axis=-1))[..., 0]
        image = np.where((along[:, 1] < along[:, 0])[:, None], image[:, ::-1], image)  # serpentine rows
    facts = {"pixels": [nx, ny], "measured_pixels": file.count, "size_nm": [1e9 * abs(width), 1e9 * abs(height)]}
    sweep = {"sweep": file.header.get("Sweep Signal", "Bias (V)"), "sweep_range": file.sweep(ends[0])[[0, -1]].tolist()}
    return {**facts, **sweep, "layers": file.points, **settings_in(file.header.entries)}, image


def _sampled(file: GridFile, records: np.ndarray, first: int, count: int) -> np.ndarray:
    """A few values of each of the given records, since whole records could amount to the whole file."""
    parts, is_written = [], records < file.count
    with file.path.open("rb", buffering=0) as stream:
        for record in records[is_written].tolist():
            stream.seek(file.offset + 4 * (record * file.record_values + first))
            parts.append(stream.read(4 * count).ljust(4 * count, b"\xff"))
    values = np.full((*records.shape, count), np.nan, np.float32)
    values[is_written] = np.frombuffer(b"".join(parts), ">f4").reshape(-1, count)
    return values


def _rhk(path: Path) -> Peek:
    try:
        return _of_measurement(read_rhk(path, silent, with_spectra=False))
    except FileError:  # a map saved without its images; opening it tells whether it is sound
        return _unseen(path)


def _matrix(path: Path) -> Peek:
    heights = path.with_name(re.sub(r"\.[^.]*$", ".Z_mtrx", path.name))
    is_small = heights.is_file() and heights.stat().st_size <= MOST_BYTES
    return _whole(heights) if is_small else _unseen(path)


def _array(lister: Callable[[Path], Listing], path: Path) -> Peek:
    """Some pixels of one layer of the largest array."""
    if not (maps := [stored for stored in lister(path)[0].values() if len(stored.shape) in (2, 3)]):
        return _unseen(path)
    main = max(maps, key=lambda stored: prod(stored.shape))
    size = dict(zip(guessed_order(main.shape).split(", "), main.shape, strict=True))
    check_size(path, size["x"], size["y"], size.get("energy", 1))
    index = tuple(int(0.7 * n) if axis == "energy" else slice(None, None, -(-n // 32)) for axis, n in size.items())
    return {"pixels": [size["x"], size["y"]], "layers": size.get("energy", 1)}, main.read(index).real


def _unseen(path: Path) -> Peek:
    return {}, None


_ALWAYS = {"Nanonis grid": _grid, "Nanonis scan": _scan}
_IF_LARGE: dict[str, Callable[[Path], Peek]] = {
    "RHK": _rhk,
    "Omicron Matrix": _matrix,
    "NumPy": partial(_array, list_npy),
    "HDF5": partial(_array, list_hdf5),
}
