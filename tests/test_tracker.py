"""Submission, polling and retries, against a scheduler that is a mock."""

import json
import os
import subprocess
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from senone.cluster import tracker as tracker_module
from senone.cluster.commands import QueueFullError, SchedulerBusyError, SchedulerError, run_command
from senone.cluster.failures import diagnose_failure
from senone.cluster.job_script import OOM_KILLER_MESSAGE, build_job_script
from senone.cluster.jobs import FailureKind, JobRequest, JobState, ListedJob
from senone.cluster.records import JobRecord, JobStore
from senone.cluster.retries import Retry, choose_retry, increase_request
from senone.cluster.schedulers import SCHEDULERS
from senone.cluster.site import JobClass, Site
from senone.cluster.tracker import JobTracker, TrackedJob

SITE = Site("sge", cpu_jobs=JobClass(max_minutes=100, max_memory_mb=3000))
REQUEST = JobRequest(1, 1000, 60)


class MockScheduler:
    TITLE = "Mock"

    def __init__(self):
        self.jobs = []
        self.query_count = 0
        self.submit_errors = []
        self.accepts_despite_error = False
        self._ids = count(1)

    def check_request(self, site, request):
        pass

    def submit_job(self, site, request, name, script, log):
        job = ListedJob(str(next(self._ids)), name, JobState.RUNNING)
        if not self.submit_errors or self.accepts_despite_error:
            self.jobs.append(job)
        if self.submit_errors:
            raise self.submit_errors.pop()
        return job.job_id

    def list_jobs(self):
        self.query_count += 1
        return self.jobs

    def cancel_jobs(self, job_ids):
        self.jobs = [job for job in self.jobs if job.job_id not in job_ids]


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SENONE_PLAN", "plan.json")
    store = JobStore(tmp_path)
    store.directory.mkdir()
    return store


@pytest.fixture
def scheduler(monkeypatch):
    monkeypatch.setitem(SCHEDULERS, "sge", MockScheduler())
    monkeypatch.setattr(tracker_module, "_MAX_QUERY_INTERVAL_SECONDS", 0)
    return SCHEDULERS["sge"]


def make_record(store, request=REQUEST, **fields):
    name = store.make_job_name("train.dnn")
    return JobRecord(name, "train.dnn", "sge", "", {}, "", "", request, request, "log", **fields)


def start_tracker(store, job_count=1):
    tracker = JobTracker(SITE, store, print)
    for _ in range(job_count):
        tracker.add_job(TrackedJob(make_record(store), "true"))
    return tracker


def run_round(tracker):
    return [*tracker.poll_jobs(), *tracker.submit_jobs(lambda: False)]


def test_one_query_a_round_serves_200_jobs(store, scheduler):
    tracker = start_tracker(store, 200)
    for _ in range(3):
        assert not run_round(tracker)
    store.get_exit_path(scheduler.jobs[7].name).write_text("0\n")
    ((job, failure),) = run_round(tracker)
    assert (job.record.job_id, failure) == ("8", None)
    assert (len(scheduler.jobs), scheduler.query_count) == (200, 4)


@pytest.mark.parametrize("is_accepted", [False, True])
def test_timed_out_submission_gives_exactly_one_job(store, scheduler, is_accepted):
    scheduler.submit_errors = [SchedulerBusyError("timed out")]
    scheduler.accepts_despite_error = is_accepted
    tracker = start_tracker(store)
    for _ in range(3):
        assert not run_round(tracker)
    (job,) = scheduler.jobs
    assert [record.job_id for record in store.load_records()] == [job.job_id]


def test_submission_that_is_accepted_late_is_cancelled(store, scheduler):
    tracker = start_tracker(store)
    run_round(tracker)
    (job,) = scheduler.jobs
    scheduler.jobs.append(replace(job, job_id="99"))
    assert not run_round(tracker) and scheduler.jobs == [job]


def test_master_that_is_down_fails_no_job(store, scheduler, monkeypatch):
    def raise_busy_error():
        raise SchedulerBusyError("unable to contact qmaster")

    tracker = JobTracker(replace(SITE, lost_seconds=0), store, print)
    tracker.add_job(TrackedJob(make_record(store), "true"))
    run_round(tracker)
    monkeypatch.setattr(scheduler, "list_jobs", raise_busy_error)
    assert not run_round(tracker) and not run_round(tracker)


def test_job_that_can_never_start_is_cancelled_and_refused(store, scheduler):
    tracker = start_tracker(store)
    run_round(tracker)
    reason = "PENDING (QOSMaxWallDurationPerJobLimit)"
    scheduler.jobs = [replace(scheduler.jobs[0], state=JobState.UNSATISFIABLE, detail=reason)]
    ((_, failure),) = run_round(tracker) + run_round(tracker)
    assert failure.kind is FailureKind.REFUSED and "`max_minutes`" in failure.description
    assert not scheduler.jobs


