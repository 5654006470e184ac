"""A cluster's description: what site.yaml says, completed with what the scheduler reports."""

from dataclasses import dataclass, field
from typing import Any, Literal

from senone.cluster.jobs import JobRequest

# The time limit of a job, unless the site's is shorter. A longer training takes several jobs.
MAX_MINUTES = 7 * 24 * 60
MAX_GPUS = 16


@dataclass(frozen=True)
class JobClass:
    """Where either the CPU jobs or the GPU jobs run, and the most that one can request."""

    queue: str | None = None
    parallel_environment: str | None = None
    max_minutes: int = MAX_MINUTES
    enforced_minutes: int | None = None  # Slurm accepts a longer job, but never starts it.
    max_threads: int | None = None
    max_memory_mb: int | None = None


@dataclass(frozen=True)
class Site:
    """docs/clusters.md describes the settings. None means that discovery is to supply one."""

    scheduler: Literal["sge", "slurm"]
    path: str = "site.yaml"
    line_numbers: dict[str, int] = field(default_factory=dict)  # Of the keys that have a value.
    queue: str | None = None
    gpu_queue: str | None = None
    account: str | None = None
    max_minutes: int | None = None
    gpus: int | None = None
    gpu_resource: str | None = None
    gpu_per_slot: bool | None = None
    gpu_devices: str | None = None
    parallel_environment: str | None = None
    memory_resources: list[str] | None = None
    memory_per_slot: bool | None = None
    options: list[str] = field(default_factory=list)
    gpu_options: list[str] = field(default_factory=list)
    lost_seconds: float = 90
    # Discovery alone sets the rest.
    discovery_error: str | None = None  # Why the scheduler could not be asked.
    cpu_jobs: JobClass = JobClass()
    gpu_jobs: JobClass = JobClass()
    load_values: list[str] = field(default_factory=list)  # Grid Engine only measures these.
    per_job_resources: list[str] = field(default_factory=list)  # Not multiplied by the slots.

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Site":
        for key in "cpu_jobs", "gpu_jobs":
            fields = fields | {key: JobClass(**fields[key])}
        return cls(**fields)

    def get_job_class(self, gpu_count: int) -> JobClass:
        return self.gpu_jobs if gpu_count else self.cpu_jobs

    def get_options(self, request: JobRequest) -> list[str]:
        """Return the user's options for a job, in rising order of precedence."""
        gpu_options = self.gpu_options if request.gpus else []
        return [*self.options, *gpu_options, *request.options]

    def locate_key(self, key: str) -> str:
        """Name a setting for a message, with its line if the user wrote it."""
        if key in self.line_numbers:
            return f"`{key}` ({self.path}:{self.line_numbers[key]})"
        return f"`{key}` ({self.path})"
