"""Units as files spell them, taken to SI."""

import re

_PREFIXES = {"f": 1e-15, "p": 1e-12, "n": 1e-9, "µ": 1e-6, "μ": 1e-6, "u": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3}
_WORDS = {"volt": "V", "volts": "V", "ampere": "A", "meter": "m", "metre": "m", "hertz": "Hz", "second": "s"}


def to_si(unit: str) -> tuple[float, str]:
    """(1e-9, "A") from "nA". An energy in eV is a bias in V. A unit that is not known stays as it is."""
    unit = _WORDS.get(unit.strip().lower(), unit.strip())
    if unit.lower() in ("å", "ang", "angstrom"):
        return 1e-10, "m"
    if found := re.fullmatch(r"([fpnµμumk]?)(eV|V|A|S|m|Hz|s)", unit):
        return _PREFIXES[found[1]], found[2].removeprefix("e")
    # Names of variables, and headings typed by hand, often lose their letter case. STM has no megavolts.
    if unit != "Pa" and (found := re.fullmatch(r"(m?)e?(v)|([fpn])([asm])", unit.lower().replace(" ", ""))):
        return _PREFIXES[found[1] or found[3] or ""], {"v": "V", "a": "A", "s": "S", "m": "m"}[found[2] or found[4]]
    return 1.0, unit
