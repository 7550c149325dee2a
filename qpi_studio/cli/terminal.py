"""Progress and messages in the terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qpi_studio.data.progress import Progress, silent


@contextmanager
def progress_bar(title: str) -> Iterator[Progress]:
    """A callback that draws a bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield silent
        return
    import rich.console
    import rich.progress

    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeElapsedColumn(),
    )
    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(title, total=1)

        def show(fraction: float, message: str = "", preview: Any = None) -> None:
            bar.update(task, completed=min(fraction, 0.999), description=f"{title}  {message}")

        yield show


def complain(error: object) -> None:
    print(f"Error: {error}", file=sys.stderr)
