"""One action for a paper: the multi-panel figure, every table, and the methods paragraph."""

import io
from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from qpi_studio.data.errors import QpiStudioError
from qpi_studio.data.results import Plot, Table
from qpi_studio.export.batch import provenance, write
from qpi_studio.export.figures import Drawing, drawing_of
from qpi_studio.export.methods import methods_paragraph
from qpi_studio.export.tables import SUFFIXES, write_tables
from qpi_studio.io.files import AnyPath, replacing, write_text
from qpi_studio.pipeline.analysis import Analysis
from qpi_studio.pipeline.exports import Figure
from qpi_studio.pipeline.fit import Fit
from qpi_studio.pipeline.fits import CompareSamples
from qpi_studio.pipeline.fits.band_overlay import LABEL
from qpi_studio.pipeline.fits.peaks import PeakSettings
from qpi_studio.pipeline.publication import Publication


def panels(analysis: Analysis, energy_v: float) -> list[Drawing]:
    """The map, each cut that is fitted, then the plots of the comparison or, without one, of the other fits."""
    recipe, layer = analysis.recipe, analysis.last.layers(0)
    style = Figure(q_unit="2π/a" if layer.lattice else "rad/nm", energy_v=energy_v)
    drawings = [drawing_of(analysis, style.replace(view="q" if layer.space == "q" else "map"))]
    # A model's lines would hide the very features that they match, so they cover only the left half of the map.
    halved = (
        replace(one, x=np.where(one.x > 0, np.nan, one.x)) if one.label == LABEL else one
        for one in drawings[0].overlays
    )
    drawings[0] = replace(drawings[0], overlays=tuple(halved))
    cuts = dict.fromkeys(recipe.cut(name).name for fit in recipe.fits for name in fit.cut_names())
    drawings += [drawing_of(analysis, style.replace(view="cut", cut=name)) for name in cuts]
    fits: list[Fit] = [fit for fit in recipe.fits if isinstance(fit, CompareSamples)]
    for fit in fits or [fit for fit in recipe.fits if not isinstance(fit, PeakSettings)]:
        drawings += [Drawing(plot) for plot in analysis.fit(fit.name).plots().values()]
    return drawings[: len(ascii_lowercase)]


def render_panels(drawings: list[Drawing], style: Publication) -> bytes:
    from qpi_studio.export.drawing import draw_picture, draw_plot, journal_figure

    columns = min(style.columns, len(drawings))
    rows = int(np.ceil(len(drawings) / columns))
    with journal_figure(style.width_mm, 0.85 * style.width_mm * rows / columns, font_pt=style.font_pt) as page:
        for index, (drawing, letter) in enumerate(zip(drawings, ascii_lowercase, strict=False)):
            axes = page.add_subplot(rows, columns, index + 1)
            if isinstance(drawing.content, Plot):
                draw_plot(axes, drawing.content)
                if legend := axes.get_legend():  # inside the axes, since the panel's letter stands above them
                    handles = [handle for handle in legend.legend_handles if handle]
                    axes.legend(handles, [text.get_text() for text in legend.get_texts()], handletextpad=0.2)
            else:
                draw_picture(axes, drawing.content, drawing.content.scale(style.contrast), overlays=drawing.overlays)
            axes.set_title(f"({letter})", loc="left", fontweight="bold")
        file = io.BytesIO()
        page.savefig(file, format=style.format, dpi=style.dpi)
    return file.getvalue()


def save_publication(analysis: Analysis, path: AnyPath, style: Publication | None = None) -> list[Path]:
    """Write the figure to a .pdf, .svg or .png, and the rest beside it under the same stem. Returns all the files."""
    path = Path(path)
    style = (style or Publication()).replace(format=path.suffix[1:])
    if not analysis.recipe.fits:
        raise QpiStudioError("The recipe has no fit to publish.")
    samples: dict[str, Analysis] = {}
    tables: dict[str, Table] = {}
    for fit in analysis.recipe.fits:
        if isinstance(fit, CompareSamples):
            samples |= fit.analyses(analysis)
            tables |= {
                f"{fit.name} {title}".removeprefix("Samples "): one
                for title, one in analysis.fit(fit.name).tables().items()
            }
    notes = provenance(analysis) | {"Cuts": "; ".join(map(repr, analysis.recipe.cuts))}
    notes["Fits"] = "; ".join(map(repr, analysis.recipe.fits))
    for name, sample in (samples or {"": analysis}).items():
        if sample is not analysis:
            notes |= {f"{key} of {name}": text for key, text in provenance(sample).items() if key != "Software"}
        for fit in (fit for fit in sample.recipe.fits if not isinstance(fit, CompareSamples)):
            tables |= {
                f"{name} {fit.name} {title}".strip(): one for title, one in sample.fit(fit.name).tables().items()
            }
    drawings, methods = panels(analysis, style.energy_v), methods_paragraph(analysis, samples)

    def beside(ending: str) -> Path:
        return path.with_name(f"{path.stem}_{ending}")

    with replacing(path, suffixes=(path.suffix.lower(),)) as scratch:
        scratch.write_bytes(render_panels(drawings, style))
    files = [path]
    for drawing, letter in zip(drawings, ascii_lowercase, strict=False):
        files += write_tables(drawing.tables(), beside(f"panel_{letter}.csv"))
    for suffix in SUFFIXES:
        files += write_tables(tables, beside(f"tables{suffix}"), notes)
    write_text(beside("methods.txt"), methods + "\n", suffixes=(".txt",))
    return [*files, beside("methods.txt")]


@write.register
def _(export: Publication, analysis: Analysis, stem: Path) -> list[Path]:
    return save_publication(analysis, f"{stem}.{export.format}", export)
