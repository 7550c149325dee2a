"""Fitted numbers with their errors and units."""

from dataclasses import dataclass

import numpy as np

from qpi_studio.data.errors import SettingsError
from qpi_studio.data.results import Column, Table
from qpi_studio.pipeline.report import Report


@dataclass(frozen=True)
class Estimate:
    """`error` is the statistical 68 % error. `calibration_error` is what the uncertainty of the q scale adds."""

    value: float
    error: float
    unit: str = ""
    calibration_error: float = 0.0

    def __str__(self) -> str:
        if not (self.error > 0 and np.isfinite(self.error)):
            return f"{self.value:.5g} {self.unit}".strip()
        digits = int(np.clip(1 - np.floor(np.log10(self.error)), 0, 9))
        calibration = f" ± {self.calibration_error:.{digits}f} (q scale)" if self.calibration_error else ""
        return f"{self.value:.{digits}f} ± {self.error:.{digits}f}{calibration} {self.unit}".strip()


@dataclass(frozen=True, eq=False)
class EstimateReport(Report):
    """A fit whose results are named numbers: `report["mass"].value`."""

    estimates: dict[str, Estimate]
    notes: tuple[str, ...]

    def __getitem__(self, name: str) -> Estimate:
        if name not in self.estimates:
            raise SettingsError(f"The fit has no result {name!r}. It has {', '.join(self.estimates)}.")
        return self.estimates[name]

    def __contains__(self, name: str) -> bool:
        return name in self.estimates

    def __repr__(self) -> str:
        return self.summary()

    def summary(self) -> str:
        fitted = [f"{name} = {estimate}" for name, estimate in self.estimates.items() if estimate.error]
        return "\n".join([*fitted, *self.notes])

    def tables(self) -> dict[str, Table]:
        columns = [Column("parameter", "", np.array(list(self.estimates)))]
        for field in ("value", "error", "calibration_error", "unit"):
            values = np.array([getattr(estimate, field) for estimate in self.estimates.values()])
            columns.append(Column(field.replace("_", " "), "", values))
        return {"Parameters": Table(tuple(columns))}
