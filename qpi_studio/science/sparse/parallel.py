"""Independent parts of one job on several cores. The FFTs release the interpreter, so threads suffice."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from qpi_studio.data.errors import Cancelled
from qpi_studio.science.sparse.lasso import Tick


def run_together(jobs: Sequence[Callable[[Tick], None]], watch: Tick) -> None:
    """Run jobs on several cores. Only this thread calls `watch`; if that raises, the jobs stop at their next tick."""
    stopped = threading.Event()

    def tick() -> None:
        if stopped.is_set():
            raise Cancelled

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        pending = {pool.submit(job, tick) for job in jobs}
        try:
            while pending:
                finished, pending = wait(pending, timeout=0.1, return_when=FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                watch()
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
