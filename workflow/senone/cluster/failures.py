"""Classify the failure of a cluster job, from its log, its markers and its scheduler."""

import re
from pathlib import Path

from senone.cluster.job_script import OOM_KILLER_MESSAGE
from senone.cluster.jobs import Failure, FailureKind, ListedJob
from senone.cluster.records import JobRecord, JobStore
from senone.cluster.schedulers import SCHEDULERS
from senone.utils.job_logs import read_error

_LOG_TAIL_BYTES = 100_000
# How Python, PyTorch, C++, the dynamic loader, OpenBLAS, LLVM and Slurm report a memory limit.
_OUT_OF_MEMORY = re.compile(
    r"\bMemoryError|can(no|')t allocate memory|bad_alloc"
    r"|failed to map segment|Memory allocation (still )?failed|LLVM ERROR: out of memory"
    r"|oom.kill event|Exceeded job memory limit",
    re.IGNORECASE,
)


def diagnose_failure(
    store: JobStore, record: JobRecord, listed: ListedJob | None
) -> Failure | None:
    """Explain a job that has ended without success. Return None while there is no evidence."""
    exit_status = store.read_exit_status(record.name)
    error = read_error(Path(record.rule_log)) if record.rule_log else None
    if error and error.kind in ("input", "gpu"):
        kind = FailureKind.GPU if error.kind == "gpu" else FailureKind.INPUT
        return Failure(kind, f"failed: {error.message}")
    reported = None
    if record.job_id and (listed or exit_status is None):
        scheduler = SCHEDULERS[record.scheduler]
        reported = scheduler.explain_failure(record.job_id, record.name, record.request, listed)
    reported_kind = reported.kind if reported else None
    output = _read_tail(Path(record.attempt_log))
    # The kernel counts for the whole node, so the job must also have lost a process.
    is_oom_killed = OOM_KILLER_MESSAGE in output and ("SIGKILL" in output or exit_status == 137)
    has_allocation_failed = (error and error.kind == "memory") or _OUT_OF_MEMORY.search(output)
    if reported_kind is FailureKind.MEMORY or is_oom_killed or has_allocation_failed:
        return Failure(FailureKind.MEMORY, f"ran out of memory ({record.request.memory_mb} MB)")
    if reported_kind is FailureKind.TIME or store.get_timeout_path(record.name).exists():
        return Failure(FailureKind.TIME, f"ran out of time ({record.request.minutes} min)")
    if exit_status:
        return Failure(FailureKind.OTHER, f"ended with status {exit_status}")
    if reported and not Path(record.attempt_log).exists():
        hint = f"It wrote no log, so check that the nodes can write to {Path.cwd()}"
        return Failure(reported.kind, f"{reported.description}. {hint}")
    return reported


def _read_tail(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(max(path.stat().st_size - _LOG_TAIL_BYTES, 0))
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return ""
