"""Why no window can open here, said before Qt would abort with a misleading message.

packaging/start.py runs this file before anything is installed, so it imports only the standard library at the top.
"""

import ctypes
import os
import shlex
import shutil
import sys
from pathlib import Path

# What Qt links to on Linux and does not bring along, with the Debian and Ubuntu package of each.
LIBRARIES = {
    "libEGL.so.1": "libegl1",
    "libGL.so.1": "libgl1",
    "libX11.so.6": "libx11-6",
    "libX11-xcb.so.1": "libx11-xcb1",
    "libdbus-1.so.3": "libdbus-1-3",
    "libfontconfig.so.1": "libfontconfig1",
    "libfreetype.so.6": "libfreetype6",
    "libglib-2.0.so.0": "libglib2.0-0",
    "libgthread-2.0.so.0": "libglib2.0-0",
    "libxcb.so.1": "libxcb1",
    "libxcb-cursor.so.0": "libxcb-cursor0",
    "libxcb-icccm.so.4": "libxcb-icccm4",
    "libxcb-image.so.0": "libxcb-image0",
    "libxcb-keysyms.so.1": "libxcb-keysyms1",
    "libxcb-randr.so.0": "libxcb-randr0",
    "libxcb-render.so.0": "libxcb-render0",
    "libxcb-render-util.so.0": "libxcb-render-util0",
    "libxcb-shape.so.0": "libxcb-shape0",
    "libxcb-shm.so.0": "libxcb-shm0",
    "libxcb-sync.so.1": "libxcb-sync1",
    "libxcb-util.so.1": "libxcb-util1",
    "libxcb-xfixes.so.0": "libxcb-xfixes0",
    "libxcb-xkb.so.1": "libxcb-xkb1",
    "libxkbcommon.so.0": "libxkbcommon0",
    "libxkbcommon-x11.so.0": "libxkbcommon-x11-0",
    "libzstd.so.1": "libzstd1",
}
WITHOUT_DISPLAY = (
    "Start it from a desktop or through `ssh -X`. `qpi-studio run` and the other commands need no display."
)


def obstacle() -> str:
    """What keeps a window from opening and how to mend it, or nothing. It loads only what Qt is about to load."""
    try:
        from PySide6.QtCore import QLibraryInfo
        from PySide6.QtWidgets import QApplication
    except ImportError as error:
        return _explained(error)
    asked = os.environ.get("QT_QPA_PLATFORM", "")
    if sys.platform != "linux" or QApplication.instance() or asked not in ("", "xcb"):
        return ""
    plugins = Path(QLibraryInfo.path(QLibraryInfo.LibraryPath.PluginsPath), "platforms")
    if not asked and _has_wayland() and _loads(str(plugins / "libqwayland.so")):
        return ""
    return _x11_obstacle(plugins / "libqxcb.so")


def missing_libraries() -> list[str]:
    return [name for name in LIBRARIES if sys.platform == "linux" and not _loads(name)]


def install_command(libraries: list[str]) -> list[str]:
    """The command that installs them as root, or none if the package manager is not a known one."""
    if shutil.which("apt-get"):
        return ["apt-get", "install", "-y", *dict.fromkeys(LIBRARIES[name] for name in libraries)]
    manager = next(filter(shutil.which, ("dnf", "zypper")), None)  # both find a package by the library it provides
    return [manager, "install", "-y", *(f"{name}()(64bit)" for name in libraries)] if manager else []


def advice(libraries: list[str]) -> str:
    command = install_command(libraries)
    remedy = (
        f"Install them with:\n    sudo {shlex.join(command)}" if command else "Install the packages that hold them."
    )
    return f"The window needs system libraries that are missing: {', '.join(libraries)}. {remedy}"


def _explained(error: Exception) -> str:
    return advice(missing) if (missing := missing_libraries()) else f"Qt cannot be loaded: {error}"


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _has_wayland() -> bool:
    name = os.environ.get("WAYLAND_DISPLAY")
    return bool(name and os.access(Path(os.environ.get("XDG_RUNTIME_DIR", ""), name), os.F_OK))


def _x11_obstacle(plugin: Path) -> str:
    if not (display := os.environ.get("DISPLAY")):
        return f"There is no display to open the window on. {WITHOUT_DISPLAY}"
    if not plugin.is_file():  # another build of Qt may find it elsewhere
        return ""
    try:
        xcb = ctypes.CDLL(str(plugin))
    except OSError as error:
        return _explained(error)
    xcb.xcb_connect.restype = ctypes.c_void_p
    # The connection stays open: a server that loses its only client resets, and may refuse Qt meanwhile.
    if xcb.xcb_connection_has_error(ctypes.c_void_p(xcb.xcb_connect(None, None))):
        return f"The display {display} does not answer, or refuses this user. {WITHOUT_DISPLAY}"
    return ""
