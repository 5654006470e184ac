"""Find a Slurm cluster's partitions and limits.

Accounts and QOS decide what a user can run. So `sinfo` only supplies the candidates, and
`sbatch --test-only` says which of them work.
"""

import math
import os
from dataclasses import replace

from senone.cluster.commands import is_accepted
from senone.cluster.jobs import JobRequest
from senone.cluster.site import MAX_MINUTES, JobClass, Site
from senone.cluster.slurm.partitions import (
    NodeGroup,
    query_node_groups,
    select_node_groups,
)
from senone.cluster.slurm.submission import check_request
from senone.cluster.slurm.time_limits import query_time_limit


def discover_site(site: Site) -> Site:
    groups = query_node_groups()
    queue = site.queue or os.environ.get("SBATCH_PARTITION")
    if not queue and not select_node_groups(groups, None):  # There is no default partition.
        queue = _choose_partition(site, groups, 0)
    site = replace(site, cpu_jobs=_discover_job_class(site, groups, queue, 0))
    if site.gpus == 0:
        return site

    resource = site.gpu_resource or "gpu"
    gpu_groups = [group for group in groups if group.count_gpus(resource)]
    # If the user describes GPUs that do not work, the site check reports it.
    is_described = bool(site.gpus or site.gpu_queue or site.gpu_resource or site.gpu_options)
    gpu_queue = site.gpu_queue or queue
    if not site.gpu_queue and not select_node_groups(gpu_groups, gpu_queue) and not site.queue:
        gpu_queue = _choose_partition(site, gpu_groups, 1) or gpu_queue
    gpu_counts = [group.count_gpus(resource) for group in select_node_groups(gpu_groups, gpu_queue)]
    if not is_described and not (gpu_counts and _can_run(site, gpu_queue, 1)):
        return replace(site, gpus=0)
    return replace(
        site,
        gpus=site.gpus or max(gpu_counts, default=1),
        gpu_resource=resource,
        gpu_jobs=_discover_job_class(site, gpu_groups, gpu_queue, 1),
    )


def _choose_partition(site: Site, groups: list[NodeGroup], gpu_count: int) -> str | None:
    """Of the partitions that accept the user's jobs, return the one with the longest time limit."""
    by_time_limit = sorted(groups, key=lambda group: -(group.max_minutes or math.inf))
    partitions = dict.fromkeys(group.partition for group in by_time_limit)
    return next((name for name in partitions if _can_run(site, name, gpu_count)), None)


def _discover_job_class(
    site: Site, groups: list[NodeGroup], queue: str | None, gpu_count: int
) -> JobClass:
    groups = select_node_groups(groups, queue)
    max_memory_mb = max((group.memory_mb for group in groups), default=None)
    options = site.get_options(JobRequest(gpus=gpu_count))
    time_limit = query_time_limit(groups, site.account, options)
    return JobClass(
        queue=queue,
        max_minutes=site.max_minutes or min(time_limit or MAX_MINUTES, MAX_MINUTES),
        enforced_minutes=time_limit,
        max_threads=max((group.cpu_count for group in groups), default=None),
        max_memory_mb=0 if max_memory_mb == 1 else max_memory_mb,
    )


def _can_run(site: Site, queue: str | None, gpu_count: int) -> bool:
    candidate_site = replace(site, cpu_jobs=JobClass(queue), gpu_jobs=JobClass(queue))
    return is_accepted(check_request, candidate_site, JobRequest(minutes=1, gpus=gpu_count))
