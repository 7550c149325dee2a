"""The demo: overdoped Bi2201 in its normal state, with atoms, drift, the set-point effect and noise."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from qpi_studio.data.progress import Progress, silent
from qpi_studio.io.files import AnyPath, naming
from qpi_studio.pipeline.simulation_presets import preset

# (qx, qy) in rad/nm: the diagonal from q = 0, which crosses one bright, dispersing feature.
DEMO_CUT = ((0.0, 0.0), (5.5, 5.5))


def write_demo(folder: AnyPath, progress: Progress = silent) -> Path:
    """Write demo.3ds and its ground truth into a folder, and return the grid's path."""
    with naming(folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
    return preset("demo").write(Path(folder, "demo.3ds"), progress)


def demo_dispersion(energy_v: ArrayLike) -> np.ndarray:
    """The true distance in rad/nm of the feature along `DEMO_CUT`, or NaN at energies that do not have it.

    It is backscattering, q = 2k − (2π/a, 0), between the points k = (π/a + s, s) and −k near the antinode.
    """
    simulation = preset("demo")
    s = np.linspace(0, DEMO_CUT[1][0] / 2, 2000)
    band = simulation.material.sheets[0].energy(np.pi / simulation.lattice_nm + s, s)
    return np.interp(np.asarray(energy_v, dtype=float), band, 2 * np.sqrt(2) * s, left=np.nan, right=np.nan)
