"""Autosave, and the offer to recover what a crash left behind."""

import logging
import shutil
import time
import uuid
from functools import partial
from pathlib import Path

from PySide6.QtCore import QLockFile, QObject, QStandardPaths, QTimer
from PySide6.QtWidgets import QMessageBox

from qpi_studio.data.errors import QpiStudioError
from qpi_studio.data.progress import Progress
from qpi_studio.gui.studio import Studio
from qpi_studio.io.files import naming
from qpi_studio.workspace.file import SUFFIX, open_workspace, save_workspace
from qpi_studio.workspace.state import Workspace

INTERVAL_MS = 10_000
STATE = f"autosave{SUFFIX}"


def user_folder() -> Path:
    return Path(QStandardPaths.writableLocation(QStandardPaths.StandardLocation.AppLocalDataLocation))


def _lock_of(folder: Path) -> QLockFile:
    lock = QLockFile(str(folder / "lock"))
    lock.setStaleLockTime(0)  # stale only once its process is gone
    return lock


class Recovery(QObject):
    """Each window saves into a folder of its own, and locks it. A folder whose lock is free was left by a crash."""

    def __init__(self, studio: Studio) -> None:
        super().__init__(studio)
        self._studio = studio
        self.folder = user_folder() / "recovery" / uuid.uuid4().hex
        self._lock = _lock_of(self.folder)
        self._is_due = False
        self.timer = QTimer(self)
        self.timer.timeout.connect(self.save)
        self.timer.start(INTERVAL_MS)
        for signal in (studio.document.changed, studio.document.view_changed, studio.results.scene_changed):
            signal.connect(self._mark)

    def save(self) -> None:
        document = self._studio.document
        if not self._is_due or any(job.name == "autosave" for job in self._studio.jobs.active):
            return
        self._is_due = False
        work = partial(self._write, document.snapshot() if document.is_modified else None)
        self._studio.jobs.submit("autosave", work, lambda _: None, lane="files", failed=self._warn)

    def offer(self) -> None:
        """Ask about the newest workspace that a crash left. Older ones are offered at later launches."""
        for state in sorted(self.folder.parent.glob(f"*/{STATE}"), key=lambda path: -path.stat().st_mtime):
            lock = _lock_of(state.parent)
            if state.parent != self.folder and lock.tryLock(0):
                self._ask(state, lock)
                return

    def close(self) -> None:
        """The user has saved, or chosen not to. Call it once the jobs have ended."""
        self._lock.unlock()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _mark(self) -> None:
        self._is_due = True

    def _write(self, workspace: Workspace | None, progress: Progress) -> None:
        with naming(self.folder):
            if workspace is None:
                (self.folder / STATE).unlink(missing_ok=True)
                return
            self.folder.mkdir(parents=True, exist_ok=True)
            if not self._lock.isLocked():
                self._lock.tryLock(0)
            save_workspace(workspace, self.folder / STATE, embed_sources=False, results_beside=True, progress=progress)

    def _warn(self, error: QpiStudioError) -> None:
        self._is_due = True
        logging.getLogger(__name__).warning("Autosave failed: %s", error)
        self._studio.told.emit(f"Autosave failed. {error}")

    def _ask(self, state: Path, lock: QLockFile) -> None:
        buttons, when = QMessageBox.StandardButton, time.strftime("%d %B, %H:%M", time.localtime(state.stat().st_mtime))
        question = f"QPI Studio ended with unsaved work on {when}. Recover it?"
        choices = buttons.Yes | buttons.Discard | buttons.Cancel
        answer = QMessageBox.question(self._studio.window, "QPI Studio", question, choices, buttons.Yes)
        if answer == buttons.Yes:
            work = lambda progress: open_workspace(state, progress=progress)  # noqa: E731
            self._studio.jobs.submit(
                "recover", work, partial(self._adopt, state.parent, lock), lane="files", title="Recovering"
            )
            return
        lock.unlock()
        if answer == buttons.Discard:
            shutil.rmtree(state.parent, ignore_errors=True)

    def _adopt(self, folder: Path, lock: QLockFile, opened: tuple[Workspace, list[str]]) -> None:
        """Go on saving into the recovered folder, so that the work is never without a copy."""
        self.close()
        self.folder, self._lock = folder, lock
        self._studio.document.reset(opened[0], None)
        self._studio.document.mark_saved(Workspace(), None)
        if opened[1]:
            self._studio.complained.emit(QpiStudioError("\n".join(opened[1])))
