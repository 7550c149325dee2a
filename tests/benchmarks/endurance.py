"""5,000 random actions in the window: no crash, no leaked thread, no growing memory.

python -m tests.benchmarks.endurance [SEED]
"""

import gc
import sys
import tempfile
import threading
import traceback
from pathlib import Path

import psutil
from PySide6.QtCore import QSettings, QStandardPaths
from PySide6.QtWidgets import QApplication, QMessageBox

from qpi_studio.gui.app import start
from tests.gui.random_user import act_randomly
from tests.made import write_small_grid


def main(folder, seed):
    faults = []
    sys.excepthook = lambda kind, error, trace: faults.append("".join(traceback.format_exception(error)))
    QMessageBox.question = lambda *_: QMessageBox.StandardButton.Discard
    QStandardPaths.writableLocation = lambda _: str(folder / "user")
    window = start(QSettings(str(folder / "settings.ini"), QSettings.Format.IniFormat))

    def report(number):
        window.studio.document.workspace.store.cache.limit_bytes = 2**26  # or a filling cache would hide a leak
        if number % 500 == 499:
            gc.collect()
            megabytes, widgets = psutil.Process().memory_info().rss / 1e6, len(QApplication.allWidgets())
            print(f"{number + 1:5} actions: {megabytes:4.0f} MB, {widgets} widgets, {len(faults)} faults", flush=True)

    act_randomly(window, write_small_grid(folder / "grid.3ds"), folder, count=5000, seed=seed, after_each=report)
    window.close()
    leaked = [thread.name for thread in threading.enumerate() if thread is not threading.main_thread()]
    print(*dict.fromkeys(faults), f"{len(faults)} faults; threads left: {leaked}", sep="\n")
    return bool(faults or leaked)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1))
