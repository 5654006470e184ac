"""Translate a request for sbatch, and verify or submit it."""

import re
from pathlib import Path

from senone.cluster.commands import QueueFullError, SchedulerBusyError, SchedulerError, run_command
from senone.cluster.jobs import JobRequest
from senone.cluster.options import extract_option
from senone.cluster.site import Site
from senone.cluster.slurm.partitions import query_node_groups, select_node_groups

QUEUE_OPTION = "--partition"
RESERVED_OPTIONS = {
    "--job-name": "senone finds its jobs by their names. Use --comment for a label",
    "--clusters": "squeue must list the same cluster. Set the variable SLURM_CLUSTERS instead",
    **dict.fromkeys(
        ["--output", "--error"], "each attempt's output is in results/<name>/logs/slurm/"
    ),
    **dict.fromkeys(
        ["--array", "--wait", "--wrap", "--test-only", "--quiet"],
        "senone submits and tracks single scripts",
    ),
}
_SHORT_OPTIONS = {"-J": "--job-name", "-M": "--clusters", "-o": "--output", "-e": "--error"}
_SHORT_OPTIONS |= {"-a": "--array", "-W": "--wait", "-Q": "--quiet", "-p": QUEUE_OPTION}
_MEMORY_OPTIONS = ("--mem-per-cpu", "--mem-per-gpu")  # sbatch refuses `--mem` beside these.
_GPU_OPTIONS = ("-G", "--gpus", "--gpus-per-node", "--gpus-per-task", "--gpus-per-socket")


def normalize_options(options: list[str]) -> list[str]:
    """Expand short and abbreviated options, which sbatch accepts through getopt_long."""
    normalized = []
    for argument in options:
        flag, equals_sign, value = argument.partition("=")
        completions = [name for name in (*RESERVED_OPTIONS, QUEUE_OPTION) if name.startswith(flag)]
        if long_option := _SHORT_OPTIONS.get(argument[:2]):
            argument = f"{long_option}={argument[2:]}" if argument[2:] else long_option
        elif len(flag) > len("--x") and len(completions) == 1:
            argument = completions[0] + equals_sign + value
        normalized.append(argument)
    return normalized


def build_options(site: Site, request: JobRequest) -> list[str]:
    """Return sbatch's options for `request`. The user's come last, and so take precedence."""
    job_class = site.get_job_class(request.gpus)
    gres, user_options = extract_option(site.get_options(request), "--gres")
    user_flags = {argument.partition("=")[0] for argument in user_options}
    options = ["--nodes=1", f"--cpus-per-task={request.threads}"]
    # A node's RealMemory is 1 where Slurm does not manage memory.
    is_memory_managed = job_class.max_memory_mb != 0
    if request.memory_mb and is_memory_managed and user_flags.isdisjoint(_MEMORY_OPTIONS):
        options.append(f"--mem={request.memory_mb}M")
    if request.minutes:
        options.append(f"--time={request.minutes}")
    has_user_gpus = re.search(r"\bgpu\b", ",".join(gres)) or not user_flags.isdisjoint(_GPU_OPTIONS)
    if request.gpus and not has_user_gpus:
        gres.append(f"{site.gpu_resource or 'gpu'}:{request.gpus}")
    if gres:  # A second `--gres` would replace the first.
        options.append(f"--gres={','.join(gres)}")
    if job_class.queue:
        options.append(f"--partition={job_class.queue}")
    if site.account:
        options.append(f"--account={site.account}")
    return options + user_options


def check_request(site: Site, request: JobRequest) -> None:
    try:
        run_command("sbatch", "--test-only", *build_options(site, request), stdin="#!/bin/sh\n")
    except QueueFullError:
        return
    except SchedulerBusyError:
        raise
    except SchedulerError as error:
        # `--test-only` fails while all nodes are drained or down, although a real job would wait.
        if not ("not available" in str(error) and _is_outage(site, request)):
            raise


def _is_outage(site: Site, request: JobRequest) -> bool:
    """Return whether some nodes suit the request, but none of them is available."""
    suitable = [
        group
        for group in select_node_groups(query_node_groups(), site.get_job_class(request.gpus).queue)
        if group.cpu_count >= request.threads
        and group.memory_mb >= (request.memory_mb or 0)
        and group.count_gpus(site.gpu_resource or "gpu") >= request.gpus
    ]
    return bool(suitable) and not any(group.is_available for group in suitable)


def submit_job(site: Site, request: JobRequest, name: str, script: str, log: Path) -> str:
    options = ["--parsable", "--requeue", "--open-mode=append", f"--output={_escape_pattern(log)}"]
    options += [*build_options(site, request), f"--job-name={name}"]
    return run_command("sbatch", *options, stdin=script).split()[-1].partition(";")[0]


def _escape_pattern(path: Path) -> str:
    """Write a path as a filename pattern. In one with a backslash, `%` has no special meaning."""
    text = str(path.absolute())
    return text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")
