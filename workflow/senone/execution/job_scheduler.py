"""Snakemake's job scheduler, with senone's executor, retries and signal handling."""

import signal
import sys
from dataclasses import replace
from functools import partial
from typing import Any

from snakemake.logging import logger
from snakemake.scheduling.job_scheduler import JobScheduler

from senone.cluster.retries import Retry
from senone.execution.executor import ClusterExecutor
from senone.execution.inherited_jobs import JobClassifier
from senone.execution.job_descriptions import get_rule_log
from senone.execution.processes import terminating_descendants
from senone.execution.run_check import check_cluster_run
from senone.experiment.run import Run
from senone.utils.errors import InputError
from senone.utils.job_logs import read_error


class ExperimentScheduler(JobScheduler):
    """Snakemake constructs it once the DAG is built, also in dry runs and submitted jobs."""

    def __init__(self, run: Run, workflow: Any, executor_plugin: Any, *arguments: Any) -> None:
        self._experiment_run = run
        self._is_rate_limited = False
        site = run.plan.site
        if site and workflow.is_main_process and not workflow.touch:
            try:
                check_cluster_run(workflow, run, site)
            except InputError as error:
                sys.exit(f"Error: {error}")
            if not workflow.dryrun:
                executor = partial(ClusterExecutor, run=run, site=site)
                executor_plugin = replace(executor_plugin, executor=executor)
        super().__init__(workflow, executor_plugin, *arguments)
        self._executor.cancel = partial(self._stop_jobs, self._executor.cancel)

    def start_run(self) -> None:
        """Take the experiment's lock and any jobs of a dead run, unless that is done already."""
        workflow = self.workflow
        run = self._experiment_run
        if run.is_started or self.dryrun or not workflow.is_main_process:
            return
        try:
            if workflow.local_exec and not workflow.deployment_settings.deployment_method:
                # Only the training of a network has the output `metrics`.
                jobs = (job for job in workflow.dag.needrun_jobs() if job.output.get("metrics"))
                run.check_gpus(job.wildcards.get("system") for job in jobs)
            classifier = JobClassifier(workflow, run.plan.site, run.job_store)
            run.start(classifier.classify_job, logger.warning)
        except InputError as error:
            sys.exit(f"Error: {error}")

    def schedule(self) -> Any:
        self.start_run()  # Under `--no-hooks`, the `onstart` handler does not call it.
        return super().schedule()

    def exit_gracefully(self, *_: Any) -> None:
        """Handle SIGTERM. Snakemake's own handler waits for the jobs, which can take days."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise SystemExit(128 + signal.SIGTERM)

    def _stop_jobs(self, cancel_executor: Any) -> None:
        """End the local jobs. Cluster jobs end only on Ctrl-C, as a reboot also sends SIGTERM."""
        is_interrupt = isinstance(sys.exception(), KeyboardInterrupt)
        is_cluster_run = isinstance(self._executor, ClusterExecutor)
        if is_cluster_run:
            self._executor.stop_tracking()
        with terminating_descendants():
            cancel_executor()
            if self._local_executor:
                self._local_executor.cancel()
        if not is_cluster_run:
            return
        if not is_interrupt:
            logger.warning("The cluster's jobs continue. The same command reattaches to them.")
            return
        try:
            self._experiment_run.cancel_jobs()
        except InputError as error:
            logger.error(f"Error: {error}")

    def _handle_error(self, job: Any, postprocess_job: bool = True) -> None:
        attempt = job.attempt
        retry = self._choose_retry(job)
        # Snakemake restarts a job while its attempt does not exceed `restart_times`.
        if retry is Retry.NEVER:
            job.attempt = job.restart_times + 1
        elif retry is Retry.UNCOUNTED:
            job.attempt = 0
        super()._handle_error(job, postprocess_job)
        if retry is Retry.UNCOUNTED:
            job.attempt = attempt
        if job in self.failed and job.output.get("rejected"):
            self.keepgoing = False  # No system is independent of a corpus that fails its audit.

    def _choose_retry(self, job: Any) -> Retry:
        executor = self.get_executor(job)
        if isinstance(executor, ClusterExecutor):
            return executor.take_retry(job)
        rule_log = get_rule_log(job, self._experiment_run.log_directory)
        error = read_error(rule_log) if rule_log else None
        if error and error.kind in ("input", "gpu"):
            return Retry.NEVER
        return Retry.COUNTED

    def job_selector(self, jobs: Any) -> Any:
        free_count = self.job_rate_limiter.get_free_jobs() if self.job_rate_limiter else sys.maxsize
        selected = super().job_selector(jobs)
        self._is_rate_limited = len(selected) >= free_count
        return selected

    def _schedule_reevalutation(self, delay: int) -> None:
        """Snakemake would select jobs again every second while any waits for a core or slot."""
        if self._is_rate_limited or self.workflow.dag.has_unfinished_queue_input_jobs():
            super()._schedule_reevalutation(delay)
