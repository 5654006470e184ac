"""Cancel an experiment's cluster jobs."""

import time
from collections.abc import Callable

from senone.cluster.commands import SchedulerError
from senone.cluster.schedulers import Scheduler

_CANCEL_TIMEOUT_SECONDS = 300


def cancel_and_wait(scheduler: Scheduler, is_selected: Callable[[str], bool]) -> None:
    """Cancel the jobs whose names are selected, and wait until none of them can write."""
    deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
    while True:
        jobs = [job for job in scheduler.list_jobs() if is_selected(job.name)]
        job_ids = [job.job_id for job in jobs if job.may_write]
        if not job_ids:
            return
        if time.monotonic() > deadline:
            raise SchedulerError(
                f"{scheduler.TITLE} still lists the jobs {' '.join(job_ids)}, "
                f"{_CANCEL_TIMEOUT_SECONDS} s after their cancellation."
            )
        scheduler.cancel_jobs(job_ids)
        time.sleep(1)
