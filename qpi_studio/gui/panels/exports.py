"""The files that the recipe writes, in the window and in `qpi-studio run`."""

from functools import partial

from qpi_studio.export.batch import default_name, write_exports
from qpi_studio.gui.panels.items import ItemPanel
from qpi_studio.gui.studio import Studio
from qpi_studio.gui.widgets import push_button


class ExportsPanel(ItemPanel):
    title, part, noun = "Exports", "exports", "export"
    hint = (
        "List the files that this recipe should write, so that they can be made again at any time. "
        "With none listed it writes the cube, a figure of it and of each cut, and the fits' tables."
    )

    def __init__(self, studio: Studio) -> None:
        super().__init__(studio)
        self.details.insertWidget(0, push_button("Write all to a folder…", "As qpi-studio run does", self.write_all))
        self.refresh()

    def describe(self, index: int) -> tuple[str, bool]:
        export = self.items[index]
        return f"{export.name or default_name(export)}:  {getattr(export, 'format', export.title)}", False

    def write_all(self) -> None:
        if folder := self.studio.ask_folder("Folder for the exports"):
            self.studio.attempt(partial(self.studio.export, "Exporting", partial(write_exports, folder=folder)))
