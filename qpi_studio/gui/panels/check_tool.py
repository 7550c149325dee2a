"""The three verdicts of a check at a glance, each fault with the step that mends it."""

from functools import partial

from PySide6.QtWidgets import QLabel

from qpi_studio.gui.panels.items import ItemPanel, Tool
from qpi_studio.gui.widgets import grid_on, label, push_button
from qpi_studio.pipeline.checks import CheckReport
from qpi_studio.pipeline.step import Step
from qpi_studio.pipeline.steps.lockin import RotateLockIn
from qpi_studio.pipeline.steps.rows import RepairRows

QUESTIONS = {"tip": "Tip", "bragg_peaks": "Bragg peaks", "lock_in_phase": "Lock-in phase"}
ANSWERS = {"tip": ("steady", "changed"), "bragg_peaks": ("fit", "do not fit"), "lock_in_phase": ("right", "off")}
REMEDIES: dict[str, tuple[str, type[Step]]] = {"tip": ("Repair", RepairRows), "lock_in_phase": ("Rotate", RotateLockIn)}


class CheckTool(Tool):
    def __init__(self, panel: ItemPanel) -> None:
        super().__init__(panel)
        grid = grid_on(self)
        self.answers: dict[str, dict[str, QLabel]] = {}  # by question, a label for each state
        self.remedies = {
            name: push_button(text, f"Add the step {kind.title}", partial(self._mend, kind))
            for name, (text, kind) in REMEDIES.items()
        }
        for line, (name, question) in enumerate(QUESTIONS.items()):
            good, bad = ANSWERS[name]
            self.answers[name] = {
                "good": label(f"● {good}", "good"),
                "bad": label(f"▲ {bad}", "alarm"),
                "unknown": label("cannot tell", "faint"),
            }
            grid.addWidget(label(question, "heading"), line, 0)
            grid.setRowMinimumHeight(line, self.fontMetrics().height() + 10)
            for answer in self.answers[name].values():
                grid.addWidget(answer, line, 1)
            if name in self.remedies:
                grid.addWidget(self.remedies[name], line, 2)
        grid.setColumnStretch(1, 1)

    def refresh(self) -> None:
        report, steps = self.studio.results.fits.get(self.panel.item.name), self.studio.document.recipe.steps
        for name, answers in self.answers.items():
            state = report.verdicts[name].state if isinstance(report, CheckReport) else ""
            for own_state, answer in answers.items():
                answer.setVisible(own_state == state)
            if name in REMEDIES:
                is_mended = any(isinstance(step, REMEDIES[name][1]) for step in steps)
                self.remedies[name].setVisible(state == "bad" and not is_mended)

    def _mend(self, kind: type[Step]) -> None:
        document = self.studio.document
        document.edit(f"Add {kind.title}", steps=document.recipe.with_step(kind())[0].steps)
        self.studio.told.emit(f"The recipe now has the step {kind.title}. The check still judges the file as measured.")
