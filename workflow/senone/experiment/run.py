"""A run of an experiment: its start, the cluster jobs that it inherits, and its end."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from senone.cluster.cancellation import cancel_and_wait
from senone.cluster.commands import SchedulerError
from senone.cluster.reattachment import Classifier, InheritedJob, inherit_jobs
from senone.cluster.records import JobStore
from senone.cluster.retries import get_mtime_ns
from senone.cluster.schedulers import SCHEDULERS
from senone.cluster.site_check import Notify, retry_while_busy
from senone.experiment.lock import acquire_lock, kill_orphaned_jobs
from senone.experiment.plan import Plan
from senone.experiment.result_paths import fill_path
from senone.experiment.status import describe_failures, read_recent_logs
from senone.experiment.summary import format_score_summary
from senone.formats import read_json, write_json
from senone.formats.checkpoint import get_previous_checkpoint_path
from senone.formats.files import PARTIAL_FILE_SUFFIX
from senone.utils.environment import PLAN_VARIABLE
from senone.utils.errors import InputError


class Run:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.log_directory = Path(plan.paths.log_directory)
        self.job_store = JobStore(plan.paths.run_directory)
        self.is_started = False
        # It exists while the experiment may have cluster jobs.
        self._submission_marker_path = plan.paths.run_directory / "submitted.json"
        self._inherited_jobs: list[InheritedJob] = []
        self._initial_scores_mtime_ns = get_mtime_ns(plan.paths.scores)

    def check_gpus(self, system_names: Iterable[str]) -> None:
        """Fail before any job, if a network is to train here on GPUs that are missing."""
        for name in self.plan.systems.keys() & system_names:
            config = self.plan.get_execution_config(name)
            if config.device == "cuda":
                from senone.nnet.devices import should_use_gpus

                should_use_gpus("cuda", config.device_count)

    def start(self, classify_job: Classifier, notify: Notify) -> None:
        """Take the lock, reattach to or clean up after a dead run, and write the plan."""
        acquire_lock(self.plan.paths)
        self.is_started = True
        os.environ[PLAN_VARIABLE] = os.path.realpath(self.plan.paths.plan)
        kill_orphaned_jobs(self.plan.paths)
        # PyTorch's threads spin while they wait, which is 50 times slower on cores that are shared.
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
        os.environ.setdefault("KMP_BLOCKTIME", "0")
        self._inherited_jobs = self._inherit_jobs(classify_job, notify)
        has_active_jobs = any(job.is_active for job in self._inherited_jobs)
        if not has_active_jobs:  # Otherwise a partial file may be one that a job is writing.
            for path in Path(self.plan.paths.root).rglob(f".*{PARTIAL_FILE_SUFFIX}"):
                path.unlink()
        self.plan.write()
        if self.plan.site:
            marker = {"scheduler": self.plan.site.scheduler, "name": self.job_store.name_suffix}
            write_json(self._submission_marker_path, marker)

    def claim_job(self, rule: str, wildcards: dict[str, str]) -> InheritedJob | None:
        """Return a dead run's job that does this work, once."""
        for job in self._inherited_jobs:
            if (job.record.rule, job.record.wildcards) == (rule, wildcards):
                self._inherited_jobs.remove(job)
                return job
        return None

    def cancel_jobs(self) -> None:
        """Cancel all of the experiment's cluster jobs, and wait until they are gone."""
        assert self.plan.site
        suffix = self.job_store.name_suffix
        try:
            cancel_and_wait(
                SCHEDULERS[self.plan.site.scheduler], lambda name: name.endswith(suffix)
            )
        except SchedulerError as error:
            raise InputError(f"The jobs named *{suffix} are not cancelled: {error}") from None
        self.job_store.remove_other_jobs(set())

    def release_scheduler(self) -> None:
        """Record that the next run need not query a scheduler, if no job is left there."""
        if not self.job_store.load_records():
            self._submission_marker_path.unlink(missing_ok=True)

    def _inherit_jobs(self, classify_job: Classifier, notify: Notify) -> list[InheritedJob]:
        marker = (
            read_json(self._submission_marker_path) if self._submission_marker_path.exists() else {}
        )
        if marker.get("name") != self.job_store.name_suffix:  # A copy has no jobs of its own yet.
            self.job_store.remove_other_jobs(set())
            return []
        site = self.plan.site
        can_reattach = site is not None and site.scheduler == marker["scheduler"]
        scheduler = SCHEDULERS[marker["scheduler"]]
        inherit = partial(
            inherit_jobs, scheduler, self.job_store, classify_job, can_reattach, notify
        )
        try:
            return retry_while_busy(inherit, site.lost_seconds if site else 0, notify)
        except SchedulerError as error:
            raise InputError(
                f"Jobs named *{self.job_store.name_suffix} may still write to "
                f"{self.plan.paths.root}, and cannot be checked: {error}\n"
                f"If you know that they are gone, delete {self._submission_marker_path}."
            ) from None

    def finish(self) -> str:
        """Delete the checkpoints of finished models. Return the scores, if this run wrote them."""
        self.release_scheduler()
        for name in self.plan.systems:
            checkpoint_path = fill_path(self.plan.paths.checkpoint, system=name)
            model_path = self.plan.get_model_path(name)
            with suppress(FileNotFoundError):
                if os.path.getmtime(model_path) >= os.path.getmtime(checkpoint_path):
                    get_previous_checkpoint_path(checkpoint_path).unlink(missing_ok=True)
                    os.unlink(checkpoint_path)
        if get_mtime_ns(self.plan.paths.scores) == self._initial_scores_mtime_ns:
            return ""
        return format_score_summary(self.plan.paths.root)

    def describe_failures(self) -> str:
        """Return the failed jobs' errors, which they wrote only to their logs."""
        logs = read_recent_logs(self.plan.paths)
        return "".join(f"\n{description}\n" for description in describe_failures(logs))
