"""The export of what the steps and fits found."""

from typing import Literal

from qpi_studio.pipeline.declared import setting
from qpi_studio.pipeline.exports import Export


class Reports(Export):
    """Every summary, table, plot and picture that the steps and fits report, each with its numbers as CSV."""

    title = "Reports"

    format: Literal["pdf", "svg", "png"] = setting("pdf", "Format", "PDF and SVG keep their text editable.")
    energy_v: float | None = setting(
        None,
        "Energy",
        "Of a picture with many layers, the nearest is drawn. Empty takes the middle one.",
        unit="V",
        empty="the middle",
    )
