"""Peaks fitted along a cut, as tables and overlays."""

from dataclasses import dataclass

import numpy as np

from qpi_studio.data.cube import Space
from qpi_studio.data.results import Column, Plot, Section, Series, Table
from qpi_studio.pipeline.report import Report


@dataclass(frozen=True, eq=False)
class PeakReport(Report):
    """`values` and `errors` map each parameter to an array (peak, layer), NaN where the peak was not found."""

    cut: str
    section: Section
    values: dict[str, np.ndarray]
    errors: dict[str, np.ndarray]
    clear: np.ndarray  # (peak, layer): the peak stands out from the noise
    rejected: np.ndarray  # (peak, layer): the user struck it out
    model: np.ndarray  # (layer, position), NaN outside the fitted windows
    background: np.ndarray

    @property
    def accepted(self) -> np.ndarray:
        return self.clear & ~self.rejected

    def track(self, peak: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Energy, position and the position's error at the accepted points of one peak."""
        rows = self.accepted[peak]
        return self.section.energy[rows], self.values["position"][peak, rows], self.errors["position"][peak, rows]

    def points_at(self, position: np.ndarray) -> np.ndarray:
        """Positions along the cut, as rows of (x, y) in the cube."""
        return np.stack([np.interp(position, self.section.position, axis) for axis in self.section.points.T], axis=-1)

    def summary(self) -> str:
        lines, section = [], self.section
        for peak in np.flatnonzero(self.accepted.any(axis=1)):
            energy, position, error = self.track(peak)
            first, last = (
                f"{position[end]:.4g} ± {error[end]:.2g} {section.position_unit} at {energy[end]:.4g} {section.energy_unit}"
                for end in (0, -1)
            )
            where = first if energy.size == 1 else f"{energy.size} layers, from {first} to {last}"
            lines.append(f"Peak {peak + 1}: {where.strip()}.")
        return "\n".join(lines) or f"No peak stands out from the noise along {self.cut}."

    def tables(self) -> dict[str, Table]:
        section = self.section
        peak, layer = found = np.nonzero(np.isfinite(self.values["position"]))
        units = dict.fromkeys(("position", "width"), section.position_unit) | {"height": section.unit, "phase": "rad"}
        columns = [Column("peak", "", peak + 1), Column("energy", section.energy_unit, section.energy[layer])]
        for name, values in self.values.items():
            unit = units.get(name, "")
            columns += [Column(name, unit, values[found]), Column(f"{name} error", unit, self.errors[name][found])]
        status = np.where(self.rejected, "rejected", np.where(self.clear, "accepted", "faint"))
        return {"Peaks": Table((*columns, Column("status", "", status[found])))}

    def plots(self) -> dict[str, Plot]:
        section = self.section
        labels = (
            f"Position ({section.position_unit})",
            Column(section.sweep, section.energy_unit, section.energy).heading,
        )
        return {"Dispersion": Plot(*labels, self.on_cut(self.cut))}

    def profile(self, energy: float) -> tuple[Plot, Plot]:
        """The layer nearest to an energy with its fit, and the residual."""
        section, layer = self.section, self._layer(energy)
        x, data, model = section.position, section.values[layer], self.model[layer]
        curves = Series("Data", x, data, "points"), Series("Fit", x, model)
        background = Series("Background", x, self.background[layer], "dashes")
        label = f"Position ({section.position_unit})"
        return (
            Plot(label, Column("Signal", section.unit, data).heading, (*curves, background)),
            Plot(label, "Residual", (Series("Residual", x, data - model, "points"),)),
        )

    def on_cut(self, name: str) -> tuple[Series, ...]:
        if name != self.cut:
            return ()
        series = []
        for peak in np.flatnonzero(self.accepted.any(axis=1)):
            energy, position, error = self.track(peak)
            series.append(Series(f"Peak {peak + 1}", position, energy, "points", x_error=error))
        if (unused := np.isfinite(self.values["position"]) & ~self.accepted).any():
            energy = self.section.energy[np.nonzero(unused)[1]]
            series.append(Series("Not used", self.values["position"][unused], energy, "crosses"))
        return tuple(series)

    def on_map(self, space: Space, energy: float) -> tuple[Series, ...]:
        layer = self._layer(energy)
        if space != self.section.space or not self.accepted[:, layer].any():
            return ()
        x, y = self.points_at(self.values["position"][self.accepted[:, layer], layer]).T
        return (Series("Peaks", x, y, "points"),)

    def _layer(self, energy: float) -> int:
        return int(np.abs(self.section.energy - energy).argmin())
