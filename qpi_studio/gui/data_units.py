"""The units of settings that follow the data or a cut, which their declarations cannot give."""

from qpi_studio.gui.scene import Scene
from qpi_studio.pipeline.declared import Declared
from qpi_studio.pipeline.exports import Figure
from qpi_studio.pipeline.fits import SpotFit
from qpi_studio.pipeline.fits.peaks import PeakSettings
from qpi_studio.pipeline.recipe import Recipe


def data_units(item: Declared | None, recipe: Recipe, scene: Scene | None) -> dict[str, str]:
    """By the name of the item's setting."""
    if scene is None or (cube := scene.real or scene.q) is None:
        return {}
    length, energy = cube.length_unit, cube.energy_unit
    axes = {"real": length, "q": f"rad/{length}"}
    cut = next((cut for cut in recipe.cuts if getattr(item, "cut", None) in (cut.name, "", None)), None)
    along = cut.position_unit(length) if cut else ""
    if isinstance(item, PeakSettings) and cut:
        points = {"seeds": f"{along}, {energy}", "guesses": f"no., {along}, {energy}", "rejected": f"no., {energy}"}
        return {"position_range": along, "spacing": cut.unit(length), **points}
    if isinstance(item, SpotFit):
        return {"seeds": f"{axes[item.space]}, {energy}", "rejected": f"no., {energy}"}
    if isinstance(item, Figure):
        unit = axes["q" if item.view == "q" else "real"]
        return {"x_range": along, "y_range": energy} if item.view == "cut" else {"x_range": unit, "y_range": unit}
    return {}
