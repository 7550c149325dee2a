"""The steps of docs/tutorial-dopings.md, read from the page itself.

`python -m tests.fitting.tutorial` makes the page's pictures again. It needs a display.
"""

import contextlib
import re
import runpy
import tempfile
from pathlib import Path

import qpi_studio as qs

DOCS = Path(__file__).parents[2] / "docs"


def block(language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / "tutorial-dopings.md").read_text("utf-8"), re.S)[1]


def prepare(folder):
    """Write the grids and the recipe, and return each sample's simulated e0 by name."""
    (folder / "dopings.toml").write_text(block("toml"), "utf-8")
    (folder / "make.py").write_text(block("python"), "utf-8")
    with contextlib.chdir(folder):
        return {name: e0 for name, e0, *_ in runpy.run_path("make.py")["samples"]}


def save_small(source, name):
    from PIL import Image

    Image.open(source).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE).save(
        DOCS / "images" / name, optimize=True
    )


def main(folder):
    from PySide6.QtCore import QSettings
    from PySide6.QtTest import QTest
    from PySide6.QtWidgets import QScrollArea

    from qpi_studio.gui.app import start
    from tests.window import choose, open_file, settle

    prepare(folder)
    (DOCS / "images").mkdir(exist_ok=True)
    window = start(QSettings(str(folder / "settings.ini"), QSettings.Format.IniFormat))
    window.resize(1366, 960)
    open_file(window, folder / "OD23K.3ds")
    document, recipe, panel = window.studio.document, qs.Recipe.load(folder / "dopings.toml"), window.fits
    document.look(energy=0.02, q_unit="2π/a")
    for count, name, widget in ((1, "peaks", None), (2, "fermi-surface", panel.report)):
        document.edit("Tutorial", **dict(recipe.replace(fits=recipe.fits[:count], inputs={})))
        window.studio.reveal_requested.emit("fits", count - 1)
        settle(window)
        if widget:
            choose(window, widget.choice, "Fermi surface")
        (area,) = (one for one in panel.findChildren(QScrollArea) if one.isAncestorOf(widget or panel.form))
        QTest.qWait(500)
        area.verticalScrollBar().setValue(area.verticalScrollBar().maximum())
        settle(window)
        window.grab().save(str(folder / "shot.png"))
        save_small(folder / "shot.png", f"tutorial-{name}.png")
    document.edit("Tutorial", **dict(recipe))
    settle(window)
    analysis = document.workspace.analyse()
    print(analysis.fit("Samples").summary())
    qs.save_publication(analysis, folder / "paper.png", qs.Publication(dpi=150))
    save_small(folder / "paper.png", "tutorial-figure.png")
    document.mark_saved(document.workspace, None)
    window.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
