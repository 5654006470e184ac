"""Find a Grid Engine's resources and limits.

Access lists, projects and quotas decide what a user can run. So `qconf` only supplies the
candidates, and `qsub -w v` says which of them work.
"""

import math
import re
from dataclasses import replace
from typing import NamedTuple

from senone.cluster.commands import (
    SchedulerBusyError,
    SchedulerError,
    SchedulerMissingError,
    is_accepted,
    run_command,
)
from senone.cluster.jobs import JobRequest
from senone.cluster.sge.submission import check_request
from senone.cluster.sge.values import parse_megabytes, parse_seconds, query_fields, query_xml
from senone.cluster.site import MAX_GPUS, MAX_MINUTES, JobClass, Site

_MEMORY_RESOURCES = ("mem_free", "ram_free", "m_mem_free", "virtual_free", "tmem", "mem", "memory")
# A queue has these limits, and multiplies them by the slots; see sge_queue_conf(5).
_MEMORY_LIMITS = ("h_vmem", "s_vmem", "h_data", "h_rss")
_LOAD_VALUES = ("mem_free", "virtual_free", "mem_total", "virtual_total", "swap_free")
_GPU_RESOURCE = re.compile(r"(n|num_?)?gpus?(_cards?)?|cuda", re.IGNORECASE)
_PREFERRED_ENVIRONMENT = re.compile("smp|thread|omp|openmp|shm|shared", re.IGNORECASE)
_KEYS_WITHOUT_QCONF = ("parallel_environment", "memory_resources", "gpus", "max_minutes")
_USABLE_MEMORY_FRACTION = 0.9
_SMALL_REQUEST = JobRequest(memory_mb=100, minutes=1)


class _Complex(NamedTuple):
    """A row of `qconf -sc`; see sge_complex(5)."""

    name: str
    shortcut: str
    type: str
    relation: str
    requestable: str
    consumable: str


def discover_site(site: Site) -> Site:
    try:
        complexes = _query_complexes()
    except (SchedulerBusyError, SchedulerMissingError):
        raise
    except SchedulerError as error:
        return _complete_without_qconf(site, error)
    site = _discover_memory(site, complexes)
    site = replace(site, cpu_jobs=_discover_job_class(site, site.queue, 0))
    return _discover_gpus(site, complexes)


def _query_complexes() -> dict[str, _Complex]:
    """Return the requestable complexes, by name and by shortcut."""
    complexes = {}
    for line in run_command("qconf", "-sc").splitlines():
        if line.strip() and not line.startswith("#"):
            row = _Complex(*line.split()[: len(_Complex._fields)])
            if row.requestable != "NO":
                complexes[row.name] = row
                complexes[row.shortcut] = row
    return complexes


def _complete_without_qconf(site: Site, error: SchedulerError) -> Site:
    if any(getattr(site, key) is None for key in _KEYS_WITHOUT_QCONF):
        raise SchedulerError(
            f"{error}\nIf qsub works on this host but qconf does not, give "
            f"{', '.join(_KEYS_WITHOUT_QCONF)} a value in {site.path}."
        )
    per_job_resources = site.memory_resources if site.memory_per_slot is False else None
    return replace(site, load_values=list(_LOAD_VALUES), per_job_resources=per_job_resources or [])


def _discover_memory(site: Site, complexes: dict[str, _Complex]) -> Site:
    load_values = [
        key for key, row in complexes.items() if row.name in _LOAD_VALUES and row.consumable == "NO"
    ]
    site = replace(site, load_values=load_values)
    names = site.memory_resources
    if names is None:
        names = _select_memory_resources(site, complexes)
    if site.memory_per_slot is None:
        per_job_resources = [
            name
            for name in names
            if name in load_values or (name in complexes and complexes[name].consumable == "JOB")
        ]
    else:
        per_job_resources = [] if site.memory_per_slot else names
    return replace(site, memory_resources=names, per_job_resources=per_job_resources)


def _select_memory_resources(site: Site, complexes: dict[str, _Complex]) -> list[str]:
    """Choose those that the site books or enforces, or else the free memory that it measures."""
    default_requests = _query_default_requests()
    candidates = [
        row
        for name in (*_MEMORY_RESOURCES, *_MEMORY_LIMITS)
        if (row := complexes.get(name)) and row.name == name and row.type == "MEMORY"
    ]
    required = [
        row.name
        for row in candidates
        if row.requestable == "FORCED" or {row.name, row.shortcut} & default_requests
    ]
    # A consumable for which no host has a capacity can never be granted.
    booked = [
        row.name
        for row in candidates
        if row.consumable != "NO"
        and row.name not in required
        and _can_run(replace(site, memory_resources=[*required, row.name]), _SMALL_REQUEST)
    ]
    if required or booked:
        return required + booked
    return ["mem_free"] if "mem_free" in site.load_values else []


def _query_default_requests() -> set[str]:
    """Return the resources that the sge_request files add to every job."""
    for line in run_command("qsub", "-verify", "-b", "y", "true").splitlines():
        label, _, resources = line.partition(":")
        if label.replace("_", " ") == "hard resource list":
            return set(re.findall(r"(\w+)=", resources))
    return set()


