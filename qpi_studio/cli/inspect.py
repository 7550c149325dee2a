"""Commands that describe: a file, or the steps that a recipe can hold."""

import json
from pathlib import Path
from typing import Annotated

import typer

from qpi_studio.data.measurement import ROLES
from qpi_studio.export.reference import reference_text
from qpi_studio.io.load import load


def info(
    file: Annotated[Path, typer.Argument(help="A grid, scan, spectrum, exported cube or folder of spectra.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with the whole header.")] = False,
) -> None:
    """Print a file's size, sweep and channels, and which channel is taken for dI/dV."""
    measurement = load(file)
    facts = {"file": measurement.name, **measurement.facts, **{role: measurement.roles.get(role) for role in ROLES}}
    if as_json:
        print(json.dumps({**facts, "channels": measurement.channels, "header": dict(measurement.header)}, indent=2))
        return
    for name, value in facts.items():
        items = value if isinstance(value, list) else [value]
        print(f"{name:16}", ", ".join(f"{item:.6g}" if isinstance(item, float) else str(item) for item in items))
    print(f"{'channels':16}", f"\n{'':17}".join(measurement.channels))


def steps(name: Annotated[str, typer.Argument(help="One step, cut, fit or export. Empty lists all.")] = "") -> None:
    """Explain what a recipe can hold, with every setting."""
    print(reference_text(name))
