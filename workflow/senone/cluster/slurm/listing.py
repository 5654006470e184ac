"""List, diagnose and cancel Slurm jobs. squeue(1) lists the states and reasons."""

import getpass
import re
from collections.abc import Sequence
from contextlib import suppress

from senone.cluster.commands import SchedulerError, run_command
from senone.cluster.jobs import Failure, FailureKind, JobRequest, JobState, ListedJob

CANCEL_COMMAND = "scancel"
_FAILURE_KINDS = {"TIMEOUT": FailureKind.TIME, "OUT_OF_MEMORY": FailureKind.MEMORY}
_ENDED_STATES = {"COMPLETED", "FAILED", "CANCELLED", "NODE_FAIL", "BOOT_FAIL", "DEADLINE"}
_ENDED_STATES |= {"PREEMPTED", "REVOKED", *_FAILURE_KINDS}
_QUEUED_STATES = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD")
_ERROR_HOLD = re.compile(r"requeued.held|JobHoldMaxRequeue|SPECIAL_EXIT")
_UNSATISFIABLE = re.compile(r"PartitionTimeLimit|BadConstraints|(QOS|Assoc)Max\w+PerJob")


def list_jobs() -> list[ListedJob]:
    """Ended jobs stay listed for MinJobAge, five minutes by default, so sacct is not needed."""
    options = "--noheader", "--all", "--states=all", "--format=%i|%T|%r|%j"
    jobs = []
    for line in run_command("squeue", *options, f"--user={getpass.getuser()}").splitlines():
        if line.count("|") < 3:  # With SLURM_CLUSTERS, a line names the cluster.
            continue
        job_id, state_name, reason, name = line.split("|", 3)
        detail = state_name if reason == "None" else f"{state_name} ({reason})"
        if state_name in _ENDED_STATES:
            state = JobState.ENDED
        elif _ERROR_HOLD.search(detail):
            state = JobState.HELD
        elif state_name in _QUEUED_STATES:
            state = JobState.UNSATISFIABLE if _UNSATISFIABLE.match(reason) else JobState.QUEUED
        else:
            state = JobState.RUNNING
        jobs.append(ListedJob(job_id, name, state, detail))
    return jobs


def explain_failure(
    job_id: str, name: str, request: JobRequest, listed: ListedJob | None
) -> Failure | None:
    if listed is None or listed.detail.startswith("COMPLETED"):
        return None
    if listed.state is JobState.HELD:
        return Failure(FailureKind.OTHER, f"is held: {listed.detail}")
    kind = _FAILURE_KINDS.get(listed.detail.split()[0], FailureKind.OTHER)
    return Failure(kind, f"ended in the state {listed.detail}")


def cancel_jobs(job_ids: Sequence[str]) -> None:
    with suppress(SchedulerError):  # It also fails if one of them has just ended.
        run_command(CANCEL_COMMAND, *job_ids)
