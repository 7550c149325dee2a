"""The samples of a comparison."""

from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QWidget

from qpi_studio.export.tables import distinct
from qpi_studio.gui.editors import Tick, Typed
from qpi_studio.gui.panels.items import ItemPanel, Tool
from qpi_studio.gui.portable import IN_LATTICE, on_the_lattice
from qpi_studio.gui.widgets import column, emptied, grid_on, label, plain_tip, push_button, row, shortened, tool_button
from qpi_studio.pipeline.fits.peaks import PeakSettings
from qpi_studio.pipeline.fits.samples_report import VARIABLES


class SamplesTool(Tool):
    def __init__(self, panel: ItemPanel) -> None:
        super().__init__(panel)
        self.values: dict[str, Typed] = {}
        self.ticks: dict[str, Tick] = {}
        self._built: object = None
        self._body = QWidget()
        self.add_files = push_button("Add files…", "Compare other measurements with this one", self._ask)
        self.add_open = push_button("Add open files", "Compare the other open files with this one", self._take_open)
        self._layout = column(self._body, row(self.add_files, self.add_open, None), on=self)

    def _names(self) -> list[str]:
        return list(self.panel.item.samples or self.studio.document.recipe.inputs)

    def _other_files(self) -> list[Path]:
        document = self.studio.document
        others = [
            entry.paths[0]
            for entry in document.workspace.entries
            if entry is not document.entry and len(entry.paths) == 1
        ]
        return [path for path in others if str(path) not in document.recipe.inputs.values()]

    def refresh(self) -> None:
        item = self.panel.item
        names = [item.reference, *self._names()]
        peaks = [fit.name for fit in self.panel.items[: self.panel.index] if isinstance(fit, PeakSettings)]
        if self._built != (wanted := (names, list(dict.fromkeys([*peaks, *item.peaks])), item.variable)):
            self._built = wanted
            self._build(*wanted)
        for name, editor in self.values.items():
            if not editor.isModified():
                editor.show_value(item.values.get(name))
        for name, tick in self.ticks.items():
            tick.show_value(name in item.peaks)
        self.add_open.setEnabled(bool(self._other_files()))

    def _build(self, names: list[str], peaks: list[str], variable: str) -> None:
        self._body = emptied(self._layout, self._body)
        grid = grid_on(self._body)
        self.ticks = {name: Tick() for name in peaks}
        for line, (name, tick) in enumerate(self.ticks.items()):
            tick.setText(f"Shift from {name}".replace("&", "&&"))
            tick.setToolTip("Use these peaks for the rigid band shift")
            tick.edited.connect(self._choose_peaks)
            grid.addWidget(tick, line, 0, 1, 3)
        self.values = {name: Typed(0, False, optional=True) for name in names}
        title, unit = VARIABLES[variable]
        for line, (name, editor) in enumerate(self.values.items(), len(peaks)):
            editor.setPlaceholderText("fitted doping" if variable == "doping" else title)
            editor.setToolTip(plain_tip(f"{title} of {name}"))
            editor.show_unit(unit)
            editor.edited.connect(partial(self._set_value, name))
            for place, widget in enumerate((label(shortened(name, self, 20)), editor)):
                grid.addWidget(widget, line, place)
            if name != names[0]:
                grid.addWidget(tool_button("remove", "Leave this sample out", partial(self._remove, name)), line, 2)

    def _edit(self, inputs: dict[str, str] | None = None, **changes: Any) -> None:
        def change() -> None:
            fits, document = list(self.panel.items), self.studio.document
            fits[self.panel.index] = self.panel.item.replace(**changes)
            recipe = document.recipe.replace(fits=fits, inputs=document.recipe.inputs if inputs is None else inputs)
            portable = on_the_lattice(recipe, self.studio.results.scene) if inputs else recipe
            document.edit("Change the samples", **dict(portable))
            if portable != recipe:
                self.studio.told.emit(IN_LATTICE)

        self.studio.attempt(change)

    def _choose_peaks(self) -> None:
        self._edit(peaks=[name for name, tick in self.ticks.items() if tick.value()])

    def _set_value(self, name: str) -> None:
        values = self.panel.item.values | {name: self.values[name].value()}
        self._edit(values={key: value for key, value in values.items() if value is not None})

    def add_alike(self) -> None:
        """Add the other open files that are of the same kind as this one."""
        if entry := self.studio.document.entry:
            self._add([path for path in self._other_files() if path.suffix == entry.paths[0].suffix])

    def _ask(self) -> None:
        self._add(self.studio.ask_open("Other samples", "All files (*)"))

    def _take_open(self) -> None:
        self._add(self._other_files())

    def _add(self, paths: list[Path]) -> None:
        inputs = self.studio.document.recipe.inputs
        names = distinct([self.panel.item.reference, *inputs, *(path.stem for path in paths)])[1 + len(inputs) :]
        if paths:
            self._edit(inputs | dict(zip(names, map(str, paths), strict=True)), samples=[*self._names(), *names])

    def _remove(self, name: str) -> None:
        recipe = self.studio.document.recipe
        needed = {other for step in recipe.steps for other in step.input_names()}
        inputs = {key: path for key, path in recipe.inputs.items() if key != name or key in needed}
        self._edit(inputs, samples=[other for other in self._names() if other != name])
