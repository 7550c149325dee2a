"""Cubes as files for Gwyddion and Igor Pro."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from qpi_studio.data.cube import Cube, Space
from qpi_studio.data.errors import FileError
from qpi_studio.data.units import quantity
from qpi_studio.export.batch import provenance, write
from qpi_studio.io.files import AnyPath, from_extra, replacing
from qpi_studio.pipeline.analysis import Analysis
from qpi_studio.pipeline.exchange import GwyddionFile, IgorWave


def _cube_and_notes(result: Cube | Analysis, space: Space | None) -> tuple[Cube, dict[str, str]]:
    if isinstance(result, Cube):
        return result, {}
    return result.cube(space) if space else result.result, provenance(result)


def _even_step(energy: np.ndarray) -> float | None:
    steps = np.diff(energy) if energy.size > 1 else np.ones(1)
    return float(steps.mean()) if np.ptp(steps) < 1e-4 * steps.mean() else None


def save_gwyddion(result: Cube | Analysis, path: AnyPath, style: GwyddionFile | None = None) -> list[Path]:
    """Write a cube, or an analysis's result, as .gwy. A complex cube is written as its magnitudes."""
    style, gwy = style or GwyddionFile(), from_extra("gwyfile.objects", "Writing a Gwyddion file")
    cube, notes = _cube_and_notes(result, style.space)
    if 8 * cube.values.size > 2**32 - 2**28:
        raise FileError(path, "a Gwyddion file holds 4 GB at most. Crop the cube or its energies.")
    cube, name = cube.magnitude(), f"{'FFT ' * (cube.space == 'q')}{cube.name or 'Data'}"
    is_volume = style.layers_as == "volume" and cube.energy.size > 1
    shown = [cube.energy.size // 2] if is_volume else range(cube.energy.size)
    at = [f" at {quantity(energy, cube.energy_unit)}" * (cube.energy.size > 1) for energy in cube.energy]
    images = [(name + at[layer], cube.layers(layer)) for layer in shown]
    if isinstance(result, Analysis) and cube.space == "real":
        roles = result.last.measurement.roles
        if roles.get("topography") not in (None, roles["conductance"]):
            images.append((result.topography.name, result.topography))

    def node(kind: str, **members: Any) -> Any:
        texts = {key: "s" for key, value in members.items() if isinstance(value, str)}  # or "m" would be a character
        return gwy.GwyObject(kind, members, texts)

    def unit(text: str) -> Any:
        return node("GwySIUnit", unitstr=text)

    def field(image: Cube, values: np.ndarray, value_unit: str) -> Any:
        plane, length_unit = _plane(image)
        units = {"si_unit_xy": unit(length_unit), "si_unit_z": unit(value_unit)}
        return node("GwyDataField", **plane, **units, data=_filled(values))

    content: dict[str, Any] = {}
    for number, (title, image) in enumerate(images):
        content |= {f"/{number}/data": field(image, image.values, image.unit), f"/{number}/data/title": title}
        content |= {f"/{number}/meta": node("GwyContainer", **notes), f"/{number}/data/visible": number == 0}
        if (unmeasured := ~np.isfinite(image.values)).any():
            content[f"/{number}/mask"] = field(image, unmeasured, "")
    if is_volume:
        (plane, length_unit), count, step = _plane(cube), cube.energy.size, _even_step(cube.energy)
        depth = {
            "zres": count,
            "zreal": count * (step or 1.0),
            "zoff": float(cube.energy[0] - step / 2) if step else 0.0,
        }
        named = {"x": length_unit, "y": length_unit, "z": cube.energy_unit if step else "", "w": cube.unit}
        units = {f"si_unit_{axis}": unit(text) for axis, text in named.items()}
        brick = node("GwyBrick", **plane, **depth, **units, data=_filled(cube.values))
        if not step:
            line = node("GwyDataLine", res=count, real=float(count), si_unit_y=unit(cube.energy_unit), data=cube.energy)
            brick["calibration"], brick.typecodes["calibration"] = [line], "O"
        content |= {"/brick/0": brick, "/brick/0/title": name, "/brick/0/preview": content["/0/data"]}
        content |= {"/brick/0/visible": True}
    with replacing(path, suffixes=(".gwy",)) as scratch:
        node("GwyContainer", **content).tofile(str(scratch))
    return [Path(path)]


def _plane(cube: Cube) -> tuple[dict[str, Any], str]:
    """Gwyddion measures in metres from the top left corner, with y downwards."""
    factor, unit = {"nm": (1e-9, "m"), "rad/nm": (1e9, "rad/m")}.get(cube.axis_unit, (1.0, cube.axis_unit))
    (dx, dy), nx, ny = cube.pixel, cube.x.size, cube.y.size
    lengths = {"xreal": nx * dx, "yreal": ny * dy, "xoff": cube.x[0] - dx / 2, "yoff": -cube.y[-1] - dy / 2}
    if cube.space == "real":
        lengths |= {"xoff": 0.0, "yoff": 0.0}
    return {"xres": nx, "yres": ny, **{key: float(factor * value) for key, value in lengths.items()}}, unit


def _filled(stack: np.ndarray) -> np.ndarray:
    values = stack[:, ::-1].astype(float, order="C")
    for layer in values:
        if not (measured := np.isfinite(layer)).all():
            layer[~measured] = layer[measured].mean() if measured.any() else 0.0
    return values.ravel()


def save_igor(result: Cube | Analysis, path: AnyPath, style: IgorWave | None = None) -> list[Path]:
    """Write a cube, or an analysis's result, as .ibw. Returns the files: an uneven sweep adds one of energies."""
    style, path = style or IgorWave(), Path(path)
    cube, notes = _cube_and_notes(result, style.space)
    cube = cube if style.complex else cube.magnitude()
    if cube.values.nbytes > 2**31 - 2**20:
        raise FileError(path, "this kind of Igor wave holds 2 GB at most. Crop the cube or its energies.")
    step = _even_step(cube.energy)
    scales = [
        (cube.x[0], cube.pixel[0], cube.axis_unit),
        (cube.y[0], cube.pixel[1], cube.axis_unit),
        (cube.energy[0], step, cube.energy_unit) if step else (0.0, 1.0, ""),
    ]
    kept = [axis for axis, size in enumerate(cube.shape[::-1]) if size > 1] or [0]
    values = cube.values.T.reshape([cube.shape[::-1][axis] for axis in kept], order="F")
    notes |= {"Sweep": f"{cube.energy[0]:.9g} to {cube.energy[-1]:.9g} {cube.energy_unit}"}
    name = "w" * (not re.match("[A-Za-z]", path.stem)) + re.sub("[^A-Za-z0-9]+", "_", path.stem)
    name = name if len(name) <= 24 else f"{name[:12]}_{name[-11:]}"  # Igor allows 31, and names differ at their ends
    _write_wave(path, name, values, cube.unit, [scales[axis] for axis in kept], notes)
    if step:
        return [path]
    energies = path.with_stem(f"{path.stem}_energy")
    _write_wave(energies, f"{name}_energy", cube.energy, cube.energy_unit, [], {})
    return [path, energies]


def _write_wave(path: Path, name: str, values: np.ndarray, unit: str, scales: list[Any], notes: dict[str, str]) -> None:
    with warnings.catch_warnings(action="ignore"):  # it mends a name that Igor reserves, and says so
        wave = from_extra("igorwriter", "Writing an Igor wave").IgorWave5(values, name=name)
    for dimension, scale in zip("xyz", scales, strict=False):
        wave.set_dimscale(dimension, *scale)
    wave.set_datascale(unit)
    wave.set_note("\r".join(f"{key}: {value}" for key, value in notes.items()))
    with replacing(path, suffixes=(".ibw",)) as scratch:
        wave.save(str(scratch))


@write.register
def _(export: GwyddionFile, analysis: Analysis, stem: Path) -> list[Path]:
    return save_gwyddion(analysis, f"{stem}.gwy", export)


@write.register
def _(export: IgorWave, analysis: Analysis, stem: Path) -> list[Path]:
    return save_igor(analysis, f"{stem}.ibw", export)
