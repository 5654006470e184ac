"""Slurm's nodes by partition, as sinfo lists them."""

import re
from dataclasses import dataclass

from senone.cluster.commands import run_command
from senone.utils.durations import parse_minutes

_AVAILABLE_STATES = ("idle", "mix", "alloc", "comp", "plnd")


@dataclass(frozen=True)
class NodeGroup:
    """The nodes of one partition that have the same hardware and state."""

    partition: str
    is_default: bool
    is_available: bool
    max_minutes: int | None
    cpu_count: int
    memory_mb: int
    gres: str  # Such as `gpu:a100:4(S:0-1),tmp:100G`.

    def count_gpus(self, resource: str) -> int:
        """Count the GRES that match `resource`, which is a name or `name:type`."""
        gpu_count = 0
        for entry in re.sub(r"\(.*?\)", "", self.gres).split(","):
            name, _, amount = entry.rpartition(":")
            if amount.isdecimal() and f"{name}:".startswith(f"{resource}:"):
                gpu_count += int(amount)
        return gpu_count


def query_node_groups() -> list[NodeGroup]:
    output = run_command("sinfo", "--noheader", "--all", "--exact", "--format=%P|%a|%t|%l|%c|%m|%G")
    groups = []
    for line in output.splitlines():
        if line.count("|") < 6:  # With SLURM_CLUSTERS, a line names the cluster.
            continue
        partition, availability, state, time_limit, cpus, memory, gres = line.split("|", 6)
        groups.append(
            NodeGroup(
                partition=partition.removesuffix("*"),
                is_default=partition.endswith("*"),
                is_available=availability == "up" and state.rstrip("~#") in _AVAILABLE_STATES,
                max_minutes=parse_time_limit(time_limit),
                cpu_count=int(cpus.rstrip("+")),
                memory_mb=int(memory.rstrip("+")),
                gres=gres,
            )
        )
    return groups


def select_node_groups(groups: list[NodeGroup], queue: str | None) -> list[NodeGroup]:
    """Return the groups in `queue`, a list of partitions, or in the default partition."""
    if queue:
        return [group for group in groups if group.partition in queue.split(",")]
    return [group for group in groups if group.is_default]


def parse_time_limit(text: str) -> int | None:
    """Return the minutes of a limit as Slurm prints it, or None for `infinite` or no text."""
    if ":" not in text:
        return None
    # Under an hour, sinfo prints minutes:seconds.
    return parse_minutes(f"0:{text}" if text.count(":") == 1 else text, "Slurm's time limit")
