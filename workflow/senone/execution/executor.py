"""The Snakemake executor that runs jobs on a Grid Engine or Slurm site."""

import math
import shlex
import sys
import threading
import time
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from snakemake_interface_executor_plugins.settings import ExecMode

from senone.cluster.jobs import Failure, FailureKind, JobRequest
from senone.cluster.log_follower import LogFollower
from senone.cluster.records import JobRecord
from senone.cluster.retries import Retry, choose_retry, get_mtime_ns, increase_request
from senone.cluster.site import Site
from senone.cluster.tracker import JobTracker, TrackedJob
from senone.execution.inherited_jobs import hash_site
from senone.execution.job_descriptions import (
    compute_signature,
    get_checkpoint,
    get_label,
    get_request,
    get_rule_log,
)
from senone.experiment.run import Run
from senone.utils.job_logs import append_error, get_event_path


@dataclass
class _JobHistory:
    """What the attempts of one Snakemake job have in common."""

    planned_request: JobRequest
    min_memory_mb: int = 0
    min_minutes: int = 0
    retry: Retry = Retry.COUNTED

    def keep_increases(self, planned: JobRequest, request: JobRequest) -> None:
        """Make each amount by which `request` exceeds `planned` a minimum for later attempts."""
        is_other_job_class = request.gpus != planned.gpus  # After a fallback to the CPU.
        if request.memory_mb and (
            is_other_job_class or request.memory_mb > (planned.memory_mb or 0)
        ):
            self.min_memory_mb = request.memory_mb
        if request.minutes and (is_other_job_class or request.minutes > (planned.minutes or 0)):
            self.min_minutes = request.minutes


@dataclass
class _Attempt:
    job: Any
    tracked: TrackedJob
    follower: LogFollower | None
    is_from_dead_run: bool = False  # It ended before this run began.


