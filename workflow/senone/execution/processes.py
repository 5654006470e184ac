"""End the processes that a run started on this host."""

import threading
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress

import psutil

_KILL_DELAY_SECONDS = 3  # For a job to remove its scratch copies.
_SUSPEND_TIMEOUT_SECONDS = 2  # A process that waits for a disk takes no signal.
_HALTED_STATES = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)


@contextmanager
def terminating_descendants() -> Iterator[None]:
    """Send SIGTERM, and later SIGKILL, to all descendants, also to those started in the block."""
    is_done = threading.Event()
    thread = threading.Thread(target=_terminate_descendants, args=[is_done], daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


def _terminate_descendants(is_done: threading.Event) -> None:
    # A process stays here after its parent's death, when it is no longer a descendant.
    kill_times: dict[psutil.Process, float] = {}
    while True:
        is_last_search = is_done.is_set()
        for process in _suspend_new_descendants(kill_times):
            kill_times[process] = time.monotonic() + _KILL_DELAY_SECONDS
            with suppress(psutil.Error):
                process.terminate()
                process.resume()
        has_live_process = False
        for process, kill_time in kill_times.items():
            with suppress(psutil.Error):
                if process.status() == psutil.STATUS_ZOMBIE:
                    continue
                if time.monotonic() < kill_time:
                    has_live_process = True
                else:
                    process.kill()
        if is_last_search and not has_live_process:
            return
        time.sleep(0.05)


def _suspend_new_descendants(known_processes: Container[psutil.Process]) -> set[psutil.Process]:
    """Suspend and return the other descendants.

    A running process could fork between the search and its own death, and leave an orphan that
    no later search finds. So the search is repeated until all that it finds are suspended.
    """
    suspended: set[psutil.Process] = set()
    while True:
        descendants = psutil.Process().children(recursive=True)
        running = [
            process
            for process in descendants
            if process not in known_processes and process not in suspended
        ]
        if not running:
            return suspended
        deadline = time.monotonic() + _SUSPEND_TIMEOUT_SECONDS
        for process in running:
            with suppress(psutil.Error):
                process.suspend()
        for process in running:
            with suppress(psutil.Error):
                while process.status() not in _HALTED_STATES and time.monotonic() < deadline:
                    time.sleep(0.001)
        suspended.update(running)
