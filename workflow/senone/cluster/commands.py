"""Run a scheduler's commands, and distinguish a refusal from a temporary failure."""

import os
import re
import subprocess
from collections.abc import Callable
from typing import TypeVarTuple

from senone.utils.environment import PLAN_VARIABLE
from senone.utils.errors import InputError

Arguments = TypeVarTuple("Arguments")
_TIMEOUT_SECONDS = 60
# Grid Engine's messages for `max_u_jobs` and `max_jobs`, and Slurm's for its submit limits.
_QUEUE_FULL = re.compile(r"jobs are allowed per|(Max|Grp)SubmitJob|job queue full")
_UNAVAILABLE = re.compile(
    r"unable to (contact|send message to) |failed receiving gdi|commlib error|Socket timed out"
    r"|Zero Bytes were transmitted|standby mode|temporarily|try again|inactive or drain",
    re.IGNORECASE,
)
# `SQUEUE_*` and `SINFO_*` would filter the listings. The others are the submit host's own, and
# a job must not inherit them.
_HIDDEN_VARIABLES = (
    "SQUEUE_",
    "SINFO_",
    "SCANCEL_",
    "CUDA_VISIBLE_DEVICES",
    "SNAKEMAKE_PROFILE",
    PLAN_VARIABLE,
)


class SchedulerError(InputError):
    """The scheduler refused a command."""


class SchedulerMissingError(SchedulerError):
    """The scheduler's commands are not installed on this host."""


class SchedulerBusyError(SchedulerError):
    """The command may succeed later. If it was a submission, the job may exist nevertheless."""


class QueueFullError(SchedulerBusyError):
    """The scheduler accepts no further job until one ends."""


def run_command(*command: str, stdin: str = "") -> str:
    """Run a scheduler's command without a shell, and return its standard output."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(_HIDDEN_VARIABLES)
    }
    try:
        process = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=environment,
            timeout=_TIMEOUT_SECONDS,
            start_new_session=True,  # Ctrl-C must not look like a refusal.
        )
    except FileNotFoundError:
        raise SchedulerMissingError(
            f"{command[0]} is not on the PATH. Run this on a submit host, or without --profile."
        ) from None
    except subprocess.TimeoutExpired:
        raise SchedulerBusyError(
            f"{command[0]} did not answer within {_TIMEOUT_SECONDS} s"
        ) from None
    if process.returncode == 0:
        return process.stdout
    output = " ".join((process.stderr or process.stdout).split()).removesuffix(" Exiting.")
    message = f"{command[0]} failed: {output}"
    if _QUEUE_FULL.search(output):
        raise QueueFullError(message)
    # Grid Engine's commands exit with 25 at a job limit, whatever the language of the message.
    if process.returncode == 25 and command[0] == "qsub":
        raise QueueFullError(message)
    if _UNAVAILABLE.search(output) or process.returncode < 0:
        raise SchedulerBusyError(message)
    raise SchedulerError(message)


def is_accepted(check: Callable[[*Arguments], None], *arguments: *Arguments) -> bool:
    """Return whether `check` passes. A busy scheduler is no answer, so that error propagates."""
    try:
        check(*arguments)
    except SchedulerBusyError:
        raise
    except SchedulerError:
        return False
    return True
