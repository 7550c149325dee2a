"""Exports for other programs: Gwyddion, Igor Pro, and a movie of the sweep."""

from typing import Literal

from qpi_studio.data.lattice import Pair
from qpi_studio.pipeline.declared import setting
from qpi_studio.pipeline.exports import Contrast, Export, QUnit


class GwyddionFile(Export):
    """A .gwy file with the cube as volume data or as images, in SI units, and the topograph beside a real-space cube.

    Gwyddion has no NaN, so unmeasured pixels get their layer's mean and lie under a mask.
    """

    title = "Gwyddion"

    space: Literal["real", "q"] | None = setting(None, "Space", "Automatic takes the result of the last step.")
    layers_as: Literal["volume", "images"] = setting("volume", "Layers as", "One volume, or an image for each energy.")


class IgorWave(Export):
    """An Igor Pro binary wave (.ibw): x along rows, y along columns and energy along layers, scaled and with units.

    Igor cannot scale an uneven sweep, so its energies are written as a second wave.
    """

    title = "Igor wave"

    space: Literal["real", "q"] | None = setting(None, "Space", "Automatic takes the result of the last step.")
    complex: bool = setting(False, "Keep the phase", "Write a complex transform as a complex wave, not as magnitudes.")


class Movie(Export):
    """The energy sweep as a movie, with one frame for each layer."""

    title = "Movie"

    view: Literal["both", "map", "q"] = setting("both", "View", "Both puts the map beside q space, if there is one.")
    format: Literal["gif", "mp4"] = setting("gif", "Format", "MP4 needs the program ffmpeg.")
    frames_per_s: float = setting(8.0, "Speed", "Layers shown in a second.", unit="1/s", ge=0.2, le=50)
    height_px: int = setting(480, "Height", "Of each frame.", unit="px", ge=160, le=2160)
    energy_v: Pair | None = setting(None, "Energy range", "From the first frame to the last.", unit="V", empty="all")
    same_contrast: bool = setting(False, "Same contrast throughout", "One colour scale, so that brightness compares.")
    q_unit: QUnit = setting("rad/nm", "Unit of q", "2π/a needs a lattice.")
    q_limit: float | None = setting(None, "Largest q", "Zooms in on the centre.", unit="rad/nm", empty="all", gt=0)
    overlays: bool = setting(False, "Cuts and fits", "Draw cuts and fitted peaks over the pictures.")
    contrast: Contrast | None = setting(None, "Contrast", "Empty takes the window's default.")

    def applies(self, name: str) -> bool:
        return self.view != "map" or not name.startswith("q_")
