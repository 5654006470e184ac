"""The time limit of a user's jobs. `sbatch --test-only` accepts a longer one by default."""

import getpass
import math
import os
import re

from senone.cluster.commands import SchedulerError, run_command
from senone.cluster.options import extract_option
from senone.cluster.slurm.partitions import NodeGroup, parse_time_limit


def query_time_limit(
    groups: list[NodeGroup], account: str | None, options: list[str]
) -> int | None:
    """Return the longest limit in minutes among the partitions of `groups`, or None if unlimited.

    Of the partition's QOS, the job's QOS and the association, the first with a MaxWall applies.
    The partition's MaxTime applies too, unless the job's QOS has the flag PartitionTimeLimit.
    """
    qos_rows = {name: row for name, *row in _query_accounting("qos", "format=Name,MaxWall,Flags")}
    association_limit, default_qos = _query_association(account, options)
    requested_qos = extract_option(options, "--qos", "-q")[0] or [os.getenv("SBATCH_QOS", "")]
    job_limit, job_flags = qos_rows.get(requested_qos[-1] or default_qos, ["", ""])
    limits = []
    for partition, max_minutes in {(group.partition, group.max_minutes) for group in groups}:
        partition_qos = _query_partition_qos(partition) if qos_rows else ""
        qos_limits = [qos_rows.get(partition_qos, [""])[0], job_limit]
        if "OverPartQOS" in job_flags:
            qos_limits.reverse()
        accounting_limit = next(filter(None, map(parse_time_limit, qos_limits)), association_limit)
        partition_limit = None if "PartitionTimeLimit" in job_flags else max_minutes
        limits.append(min(accounting_limit or math.inf, partition_limit or math.inf))
    limit = max(limits, default=math.inf)
    return None if limit == math.inf else int(limit)


def _query_association(account: str | None, options: list[str]) -> tuple[int | None, str]:
    """Return the MaxWall and the default QOS of the user in the account that the jobs use."""
    user = getpass.getuser()
    accounts = extract_option(options, "--account", "-A")[0][-1:]
    accounts += filter(None, [account, os.environ.get("SBATCH_ACCOUNT")])
    accounts += (row[0] for row in _query_accounting("user", user, "format=DefaultAccount"))
    columns = "format=Account,MaxWall,DefaultQOS,QOS"
    for name, limit, default_qos, qos_names in _query_accounting("assoc", f"user={user}", columns):
        if [name] == accounts[:1]:
            only_qos = "" if "," in qos_names else qos_names
            return parse_time_limit(limit), default_qos or only_qos or "normal"
    return None, "normal"


def _query_partition_qos(partition: str) -> str:
    match = re.search(r"\sQoS=(\S+)", run_command("scontrol", "show", "partition", partition))
    return match[1] if match else ""


def _query_accounting(*arguments: str) -> list[list[str]]:
    try:
        output = run_command("sacctmgr", "--noheader", "--parsable2", "show", *arguments)
    except SchedulerError:  # The site has no accounting database, or users cannot reach it.
        return []
    return [line.split("|") for line in output.splitlines()]
