"""Light and dark looks."""

from dataclasses import dataclass

from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

Role = QPalette.ColorRole


@dataclass(frozen=True)
class Theme:
    window: str
    surface: str
    raised: str
    border: str
    text: str
    faint: str
    accent: str
    alarm: str
    curves: tuple[str, ...]


DARK = Theme(
    *("#1b1d22", "#24272e", "#30343d", "#3b404b", "#e4e6eb", "#9aa1ad", "#4c9ffe", "#ff8a73"),
    curves=("#5fb0ff", "#ffa24d", "#5fd69b", "#f58fcb", "#f2d24b", "#b39dff"),
)
LIGHT = Theme(
    *("#eef0f3", "#ffffff", "#f8f9fb", "#cfd4dc", "#1d2128", "#5f6875", "#1769d6", "#b93015"),
    curves=("#0072b2", "#d55e00", "#009e73", "#b8508f", "#a87b00", "#6a4fc9"),
)


def current() -> Theme:
    return DARK if QApplication.palette().color(Role.Window).lightness() < 128 else LIGHT


def apply_theme(theme: Theme) -> None:
    app = QApplication.instance()
    assert isinstance(app, QApplication)
    palette = QPalette(QColor(theme.raised), QColor(theme.window))
    colours = {
        theme.surface: (Role.Base, Role.ToolTipBase),
        theme.raised: (Role.AlternateBase,),
        theme.text: (Role.WindowText, Role.Text, Role.ButtonText, Role.ToolTipText),
        theme.faint: (Role.PlaceholderText,),
        theme.border: (Role.Mid,),
        theme.accent: (Role.Highlight, Role.Link, Role.Accent),
    }
    for colour, roles in colours.items():
        for role in roles:
            palette.setColor(role, QColor(colour))
    palette.setColor(Role.HighlightedText, QColor("#0d1117" if theme is DARK else "#ffffff"))
    for role in (Role.WindowText, Role.Text, Role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, role, QColor(theme.faint).darker(130 if theme is DARK else 70))
    app.setStyle("Fusion")
    app.setPalette(palette)
    app.setStyleSheet(f"""
        QToolBar {{ border: 0; border-bottom: 1px solid {theme.border}; padding: 2px 4px; spacing: 1px; }}
        QToolBar::separator {{ background: {theme.border}; width: 1px; margin: 5px 6px; }}
        QToolButton {{ border: 0; border-radius: 4px; padding: 3px; }}
        QToolButton:hover {{ background: {theme.border}; }}
        QToolButton:checked {{ background: #55{theme.accent[1:]}; }}
        QToolButton::menu-indicator {{ image: none; }}
        QTabBar::tab {{ border: 0; border-bottom: 2px solid transparent; padding: 5px 9px; color: {theme.faint}; }}
        QTabBar::tab:selected {{ color: {theme.text}; border-bottom-color: {theme.accent}; }}
        QTabWidget::pane {{ border: 0; }}
        QListWidget, QTableView, QTreeWidget {{ border: 1px solid {theme.border}; border-radius: 4px; }}
        QListWidget::item {{ padding: 3px 2px; }}
        QSplitter::handle {{ background: transparent; }}
        QStatusBar::item {{ border: 0; }}
        #pane {{ background: {theme.surface}; border-radius: 6px; }}
        #banner {{ background: {theme.surface}; border-left: 3px solid {theme.alarm}; }}
        QLabel[tone="faint"] {{ color: {theme.faint}; }}
        QLabel[tone="alarm"] {{ color: {theme.alarm}; }}
        QLabel[tone="heading"] {{ font-weight: 600; }}
    """)
