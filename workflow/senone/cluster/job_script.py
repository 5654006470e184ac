"""The Bash script that runs a job on its node."""

import os
import shlex
from pathlib import Path

from senone.cluster.records import JobRecord, JobStore
from senone.cluster.site import Site
from senone.utils.environment import (
    JOB_GPUS_VARIABLE,
    JOB_MINUTES_VARIABLE,
    JOB_NAME_VARIABLE,
    PLAN_VARIABLE,
)

OOM_KILLER_MESSAGE = "The kernel's OOM killer ran on this node during the job."
# The scheduler's clock starts before the script does.
_TIMEOUT_MARGIN_SECONDS = 15
_TIMEOUT_MARGIN_FRACTION = 0.02

_SCRIPT = """#!/bin/bash
cd {directory} && exec >>{log} 2>&1 || exit 1
rm -f {exit_path} {timeout_path}
export {variables}
{device_selection}
{timer}
count_oom_kills() {{ grep -s '^oom_kill ' /proc/vmstat; }}
oom_kills=$(count_oom_kills)
(
{command}
)
status=$?
[[ -z $timer ]] || kill "$timer" 2>/dev/null
[[ $status == 0 || $oom_kills == "$(count_oom_kills)" ]] || echo {oom_message}
echo $status >{exit_path}
# Grid Engine would requeue a job that exits with 99, and hold one that exits with 100.
exit $((status != 0))
"""
# `read` sleeps without a child process that would outlive the script.
_TIMER = "{{ read -rt {seconds} <> <(:); : >{timeout_path}; }} &\ntimer=$!"
# An empty CUDA_VISIBLE_DEVICES would hide every GPU.
_SELECT_GPUS = """devices={source}
devices=$(echo $devices | sed -E 's/(gpu|cuda)([0-9])/\\2/g; s/[ ,]+/,/g')
if [[ $devices ]]; then export CUDA_VISIBLE_DEVICES=$devices; else unset CUDA_VISIBLE_DEVICES; fi"""


def build_job_script(site: Site, store: JobStore, record: JobRecord, command: str) -> str:
    """Wrap `command`, which is shell text, in the bookkeeping that the tracker reads."""
    request = record.request
    variables = {
        PLAN_VARIABLE: os.environ[PLAN_VARIABLE],
        JOB_NAME_VARIABLE: record.name,
        JOB_GPUS_VARIABLE: request.gpus,
        JOB_MINUTES_VARIABLE: request.minutes or "",
    }
    timeout_path = _quote_word(store.get_timeout_path(record.name))
    timer = "timer="
    if request.minutes:
        seconds = 60 * request.minutes
        margin = max(_TIMEOUT_MARGIN_SECONDS, round(_TIMEOUT_MARGIN_FRACTION * seconds))
        timer = _TIMER.format(seconds=seconds - margin, timeout_path=timeout_path)
    return _SCRIPT.format(
        directory=_quote_word(Path.cwd()),
        log=_quote_word(record.attempt_log),
        exit_path=_quote_word(store.get_exit_path(record.name)),
        timeout_path=timeout_path,
        variables=" ".join(f"{name}={_quote_word(value)}" for name, value in variables.items()),
        device_selection=_build_device_selection(site, request.gpus),
        timer=timer,
        command=command,
        oom_message=_quote_word(OOM_KILLER_MESSAGE),
    )


def _build_device_selection(site: Site, gpu_count: int) -> str:
    if site.scheduler == "slurm":  # It sets CUDA_VISIBLE_DEVICES itself.
        return ""
    if not gpu_count:
        return "export CUDA_VISIBLE_DEVICES="
    # Altair's and Open Cluster Scheduler's RSMAP resources name their devices in this variable.
    granted = "SGE_HGR_" + (site.gpu_resource or "gpu").replace("-", "_")
    return _SELECT_GPUS.format(
        source=f'"{site.gpu_devices}"'
        if site.gpu_devices
        else f'"${{{granted}:-$CUDA_VISIBLE_DEVICES}}"'
    )


def _quote_word(value: object) -> str:
    return shlex.quote(str(value))
