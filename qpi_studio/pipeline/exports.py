"""What a recipe writes out, and how pictures look. The layer `export` does the writing."""

from typing import Literal

from qpi_studio.data.lattice import Pair
from qpi_studio.pipeline.declared import Declared, setting

QUnit = Literal["rad/nm", "1/Å", "2π/a"]
View = Literal["topography", "map", "q", "cut", "spectrum"]
Colormap = Literal["viridis", "magma", "inferno", "cividis", "gray", "gray_r", "afmhot", "Blues_r", "bone_r", "RdBu_r"]
TREATMENT_TIP = "Write on a picture that it is smoothed, filtered, denoised, symmetrised or reconstructed."


class Contrast(Declared):
    """How values become colours. It changes no result."""

    title = "Contrast"

    colormap: Colormap | None = setting(
        None, "Colours", "Automatic picks by view, and a diverging map for signed q-space data."
    )
    scale: Literal["linear", "log", "power"] = setting("linear", "Scale", "How values are spread over the colours.")
    gamma: float = setting(0.5, "Power", "Below 1 brings out weak features.", ge=0.05, le=5)
    low_percent: float = setting(0.5, "Lowest", "Percentile at the first colour.", unit="%", ge=0, le=100)
    high_percent: float = setting(99.5, "Highest", "Percentile at the last colour.", unit="%", ge=0, le=100)
    per_energy: bool = setting(False, "Even out the energies", "In a cut, divide each energy by its mean.")
    follow_zoom: bool = setting(False, "Follow the zoom", "Take the percentiles of only the part that is in view.")
    limits: Pair | None = setting(
        None,
        "Locked limits",
        "The same two values for every layer. Empty follows each layer's percentiles.",
        empty="not locked",
    )

    @classmethod
    def of_view(cls, view: str) -> "Contrast":
        """The default. In q space half the pixels are noise and a few are Bragg peaks, and QPI lies between."""
        if view == "q":
            return cls(scale="power", gamma=0.6, low_percent=20, high_percent=99.6, follow_zoom=True)
        return cls(scale="power", gamma=0.6, high_percent=99, follow_zoom=True) if view == "cut" else cls()

    def applies(self, name: str) -> bool:
        if name in ("low_percent", "high_percent", "follow_zoom"):
            return self.limits is None
        return name != "gamma" or self.scale == "power"


class Export(Declared):
    """A file that `qpi-studio run` writes for each measurement."""

    name: str = setting("", "Name", "Ends the file's name. Empty names it after its content.", advanced=True)


class Figure(Export):
    """One view as a journal figure, with the numbers behind it as CSV."""

    title = "Figure"

    view: View = setting("q", "View", "Which picture to draw.")
    format: Literal["pdf", "svg", "png"] = setting("pdf", "Format", "PDF and SVG keep their text editable.")
    width_mm: float = setting(
        86.0, "Width", "One column is 86 mm in Physical Review and 89 mm in Nature.", unit="mm", ge=30, le=600
    )
    font_pt: float = setting(8.0, "Font size", "Size of all text.", unit="pt", ge=4, le=36)
    dpi: int = setting(600, "Resolution", "The sharpness of a PNG.", unit="dpi", ge=50, le=1200, advanced=True)
    numbers: bool = setting(True, "Numbers as CSV", "Write the plotted numbers beside the figure.")
    energy_v: float | None = setting(
        None, "Energy", "The nearest layer is drawn. Empty takes the middle one.", unit="V", empty="the middle"
    )
    cut: str | None = setting(None, "Cut", "The cut to draw. Empty takes the first.", empty="the first")
    position_nm: Pair | None = setting(
        None, "Position", "Where the spectrum is taken. Empty gives the mean.", unit="nm", empty="the mean"
    )
    x_range: Pair | None = setting(
        None, "x range", "Left and right, in the data's own unit. Empty shows all.", empty="all", advanced=True
    )
    y_range: Pair | None = setting(
        None, "y range", "Bottom and top, in the data's own unit. Empty shows all.", empty="all", advanced=True
    )
    q_unit: QUnit = setting("rad/nm", "Unit of q", "2π/a needs a lattice.")
    overlays: bool = setting(True, "Cuts and fits", "Draw cuts and fitted peaks over the picture.")
    split: bool = setting(False, "Raw on the left", "Draw the left half from the unprocessed data.")
    name_treatment: bool = setting(True, "Name the treatment", TREATMENT_TIP, advanced=True)
    veil_inferred: bool = setting(False, "Veil inferred pixels", "Dim what a reconstruction filled in.")
    bragg_peaks: bool = setting(False, "Bragg peaks", "Mark the Bragg peaks in q space.")
    brillouin_zone: bool = setting(False, "Brillouin zone", "Draw the first Brillouin zone in q space.")
    contrast: Contrast | None = setting(None, "Contrast", "Empty takes the window's default.")

    def applies(self, name: str) -> bool:
        views = {
            "energy_v": ("map", "q"),
            "split": ("map", "q"),
            "veil_inferred": ("map",),
            "cut": ("cut",),
            "position_nm": ("spectrum",),
            "q_unit": ("q", "cut"),
            "bragg_peaks": ("q",),
            "brillouin_zone": ("q",),
            "overlays": ("map", "q", "cut"),
            **dict.fromkeys(("x_range", "y_range"), ("topography", "map", "q", "cut")),
        }
        return self.view in views.get(name, (self.view,))


class FitTables(Export):
    """The tables of every fit, with units and errors."""

    title = "Fit tables"

    format: Literal["csv", "xlsx", "tex"] = setting("csv", "Format", "CSV, an Excel workbook or LaTeX.")


class CubeFile(Export):
    """A cube as self-describing HDF5, with the recipe that made it."""

    title = "Cube"

    space: Literal["real", "q"] | None = setting(None, "Space", "Automatic takes the result of the last step.")
