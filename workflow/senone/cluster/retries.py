"""Decide whether a failed job is submitted again, and with what request."""

from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

from senone.cluster.jobs import FailureKind, JobRequest
from senone.cluster.records import JobRecord
from senone.cluster.site import Site


class Retry(Enum):
    NEVER = auto()
    COUNTED = auto()  # Against Snakemake's `--retries`.
    UNCOUNTED = auto()


def get_mtime_ns(path: str | None) -> int | None:
    try:
        return Path(path).stat().st_mtime_ns if path else None
    except FileNotFoundError:
        return None


def choose_retry(site: Site, record: JobRecord, kind: FailureKind) -> Retry:
    if kind in (FailureKind.INPUT, FailureKind.REFUSED):
        return Retry.NEVER
    if kind is FailureKind.GPU:  # The next attempt is on the CPU, so this happens once.
        return Retry.UNCOUNTED
    if (
        kind is FailureKind.MEMORY
        and increase_request(site, record.request, kind) == record.request
    ):
        return Retry.NEVER
    has_progressed = get_mtime_ns(record.checkpoint) != record.checkpoint_mtime_ns
    if kind is FailureKind.TIME and has_progressed:
        return Retry.UNCOUNTED
    return Retry.COUNTED


def increase_request(site: Site, request: JobRequest, kind: FailureKind) -> JobRequest:
    """Double the resource that the job ran out of, up to the site's limit."""
    job_class = site.get_job_class(request.gpus)
    if kind is FailureKind.MEMORY and request.memory_mb:
        return replace(
            request, memory_mb=_double_amount(request.memory_mb, job_class.max_memory_mb)
        )
    if kind is FailureKind.TIME and request.minutes:
        return replace(request, minutes=_double_amount(request.minutes, job_class.max_minutes))
    return request


def _double_amount(amount: int, limit: int | None) -> int:
    return max(amount, min(2 * amount, limit or 2 * amount))
