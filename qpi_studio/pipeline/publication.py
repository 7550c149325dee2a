"""The export that gathers a whole analysis for a paper."""

from typing import Literal

from qpi_studio.pipeline.declared import setting
from qpi_studio.pipeline.exports import TREATMENT_TIP, Contrast, Export


class Publication(Export):
    """The multi-panel figure with the numbers behind it, every table as CSV, xlsx and LaTeX, and a methods paragraph.

    If the recipe compares samples, the tables cover each of them.
    """

    title = "Publication"

    format: Literal["pdf", "svg", "png"] = setting("pdf", "Format", "PDF and SVG keep their text editable.")
    width_mm: float = setting(178.0, "Width", "Two columns are 178 mm in Physical Review.", unit="mm", ge=80, le=600)
    font_pt: float = setting(7.0, "Font size", "Size of all text.", unit="pt", ge=4, le=36)
    columns: int = setting(3, "Columns", "The most panels in a row. Rows share the panels evenly.", ge=1, le=6)
    energy_v: float = setting(0.0, "Energy", "The layer of the q-space map.", unit="V")
    q_limit: float | None = setting(None, "Largest q", "Zooms the map in on q = 0.", unit="rad/nm", empty="all", gt=0)
    dpi: int = setting(600, "Resolution", "The sharpness of a PNG.", unit="dpi", ge=50, le=1200, advanced=True)
    name_treatment: bool = setting(True, "Name the treatment", TREATMENT_TIP, advanced=True)
    contrast: Contrast | None = setting(None, "Contrast", "Empty takes the window's default.")
