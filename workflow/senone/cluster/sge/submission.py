"""Translate a request for qsub, and verify or submit it."""

import math
from dataclasses import replace
from pathlib import Path

from senone.cluster.commands import run_command
from senone.cluster.jobs import JobRequest
from senone.cluster.site import Site

QUEUE_OPTION = "-q"
RESERVED_OPTIONS = {
    "-N": "senone finds its jobs by their names",
    **dict.fromkeys(["-o", "-e"], "each attempt's output is in results/<name>/logs/sge/"),
    **dict.fromkeys(["-t", "-b", "-sync", "-verify"], "senone submits and tracks single scripts"),
}
# Grid Engine expands `$HOME` and other variables in these paths, also in the working directory's
# part of them. So the job script changes its directory and opens its log itself.
_COMMON_OPTIONS = ["-V", "-S", "/bin/bash", "-b", "n", "-r", "y", "-wd", "/"]
_COMMON_OPTIONS += ["-o", "/dev/null", "-j", "y"]


def normalize_options(options: list[str]) -> list[str]:
    return options  # qsub has one spelling for each.


def build_options(site: Site, request: JobRequest) -> list[str]:
    """Return qsub's options for `request`. The user's come last, and so take precedence."""
    job_class = site.get_job_class(request.gpus)
    resources = []
    if request.memory_mb:
        for name in site.memory_resources or []:
            slot_count = 1 if name in site.per_job_resources else request.threads
            resources.append(f"{name}={math.ceil(request.memory_mb / slot_count)}M")
    if request.minutes:
        resources.append(f"h_rt={60 * request.minutes}")
    if request.gpus:
        slot_count = request.threads if site.gpu_per_slot else 1
        # Rounded down, since three slots of 0.666667 would exceed two GPUs.
        amount = math.floor(1e5 * request.gpus / slot_count) / 1e5
        resources.append(f"{site.gpu_resource or 'gpu'}={amount:g}")
    options = ["-l", ",".join(resources)] if resources else []
    if request.threads > 1:
        options += ["-pe", job_class.parallel_environment or "smp", str(request.threads)]
    if job_class.queue:
        options += ["-q", job_class.queue]
    if site.account:
        options += ["-P", site.account]
    return options + site.get_options(request)


def check_request(site: Site, request: JobRequest) -> None:
    # `-w v` ignores load values, and then finds no queue for a job that requests one.
    verifiable = [name for name in site.memory_resources or [] if name not in site.load_values]
    options = build_options(replace(site, memory_resources=verifiable), request)
    # It is given twice: the user's `-w` would replace the first, and a stray word hide the second.
    run_command("qsub", "-w", "v", *_COMMON_OPTIONS, *options, "-w", "v", stdin="true\n")


def submit_job(site: Site, request: JobRequest, name: str, script: str, log: Path) -> str:
    """`-w n` replaces any default `-w e` of the site, which would refuse load values."""
    options = [*_COMMON_OPTIONS, "-w", "n", "-terse", "-N", name, *build_options(site, request)]
    return run_command("qsub", *options, stdin=script).split()[-1]
