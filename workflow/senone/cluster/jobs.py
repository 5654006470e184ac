"""What a job requests from a scheduler, and what the scheduler reports about it."""

from dataclasses import dataclass, field
from enum import Enum, auto


@dataclass(frozen=True)
class JobRequest:
    threads: int = 1
    memory_mb: int | None = None
    minutes: int | None = None
    gpus: int = 0
    options: list[str] = field(default_factory=list)  # The rule's own, after the site's.

    def describe_amounts(self) -> str:
        parts = [f"{self.threads} thread(s)"]
        for amount, unit in (self.memory_mb, "MB"), (self.minutes, "min"), (self.gpus, "GPU(s)"):
            if amount:
                parts.append(f"{amount} {unit}")
        return ", ".join(parts)


class JobState(Enum):
    QUEUED = auto()
    RUNNING = auto()
    HELD = auto()  # After an error. The scheduler will not start it again.
    UNSATISFIABLE = auto()  # Queued with a request that exceeds a limit.
    UNREACHABLE = auto()  # Its node does not answer.
    ENDED = auto()


@dataclass(frozen=True)
class ListedJob:
    """A job in the scheduler's listing."""

    job_id: str
    name: str
    state: JobState
    detail: str = ""  # The state and its reason in the scheduler's terms.

    @property
    def may_write(self) -> bool:
        """Whether the job is running, or could still start."""
        return self.state not in (JobState.ENDED, JobState.UNREACHABLE)


class FailureKind(Enum):
    INPUT = auto()  # The user's files or settings.
    REFUSED = auto()  # The scheduler does not accept the request.
    MEMORY = auto()
    TIME = auto()
    GPU = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    description: str  # A predicate that follows "The job".
