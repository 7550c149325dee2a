"""Starting the window."""

import os
import sys
import traceback
from pathlib import Path
from types import TracebackType

import threadpoolctl
from PySide6.QtCore import QSettings
from PySide6.QtWidgets import QApplication

from qpi_studio.gui.jobs import Collector
from qpi_studio.gui.window import Window


def start(settings: QSettings | None = None) -> Window:
    """The application and its window, shown."""
    app = QApplication.instance() or QApplication(sys.argv[:1])
    app.setApplicationName("QPI Studio")
    Collector(app)
    # Numerical libraries leave a core to the window, and Python code in a job hands over the interpreter promptly.
    spare_cores = max(1, (os.cpu_count() or 2) - 1)
    os.environ.setdefault("OMP_NUM_THREADS", str(spare_cores))
    threadpoolctl.threadpool_limits(spare_cores)
    sys.setswitchinterval(0.0002)
    window = Window(
        settings or QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "QPI Studio", "window")
    )
    window.show()
    return window


def launch(files: list[Path], *, demo: bool = False) -> int:
    window = start()

    def show_error(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        sys.__excepthook__(kind, error, trace)
        window.complain(
            f"Something unexpected went wrong: {error!r}. Your work is still open.",
            "".join(traceback.format_exception(error)),
        )

    sys.excepthook = show_error
    window.files.open(files)
    if demo:
        window.files.open_demo()
    return QApplication.exec()
