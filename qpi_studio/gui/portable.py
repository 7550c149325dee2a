"""Making a recipe fit other samples: cuts in lattice coordinates, with the fits on them following."""

from typing import Any

from qpi_studio.data.cube import Cube
from qpi_studio.gui.scene import Scene
from qpi_studio.pipeline.exports import Figure
from qpi_studio.pipeline.fits.peaks import PeakSettings
from qpi_studio.pipeline.recipe import Recipe

IN_LATTICE = "The cuts are now in lattice coordinates, so that they fit every frame."


def with_coordinates(recipe: Recipe, index: int, coordinates: str, cube: Cube) -> Recipe:
    """The recipe with one cut in other coordinates. The cut stays where it is, and so does all that lies along it."""
    old = recipe.cuts[index]
    new = old.in_coordinates(coordinates, cube)
    across = old.placement(cube)[0] / new.placement(cube)[0]
    along = 1.0 if old.position_unit() == "°" else across
    turn = new.start_deg - old.start_deg if old.position_unit() == "°" else 0.0  # type: ignore[attr-defined]

    def place(position: float) -> float:
        return position * along + turn

    def limit(name: str, value: float) -> float:
        return place(value) if name.startswith("position") else value * along if name.startswith("width") else value

    def followed(item: Any) -> Any:
        is_on_cut = isinstance(item, PeakSettings) or (isinstance(item, Figure) and item.view == "cut")
        if not is_on_cut or (item.cut or recipe.cuts[0].name) != old.name:
            return item
        if isinstance(item, Figure):
            return item.replace(x_range=item.x_range and [*map(place, item.x_range)])
        spacing = {"spacing": item.spacing * across} if getattr(item, "spacing", None) else {}
        return item.replace(
            position_range=item.position_range and [*map(place, item.position_range)],
            seeds=[(place(position), energy) for position, energy in item.seeds],
            guesses=[(peak, place(position), energy) for peak, position, energy in item.guesses],
            fixed={name: limit(name, value) for name, value in item.fixed.items()},
            bounds={name: [limit(name, value) for value in pair] for name, pair in item.bounds.items()},
            **spacing,
        )

    cuts = [new if cut is old else cut for cut in recipe.cuts]
    return recipe.replace(cuts=cuts, fits=[*map(followed, recipe.fits)], exports=[*map(followed, recipe.exports)])


def on_the_lattice(recipe: Recipe, scene: Scene | None) -> Recipe:
    """The recipe with its q-space cuts in lattice coordinates, if the lattice is known."""
    for index, cut in enumerate(recipe.cuts):
        if scene and scene.q and scene.q.lattice and (cut.space, cut.coordinates) == ("q", "axes"):
            recipe = with_coordinates(recipe, index, "lattice", scene.q)
    return recipe


def without_corrections(recipe: Recipe) -> Recipe:
    """The recipe without the points that were rejected or moved, which belong to one sample alone."""
    fits = [fit.replace(**{name: () for name in ("rejected", "guesses") if hasattr(fit, name)}) for fit in recipe.fits]
    return recipe.replace(fits=fits)
