"""The callback through which long work reports, and is cancelled."""

from typing import Any, Protocol


class Progress(Protocol):
    """Called often, with the fraction done. It raises `Cancelled` to stop the work."""

    def __call__(self, fraction: float, message: str = "", preview: Any = None) -> None: ...


def silent(fraction: float, message: str = "", preview: Any = None) -> None:
    """The callback of work that nobody watches."""


def part(progress: Progress, start: float, stop: float) -> Progress:
    """A callback for the share of a job that lies between two fractions."""

    def report(fraction: float, message: str = "", preview: Any = None) -> None:
        progress(start + fraction * (stop - start), message, preview)

    return report
