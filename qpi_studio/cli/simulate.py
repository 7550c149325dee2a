"""Simulating a grid from the terminal. There is one option for each setting of `Simulation`."""

import inspect
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from qpi_studio.cli.terminal import progress_bar
from qpi_studio.data.errors import SettingsError
from qpi_studio.pipeline import simulation_presets
from qpi_studio.pipeline.declared import choices, detail
from qpi_studio.pipeline.simulation import Simulation, truth_path


def simulate(
    output: Annotated[Path, typer.Argument(help="The .3ds file to write.")],
    preset: Annotated[str, typer.Option(metavar="NAME", help=", ".join(simulation_presets.PRESETS))] = "cuprate",
    **options: Any,
) -> None:
    """Write a simulated grid and its ground truth. A setting that is not given comes from the preset."""
    changes = {name: _parsed(name, given) for name, given in options.items() if given is not None}
    simulation = simulation_presets.preset(preset, **changes)
    if idle := [f"--{name.replace('_', '-')}" for name in changes if not simulation.applies(name)]:
        raise SettingsError(f"With the other settings, {' and '.join(idle)} would have no effect: {simulation!r}")
    with progress_bar(output.name) as progress:
        simulation.write(output, progress)
    print(f"{simulation!r}\nWrote {output} and {truth_path(output)}.")


def _parsed(name: str, given: str | bool) -> Any:
    """The model itself turns text into numbers, so that its messages are the same everywhere."""
    if isinstance(given, bool):
        return given
    if get_origin(Simulation.model_fields[name].annotation) is tuple:
        return given.split(",")
    return None if given.lower() == "none" else given


def _option(name: str, field: FieldInfo) -> inspect.Parameter:
    metavar = "|".join(choices(field.annotation)) or detail(field, "unit") or "NUMBER"
    metavar += ",..." if get_origin(field.annotation) is tuple else ""
    metavar += "|none" if type(None) in get_args(field.annotation) else ""
    tip = f"{field.title}. {field.description}"
    option = typer.Option(None, metavar=None if field.annotation is bool else metavar, help=tip)
    kind = bool if field.annotation is bool else str
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind | None)


_written = list(inspect.signature(simulate).parameters.values())[:-1]
_derived = [_option(name, field) for name, field in Simulation.model_fields.items()]
simulate.__signature__ = inspect.Signature(_written + _derived)  # type: ignore[attr-defined]
