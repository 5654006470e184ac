"""The interface that each scheduler's package implements."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from senone.cluster import sge, slurm
from senone.cluster.jobs import Failure, JobRequest, ListedJob
from senone.cluster.site import Site


class Scheduler(Protocol):
    """Its functions raise `SchedulerError`, or `SchedulerBusyError` if a later call may work."""

    TITLE: str
    CANCEL_COMMAND: str
    QUEUE_OPTION: str
    RESERVED_OPTIONS: dict[str, str]  # With the reason that the user cannot set each.

    def normalize_options(self, options: list[str]) -> list[str]:
        """Give each option that senone inspects its one canonical spelling."""

    def discover_site(self, site: Site) -> Site:
        """Supply each setting that the user left empty, and the limits of the job classes."""

    def check_request(self, site: Site, request: JobRequest) -> None:
        """Raise `SchedulerError` if the request could not run even on an idle cluster."""

    def submit_job(self, site: Site, request: JobRequest, name: str, script: str, log: Path) -> str:
        """Return the new job's id."""

    def list_jobs(self) -> list[ListedJob]:
        """Return the user's jobs, with one query."""

    def explain_failure(
        self, job_id: str, name: str, request: JobRequest, listed: ListedJob | None
    ) -> Failure | None:
        """Say why a job is held or was killed, or return None if the scheduler does not know."""

    def cancel_jobs(self, job_ids: Sequence[str]) -> None:
        """Request the cancellation. The jobs may stay listed for a while."""


SCHEDULERS: dict[str, Scheduler] = {"sge": sge, "slurm": slurm}
