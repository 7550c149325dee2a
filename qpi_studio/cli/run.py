"""Running a recipe on many files, with no display."""

from pathlib import Path
from typing import Annotated

import typer

from qpi_studio.cli.terminal import complain, progress_bar
from qpi_studio.data.errors import FileError, QpiStudioError
from qpi_studio.export.batch import distinct, write_exports
from qpi_studio.export.tables import file_name
from qpi_studio.pipeline.recipe import Recipe
from qpi_studio.workspace.file import SUFFIX, open_workspace
from qpi_studio.workspace.state import Entry, Store


def run(
    recipe: Annotated[Path, typer.Argument(help="A .toml recipe, or a workspace, which brings its own files.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    files: Annotated[list[Path] | None, typer.Argument(help="The measurements.", show_default=False)] = None,
) -> None:
    """Run a recipe on each file and write its exports. One bad file does not stop the others."""
    saved = None
    if recipe.suffix.lower() == SUFFIX:
        if files:
            raise FileError(recipe, "a workspace brings its own files. Export its recipe to run that on others.")
        workspace, notes = open_workspace(recipe)
        saved, entries = workspace.store, list(workspace.entries)
        print(*notes, sep="\n", end="\n" if notes else "")
    else:
        steps = Recipe.load(recipe)
        entries = [Entry((file.absolute(),), steps) for file in files or []]
    if not entries:
        raise QpiStudioError("Name at least one file to run the recipe on.")

    failed = []
    stems = distinct(file_name(entry.paths[0].stem) for entry in entries)
    for number, (entry, stem) in enumerate(zip(entries, stems, strict=True), start=1):
        try:
            print(_run_one(saved or Store(), entry, output, stem, f"[{number}/{len(entries)}] {entry.name}"))
        except (QpiStudioError, MemoryError) as error:
            complain(error if isinstance(error, FileError) else f"{entry.name}: {str(error) or 'out of memory.'}")
            failed.append(entry.name)
    print(f"{len(entries) - len(failed)} of {len(entries)} done.", *(["Failed:", ", ".join(failed)] if failed else []))
    raise typer.Exit(1 if failed else 0)


def _run_one(store: Store, entry: Entry, output: Path, stem: str, title: str) -> str:
    with progress_bar(title) as progress:
        analysis = store.analyse(entry, progress)
        written = write_exports(analysis, output, stem=stem)
        found = [(step.title, report) for step, report in analysis.reports]
        found += [(fit.name, analysis.fit(fit.name)) for fit in entry.recipe.fits]
    lines = [f"{name}: {report.summary()}".replace("\n", "\n    ") for name, report in found if report]
    heading = f"{entry.name}, channel {analysis.measurement.channel_for('map')}"
    return "\n  ".join([heading, *lines, f"Wrote {len(written)} files to {output}."])
