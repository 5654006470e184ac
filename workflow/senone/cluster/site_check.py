"""Complete a site's description from its scheduler, and verify requests before any job."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from senone.cluster.commands import SchedulerBusyError, SchedulerError, is_accepted
from senone.cluster.jobs import JobRequest
from senone.cluster.schedulers import SCHEDULERS
from senone.cluster.site import MAX_MINUTES, JobClass, Site

Result = TypeVar("Result")
Notify = Callable[[str], None]
_RETRY_SECONDS = 2


def retry_while_busy(query: Callable[[], Result], timeout: float, warn: Notify) -> Result:
    """Repeat `query` until the scheduler answers it, for at most `timeout` seconds."""
    deadline = time.monotonic() + timeout
    has_warned = False
    while True:
        try:
            return query()
        except SchedulerBusyError as error:
            if time.monotonic() >= deadline:
                raise
            if not has_warned:
                warn(f"Waiting up to {timeout:g} s for the scheduler: {error}")
                has_warned = True
        time.sleep(_RETRY_SECONDS)


def complete_site(site: Site, is_dry_run: bool, warn: Notify) -> Site:
    """Return `site` with what its scheduler reports.

    If it does not answer, only `discovery_error` says so, since a dry run or `--dag` still works.
    """
    scheduler = SCHEDULERS[site.scheduler]
    job_class = JobClass(site.queue, site.parallel_environment, site.max_minutes or MAX_MINUTES)
    gpu_job_class = replace(job_class, queue=site.gpu_queue or site.queue)
    site = replace(site, cpu_jobs=job_class, gpu_jobs=gpu_job_class)
    timeout = 0 if is_dry_run else site.lost_seconds
    try:
        retry_while_busy(scheduler.list_jobs, timeout, warn)
    except SchedulerError as error:
        message = f"{site.path} is for {scheduler.TITLE}, which does not answer: {error}"
        return replace(site, discovery_error=message)
    return retry_while_busy(lambda: scheduler.discover_site(site), site.lost_seconds, warn)


def describe_site(site: Site) -> str:
    """Summarize the values that jobs will use."""

    def describe_job_class(job_class: JobClass) -> str:
        parts = [f"at most {job_class.max_minutes} min"]
        if job_class.queue:
            parts.append(f"queue {job_class.queue}")
        if job_class.parallel_environment:
            parts.append(f"parallel environment {job_class.parallel_environment}")
        elif job_class.max_threads == 1:
            parts.append("one thread")
        return ", ".join(parts)

    parts = [describe_job_class(site.cpu_jobs)]
    if site.scheduler == "sge":
        parts.append(f"memory as {', '.join(site.memory_resources or ['no resource'])}")
    if site.gpus:
        gpus = f"up to {site.gpus} GPU(s) as {site.gpu_resource}"
        parts.append(f"{gpus}, {describe_job_class(site.gpu_jobs)}")
    else:
        parts.append("no GPUs")
    return f"{SCHEDULERS[site.scheduler].TITLE}: {'; '.join(parts)}. {site.path} can change this."


def verify_request(site: Site, request: JobRequest, job_label: str) -> None:
    """Raise a `SchedulerError` that names the settings to change, if the request cannot run."""
    scheduler = SCHEDULERS[site.scheduler]

    def check_limits(site: Site, request: JobRequest) -> None:
        job_class = site.get_job_class(request.gpus)
        if job_class.max_memory_mb and (request.memory_mb or 0) > job_class.max_memory_mb:
            raise SchedulerError(f"no node has more than {job_class.max_memory_mb} MB for a job")
        minutes = request.minutes or 0
        if job_class.enforced_minutes and minutes > job_class.enforced_minutes:
            raise SchedulerError(f"the partition and QOS allow {job_class.enforced_minutes} min")
        if site.max_minutes and minutes > site.max_minutes:
            raise SchedulerError(f"{site.locate_key('max_minutes')} is {site.max_minutes}")
        scheduler.check_request(site, request)

    try:
        check_limits(site, request)
    except SchedulerBusyError:
        raise
    except SchedulerError as error:
        remedies = [
            remedy
            for remedy, simpler_site, simpler_request in _simplify_request(site, request)
            if is_accepted(check_limits, simpler_site, simpler_request)
        ]
        if not remedies:  # Several settings are wrong, or the site requires one that is missing.
            keys = ["queue", "account", "options"]
            keys += [key for key in site.line_numbers if key not in (*keys, "scheduler")]
            remedies = [site.locate_key(key) for key in keys]
        raise SchedulerError(
            f"{scheduler.TITLE} cannot run {job_label} ({request.describe_amounts()}): {error}\n"
            f"Change {', or '.join(remedies)}."
        ) from None


def _simplify_request(site: Site, request: JobRequest) -> Iterator[tuple[str, Site, JobRequest]]:
    """Yield each part of a request, and the site and request without that part."""

    def locate_keys(*keys: str) -> str:
        written_keys = [key for key in keys if key in site.line_numbers]
        return " or ".join(map(site.locate_key, written_keys or keys[:1]))

    if site.options:
        yield locate_keys("options"), replace(site, options=[]), request
    if site.account:
        yield locate_keys("account"), replace(site, account=None), request
    if site.get_job_class(request.gpus).queue:
        keys = ("gpu_queue", "queue") if request.gpus else ("queue",)
        yield locate_keys(*keys), replace(site, cpu_jobs=JobClass(), gpu_jobs=JobClass()), request
    if request.gpus:
        remedy = locate_keys("gpus", "gpu_resource", "gpu_queue", "gpu_options", "gpu_per_slot")
        yield remedy, site, replace(request, gpus=0)
    if request.options:
        yield "the rule's Slurm resources", site, replace(request, options=[])
    system_resources = "the system's `resources` in the config"
    if request.threads > 1:
        is_sge = site.scheduler == "sge"
        remedy = f"{locate_keys('parallel_environment')} or " if is_sge else ""
        yield f"{remedy}`threads` in {system_resources}", site, replace(request, threads=1)
    if request.memory_mb:
        remedy = f"{locate_keys('memory_resources')} or " if site.scheduler == "sge" else ""
        yield f"{remedy}`mem_mb` in {system_resources}", site, replace(request, memory_mb=None)
    if request.minutes:
        remedy = f"{locate_keys('max_minutes')} or `runtime` in {system_resources}"
        yield remedy, site, replace(request, minutes=1)
