"""Units for people to read. The data stay in SI, nm and rad/nm."""

import numpy as np

from qpi_studio.data.cube import Cube

_PREFIXES = {-6: "a", -5: "f", -4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G"}
_TAKES_PREFIX = {"A", "V", "S", "m", "s", "Hz", "eV", "N", "T", "K"}


def prefixed(size: float, unit: str) -> tuple[float, str]:
    """The factor and the unit that write a value of this size with one to three digits before the point."""
    if unit not in _TAKES_PREFIX or not np.isfinite(size) or size == 0:
        return 1.0, unit
    thousands = int(np.clip(np.floor(np.log10(abs(size)) / 3), -6, 3))
    return 1000.0**-thousands, _PREFIXES[thousands] + unit


def number(value: float, digits: int = 4) -> str:
    return f"{'−' if value < 0 else ''}{abs(value):.{digits}g}"


def quantity(value: float, unit: str, digits: int = 4) -> str:
    factor, shown = prefixed(value, unit)
    return f"{number(value * factor, digits)} {shown}".strip()


def labelled(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def axis_scale(cube: Cube, q_unit: str) -> tuple[float, str]:
    """The factor from the cube's x and y to the wanted unit, or its own unit where that cannot be had."""
    if cube.space == "q" and q_unit == "2π/a" and cube.lattice:
        return cube.lattice.constant_nm / (2 * np.pi), q_unit
    if cube.space == "q" and q_unit == "1/Å" and cube.length_unit == "nm":
        return 0.1, q_unit
    return 1.0, cube.axis_unit


def round_length(longest: float) -> float:
    """The largest 1, 2 or 5 times a power of ten that fits, for a scale bar."""
    power = 10.0 ** np.floor(np.log10(longest))
    return float(power * max(digit for digit in (1, 2, 5) if digit * power <= longest * (1 + 1e-9)))
