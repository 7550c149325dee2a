"""Remake the pictures of the window in docs/images, from the demos. It needs no display."""

import os
import tempfile
import time
from pathlib import Path

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

from PIL import Image
from PySide6.QtCore import QSettings, QStandardPaths
from PySide6.QtWidgets import QApplication

from qpi_studio.gui import theme
from qpi_studio.gui.app import start

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def main(scratch: Path) -> None:
    QStandardPaths.writableLocation = lambda _: str(scratch)
    window = start(QSettings(str(scratch / "settings.ini"), QSettings.Format.IniFormat))
    window.resize(1440, 820)

    def settle() -> None:
        quiet_turns = 0
        while quiet_turns < 10:
            QApplication.processEvents()
            time.sleep(0.02)
            quiet_turns = 0 if window.studio.jobs.active else quiet_turns + 1

    def save(name: str) -> None:
        settle()
        window.grab().save(str(scratch / "shot.png"))
        Image.open(scratch / "shot.png").convert("RGB").save(IMAGES / name, quality=88, subsampling=0)

    window.set_theme(theme.DARK)
    window.files.open_demo("cuprate")
    settle()
    window.studio.document.look(energy=0.03, position_nm=(12, 17), ranges={"q": ((-22, 22), (-22, 22))})
    window.studio.reveal_requested.emit("steps", 1)
    save("window.jpg")

    window.set_theme(theme.LIGHT)
    window.files.close(0)
    window.files.open_demo("sparse")
    settle()
    window.studio.document.look(split=True)
    window.studio.reveal_requested.emit("steps", 0)
    save("window-sparse.jpg")
    window.studio.jobs.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
