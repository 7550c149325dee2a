"""What a step or a fit found, in a form that the window, the terminal and the exports all show."""

from dataclasses import dataclass
from typing import Any

from qpi_studio.data.cube import Cube, Space
from qpi_studio.data.results import Plot, Section, Series, Table


@dataclass(frozen=True, eq=False)
class Report:
    """Subclass it as a frozen dataclass, and override what there is to show.

    Reports of costly steps are saved in workspaces field by field, so fields hold only numbers, text, None,
    arrays, types from `data`, and tuples or string-keyed dicts of those.
    """

    def summary(self) -> str:
        """A few plain sentences."""
        return ""

    def pins(self) -> dict[str, Any]:
        """The step's settings that make a replay use these estimates."""
        return {}

    def pictures(self) -> dict[str, Cube]:
        return {}

    def plots(self) -> dict[str, Plot]:
        return {}

    def tables(self) -> dict[str, Table]:
        return {}

    def on_map(self, space: Space, energy: float) -> tuple[Series, ...]:
        """What to draw over the real- or q-space map at one energy, in the cube's own x and y."""
        return ()

    def on_cut(self, name: str, section: Section) -> tuple[Series, ...]:
        """What to draw over the named cut: x is the section's position and y the energy."""
        return ()

    def on_profile(self, name: str, energy: float) -> tuple[Series, ...]:
        """What to draw over one layer of the named cut: x is the section's position and y its value."""
        return ()


@dataclass(frozen=True)
class Preview:
    """Passed to the progress callback by a running step: any of its layers so far, and its report so far."""

    cube: Cube | None = None
    report: Report | None = None
