"""Install QPI Studio as a user would, outside the checkout, and run self_test.py there.

python packaging/check_install.py                a wheel built here and this clone's git URL, each in a new environment
python packaging/check_install.py bundle         what build_bundle.py left in dist/, with no Python on the path

The git URL gives the last commit; the wheel gives the files as they are. With no display, put `xvfb-run -a` in front.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from build_bundle import EXECUTABLE
from start import ROOT, install, program


def build_wheel(folder: Path) -> Path:
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def passes(way: str, folder: Path) -> bool:
    folder.mkdir(parents=True)
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "VIRTUAL_ENV"))}
    if way == "bundle":
        command = [EXECUTABLE, "--self-test"]
        variables["PATH"] = str(folder)
    else:
        source = str(build_wheel(folder)) if way == "wheel" else f"git+{ROOT.as_uri()}"
        for requirement in (source, "qpi-studio[formats]"):  # older pips take no extras with a local git URL
            install(folder / "environment", "--no-compile", requirement)
        command = [program(folder / "environment"), "-I", ROOT / "packaging" / "self_test.py"]
    return subprocess.call([*command, folder / "test"], cwd=folder, env=variables) == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("way", nargs="?", choices=["wheel", "git", "bundle"], help="by default wheel, then git")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder to work in, which is not removed")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="qpi-", ignore_cleanup_errors=True) as scratch:
        folder = (given.keep or Path(scratch)).absolute()
        passed = {way: passes(way, folder / way) for way in ([given.way] if given.way else ["wheel", "git"])}
    print(*(f"{way}: {'passed' if good else 'FAILED'}" for way, good in passed.items()), sep="\n")
    return 0 if all(passed.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
