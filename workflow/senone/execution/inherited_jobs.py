"""Compare the jobs that a dead run left with the new run's DAG."""

import os
from dataclasses import asdict
from typing import Any

from senone.cluster.reattachment import Relevance
from senone.cluster.records import JobRecord, JobStore
from senone.cluster.site import Site
from senone.execution.job_descriptions import compute_signature, get_request
from senone.utils.hashing import hash_json


def hash_site(site: Site) -> str:
    """Hash the settings that the user wrote. What discovery supplies may vary between runs."""
    return hash_json(
        {key: value for key, value in asdict(site).items() if key in site.line_numbers}
    )


class JobClassifier:
    def __init__(self, workflow: Any, site: Site | None, store: JobStore) -> None:
        self._workflow = workflow
        self._site = site
        self._store = store
        self._planned_outputs = {path for job in workflow.dag.needrun_jobs() for path in job.output}

    def classify_job(self, record: JobRecord, is_queued: bool) -> Relevance:
        try:
            rule = self._workflow.get_rule(record.rule)
            new_job = self._workflow.dag.new_job(rule, wildcards_dict=record.wildcards)
            job = self._workflow.async_run(new_job)
            is_unchanged = compute_signature(job) == record.signature
        except Exception:  # Input functions raise anything once a system has left the config.
            return Relevance.OUTDATED
        if not is_unchanged or not self._planned_outputs.isdisjoint(job.input):
            return Relevance.OUTDATED
        if self._store.read_exit_status(record.name) == 0:
            if not all(map(os.path.exists, job.output)):
                return Relevance.OUTDATED
        elif self._site and self._has_other_request(self._site, job, record, is_queued):
            return Relevance.OUTDATED
        is_needed = not self._planned_outputs.isdisjoint(job.output)
        return Relevance.NEEDED if is_needed else Relevance.UNRELATED

    def _has_other_request(self, site: Site, job: Any, record: JobRecord, is_queued: bool) -> bool:
        """Compare a queued job's whole request and site, but only a running job's GPU count."""
        request = get_request(job, site)
        if is_queued:
            return request != record.planned_request or hash_site(site) != record.site_digest
        return request.gpus != record.planned_request.gpus