class ClusterExecutor(RealExecutor):
    """Snakemake's thread describes the jobs. A second thread makes every call to the scheduler."""

    def __init__(self, workflow: Any, logger: Any, run: Run, site: Site) -> None:
        super().__init__(workflow, logger)
        self._run = run
        self._site = site
        self._tracker = JobTracker(site, run.job_store, logger.info)
        self._histories: dict[Any, _JobHistory] = {}
        self._new_attempts: SimpleQueue[_Attempt] = SimpleQueue()
        self._attempts: dict[str, _Attempt] = {}
        self._has_work = threading.Event()
        self._is_stopping = threading.Event()
        self._thread = threading.Thread(target=self._track_jobs, daemon=True)
        self._thread.start()

    def run_job(self, job: Any) -> None:
        request = get_request(job, self._site)
        history = self._histories.setdefault(job, _JobHistory(request))
        inherited = None if job.is_group() else self._run.claim_job(job.name, job.wildcards_dict)
        if inherited:
            record = inherited.record
            tracked = TrackedJob(record, command="")
            if inherited.is_active:
                self.logger.info(f"Reattached to job {record.job_id} ({record.label}).")
            else:
                tracked.missing_since = -math.inf
        else:
            request = replace(
                request,
                memory_mb=max(request.memory_mb or 0, history.min_memory_mb) or None,
                minutes=max(request.minutes or 0, history.min_minutes) or None,
            )
            record = self._create_record(job, history.planned_request, request)
            tracked = TrackedJob(record, self._build_command(job, record))
            job.register()  # Before the submission, since a job that finishes removes the marks.
        follower = None
        if record.rule_log and not inherited:  # Those events are an earlier attempt's.
            get_event_path(Path(record.rule_log)).unlink(missing_ok=True)
        if record.rule_log and record.checkpoint:
            follower = LogFollower(Path(record.rule_log))
        if inherited and follower:
            for message in follower.read_new_messages()[-1:]:
                self.logger.info(f"{record.label}: {message}")
        is_from_dead_run = inherited is not None and not inherited.is_active
        self._new_attempts.put(_Attempt(job, tracked, follower, is_from_dead_run))
        self._has_work.set()

    def take_retry(self, job: Any) -> Retry:
        """Return how the job's last failure is retried."""
        history = self._histories[job]
        retry = history.retry
        history.retry = Retry.COUNTED
        return retry

    def stop_tracking(self) -> None:
        self._is_stopping.set()
        self._has_work.set()

    def shutdown(self) -> None:
        self.stop_tracking()
        self._thread.join()

    def cancel(self) -> None:
        """Only stop. Whether the jobs are cancelled depends on the signal that ended the run."""
        self.shutdown()

    def _create_record(self, job: Any, planned: JobRequest, request: JobRequest) -> JobRecord:
        label = get_label(job, self._run.log_directory)
        attempt_directory = self._run.log_directory / self._site.scheduler
        attempt_directory.mkdir(parents=True, exist_ok=True)
        attempt_logs = (attempt_directory / f"{label}.attempt{number}.log" for number in count(1))
        rule_log = get_rule_log(job, self._run.log_directory)
        if rule_log:  # An earlier attempt's error must not pass for this one's.
            rule_log.unlink(missing_ok=True)
        checkpoint = get_checkpoint(job, self._run.log_directory)
        return JobRecord(
            name=self._run.job_store.make_job_name(label),
            label=label,
            scheduler=self._site.scheduler,
            rule=job.name,
            wildcards={} if job.is_group() else dict(job.wildcards_dict),
            signature=compute_signature(job),
            site_digest=hash_site(self._site),
            planned_request=planned,
            request=request,
            attempt_log=str(next(path for path in attempt_logs if not path.exists())),
            rule_log=str(rule_log) if rule_log else None,
            checkpoint=checkpoint,
            checkpoint_mtime_ns=get_mtime_ns(checkpoint),
        )

    def _build_command(self, job: Any, record: JobRecord) -> str:
        command: str = self.format_job_exec(job)
        if input_paths := job.get_wait_for_files():
            list_path = self._run.job_store.get_inputs_path(record.name)
            list_path.parent.mkdir(exist_ok=True)
            list_path.write_text("".join(f"{path}\n" for path in input_paths), "utf-8")
            command += f" --wait-for-files-file {shlex.quote(str(list_path))}"
        if template_path := self.workflow.remote_execution_settings.jobscript:
            template = Path(template_path).read_text("utf-8")
            return template.format(properties=job.properties(), exec_job=command)
        return command

    def _track_jobs(self) -> None:
        interval = self.workflow.remote_execution_settings.seconds_between_status_checks
        next_poll_time = 0.0
        try:
            while not self._is_stopping.is_set():
                self._has_work.clear()
                while not self._new_attempts.empty():
                    attempt = self._new_attempts.get()
                    self._attempts[attempt.tracked.record.name] = attempt
                    self._tracker.add_job(attempt.tracked)
                if time.monotonic() >= next_poll_time:
                    next_poll_time = time.monotonic() + interval
                    for attempt in self._attempts.values():
                        self._show_progress(attempt)
                    for tracked, failure in self._tracker.poll_jobs():
                        self._report_outcome(tracked.record, failure)
                for tracked, failure in self._tracker.submit_jobs(self._is_stopping.is_set):
                    self._report_outcome(tracked.record, failure)
                self._has_work.wait(max(next_poll_time - time.monotonic(), 0))
        except Exception as error:
            self.workflow.scheduler.executor_error_callback(error)

    def _show_progress(self, attempt: _Attempt) -> None:
        if attempt.follower:
            for message in attempt.follower.read_new_messages():
                self.logger.info(f"{attempt.tracked.record.label}: {message}")

    def _report_outcome(self, record: JobRecord, failure: Failure | None) -> None:
        attempt = self._attempts.pop(record.name)
        self._show_progress(attempt)
        if failure is None:
            self.report_job_success(SubmittedJobInfo(attempt.job, record.job_id))
        else:
            self._handle_failure(attempt, record, failure)
            self.workflow.scheduler.error_callback(attempt.job)

    def _handle_failure(self, attempt: _Attempt, record: JobRecord, failure: Failure) -> None:
        """Prepare the job's next attempt, and tell the user."""
        history = self._histories[attempt.job]
        history.retry = choose_retry(self._site, record, failure.kind)
        if attempt.is_from_dead_run:
            history.retry = Retry.UNCOUNTED
        next_request = increase_request(self._site, record.request, failure.kind)
        history.keep_increases(record.planned_request, next_request)
        subject = f"Job {record.job_id} ({record.label})" if record.job_id else record.label
        message = f"{subject} {failure.description.rstrip('.')}."
        if failure.kind is FailureKind.GPU and not attempt.is_from_dead_run:
            self._run.plan.disable_gpu(record.wildcards["system"])
            history.min_memory_mb = 0
            history.min_minutes = 0
            self.logger.warning(f"{message} It now trains on the CPU; `device: cuda` forbids that.")
            return
        if history.retry is Retry.UNCOUNTED:
            self.logger.info(f"{message} It continues in another job.")
            return
        is_exhausted = failure.kind in (FailureKind.MEMORY, FailureKind.TIME)
        if is_exhausted and next_request == record.request:
            message += f" That is the site's limit, so name a larger `queue` in {self._site.path}."
        if record.rule_log and failure.kind is not FailureKind.INPUT:
            append_error(Path(record.rule_log), message)  # For the summary and the status.
        attempt_logs = [record.attempt_log] if Path(record.attempt_log).exists() else []
        job_info = SubmittedJobInfo(attempt.job, record.job_id)
        self.print_job_error(job_info, message, aux_logs=attempt_logs)

    # These methods define the Snakemake command line that runs one job on its node.

    @property
    def cores(self) -> str:
        return "all"

    def get_job_args(self, job: Any, **_: Any) -> str:
        return str(super().get_job_args(job, cores=max(job.threads, 1)))

    def get_exec_mode(self) -> ExecMode:
        return ExecMode.REMOTE

    def get_python_executable(self) -> str:
        return shlex.quote(sys.executable)
