"""The context of a rule's script: its logs, thread limits, error reporting and checkpoint."""

import atexit
import errno
import gc
import logging
import os
import resource
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy  # noqa: F401  # Loads the BLAS that `open_job` limits.
from threadpoolctl import threadpool_limits

from senone.formats import PathLike
from senone.formats.checkpoint import Checkpoint
from senone.utils.environment import JOB_MINUTES_VARIABLE, JOB_NAME_VARIABLE
from senone.utils.errors import InputError
from senone.utils.hashing import hash_json
from senone.utils.job_logs import (
    EventFormatter,
    JobError,
    UnusableGpuError,
    get_event_path,
    make_error_event,
    read_error,
)

log = logging.getLogger("senone")
_MIN_CHECKPOINTS_PER_JOB = 4
_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# A scheduler sets one of these, also under a profile that senone's executor does not serve.
_CLUSTER_JOB_VARIABLES = (JOB_NAME_VARIABLE, "SLURM_JOB_ID", "SGE_STDERR_PATH")


@contextmanager
def open_job(snakemake: Any) -> Iterator[None]:
    """Run a script's work. An error is written to the job's log, and the run reports it once."""
    _reduce_garbage_collection()
    log_path = Path(snakemake.log[0])
    is_cluster_job = any(name in os.environ for name in _CLUSTER_JOB_VARIABLES)
    _configure_logging(log_path, is_cluster_job)
    # BLAS's summation order can depend on its thread count. Snakemake already limits OpenMP, and
    # Numba starts no threads.
    threadpool_limits(1, user_api="blas")
    log.info("Started on %s with %d thread(s)", os.uname().nodename, snakemake.threads)
    start_time = time.monotonic() - time.process_time()  # The imports count too.
    try:
        yield
    except Exception as exception:
        error = _classify_exception(exception)
        event = make_error_event(error)
        log.error(
            "Error: %s", error.message, exc_info=error.kind == "other", extra={"event": event}
        )
        is_recorded = read_error(log_path) is not None  # False on a full disk.
        sys.exit(1 if is_recorded or is_cluster_job else f"Error: {error.message}")
    _log_resource_usage(time.monotonic() - start_time)


def _reduce_garbage_collection() -> None:
    gc.freeze()  # Traversing the libraries' objects would take a quarter of a short job.
    gc.set_threshold(100_000)  # So would traversing a large corpus's rows.
    gc.enable()
    atexit.register(gc.freeze)


def _configure_logging(log_path: Path, is_cluster_job: bool) -> None:
    event_handler = logging.FileHandler(get_event_path(log_path), "w", encoding="utf-8")
    event_handler.setFormatter(EventFormatter())
    handlers: list[logging.Handler] = [
        event_handler,
        logging.FileHandler(log_path, encoding="utf-8"),
    ]
    if is_cluster_job:  # Snakemake deletes `log_path` before a retry, but stderr is kept.
        handlers.append(logging.StreamHandler())
    logging.basicConfig(
        handlers=handlers, level="INFO", format="%(asctime)s %(message)s", datefmt="%F %T"
    )
    logging.raiseExceptions = False  # On a full disk, logging's tracebacks would hide the cause.


def _classify_exception(exception: Exception) -> JobError:
    if isinstance(exception, UnusableGpuError):
        return JobError("gpu", str(exception))
    if isinstance(exception, InputError):
        return JobError("input", str(exception))
    if isinstance(exception, OSError) and exception.errno in _DISK_FULL_ERRORS:
        message = (
            f"cannot write {exception.filename or 'a file'}: {exception.strerror}. "
            "Free some space, then run the same command again."
        )
        return JobError("input", message)
    if isinstance(exception, MemoryError):
        return JobError("memory", "out of memory. On a cluster the job is retried with more.")
    return JobError("other", repr(exception))


def _log_resource_usage(wall_seconds: float) -> None:
    times = os.times()
    cpu_seconds = time.process_time() + times.children_user + times.children_system
    peak_memory_mb = _measure_peak_memory_mb()
    event = {
        "type": "finish",
        "cpu_seconds": cpu_seconds,
        "wall_seconds": wall_seconds,
        "peak_memory_mb": peak_memory_mb,
    }
    log.info(
        "Finished after %.1f s of CPU time and %.1f s of wall time, with a peak of %.0f MB",
        cpu_seconds,
        wall_seconds,
        peak_memory_mb,
        extra={"event": event},
    )


def _measure_peak_memory_mb() -> float:
    """Return the peak RSS. Linux's `getrusage` would include that of the parent process."""
    status_path = Path("/proc/self/status")
    if not status_path.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    peak_kib = status_path.read_text().partition("VmHWM:")[2].split()[0]
    return int(peak_kib) * 1024 / 1e6


def create_checkpoint(
    path: PathLike, params: Mapping[str, Any], input_paths: Iterable[str], interval_seconds: float
) -> Checkpoint:
    """Return a checkpoint that is resumed only with equal `params` and unchanged input files."""
    input_stamps = []
    for input_path in input_paths:
        status = os.stat(input_path)
        input_stamps.append((input_path, status.st_size, status.st_mtime_ns))
    if time_limit_minutes := os.environ.get(JOB_MINUTES_VARIABLE):
        # A job that reaches its time limit without a checkpoint has made no progress.
        max_interval_seconds = 60 * int(time_limit_minutes) / _MIN_CHECKPOINTS_PER_JOB
        interval_seconds = min(interval_seconds, max_interval_seconds)
    return Checkpoint(path, hash_json([params, input_stamps]), interval_seconds)
