"""The state of an experiment's cluster jobs, whether or not its controller is alive."""

from pathlib import Path
from typing import NamedTuple

from senone.cluster.commands import SchedulerError
from senone.cluster.failures import diagnose_failure
from senone.cluster.jobs import JobState, ListedJob
from senone.cluster.records import JobRecord, JobStore
from senone.cluster.schedulers import SCHEDULERS
from senone.experiment.result_paths import ResultPaths
from senone.utils.job_logs import JobLog, read_log

_STATE_NAMES = {
    JobState.QUEUED: "queued",
    JobState.RUNNING: "running",
    JobState.HELD: "held after an error",
    JobState.UNSATISFIABLE: "queued, but over a limit",
    JobState.UNREACHABLE: "on a node that does not answer",
}


class ClusterJob(NamedTuple):
    log: JobLog
    job_id: str | None
    state: str
    is_active: bool = False


def query_cluster_jobs(results_directory: Path) -> tuple[list[ClusterJob], str]:
    """Return the jobs that have not succeeded, and a note if the scheduler does not answer."""
    store = JobStore(ResultPaths(results_directory).run_directory)
    records = [
        record for record in store.load_records() if store.read_exit_status(record.name) != 0
    ]
    if not records:
        return [], ""
    experiment_directory = results_directory.absolute().parents[1]
    for record in records:  # Their paths are relative to the run's working directory.
        record.attempt_log = str(experiment_directory / record.attempt_log)
        record.rule_log = record.rule_log and str(experiment_directory / record.rule_log)
    scheduler = SCHEDULERS[records[0].scheduler]
    try:
        listing = {job.name: job for job in scheduler.list_jobs()}
    except SchedulerError as error:
        jobs = [
            ClusterJob(_read_job_log(results_directory, record), record.job_id, "submitted")
            for record in records
        ]
        return jobs, f"\n  {scheduler.TITLE} cannot be queried: {error}"
    jobs = [
        _describe_job(results_directory, store, record, listing.get(record.name))
        for record in records
    ]
    return jobs, ""


def _describe_job(
    results_directory: Path, store: JobStore, record: JobRecord, listed: ListedJob | None
) -> ClusterJob:
    log = _read_job_log(results_directory, record)
    if listed and listed.state in _STATE_NAMES:
        return ClusterJob(log, listed.job_id, _STATE_NAMES[listed.state], listed.may_write)
    if record.job_id is None:
        return ClusterJob(log, None, "not submitted yet")
    failure = diagnose_failure(store, record, listed)
    state = failure.description.partition(":")[0] if failure else "no longer listed"
    return ClusterJob(log, record.job_id, state)


def _read_job_log(results_directory: Path, record: JobRecord) -> JobLog:
    if record.rule_log:
        log_directory = Path(ResultPaths(results_directory.absolute()).log_directory)
        return read_log(Path(record.rule_log), log_directory)
    return JobLog(Path(record.attempt_log), record.rule, "")
