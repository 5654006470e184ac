"""Decide what becomes of the cluster jobs of a run whose controller died."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from senone.cluster.cancellation import cancel_and_wait
from senone.cluster.jobs import JobState, ListedJob
from senone.cluster.records import JobRecord, JobStore
from senone.cluster.schedulers import Scheduler
from senone.cluster.site_check import Notify
from senone.utils.errors import InputError


class Relevance(Enum):
    NEEDED = auto()  # The new run would submit this very job.
    UNRELATED = auto()  # It matches the config, but the new run's targets do not need it.
    OUTDATED = auto()


class InheritedJob(NamedTuple):
    record: JobRecord
    is_active: bool


# From a job's record, and whether it is still queued.
Classifier = Callable[[JobRecord, bool], Relevance]


def inherit_jobs(
    scheduler: Scheduler, store: JobStore, classify: Classifier, can_reattach: bool, notify: Notify
) -> list[InheritedJob]:
    """Cancel the outdated jobs, and return the others that are active or that the run needs.

    `can_reattach` says whether the new run uses this scheduler.
    """
    active_jobs: dict[str, ListedJob] = {
        job.name: job
        for job in scheduler.list_jobs()
        if job.name.endswith(store.name_suffix) and job.may_write
    }
    inherited = []
    blocking_ids = []
    for record in store.load_records():
        listed = active_jobs.get(record.name)
        relevance = classify(record, listed is not None and listed.state is JobState.QUEUED)
        if listed and relevance is not Relevance.OUTDATED:
            record.job_id = listed.job_id  # The controller may have died during the submission.
            inherited.append(InheritedJob(record, is_active=True))
            if relevance is Relevance.NEEDED and not can_reattach:
                blocking_ids.append(listed.job_id)
        elif relevance is Relevance.NEEDED and can_reattach and record.job_id:
            inherited.append(InheritedJob(record, is_active=False))
    if blocking_ids:
        raise InputError(
            f"{scheduler.TITLE} still has {len(blocking_ids)} job(s) of an earlier run that this "
            "one would repeat. Run with that --profile to reattach to them, or cancel them: "
            f"{scheduler.CANCEL_COMMAND} {' '.join(blocking_ids)}"
        )
    kept_names = {job.record.name for job in inherited}
    outdated_names = active_jobs.keys() - kept_names
    for name in sorted(outdated_names):
        if store.read_exit_status(name) is None:
            notify(
                f"Cancelling {scheduler.TITLE} job {active_jobs[name].job_id} ({name}), which no "
                "longer matches the config."
            )
    if outdated_names:
        cancel_and_wait(scheduler, outdated_names.__contains__)
    store.remove_other_jobs(kept_names)
    return inherited
