"""Grid Engine, as a `senone.cluster.schedulers.Scheduler`."""

from senone.cluster.sge.discovery import discover_site
from senone.cluster.sge.listing import CANCEL_COMMAND, cancel_jobs, explain_failure, list_jobs
from senone.cluster.sge.submission import (
    QUEUE_OPTION,
    RESERVED_OPTIONS,
    check_request,
    normalize_options,
    submit_job,
)

TITLE = "Grid Engine"

__all__ = [
    "CANCEL_COMMAND",
    "QUEUE_OPTION",
    "RESERVED_OPTIONS",
    "TITLE",
    "cancel_jobs",
    "check_request",
    "discover_site",
    "explain_failure",
    "list_jobs",
    "normalize_options",
    "submit_job",
]
