"""The manual, read offline from the Markdown pages in docs/."""

from pathlib import Path

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QImage, QTextCursor, QTextDocument
from PySide6.QtWidgets import QDialog, QListWidget, QTextBrowser, QWidget

from qpi_studio.data.resources import MANUAL
from qpi_studio.gui.widgets import row

FIRST = "first-analysis"
PICTURE_PX = 680
_MODULES = {
    "cleanup": "checks energy lockin masks rows spikes sweeps",
    "conventions": "cuts drift fourier geometry lattice normalize",
    "denoising": "denoise denoise_comparison",
    "fitting": "band family fermi_surface fits octet overlay peaks publication samples spots",
    "formats": "axes browser exchange file_info",
    "maps": "compare gap modulation spectra statistics strain",
    "phase-sensitive": "defects haem phase",
    "recipes": "export_dialog exports report_export",
    "simulator": "simulate",
    "sparse": "sparse sparse_rings",
}


def page_about(kind: type) -> str:
    """The page that explains a kind of step, cut, fit, export, panel or dialog, by the module that declares it."""
    module = kind.__module__.rsplit(".", 1)[-1]
    return next((page for page, modules in _MODULES.items() if module in modules.split()), FIRST)


class _Page(QTextBrowser):
    def loadResource(self, kind: int, name: QUrl | str) -> object:
        if kind != QTextDocument.ResourceType.ImageResource.value:
            return super().loadResource(kind, name)
        image = QImage(str(MANUAL / "images" / Path(QUrl(name).path()).name))
        if image.width() > PICTURE_PX:
            ratio = self.devicePixelRatio()
            image = image.scaledToWidth(round(PICTURE_PX * ratio), Qt.TransformationMode.SmoothTransformation)
            image.setDevicePixelRatio(ratio)
        return image


class Manual(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Manual")
        self.page: str = ""
        self._pages = sorted(MANUAL.glob("*.md"), key=lambda page: (page.stem != FIRST, page.stem))
        self._contents, self.text = QListWidget(), _Page()
        self._contents.addItems(
            [page.read_text(encoding="utf-8").split("\n", 1)[0].lstrip("# ") for page in self._pages]
        )
        self._contents.setFixedWidth(220)
        self._contents.setWordWrap(True)
        self._contents.currentRowChanged.connect(lambda index: self.show_page(self._pages[index].stem))
        self.text.setOpenLinks(False)
        self.text.anchorClicked.connect(
            lambda link: self.show_page(Path(link.path()).stem or self.page, link.fragment())
        )
        self.text.document().setDocumentMargin(18)
        row(self._contents, self.text, on=self, margin=8)
        self.resize(1040, 660)

    def show_page(self, name: str, heading: str = "") -> None:
        """Show a page, from the first heading that starts with the given words."""
        if (path := MANUAL / f"{name}.md") not in self._pages:
            return
        if name != self.page:
            self.page = name
            self.text.setMarkdown(path.read_text(encoding="utf-8"))
            self._contents.setCurrentRow(self._pages.index(path))
        block = self.text.document().begin()
        while heading and block.isValid():
            if block.blockFormat().headingLevel() and block.text().lower().startswith(
                heading.lower().replace("-", " ")
            ):
                self.text.moveCursor(QTextCursor.MoveOperation.End)
                self.text.setTextCursor(QTextCursor(block))
                return
            block = block.next()
