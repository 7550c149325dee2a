"""The two kinds of step: those that work block by block, and those that need every layer at once."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from qpi_studio.data.cube import Cube, Space
from qpi_studio.data.progress import Progress
from qpi_studio.pipeline.declared import Declared, setting
from qpi_studio.pipeline.report import Report

if TYPE_CHECKING:
    from qpi_studio.pipeline.stage import Stage


class Step(Declared):
    """One operation in a recipe. The docstring of a subclass is its help text."""

    takes: ClassVar[Space | None] = "real"  # None takes either
    gives: ClassVar[Space | None] = None  # None keeps the input's space
    rank: ClassVar[int] = 50  # the window inserts a new step before the first of higher rank
    files: ClassVar[tuple[str, ...]] = ()  # the settings that hold paths

    enabled: bool = setting(True, "Enabled", "A disabled step stays in the recipe and does nothing.")

    def acts_on(self, role: str) -> bool:
        """Whether the step changes a channel: "map" (the one analysed), "topography", "current" or a name."""
        return role == "map"

    def with_files(self, move: Callable[[Path], object]) -> Self:
        """The step with `move` applied to each path in its settings."""
        moved = {name: str(move(Path(path))) for name in self.files if (path := getattr(self, name))}
        return self.replace(**moved) if moved else self

    def input_names(self) -> tuple[str, ...]:
        """The recipe's named inputs that this step reads through `Stage.input`."""
        return ()


@dataclass(frozen=True)
class Context:
    """What a `LayerStep` may need beside its block."""

    source: "Stage"  # the step's input, from which other layers and channels can be drawn
    layers: np.ndarray  # the block's layers in `source`
    report: Any  # what `estimate` returned


class LayerStep(Step):
    """Estimates once, then applies to any block of layers, so that the layer on screen can come first.

    An output layer needs its own input layer. A step that needs another one too, such as
    the partner at -E, draws it from `context.source`.
    """

    def estimate(self, source: "Stage") -> Report | None:
        return None

    def kept_layers(self, source: "Stage") -> np.ndarray:
        """The input layer at which each output layer sits."""
        return np.arange(source.energy.size)

    def relabelled(self, energy: np.ndarray) -> np.ndarray:
        """The output's energies, from those of the kept layers. `apply` must give its block the same."""
        return energy

    def apply(self, block: Cube, context: Context) -> Cube:
        raise NotImplementedError


class GeometricStep(LayerStep):
    """Moves pixels or changes axes, so every channel follows it, with the same estimates."""

    def acts_on(self, role: str) -> bool:
        return True


class CubeStep(Step):
    """Needs all layers at once. It runs as a long job, and its result is kept in the workspace."""

    costly: ClassVar[bool] = True  # if not, it only relabels the data: it runs at once and is never saved

    def apply(self, source: "Stage", progress: Progress) -> tuple[Cube, Report | None]:
        raise NotImplementedError

    def restore(self, source: "Stage", report: Report | None) -> None:
        """Called when a saved result returns to the cache, for a step that keeps more there than its result."""
