"""Controls for the Denoise step: checkpoints, saved networks, and further measurements to train on."""

from functools import partial
from pathlib import Path

from qpi_studio.data.progress import Progress
from qpi_studio.export.tables import distinct
from qpi_studio.gui.editors import Choice
from qpi_studio.gui.panels.denoise_comparison import Comparison
from qpi_studio.gui.panels.items import ItemPanel, Tool
from qpi_studio.gui.widgets import column, label, push_button, row, say
from qpi_studio.pipeline.steps.denoise_report import WEIGHTS_SUFFIX, DenoiseReport, digest, load_weights

NETWORK_FILES = {WEIGHTS_SUFFIX: "Trained denoiser"}


class DenoiseTool(Tool):
    def __init__(self, panel: ItemPanel) -> None:
        super().__init__(panel)
        self.comparison: Comparison | None = None
        self.compare = push_button("Side by side…", "Raw, smoothed, denoised and residual", self._compare)
        self.load = push_button("Use a network…", "Apply a network that was trained on other data", self._load)
        self.forget = push_button("Drop the network", "Go back to the method", self._forget)
        self.save = push_button("Save network…", "Write the trained network, to apply it to other data", self._save)
        self.add_files = push_button("Train on more…", "Add other measurements to the training set", self._add_files)
        self.drop_files = push_button("Clear", "Train on this measurement alone", lambda: self._train_on({}))
        self.sources, self.caption = label("", "faint", wrap=True), label("Use epoch")
        self.checkpoint = Choice(empty="best")
        self.checkpoint.setToolTip("Go back to an earlier epoch. Choosing one during training stops the training.")
        self.checkpoint.edited.connect(self._go_back)
        column(
            row(self.compare, self.load, self.forget, None),
            row(self.add_files, self.save, None),
            row(self.sources, self.drop_files),
            row(self.caption, self.checkpoint),
            on=self,
            gap=4,
        )
        self.studio.results.preview_changed.connect(self._show_checkpoints)

    @property
    def report(self) -> DenoiseReport | None:
        """Of the selected step, so far as it has run."""
        report = self.studio.results.outcome(self.panel.index).report
        return report if isinstance(report, DenoiseReport) else None

    def refresh(self) -> None:
        step = self.panel.item
        self.load.setVisible(not step.weights)
        self.forget.setVisible(bool(step.weights))
        self.add_files.setVisible(step.trains)
        self.drop_files.setVisible(bool(step.input_names()))
        others = step.input_names() and f"Also trains on {', '.join(step.input_names())}."
        say(self.sources, f"Applies {Path(step.weights).name}." if step.weights else others)
        self._show_checkpoints()

    def _show_checkpoints(self) -> None:
        epochs = sorted(map(int, self.report.checkpoints)) if self.report else []
        for widget in (self.caption, self.checkpoint, self.save):
            widget.setVisible(bool(epochs))
        if epochs and not self.checkpoint.view().isVisible():  # a list that is open must hold still
            self.checkpoint.offer([None, *epochs])
            self.checkpoint.show_value(self.panel.item.checkpoint)

    def _compare(self) -> None:
        self.comparison = self.comparison or Comparison(self.studio)
        self.comparison.show()
        self.comparison.raise_()

    def _go_back(self) -> None:
        step, results, report = (
            self.panel.item.replace(checkpoint=self.checkpoint.value()),
            self.studio.results,
            self.report,
        )
        if report and results.scene and results.outcome(self.panel.index).state == "postponed":
            # Training is seeded, so the run so far is the whole run of a step with that many epochs.
            step = step.replace(epochs=len(report.losses))
            step.restore(results.scene.analyse(until=self.panel.index).last, report)
        self.panel.replace_item(step)

    def _save(self) -> None:
        report = self.report
        if report and (path := self.studio.ask_save("Save the network", self.studio.stem, NETWORK_FILES)):

            def write(_: Progress) -> list[Path]:
                report.save_weights(path)
                return [path]

            self.studio.write("Saving", write)

    def _load(self) -> None:
        for path in self.studio.ask_open("Apply a network", f"{NETWORK_FILES[WEIGHTS_SUFFIX]} (*{WEIGHTS_SUFFIX})")[:1]:
            self.studio.attempt(partial(self._apply_network, path))

    def _apply_network(self, path: Path) -> None:
        self.panel.replace_item(self.panel.item.replace(weights=str(path), weights_digest=digest(load_weights(path))))

    def _forget(self) -> None:
        self.panel.replace_item(self.panel.item.replace(weights=None, weights_digest=None))

    def _add_files(self) -> None:
        inputs = self.studio.document.recipe.inputs
        paths = self.studio.ask_open("Train on more measurements", "All files (*)")
        names = distinct([*inputs, *(path.stem for path in paths)])[len(inputs) :]
        if paths:
            self._train_on(dict(zip(names, map(str, paths), strict=True)), keep=self.panel.item.train_on)

    def _train_on(self, added: dict[str, str], keep: tuple[str, ...] = ()) -> None:
        recipe, steps = self.studio.document.recipe, list(self.panel.items)
        dropped = set(self.panel.item.train_on) - set(keep)
        steps[self.panel.index] = self.panel.item.replace(train_on=(*keep, *added), checkpoint=None)
        dropped -= {name for step in steps for name in step.input_names()}
        dropped -= {name for fit in recipe.fits for name in getattr(fit, "samples", ())}
        inputs = {name: path for name, path in recipe.inputs.items() if name not in dropped} | added
        self.studio.attempt(lambda: self.studio.document.edit("Change the training set", steps=steps, inputs=inputs))
