"""Describe Snakemake's jobs in the terms of `senone.cluster`."""

import os
from pathlib import Path
from typing import Any

from senone.cluster.jobs import JobRequest
from senone.cluster.options import split_options
from senone.cluster.site import Site
from senone.utils.errors import InputError
from senone.utils.hashing import hash_json

# The resources of Snakemake's Slurm plugin, which users' own rules and `--set-resources` may have.
_SLURM_RESOURCES = {
    "slurm_partition": "--partition",
    "slurm_account": "--account",
    "constraint": "--constraint",
    "qos": "--qos",
    "gres": "--gres",
    "nodes": "--nodes",
    "tasks": "--ntasks",
    "tasks_per_node": "--ntasks-per-node",
    "cpus_per_task": "--cpus-per-task",
    "mem_mb_per_cpu": "--mem-per-cpu",
}
_UNSUPPORTED_RESOURCES = ("cluster", "clusters", "slurm_cluster", "tasks_per_gpu", "cpus_per_gpu")


def get_request(job: Any, site: Site) -> JobRequest:
    resources = job.resources

    def get_amount(name: str) -> int:
        amount = resources.get(name)  # Text while the job's input does not exist yet.
        return amount if isinstance(amount, int) else 0

    options = []
    if site.scheduler == "slurm":
        for name, flag in _SLURM_RESOURCES.items():
            if resources.get(name):
                options.append(f"{flag}={resources.get(name)}")
        if resources.get("gpu_model") and get_amount("gpu"):
            options.append(f"--gres=gpu:{resources.get('gpu_model')}:{get_amount('gpu')}")
        options += _split_slurm_extra(str(resources.get("slurm_extra") or ""))
        for name in _UNSUPPORTED_RESOURCES:
            if resources.get(name):
                raise InputError(
                    f"Rule {job.name}: give the resource {name} in `slurm_extra` instead."
                )
    return JobRequest(
        threads=max(job.threads, 1),
        memory_mb=get_amount("mem_mb") or None,
        minutes=get_amount("runtime") or None,
        gpus=get_amount("gpu"),
        options=options,
    )


def _split_slurm_extra(text: str) -> list[str]:
    """Split the options, without the quotes around all of them that a profile's YAML needs."""
    if text.startswith("'-") and text.endswith("'") and text.count("'") == 2:
        text = text[1:-1]
    return split_options(text)


def get_rule_log(job: Any, log_directory: Path) -> Path | None:
    """Return the log that `open_job` writes, unless the rule is a user's."""
    is_senone_rule = (
        not job.is_group() and job.log and Path(job.log[0]).is_relative_to(log_directory)
    )
    return Path(job.log[0]) if is_senone_rule else None


def get_label(job: Any, log_directory: Path) -> str:
    """Name a job by its stage, system and shard, as in `decode.tri.3`."""
    if job.is_group():
        return str(job.name)
    if rule_log := get_rule_log(job, log_directory):
        return ".".join(rule_log.relative_to(log_directory).with_suffix("").parts)
    return ".".join([job.name, *job.wildcards]).replace("/", "_")


def get_checkpoint(job: Any, log_directory: Path) -> str | None:
    """Return a training's checkpoint path. A user's rule may have any `params.checkpoint`."""
    return job.params.get("checkpoint") if get_rule_log(job, log_directory) else None


def compute_signature(job: Any) -> str:
    """Hash all that the job's results depend on. A group's is empty, and never matches."""
    if job.is_group():
        return ""
    input_stamps = []
    for path in job.local_input:
        status = os.stat(path)
        input_stamps.append((path, status.st_size, status.st_mtime_ns))
    params = job.dag.workflow.persistence._params(job)
    return hash_json([params, job.shellcmd, input_stamps, list(job.output)])
