"""Opening and replacing files, with errors that name the file."""

import importlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import charset_normalizer

from qpi_studio.data.errors import FileError, QpiStudioError

AnyPath = str | os.PathLike[str]
MAX_TEXT_BYTES = 2**28


@contextmanager
def naming(path: AnyPath) -> Iterator[None]:
    """Turn the system's errors into ones that a user can read."""
    try:
        yield
    except OSError as error:
        raise FileError(path, f"{os.strerror(error.errno) if error.errno else error}.") from error


@contextmanager
def parsing(path: AnyPath, kind: str) -> Iterator[None]:
    """For calls into another library's parser, which may raise anything at a damaged file."""
    try:
        yield
    except (QpiStudioError, MemoryError):
        raise
    except Exception as error:
        raise FileError(path, f"this {kind} file is damaged: {str(error).rstrip('.')[:200] or repr(error)}.") from error


def from_extra(package: str, purpose: str) -> ModuleType:
    """A package of the extra `formats`, or an error with the command that installs it."""
    try:
        return importlib.import_module(package)
    except ImportError:
        raise QpiStudioError(
            f'{purpose} needs the package {package}. Install it with: pip install "qpi-studio[formats]"'
        ) from None


def decode(raw: bytes) -> str:
    """Text from bytes in any encoding that lab computers write. Latin-1 accepts every byte."""
    encodings = ["utf_8", "utf_16", "cp1252", "latin_1"]
    return str(charset_normalizer.from_bytes(raw, cp_isolation=encodings, threshold=100).best())


def read_text(path: AnyPath) -> str:
    with naming(path):
        if Path(path).stat().st_size > MAX_TEXT_BYTES:
            raise FileError(path, f"a text file may have {MAX_TEXT_BYTES >> 20} MB at most.")
        return decode(Path(path).read_bytes())


@contextmanager
def replacing(path: AnyPath, *, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once it is whole and on the disk.

    Only the given suffixes are written, so a slip of the hand cannot replace a raw file.
    """
    target = Path(path)
    if target.suffix.lower() not in suffixes:
        raise FileError(path, f"the name must end in {' or '.join(suffixes)}.")
    scratch = target.with_name(f".{uuid.uuid4().hex[:12]}.part")
    with naming(path):
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: AnyPath, text: str, *, suffixes: tuple[str, ...], encoding: str = "utf-8") -> None:
    with replacing(path, suffixes=suffixes) as scratch:
        scratch.write_text(text, encoding=encoding, errors="replace", newline="")
