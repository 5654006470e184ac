"""List, diagnose and delete Grid Engine jobs."""

import getpass
from collections.abc import Sequence
from contextlib import suppress

from senone.cluster.commands import SchedulerBusyError, SchedulerError, run_command
from senone.cluster.jobs import Failure, FailureKind, JobRequest, JobState, ListedJob
from senone.cluster.sge.values import parse_megabytes, parse_seconds, query_fields, query_xml

CANCEL_COMMAND = "qdel"
_RESCHEDULED = "25"  # The `failed` code of a run that was requeued; see sge_status(5).
_LIMIT_FRACTION = 0.97  # Usage is sampled, so a job that a limit killed can show slightly less.


def list_jobs() -> list[ListedJob]:
    # `-s prs` and `-u` override any filter in the user's .sge_qstat.
    root = query_xml("qstat", "-f", "-ne", "-xml", "-s", "prs", "-u", getpass.getuser())
    if root.find("job_info") is None:
        raise SchedulerBusyError(f"qstat failed: {' '.join(''.join(root.itertext()).split())}")
    jobs = []
    for queue in root.iterfind(".//job_list/.."):
        for job in queue.iterfind("job_list"):
            flags = job.findtext("state", "")
            if "E" in flags:
                state = JobState.HELD
            elif "u" in queue.findtext("state", ""):
                state = JobState.UNREACHABLE
            elif job.get("state") == "pending":
                state = JobState.QUEUED
            else:
                state = JobState.RUNNING
            job_id = job.findtext("JB_job_number", "")
            jobs.append(ListedJob(job_id, job.findtext("JB_name", ""), state, flags))
    return jobs


def explain_failure(
    job_id: str, name: str, request: JobRequest, listed: ListedJob | None
) -> Failure | None:
    if listed:
        lines = []
        with suppress(SchedulerError):
            lines = run_command("qstat", "-j", job_id).splitlines()
        reasons = (line.split(":", 1)[-1].strip() for line in lines if line.startswith("error"))
        return Failure(FailureKind.OTHER, f"is held in an error state: {'; '.join(reasons)}")
    try:
        # The last record counts, because a requeued job has several and ids are reused.
        record = query_fields("qacct", "-j", job_id)
    except SchedulerError:  # Accounting is written late, and some sites close it to users.
        return None
    failed = record.get("failed", "0")
    exit_status = record.get("exit_status", "0")
    if record.get("jobname") != name or failed.startswith(_RESCHEDULED):
        return None
    if failed == exit_status == "0":
        return None
    # Code 37 stands for h_rt, h_cpu and h_vmem alike, so the usage has to decide.
    seconds = parse_seconds(record.get("ru_wallclock", "")) or 0
    memory_mb = parse_megabytes(record.get("maxvmem", "")) or 0
    is_killed_by_limit = failed.startswith("37")
    if request.minutes and seconds >= _LIMIT_FRACTION * 60 * request.minutes:
        kind = FailureKind.TIME
    elif is_killed_by_limit and request.memory_mb:
        has_reached_memory = memory_mb >= _LIMIT_FRACTION * request.memory_mb
        kind = FailureKind.MEMORY if has_reached_memory else FailureKind.TIME
    else:
        kind = FailureKind.OTHER
    usage = f"{seconds:.0f} s and {memory_mb:.0f} MB"
    return Failure(kind, f"was killed after {usage}: failed {failed}, exit status {exit_status}")


def cancel_jobs(job_ids: Sequence[str]) -> None:
    with suppress(SchedulerError):  # It also fails if one of them has just ended.
        run_command(CANCEL_COMMAND, *job_ids)
