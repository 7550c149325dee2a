"""Opening any supported file, recognised by its content."""

import os
from collections.abc import Iterable
from pathlib import Path

from qpi_studio.data.errors import FileError, QpiStudioError
from qpi_studio.data.measurement import Measurement
from qpi_studio.data.progress import Progress, silent
from qpi_studio.io.files import AnyPath, naming
from qpi_studio.io.nanonis_grid import is_grid, read_grid
from qpi_studio.io.nanonis_scan import is_scan, read_scan
from qpi_studio.io.nanonis_spectrum import is_spectrum
from qpi_studio.io.spectra_folder import read_spectra, spectra_in

SNIFFED_BYTES = 2**18


def load(
    path: AnyPath | Iterable[AnyPath],
    *,
    conductance: str | None = None,
    current: str | None = None,
    topography: str | None = None,
    progress: Progress = silent,
) -> Measurement:
    """Open a grid, a scan, a spectrum, an exported cube, or a folder or list of point spectra.

    `conductance`, `current` and `topography` name channels; those not named are guessed.
    """
    if isinstance(path, str | os.PathLike):
        measurement = _read(Path(path).expanduser().absolute(), progress)
    elif files := [Path(file).expanduser().absolute() for file in path]:
        measurement = read_spectra(files, files[0].parent, progress)
    else:
        raise QpiStudioError("The list of files is empty.")
    return measurement.with_roles(conductance=conductance, current=current, topography=topography)


def _read(path: Path, progress: Progress) -> Measurement:
    if path.is_dir():
        return read_spectra(spectra_in(path), path, progress)
    with naming(path), path.open("rb") as file:
        start = file.read(SNIFFED_BYTES)
    if start.startswith(b"\x89HDF"):
        from qpi_studio.io.cube_file import read_cube  # h5py takes a while to import

        return read_cube(path)
    if is_scan(start):
        return read_scan(path, progress)
    if is_grid(start):
        return read_grid(path, progress)
    if is_spectrum(start):
        return read_spectra([path], path, progress)
    raise FileError(path, "this is no Nanonis grid, scan or spectrum." if start else "the file is empty.")
