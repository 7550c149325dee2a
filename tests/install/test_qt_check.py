"""What a user reads when no window can open. An empty file in the loader's path stands for a missing library."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PySide6.QtCore import QLibraryInfo

from qpi_studio.gui import system

ROOT = Path(__file__).parents[2]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Qt needs system libraries only on Linux")
PACKAGE_MANAGERS = {
    "apt-get": "sudo apt-get install -y libglib2.0-0",
    "dnf": "sudo dnf install -y 'libglib-2.0.so.0()(64bit)' 'libgthread-2.0.so.0()(64bit)'",
    "pacman": "libglib-2.0.so.0, libgthread-2.0.so.0. Install the packages that hold them.",
}


def refusal(folder, *broken, **variables):
    for name in broken:
        (folder / name).touch()
    (folder / "apt-get").touch(0o755)  # only looked for
    environment = {"LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', folder)}", "PATH": str(folder)}
    command = [sys.executable, "-m", "qpi_studio", "demo"]
    ended = subprocess.run(command, cwd=ROOT, env=environment | variables, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 1 and ended.stderr.startswith("Error: ")
    return ended.stderr


@linux_only
@pytest.mark.parametrize("library", ["libEGL.so.1", "libxcb-icccm.so.4"], ids=["at import", "in the platform plugin"])
def test_a_missing_library_gives_the_command_that_installs_it(tmp_path, library):
    expected = {system.LIBRARIES[name] for name in (library, *system.missing_libraries())}
    command = refusal(tmp_path, library, DISPLAY="unused").split("sudo apt-get install -y ")[1]
    assert sorted(command.split()) == sorted(expected)


@linux_only
def test_no_display_is_told_apart_from_a_missing_library(tmp_path):
    said = refusal(tmp_path, "libxcb-cursor.so.0", WAYLAND_DISPLAY=str(tmp_path / "gone"))
    assert "There is no display" in said and "qpi-studio run" in said and "libxcb" not in said


@linux_only
@pytest.mark.skipif(bool(system.missing_libraries()), reason="Qt's system libraries are absent")
def test_a_display_that_does_not_answer_is_named(tmp_path):
    assert "The display nonsense does not answer" in refusal(tmp_path, DISPLAY="nonsense")


def test_another_platform_plugin_needs_no_display(monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    monkeypatch.delenv("DISPLAY", raising=False)
    assert system.obstacle() == ""


@pytest.mark.parametrize("manager", PACKAGE_MANAGERS)
def test_the_advice_suits_the_distribution(monkeypatch, manager):
    monkeypatch.setattr(shutil, "which", lambda name: name == manager)
    assert system.advice(["libglib-2.0.so.0", "libgthread-2.0.so.0"]).endswith(PACKAGE_MANAGERS[manager])


@linux_only
@pytest.mark.skipif(not shutil.which("objdump"), reason="the program objdump is absent")
def test_the_list_holds_all_that_this_qt_links_to():
    folder = Path(QLibraryInfo.path(QLibraryInfo.LibraryPath.LibrariesPath))
    files = [folder / f"libQt6{name}.so.6" for name in ("Core", "DBus", "Gui", "Widgets", "Svg", "OpenGL", "XcbQpa")]
    needed = set(re.findall(r"NEEDED +(\S+)", subprocess.check_output(["objdump", "-p", *files], text=True)))
    python_has = re.compile(r"(ld-linux.*|lib(c|m|z|dl|rt|pthread|gcc_s|stdc\+\+))\.so")
    assert {name for name in needed if not (folder / name).exists() and not python_has.match(name)} == {
        *system.LIBRARIES
    }
