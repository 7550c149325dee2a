"""One or many point spectra as a measurement."""

import hashlib
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from qpi_studio.data.cube import Cube
from qpi_studio.data.errors import FileError
from qpi_studio.data.measurement import Measurement, Reader
from qpi_studio.data.points import Points
from qpi_studio.data.progress import Progress
from qpi_studio.io.channels import assign_roles, split_unit
from qpi_studio.io.files import naming
from qpi_studio.io.nanonis_spectrum import Spectrum, read_spectrum
from qpi_studio.io.placement import place_freely

TOPOGRAPHY = "Tip height (m)"


def spectra_in(folder: Path) -> list[Path]:
    """The folder's .dat files, in the order of their numbers."""
    with naming(folder):
        files = [path for path in folder.iterdir() if path.suffix.lower() == ".dat" and path.name[0] != "."]
    if not files:
        raise FileError(folder, "the folder holds no .dat spectra.")
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(12), path.name))


def read_spectra(files: Sequence[Path], path: Path, progress: Progress) -> Measurement:
    """Spectra on one sweep: a cube if their positions form a grid, else scattered points."""
    first = read_spectrum(files[0])
    order = np.argsort(first.table[:, 0], kind="stable")
    sweep = first.table[order, 0]
    values = np.empty((len(first.columns) - 1, sweep.size, len(files)), np.float32)
    positions, heights = np.zeros((len(files), 2)), np.full((1, len(files)), np.nan)
    for number, file in enumerate(files):
        progress(number / len(files), f"Reading {path.name}")
        spectrum = read_spectrum(file) if number else first
        with np.errstate(over="ignore"):
            values[:, :, number] = _matching(spectrum, first, sweep).T
        if spectrum.position_nm is None and len(files) > 1:
            raise FileError(file, "the header gives no X (m) and Y (m), so the spectrum cannot be placed.")
        positions[number] = spectrum.position_nm or (0, 0)
        if re.match(r"[-+.\d]", spectrum.header.get("Z (m)")):
            [heights[0, number]] = spectrum.header.numbers("Z (m)", 1)
    placement = place_freely(positions)
    sweep_name, sweep_unit = split_unit(first.columns[0].replace(" calc", ""))

    def read(channel: str, data: np.ndarray, energy: np.ndarray, progress: Progress) -> Cube | Points:
        name, unit = split_unit(channel)
        return placement.place(data, energy, name=name, unit=unit, sweep=sweep_name, energy_unit=sweep_unit)

    channels = dict(zip(first.columns[1:], values, strict=True))
    readers: dict[str, Reader] = {name: partial(read, name, data, sweep) for name, data in channels.items()}
    readers[first.columns[0]] = partial(read, first.columns[0], np.broadcast_to(sweep[:, None], values[0].shape), sweep)
    if has_heights := bool(np.isfinite(heights).any()):
        readers[TOPOGRAPHY] = partial(read, TOPOGRAPHY, heights, np.zeros(1))
    readers, roles = assign_roles(
        readers,
        {name: data[:, :: max(1, len(files) // 256)] for name, data in channels.items()},
        bias=sweep if sweep_unit == "V" else None,
        topography=TOPOGRAPHY if has_heights else None,
    )
    facts = {
        "format": "Nanonis spectrum" if len(files) == 1 else "Nanonis spectra",
        "measured_pixels": len(files),
        **({"pixels": list(placement.shape[::-1])} if placement.shape else {"scattered": True}),
        "centre_nm": positions.mean(axis=0).tolist(),
        "sweep": first.columns[0],
        "sweep_range": first.table[[0, -1], 0].tolist(),
        "layers": sweep.size,
    }
    digest = hashlib.sha256(repr(first.columns).encode())
    for array in (values, sweep, positions, heights):
        digest.update(array.data)
    return Measurement(readers, tuple(channels), roles, digest.hexdigest(), path, first.header.entries, facts)


def _matching(spectrum: Spectrum, first: Spectrum, sweep: np.ndarray) -> np.ndarray:
    """The spectrum's values as (ascending sweep, channel), if it has the first one's sweep and channels."""
    own, other = spectrum.header.path, first.header.path.name
    if missing := [name for name in first.columns if name not in spectrum.columns]:
        raise FileError(own, f"it lacks the column {missing[0]!r} that {other} has.")
    table = spectrum.table[np.argsort(spectrum.table[:, 0], kind="stable")]
    if len(table) != sweep.size or np.abs(table[:, 0] - sweep).max() > 1e-5 * np.abs(sweep).max():
        raise FileError(
            own,
            f"its sweep has {len(table)} points from {table[0, 0]:g} to {table[-1, 0]:g}, "
            f"but that of {other} has {sweep.size} from {sweep[0]:g} to {sweep[-1]:g}.",
        )
    return table[:, [spectrum.columns.index(name) for name in first.columns[1:]]]