def _discover_gpus(site: Site, complexes: dict[str, _Complex]) -> Site:
    if site.gpus == 0:
        return site
    consumables = [
        row.name
        for row in complexes.values()
        if _GPU_RESOURCE.fullmatch(row.name) and row.consumable != "NO"
    ]
    queue = site.gpu_queue or site.queue
    site = replace(site, gpu_jobs=JobClass(queue))
    one_gpu = replace(_SMALL_REQUEST, gpus=1)
    resource = site.gpu_resource or next(
        (name for name in consumables if _can_run(replace(site, gpu_resource=name), one_gpu)), None
    )
    # If the user describes GPUs that do not work, the site check reports it.
    is_described = bool(site.gpus or site.gpu_queue or site.gpu_options)
    if resource is None and not is_described:
        return replace(site, gpus=0)
    resource = resource or next(iter(consumables), "gpu")
    site = replace(site, gpu_resource=resource)
    if site.gpu_per_slot is None:
        is_per_slot = resource in complexes and complexes[resource].consumable == "YES"
        site = replace(site, gpu_per_slot=is_per_slot)
    site = replace(site, gpu_jobs=_discover_job_class(site, queue, 1))
    gpu_count = site.gpus or 1
    while site.gpus is None and gpu_count < MAX_GPUS:
        if not _can_run(site, replace(one_gpu, gpus=gpu_count + 1)):
            break
        gpu_count += 1
    return replace(site, gpus=gpu_count)


def _discover_job_class(site: Site, queue: str | None, gpu_count: int) -> JobClass:
    """Find a parallel environment, and the limits of the queues that accept jobs in it."""
    request = replace(_SMALL_REQUEST, gpus=gpu_count)

    def can_run(candidate: JobClass, thread_count: int) -> bool:
        candidate_site = replace(site, cpu_jobs=candidate, gpu_jobs=candidate)
        return _can_run(candidate_site, replace(request, threads=thread_count))

    environment = site.parallel_environment or next(
        (name for name in _query_environments() if can_run(JobClass(queue, name), 2)), None
    )
    all_queues = _query_names("-sql")
    # With `@`, the user's queue names a host or host group too.
    candidates = queue.split(",") if queue else all_queues
    usable_queues = [
        name for name in candidates if can_run(JobClass(name, environment), 2 if environment else 1)
    ]
    queue_pattern = "|".join(
        re.escape(name.partition("@")[0]).replace(r"\*", ".*") for name in usable_queues
    )
    queue_names = [name for name in all_queues if re.fullmatch(queue_pattern, name)]
    max_minutes = max(map(_query_max_minutes, queue_names), default=MAX_MINUTES)
    max_slots, max_memory_mb = _query_largest_host(queue_names)
    return JobClass(
        queue=queue,
        parallel_environment=environment,
        max_minutes=site.max_minutes or max_minutes,
        max_threads=max_slots if environment else 1,
        max_memory_mb=max_memory_mb,
    )


def _can_run(site: Site, request: JobRequest) -> bool:
    return is_accepted(check_request, site, request)


def _query_names(option: str) -> list[str]:
    try:
        return run_command("qconf", option).split()
    except SchedulerBusyError:
        raise
    except SchedulerError:  # qconf fails if the list is empty.
        return []


def _query_environments() -> list[str]:
    """Return the parallel environments that keep a job on one host, the likeliest first."""
    names = [
        name
        for name in _query_names("-spl")
        if query_fields("qconf", "-sp", name).get("allocation_rule") == "$pe_slots"
    ]
    return sorted(names, key=lambda name: not _PREFERRED_ENVIRONMENT.match(name))


def _query_max_minutes(queue: str) -> int:
    fields = query_fields("qconf", "-sq", queue)
    limits = [MAX_MINUTES]
    for key in "h_rt", "s_rt":
        # A default may be followed by exceptions for hosts, as in `1:00:00,[@long=48:00:00]`.
        values = [part.rpartition("=")[2].strip("[] ") for part in fields[key].split(",")]
        seconds = max(parse_seconds(value) or math.inf for value in values)
        if seconds < math.inf:
            limits.append(max(int(seconds // 60), 1))
    return min(limits)


def _query_largest_host(queue_names: list[str]) -> tuple[int | None, int | None]:
    """Return the most slots and the most usable memory of any host in these queues."""
    slot_counts = []
    memory_sizes = []
    for host in query_xml("qhost", "-xml", "-q").iterfind("host"):
        memory_mb = parse_megabytes(host.findtext("hostvalue[@name='mem_total']", ""))
        for queue in host.iterfind("queue"):
            if queue.get("name") in queue_names:
                slot_counts.append(int(queue.findtext("queuevalue[@name='slots']", "1")))
                if memory_mb:
                    memory_sizes.append(int(_USABLE_MEMORY_FRACTION * memory_mb))
    return max(slot_counts, default=None), max(memory_sizes, default=None)
