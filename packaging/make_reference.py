"""Write docs/reference.md from the declarations of the steps, cuts, fits and exports."""

from pathlib import Path

from qpi_studio.export.reference import reference_page

(Path(__file__).parents[1] / "docs" / "reference.md").write_text(reference_page(), encoding="utf-8", newline="\n")
