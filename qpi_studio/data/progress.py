"""The callback through which long work reports, and is cancelled."""

from typing import Any, Protocol


class Progress(Protocol):
    """Called often, with the fraction done. It raises `Cancelled` to stop the work."""

    def __call__(self, fraction: float, message: str = "", preview: Any = None) -> None: ...


onlookers: list[Progress] = []  # a notebook's progress bar


def silent(fraction: float, message: str = "", preview: Any = None) -> None:
    """The callback of work that was given none. Only onlookers hear of it."""
    for onlooker in onlookers:
        onlooker(fraction, message)


def part(progress: Progress, start: float, stop: float) -> Progress:
    """A callback for the share of a job that lies between two fractions."""

    def report(fraction: float, message: str = "", preview: Any = None) -> None:
        progress(start + fraction * (stop - start), message, preview)

    return report
