"""The fixture `window`, and ways to drive it as a user would."""

import gc
import threading

import pytest
from PySide6.QtCore import QEvent, QPoint, QPointF, QSettings, QStandardPaths, Qt
from PySide6.QtGui import QMouseEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QMessageBox

LEFT, NONE = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton


@pytest.fixture
def window(qtbot, tmp_path, monkeypatch):
    """An open window. Its `complaints` are the errors shown to the user; a test that expects one must clear it."""
    from qpi_studio.gui.window import Window

    gc.disable()  # as in the app: the collector must not run on a worker
    monkeypatch.setattr(QStandardPaths, "writableLocation", lambda _: str(tmp_path / "user"))
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Discard)
    complaints = []
    monkeypatch.setattr(Window, "complain", lambda self, error, details="": complaints.append(str(error)))
    window = Window(QSettings(str(tmp_path / "settings.ini"), QSettings.Format.IniFormat))
    window.complaints = complaints
    window.resize(1366, 768)
    window.show()
    window.activateWindow()
    qtbot.waitExposed(window)
    yield window
    window.close()
    window.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    gc.collect(1)
    gc.enable()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("qpi-")]
    assert not [widget for widget in QApplication.topLevelWidgets() if widget.isVisible()]
    assert not complaints


def settle(window, timeout_s=120):
    """Wait until every job has delivered."""
    for _ in range(timeout_s * 200):
        QApplication.processEvents()
        if not window.studio.jobs.active:
            return
        threading.Event().wait(0.005)
    raise TimeoutError([job.name for job in window.studio.jobs.active])


def open_file(window, *paths):
    window.files.open(list(paths))
    settle(window)


def trigger(window, text):
    window.menus.actions[text].trigger()
    settle(window)


def answer_save(window, monkeypatch, path):
    """Have the next save dialog return a path."""
    monkeypatch.setattr(window.studio, "ask_save", lambda *_: path)


def type_into(window, editor, text):
    editor.selectAll()
    QTest.keyClick(editor, Qt.Key.Key_Delete)
    QTest.keyClicks(editor, text)
    QTest.keyClick(editor, Qt.Key.Key_Return)
    settle(window)


def choose(window, choice, text):
    choice.setCurrentIndex(choice.findText(text))
    assert choice.currentText() == text
    choice.activated.emit(choice.currentIndex())
    settle(window)


def on_screen(canvas, point) -> QPoint:
    return canvas.mapFromScene(canvas.box.mapViewToScene(QPointF(*point)))


def mouse(canvas, kind, place, button=LEFT, held=LEFT):
    viewport = canvas.viewport()
    event = QMouseEvent(kind, place, viewport.mapToGlobal(place), button, held, Qt.KeyboardModifier.NoModifier)
    QApplication.sendEvent(viewport, event)


def click(window, canvas, point):
    place = on_screen(canvas, point)
    mouse(canvas, QEvent.Type.MouseMove, place, NONE, NONE)
    mouse(canvas, QEvent.Type.MouseButtonPress, place)
    mouse(canvas, QEvent.Type.MouseButtonRelease, place, LEFT, NONE)
    settle(window)


def drag(window, canvas, start, end):
    """Drag between two points given in the data's own units."""
    first, last = on_screen(canvas, start), on_screen(canvas, end)
    threading.Event().wait(0.015)  # pyqtgraph ignores moves less than 10 ms apart
    mouse(canvas, QEvent.Type.MouseMove, first, NONE, NONE)
    mouse(canvas, QEvent.Type.MouseButtonPress, first)
    for place in ((first + last) / 2, last):
        threading.Event().wait(0.015)
        mouse(canvas, QEvent.Type.MouseMove, place, NONE)
    mouse(canvas, QEvent.Type.MouseButtonRelease, last, LEFT, NONE)
    settle(window)
