"""Listing the measurements in a folder."""

import json
from pathlib import Path
from typing import Annotated

import typer

from qpi_studio.export import catalogue
from qpi_studio.io.preview import browse as previews


def browse(
    folder: Annotated[Path, typer.Argument(help="The folder to list.")] = Path(),
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list, with the numbers in SI and nm.")] = False,
) -> None:
    """List a folder's measurements with their size, bias, set-point and sweep. No large file is read whole."""
    if as_json:
        found = [{"file": one.path.name, **one.facts, "problem": one.problem or None} for one in previews(folder)]
        print(json.dumps(found, indent=2))
        return
    for one in previews(folder):
        details = f"{catalogue.geometry(one):42} {catalogue.settings(one):18} {catalogue.sweep(one)}"
        print(f"{one.path.name:40} {one.problem or details}".rstrip())
