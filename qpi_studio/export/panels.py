"""Several drawings on one page, lettered, with the numbers behind each."""

from collections.abc import Sequence
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from qpi_studio.data.results import Plot
from qpi_studio.export.figures import SUFFIXES, Drawing, draw
from qpi_studio.export.tables import write_tables
from qpi_studio.io.files import replacing
from qpi_studio.pipeline.exports import Figure
from qpi_studio.pipeline.publication import Publication

Panel = tuple[Drawing, Figure]  # the figure gives the drawing's contrast and zoom
MOST_PANELS = len(ascii_lowercase)


def render_panels(panels: Sequence[Panel], style: Publication, *, heading: str = "") -> bytes:
    """The bytes of the page's file."""
    from qpi_studio.export.drawing import journal_figure, page_bytes

    columns = min(style.columns, len(panels))
    rows = int(np.ceil(len(panels) / columns))
    heading_mm = 0.5 * style.font_pt * len(heading.splitlines())
    height_mm = 0.82 * style.width_mm * rows / columns + heading_mm
    plots = [drawing.content for drawing, _ in panels if isinstance(drawing.content, Plot)]
    with journal_figure(style.width_mm, height_mm, font_pt=style.font_pt) as page:
        for index, (letter, (drawing, figure)) in enumerate(zip(ascii_lowercase, panels, strict=False)):
            axes = page.add_subplot(rows, columns, index + 1)
            draw(axes, drawing, figure, neighbours=plots)
            axes.set_title(f"({letter})", loc="left", fontweight="bold")
        if heading:
            page.suptitle(heading, x=0.01, ha="left", fontsize=style.font_pt, wrap=True)
        return page_bytes(page, style.format, style.dpi)


def save_panels(panels: Sequence[Panel], path: Path, style: Publication) -> list[Path]:
    """Write the page in the format that the name ends in, and each panel's numbers. Returns the files written."""
    with replacing(path, suffixes=SUFFIXES) as scratch:
        scratch.write_bytes(render_panels(panels, style.replace(format=path.suffix[1:])))
    files = [path]
    for letter, (drawing, _) in zip(ascii_lowercase, panels, strict=False):
        files += write_tables(drawing.tables(), path.with_name(f"{path.stem}_panel_{letter}.csv"))
    return files
