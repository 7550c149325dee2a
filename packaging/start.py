"""Install QPI Studio into .venv at its tested versions, then open the demo or run the tests.

python packaging/start.py demo      also any other arguments of qpi-studio
python packaging/start.py test      further arguments go to pytest
"""

import ctypes.util
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSIONS = ROOT / "packaging" / "tested-versions.txt"
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
QT_LIBRARIES = {
    "EGL": "libegl1",
    "GL": "libgl1",
    "glib-2.0": "libglib2.0-0",
    "dbus-1": "libdbus-1-3",
    "fontconfig": "libfontconfig1",
    "xkbcommon": "libxkbcommon0",
    "xkbcommon-x11": "libxkbcommon-x11-0",
    "xcb-cursor": "libxcb-cursor0",
    "xcb-icccm": "libxcb-icccm4",
    "xcb-keysyms": "libxcb-keysyms1",
    "xcb-shape": "libxcb-shape0",
}


def install_qt_libraries() -> None:
    """Windows and macOS need none."""
    missing = [package for name, package in QT_LIBRARIES.items() if not ctypes.util.find_library(name)]
    if sys.platform != "linux" or not missing:
        return
    if not shutil.which("apt-get"):
        sys.exit(f"Qt needs your distribution's counterparts of these Debian packages: {' '.join(missing)}")
    print("Installing the system libraries that Qt needs:", *missing, flush=True)
    apt = [*([] if os.geteuid() == 0 else ["sudo"]), "apt-get", "-qq"]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "-y", "fonts-dejavu-core", *missing], check=True)


def install(extras: str) -> None:
    """Does nothing if the last installation was of the same requirements."""
    stamp = ROOT / ".venv" / f"installed-{extras}.txt"
    wanted = VERSIONS.read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    if stamp.is_file() and stamp.read_bytes() == wanted:
        return
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "-c", VERSIONS, "-e", f"{ROOT}[{extras}]"], check=True)
    stamp.write_bytes(wanted)


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036  (this script runs before anything checks the version)
        sys.exit("QPI Studio needs Python 3.11 or newer.")
    install_qt_libraries()
    if arguments[:1] == ["test"]:
        install("formats,test,lint")
        return subprocess.call([PYTHON, "-m", "pytest", *arguments[1:]], cwd=ROOT)
    install("formats")
    return subprocess.call([PYTHON, "-m", "qpi_studio", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
