"""How the window responds on a 512 × 512 × 200 grid of 420 MB, in a real window where there is a display.

python -m tests.benchmarks.window
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PySide6.QtCore import QEventLoop, QSettings, Qt, QTimer
from PySide6.QtWidgets import QApplication

import qpi_studio as qs
from qpi_studio.gui.app import start
from tests.made import lattice_image, write_grid

LAUNCH = """
import os, sys
from PySide6.QtCore import QSettings, QStandardPaths, QTimer
from PySide6.QtWidgets import QApplication
QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, sys.argv[1])
QStandardPaths.writableLocation = lambda _: sys.argv[1]
run = QApplication.exec
QApplication.exec = lambda: (QTimer.singleShot(0, lambda: (QApplication.processEvents(), os._exit(0))), run())
from qpi_studio.cli.main import main
main([])
"""


def write_large_grid(path, n=512, layers=200):
    rng, bias = np.random.default_rng(0), np.linspace(-0.1, 0.1, layers, dtype="f4")[:, None, None]
    atoms = lattice_image((n, n), 4.3, (20, 110), lambda s, t: (3 * np.sin(2 * t), 2 * s * s)).astype("f4")
    signal = 1 + 0.05 * atoms + 0.05 * rng.standard_normal((layers, n, n), dtype="f4")
    channels = {"Current (A)": 1e-9 * bias * signal, "LI Demod 1 X (A)": 1e-12 * signal}
    return write_grid(
        path, channels, size_nm=(0.09 * n, 0.09 * n), heights=1e-11 * (atoms + rng.standard_normal((n, n)) / 2)
    )


def until(condition):
    while not condition():
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
    QApplication.processEvents()  # paints


def timed(action, condition=lambda: True):
    begin = time.perf_counter()
    action()
    until(condition)
    return time.perf_counter() - begin


def show(name, seconds):
    print(f"{name:52} median {1e3 * np.median(seconds):6.1f} ms, 95 % under {1e3 * np.percentile(seconds, 95):6.1f} ms")


def longest_stall(action, condition):
    ticks, timer = [time.perf_counter()], QTimer(timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start(2)
    seconds = timed(action, condition)
    timer.stop()
    return seconds, np.diff([*ticks, time.perf_counter()]).max()


def main(folder):
    launches = []
    for _ in range(5):
        begin = time.perf_counter()
        subprocess.run([sys.executable, "-c", LAUNCH, folder], check=True)
        launches.append(time.perf_counter() - begin)
    show("Launch to window", launches)

    path = write_large_grid(folder / "large.3ds")
    window = start(QSettings(str(folder / "settings.ini"), QSettings.Format.IniFormat))
    window.recovery.timer.stop()
    studio, board = window.studio, window.board

    def is_idle():
        return not studio.jobs.active

    until(window.isVisible)
    print(f"Window of {window.width()} × {window.height()} on {QApplication.platformName()}")
    print(f"File to first picture: {timed(lambda: window.files.open([path]), lambda: board.q.image.picture):.2f} s")
    print(f"Then every layer and the cut: {timed(lambda: None, is_idle):.2f} s")
    show("Stepping the energy", [timed(lambda: board.energy_bar.step(-1)) for _ in range(100)])
    for cut, moved in (
        (studio.results.cut, lambda turn: {"end": (30 * np.cos(turn), 30 * np.sin(turn))}),
        (qs.ArcCut(radius=9, width=0.4), lambda turn: {"radius": 10 + 5 * turn}),
        (qs.RadialCut(radius=9), lambda turn: {"radius": 10 + 5 * turn}),
        (qs.RadialCut(radius=17), lambda turn: {"centre": (turn, 0)}),
    ):
        cuts, gesture = [cut.replace(**moved(turn)) for turn in np.linspace(0.1, 3, 60)], object()
        edits = [
            lambda cut=cut, gesture=gesture: studio.document.edit_item("cuts", 0, cut, gesture=gesture) for cut in cuts
        ]
        show(
            f"Dragging a cut: {cut.title.lower()} by its {next(iter(moved(0)))}",
            [timed(edit, is_idle) for edit in edits],
        )

    import torch  # noqa: F401  (its import is the one stall that is allowed)

    timed(lambda: studio.document.edit_item("cuts", 0, qs.LineCut(end=(20, 9))), is_idle)
    deadline = time.perf_counter() + 1
    until(lambda: time.perf_counter() > deadline)
    quick = [qs.CorrectDrift(), qs.Normalize(), qs.Fourier(), qs.Symmetrize()]
    few = qs.Crop(energy_v=(0.05, 0.06))
    for name, steps in {
        "drift, N, transform, C4v": quick,
        "LASSO, 10 layers": [qs.Subsample(fraction=0.2), few, qs.Reconstruct(method="lasso"), qs.Fourier()],
        "denoising, 10 layers": [few, qs.Fourier(), qs.Denoise()],
        "Noise2Self, 10 layers": [few, qs.Fourier(), qs.Denoise(method="noise2self", epochs=2)],
    }.items():
        seconds, stall = longest_stall(lambda steps=steps: studio.document.edit("", steps=steps), is_idle)
        assert studio.results.scene.is_whole
        print(f"{name:28} {seconds:5.1f} s, longest stall {1e3 * stall:.0f} ms")
    studio.jobs.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
