"""Build the bundle for this system in dist/: one folder that needs no Python, and a file to hand it out in.

python packaging/build_bundle.py
"""

import os
import platform
import runpy
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from start import ROOT, install, install_qt_libraries, program

BUILDER = ("pyinstaller==6.22.3", "pyinstaller-hooks-contrib==2026.11")
RECIPES, BUILD, DIST = ROOT / "packaging" / "bundle", ROOT / "build", ROOT / "dist"
FOLDER = DIST / ("QPI Studio.app" if sys.platform == "darwin" else "qpi-studio")
EXECUTABLE = FOLDER / {"darwin": "Contents/MacOS/qpi-studio", "win32": "qpi-studio.exe"}.get(sys.platform, "qpi-studio")
VERSION = runpy.run_path(str(ROOT / "qpi_studio" / "version.py"))["__version__"]
NAME = f"qpi-studio-{VERSION}-{platform.system()}-{platform.machine()}".lower().replace("darwin", "macos")


def pack_for_linux() -> Path:
    for name in ("install.sh", "qpi-studio.desktop", "qpi-studio.xml"):
        shutil.copy(RECIPES / name, FOLDER)
    shutil.copy(ROOT / "resources" / "qpi-studio.svg", FOLDER)
    with tarfile.open(file := DIST / f"{NAME}.tar.gz", "w:gz", compresslevel=5) as archive:
        archive.add(FOLDER, FOLDER.name)
    return file


def pack_for_windows() -> Path:
    usual = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Inno Setup 6")
    if not (compiler := shutil.which("iscc") or shutil.which("iscc", path=usual)):
        print("Inno Setup 6 is absent, so this is a zip file, with no Start menu entry or file associations.")
        return Path(shutil.make_archive(str(DIST / NAME), "zip", DIST, FOLDER.name))
    options = [f"/DVersion={VERSION}", f"/DBundle={FOLDER}", f"/O{DIST}", f"/F{NAME}-setup", "/Q"]
    subprocess.run([compiler, *options, RECIPES / "qpi-studio.iss"], check=True)
    return DIST / f"{NAME}-setup.exe"


def pack_for_macos() -> Path:
    file = DIST / f"{NAME}.dmg"
    subprocess.run(["hdiutil", "create", "-ov", "-volname", "QPI Studio", "-srcfolder", FOLDER, file], check=True)
    return file


def main() -> None:
    install_qt_libraries()  # the bundle takes its copies from this machine
    install(BUILD / "environment", f"{ROOT}[formats]", *BUILDER)
    options = ["--noconfirm", "--distpath", DIST, "--workpath", BUILD]
    subprocess.run([program(BUILD / "environment", "pyinstaller"), *options, RECIPES / "qpi-studio.spec"], check=True)
    pack = {"win32": pack_for_windows, "darwin": pack_for_macos}.get(sys.platform, pack_for_linux)
    print(f"Built {FOLDER} and {pack()}.")


if __name__ == "__main__":
    main()