@pytest.mark.parametrize(
    ("message", "error_type"),
    [
        ("job rejected: only 9 jobs are allowed per cluster", QueueFullError),
        ("sbatch: error: QOSMaxSubmitJobPerUserLimit", QueueFullError),
        ("sbatch: error: AssocMaxSubmitJobLimit", QueueFullError),
        ("sbatch: error: MaxSubmitJobsPerAccount", QueueFullError),
        ("Socket timed out on send/recv operation", SchedulerBusyError),
        ("Unable to contact slurm controller (connect failure)", SchedulerBusyError),
        ("failed receiving gdi request response for mid=1", SchedulerBusyError),
        ("QOSMaxCpuPerJobLimit Job violates accounting/QOS policy (job submit", SchedulerError),
        ("Invalid account or account/partition combination specified", SchedulerError),
    ],
)
def test_scheduler_message_decides_between_waiting_and_failing(message, error_type):
    with pytest.raises(SchedulerError) as error:
        run_command("sh", "-c", 'echo "$0" >&2; exit 1', message)
    assert error.type is error_type


@pytest.mark.parametrize(
    ("output", "error_kind", "expected"),
    [
        ("", "input", FailureKind.INPUT),
        ("", "gpu", FailureKind.GPU),
        ("", "memory", FailureKind.MEMORY),
        ("", "other", FailureKind.OTHER),
        ("RuntimeError: DefaultCPUAllocator: can't allocate memory", "", FailureKind.MEMORY),
        ("libtorch_cuda.so: failed to map segment from shared object", "", FailureKind.MEMORY),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch", "", FailureKind.MEMORY),
        (f"died with <Signals.SIGKILL: 9>.\n{OOM_KILLER_MESSAGE}", "", FailureKind.MEMORY),
        ("died with <Signals.SIGKILL: 9>.", "", FailureKind.OTHER),
        (OOM_KILLER_MESSAGE, "", FailureKind.OTHER),
        ("torch.OutOfMemoryError: CUDA out of memory.", "", FailureKind.OTHER),
    ],
)
def test_failure_is_classified_from_the_logs(store, output, error_kind, expected):
    record = make_record(store, rule_log="rule.log")
    Path("log").write_text(output)
    if error_kind:
        event = {"type": "error", "kind": error_kind, "message": "Any text."}
        Path("rule.jsonl").write_text(f'{json.dumps(event)}\n{{"type": "inf')
    store.get_exit_path(record.name).write_text("1\n")
    assert diagnose_failure(store, record, None).kind is expected


def test_only_the_exhausted_resource_doubles_up_to_the_limit():
    assert increase_request(SITE, REQUEST, FailureKind.MEMORY) == JobRequest(1, 2000, 60)
    assert increase_request(SITE, REQUEST, FailureKind.TIME) == JobRequest(1, 1000, 100)
    assert increase_request(SITE, REQUEST, FailureKind.OTHER) == REQUEST


def test_timeout_is_uncounted_only_with_a_new_checkpoint(store):
    record = make_record(store, checkpoint="checkpoint")
    assert choose_retry(SITE, record, FailureKind.TIME) is Retry.COUNTED
    Path("checkpoint").touch()
    assert choose_retry(SITE, record, FailureKind.TIME) is Retry.UNCOUNTED
    record.checkpoint_mtime_ns = Path("checkpoint").stat().st_mtime_ns
    assert choose_retry(SITE, record, FailureKind.TIME) is Retry.COUNTED


def test_out_of_memory_on_the_largest_node_is_final(store):
    record = make_record(store, JobRequest(1, 3000, 60))
    assert choose_retry(SITE, record, FailureKind.MEMORY) is Retry.NEVER


@pytest.mark.parametrize(
    ("gpu_count", "gpu_devices", "variables", "expected"),
    [
        (1, None, {}, "unset"),
        (1, "${SGE_HGR_gpu:-$CUDA_VISIBLE_DEVICES}", {}, "unset"),
        (2, None, {"SGE_HGR_gpu": "gpu0 gpu3"}, "0,3"),
        (1, None, {"CUDA_VISIBLE_DEVICES": "GPU-5e1f"}, "GPU-5e1f"),
        (1, "$(echo 2)", {}, "2"),
        (0, None, {"CUDA_VISIBLE_DEVICES": "1"}, ""),
    ],
)
def test_job_script_selects_grid_engines_gpus(store, gpu_count, gpu_devices, variables, expected):
    record = make_record(store, replace(REQUEST, gpus=gpu_count))
    command = "echo ${CUDA_VISIBLE_DEVICES-unset}; exit 99"
    script = build_job_script(replace(SITE, gpu_devices=gpu_devices), store, record, command)
    job = subprocess.run(["bash", "-c", script], env={"PATH": os.environ["PATH"]} | variables)
    assert Path("log").read_text() == f"{expected}\n"
    assert (job.returncode, store.read_exit_status(record.name)) == (1, 99)


def test_job_names_are_valid_and_start_with_the_stage(store):
    assert store.make_job_name("train.dnn").startswith("train.dnn.")
    assert store.make_job_name("3gram.bé/a:b").startswith("_gram.b__a_b.")
