"""What a run stores about each job that it submits, so that a later run can reattach to it."""

import hashlib
import os
import re
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path

from senone.cluster.jobs import JobRequest
from senone.formats import read_json, write_json

_MAX_LABEL_LENGTH = 100


@dataclass
class JobRecord:
    """One submission. It is stored before qsub or sbatch runs, so no job exists without one."""

    name: str  # Unique, unlike the ids, which schedulers reuse.
    label: str  # The stage, the system and any shard.
    scheduler: str
    rule: str
    wildcards: dict[str, str]
    signature: str  # Of the rule's params and input files.
    site_digest: str
    planned_request: JobRequest  # As the rule gave it.
    request: JobRequest  # After any increase or fallback to the CPU.
    attempt_log: str
    rule_log: str | None = None
    checkpoint: str | None = None
    checkpoint_mtime_ns: int | None = None  # At the submission, to detect progress.
    job_id: str | None = None


class JobStore:
    """The directory `run/jobs` of an experiment, with a record and marker files for each job."""

    def __init__(self, run_directory: Path) -> None:
        self.directory = run_directory / "jobs"
        # All of the experiment's job names end alike. A copy of the experiment has other names.
        plan_path = os.fsencode(os.path.realpath(run_directory / "plan.json"))
        self.name_suffix = "senone-" + hashlib.sha256(plan_path).hexdigest()[:10]

    def make_job_name(self, label: str) -> str:
        """Start with `label`, as qstat shows only ten characters, in those that qsub allows."""
        prefix = re.sub(r"^\d|[^\w.+-]", "_", label[:_MAX_LABEL_LENGTH], flags=re.ASCII)
        return f"{prefix}.{secrets.token_hex(4)}.{self.name_suffix}"

    def get_exit_path(self, name: str) -> Path:
        """The job writes its exit status here, since accounting is slow, late or closed."""
        return self.directory / f"{name}.exit"

    def get_timeout_path(self, name: str) -> Path:
        """The job creates this file shortly before its time limit."""
        return self.directory / f"{name}.timeout"

    def get_inputs_path(self, name: str) -> Path:
        """A list of the files that the job waits for, as a node may see them late."""
        return self.directory / f"{name}.inputs"

    def save_record(self, record: JobRecord) -> None:
        write_json(self.directory / f"{record.name}.json", asdict(record))

    def load_records(self) -> list[JobRecord]:
        records = []
        for path in sorted(self.directory.glob(f"*.{self.name_suffix}.json")):
            try:
                fields = read_json(path)
            except FileNotFoundError:  # A live run has just removed it.
                continue
            requests = {key: JobRequest(**fields[key]) for key in ("planned_request", "request")}
            records.append(JobRecord(**fields | requests))
        return records

    def list_exited_jobs(self) -> set[str]:
        """Return the names of the jobs that have written an exit status."""
        return {path.stem for path in self.directory.glob("*.exit")}

    def read_exit_status(self, name: str) -> int | None:
        try:
            return int(self.get_exit_path(name).read_text())
        except (FileNotFoundError, ValueError):  # It is empty while the job writes it.
            return None

    def remove_job(self, name: str) -> None:
        for suffix in "json", "exit", "timeout", "inputs":
            (self.directory / f"{name}.{suffix}").unlink(missing_ok=True)

    def remove_other_jobs(self, kept_names: set[str]) -> None:
        for name in {path.stem for path in self.directory.glob("*")} - kept_names:
            self.remove_job(name)
