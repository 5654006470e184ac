"""Let only one run write to an experiment at a time."""

import errno
import fcntl
import os
import time
from contextlib import suppress

import psutil

from senone.experiment.result_paths import ResultPaths
from senone.utils.environment import JOB_NAME_VARIABLE, PLAN_VARIABLE
from senone.utils.errors import InputError

_LOCK_FILENAME = "lock"
_KILL_TIMEOUT_SECONDS = 300
_NO_FLOCK_ERRORS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)


def acquire_lock(paths: ResultPaths) -> None:
    """Lock the experiment until this process ends, however it does: the descriptor stays open."""
    paths.run_directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(paths.run_directory / _LOCK_FILENAME, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        holder = os.read(descriptor, 200).decode()
        raise InputError(
            f"{paths.root} is in use by another run ({holder}). "
            "Wait for it or stop it, or give this experiment another `name`."
        ) from None
    except OSError as error:
        if error.errno not in _NO_FLOCK_ERRORS:
            raise
        raise InputError(
            f"The file system of {os.path.abspath(paths.root)} does not support flock "
            f"({error.strerror}), which keeps two runs from overwriting each other's files. "
            "Use another file system, or have this one mounted with locking: `flock` on "
            "Lustre, no `nolock` and a running lockd on NFS."
        ) from None
    os.ftruncate(descriptor, 0)
    os.write(descriptor, f"process {os.getpid()} on {os.uname().nodename}".encode())


def is_locked(paths: ResultPaths) -> bool:
    with suppress(FileNotFoundError), open(paths.run_directory / _LOCK_FILENAME) as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def kill_orphaned_jobs(paths: ResultPaths) -> None:
    """Kill a dead run's local jobs. Its cluster jobs, which may be on this host too, continue."""
    plan_path = os.path.realpath(paths.plan)
    current = psutil.Process()
    related_processes = {current, *current.parents(), *current.children(recursive=True)}
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        has_killed = False
        for process in set(psutil.process_iter()) - related_processes:
            with suppress(psutil.Error):
                environment = process.environ()
                is_cluster_job = JOB_NAME_VARIABLE in environment
                if environment.get(PLAN_VARIABLE) == plan_path and not is_cluster_job:
                    process.kill()
                    has_killed = True
        if not has_killed:
            return
        time.sleep(0.1)
    raise InputError(
        f"Processes of an earlier run in {paths.root} have survived SIGKILL for "
        f"{_KILL_TIMEOUT_SECONDS} s. Check whether its file system responds."
    )
