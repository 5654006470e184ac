"""A job's event records: JSON Lines beside its text log, for the status, retries and the report.

People read `<name>.log`. Programs read only `<name>.jsonl`, so a log message can be reworded.
"""

import json
import logging
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from senone.utils.errors import InputError

# `input` is an error that only the user can correct, so its job is not retried.
ErrorKind = Literal["input", "gpu", "memory", "other"]
Event = dict[str, Any]

_EVENT_SUFFIX = ".jsonl"


class UnusableGpuError(InputError):
    """The job's GPU does not work. On a cluster, another node's may."""


class ResourceUsage(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_memory_mb: float


class JobError(NamedTuple):
    kind: ErrorKind
    message: str


class JobLog(NamedTuple):
    """The state of a job's last attempt."""

    path: Path  # Of the text log.
    stage: str
    owner: str  # The system, shared directory or set of the job, followed by any shard.
    modified_time: float = 0
    progress: str = ""
    error: JobError | None = None
    usage: ResourceUsage | None = None

    @property
    def is_finished(self) -> bool:
        return self.usage is not None

    def belongs_to(self, system_name: str) -> bool:
        pattern = rf"{re.escape(system_name)}(\.(\d+|dev|\w+_\w+|egs|chunks))*"
        return bool(re.fullmatch(pattern, self.owner))


class EventFormatter(logging.Formatter):
    """Format a log record as JSON, with the fields that its `extra` has under `event`."""

    def format(self, record: logging.LogRecord) -> str:
        default_type = "warning" if record.levelno >= logging.WARNING else "info"
        fields = {"type": default_type, "time": record.created, "message": record.getMessage()}
        return json.dumps(fields | getattr(record, "event", {}))


def get_event_path(log_path: Path) -> Path:
    return log_path.with_suffix(_EVENT_SUFFIX)


def make_error_event(error: JobError) -> Event:
    return {"type": "error", "kind": error.kind, "message": error.message}


def log_progress(message: str) -> None:
    """Log a training's progress, which `senone status` and a cluster run's terminal show."""
    logging.getLogger("senone").info(message, extra={"event": {"type": "progress"}})


def append_error(log_path: Path, message: str) -> None:
    """Record the failure of a job that could not do so itself."""
    event = make_error_event(JobError("other", message)) | {"time": time.time()}
    with suppress(OSError):  # The terminal has the message too.
        log_path.parent.mkdir(parents=True, exist_ok=True)
        with open(log_path, "a", encoding="utf-8") as file:
            file.write(f"{time.strftime('%F %T')} Error: {message}\n")
        with open(get_event_path(log_path), "a", encoding="utf-8") as file:
            file.write(f"\n{json.dumps(event)}\n")  # A killed job may have left half a line.


def read_events(log_path: Path) -> list[Event]:
    """Return the complete events of a job, or none if it has not started."""
    try:
        lines = get_event_path(log_path).read_bytes().splitlines()
    except FileNotFoundError:
        return []
    events = []
    for line in lines:
        with suppress(ValueError):  # The job is writing this line, or died while it did.
            events.append(json.loads(line))
    return events


def read_error(log_path: Path) -> JobError | None:
    return _find_error(read_events(log_path))


def _find_error(events: list[Event]) -> JobError | None:
    for event in reversed(events):
        if event["type"] == "error":
            return JobError(event["kind"], event["message"])
    return None


def read_log(log_path: Path, log_directory: Path) -> JobLog:
    stage, *owner = log_path.relative_to(log_directory).with_suffix("").parts
    events = read_events(log_path)
    log = JobLog(log_path, stage, "".join(owner), error=_find_error(events))
    for event in events:
        log = log._replace(modified_time=event["time"])
        if event["type"] == "progress":
            log = log._replace(progress=event["message"])
        elif event["type"] == "finish" and not log.error:
            usage = ResourceUsage(
                event["cpu_seconds"], event["wall_seconds"], event["peak_memory_mb"]
            )
            log = log._replace(usage=usage)
    return log


def read_logs(log_directory: Path) -> list[JobLog]:
    """Return the logs of an experiment's jobs, the least recently changed first."""
    event_paths = log_directory.rglob(f"*{_EVENT_SUFFIX}")
    logs = [read_log(path.with_suffix(".log"), log_directory) for path in event_paths]
    return sorted(logs, key=lambda log: log.modified_time)
