"""Submit jobs as the scheduler accepts them, and follow all of them with one query a round."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from senone.cluster.commands import QueueFullError, SchedulerBusyError, SchedulerError
from senone.cluster.failures import diagnose_failure
from senone.cluster.job_script import build_job_script
from senone.cluster.jobs import Failure, FailureKind, JobRequest, JobState, ListedJob
from senone.cluster.records import JobRecord, JobStore
from senone.cluster.schedulers import SCHEDULERS
from senone.cluster.site import Site
from senone.cluster.site_check import Notify, verify_request

# While nothing changes, the query interval grows with the time since the last change.
_MIN_QUERY_INTERVAL_SECONDS = 4
_MAX_QUERY_INTERVAL_SECONDS = 30
_QUERY_INTERVAL_FRACTION = 0.1


@dataclass
class TrackedJob:
    record: JobRecord
    command: str  # Shell text.
    has_exit_status: bool = False
    missing_since: float | None = None
    failure: Failure | None = None  # Set while the job is being cancelled for it.


Outcome = tuple[TrackedJob, Failure | None]


class JobTracker:
    """One thread calls its methods."""

    def __init__(self, site: Site, store: JobStore, notify: Notify) -> None:
        self._site = site
        self._store = store
        self._notify = notify
        self._scheduler = SCHEDULERS[site.scheduler]
        self._jobs: dict[str, TrackedJob] = {}
        self._verified_requests: list[JobRequest] = []
        self._last_change_time = time.monotonic()
        self._last_query_time = self._last_change_time
        self._is_submission_paused = False
        self._last_wait_reason: type[SchedulerError] | None = None

    def add_job(self, job: TrackedJob) -> None:
        self._jobs[job.record.name] = job
        self._last_change_time = time.monotonic()

    def submit_jobs(self, should_stop: Callable[[], bool]) -> Iterator[Outcome]:
        """Submit the waiting jobs in order until the scheduler is busy. Yield the refused ones."""
        for job in [job for job in self._jobs.values() if job.record.job_id is None]:
            if self._is_submission_paused or should_stop():
                return
            try:
                self._submit_job(job)
            except SchedulerBusyError as error:
                # A submission that timed out may have succeeded. The next listing tells.
                self._is_submission_paused = True
                self._report_wait(error)
            except SchedulerError as error:
                yield self._finish_job(job, Failure(FailureKind.REFUSED, f"was refused: {error}"))

    def poll_jobs(self) -> Iterator[Outcome]:
        """Yield the jobs that have ended, each with its failure or None."""
        has_new_failure = False
        for name in self._store.list_exited_jobs() & self._jobs.keys():
            job = self._jobs[name]
            exit_status = self._store.read_exit_status(name)
            if exit_status == 0:
                yield self._finish_job(job, None)
            elif exit_status and not job.has_exit_status:  # The scheduler may yet requeue it.
                job.has_exit_status = True
                has_new_failure = True
                self._last_change_time = time.monotonic()
        if not (self._jobs and (has_new_failure or self._is_query_due())):
            return
        self._last_query_time = time.monotonic()
        try:
            listing = self._scheduler.list_jobs()
        except SchedulerError as error:  # A master that is down or busy has lost no job.
            self._report_wait(error)
            return
        self._is_submission_paused = False
        listed_by_name: dict[str, list[ListedJob]] = {}
        for listed in listing:
            listed_by_name.setdefault(listed.name, []).append(listed)
        for job in list(self._jobs.values()):
            if failure := self._check_job(job, listed_by_name.get(job.record.name, [])):
                yield self._finish_job(job, failure)

    def _is_query_due(self) -> bool:
        now = time.monotonic()
        interval = _QUERY_INTERVAL_FRACTION * (now - self._last_change_time)
        if not self._is_submission_paused:
            interval = max(interval, _MIN_QUERY_INTERVAL_SECONDS)
        return now - self._last_query_time >= min(interval, _MAX_QUERY_INTERVAL_SECONDS)

    def _submit_job(self, job: TrackedJob) -> None:
        record = job.record
        if record.request not in self._verified_requests:
            verify_request(self._site, record.request, "it")
            self._verified_requests.append(record.request)
        self._store.save_record(record)
        script = build_job_script(self._site, self._store, record, job.command)
        job_id = self._scheduler.submit_job(
            self._site, record.request, record.name, script, Path(record.attempt_log)
        )
        self._set_job_id(job, job_id)
        self._notify(
            f"Submitted {record.label} as {self._scheduler.TITLE} job {job_id} "
            f"({record.request.describe_amounts()})."
        )

    def _set_job_id(self, job: TrackedJob, job_id: str) -> None:
        job.record.job_id = job_id
        self._store.save_record(job.record)
        self._last_change_time = time.monotonic()
        if self._last_wait_reason is not QueueFullError:  # A job limit is reported only once.
            self._last_wait_reason = None

    def _check_job(self, job: TrackedJob, entries: list[ListedJob]) -> Failure | None:
        """Return the job's failure once it can no longer write. `entries` have its name."""
        record = job.record
        if record.job_id is None:
            if not entries:
                return None
            self._set_job_id(job, entries[0].job_id)
        duplicates = [
            entry.job_id for entry in entries if entry.job_id != record.job_id and entry.may_write
        ]
        if duplicates:  # The master accepted a timed-out submission after its repetition.
            self._scheduler.cancel_jobs(duplicates)
        listed = next((entry for entry in entries if entry.job_id == record.job_id), None)
        if listed is None or not listed.may_write:
            return job.failure or self._check_absent_job(job, listed)
        job.missing_since = None
        if job.failure is None and listed.state is JobState.HELD:
            job.failure = self._scheduler.explain_failure(
                listed.job_id, record.name, record.request, listed
            )
        elif listed.state is JobState.UNSATISFIABLE:
            keys = " or ".join(map(self._site.locate_key, ["max_minutes", "options"]))
            description = f"({record.request.describe_amounts()}) can never start: {listed.detail}"
            job.failure = Failure(FailureKind.REFUSED, f"{description}. Change {keys}")
        if job.failure:
            self._scheduler.cancel_jobs([listed.job_id])
        return None

    def _check_absent_job(self, job: TrackedJob, listed: ListedJob | None) -> Failure | None:
        record = job.record
        if self._store.read_exit_status(record.name) == 0:
            return None  # It ended after this round's check, so the next round finishes it.
        is_unreachable = listed is not None and listed.state is JobState.UNREACHABLE
        if not is_unreachable and (failure := diagnose_failure(self._store, record, listed)):
            if listed:  # Slurm must not requeue it beside its successor.
                self._scheduler.cancel_jobs([listed.job_id])
            return failure
        now = time.monotonic()
        if job.missing_since is None:
            job.missing_since = now
        if now - job.missing_since < self._site.lost_seconds:
            return None  # The exit status may be slow to cross NFS, or the node may return.
        if listed and is_unreachable:
            self._scheduler.cancel_jobs([listed.job_id])
            return Failure(FailureKind.OTHER, "is on a node that does not answer")
        return Failure(FailureKind.OTHER, "was deleted or lost")

    def _finish_job(self, job: TrackedJob, failure: Failure | None) -> Outcome:
        del self._jobs[job.record.name]
        self._store.remove_job(job.record.name)
        self._last_change_time = time.monotonic()
        return job, failure

    def _report_wait(self, error: SchedulerError) -> None:
        if type(error) is not self._last_wait_reason:
            self._last_wait_reason = type(error)
            self._notify(f"Waiting for {self._scheduler.TITLE}: {error}")
