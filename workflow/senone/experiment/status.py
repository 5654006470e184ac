"""The state of each of an experiment's systems, from its jobs' events and its scheduler."""

from collections import Counter, defaultdict
from pathlib import Path

from senone.experiment.job_status import ClusterJob, query_cluster_jobs
from senone.experiment.lock import is_locked
from senone.experiment.result_paths import ResultPaths
from senone.formats import read_json, read_tsv
from senone.formats.score_table import PRIMARY_METRIC_LABELS
from senone.utils.errors import InputError
from senone.utils.job_logs import JobLog, get_event_path, read_logs

_SHARED_OWNER = "(shared)"
_STAGES_BEFORE_SCORING = ("train", "decode", "embed", "classify")


def find_experiments(path: Path) -> list[Path]:
    """Accept an experiment's results directory, its name, or a directory that has `results`."""
    patterns = "run/plan.json", "*/run/plan.json", "results/*/run/plan.json"
    for directory in path, Path("results") / path:
        for pattern in patterns:
            if plan_paths := sorted(directory.glob(pattern)):
                return [plan_path.parents[1] for plan_path in plan_paths]
    raise InputError(f"{path.absolute()}: no experiment has run here. Name its directory.")


def read_recent_logs(paths: ResultPaths) -> list[JobLog]:
    """Return the logs of all finished jobs, and of the last run's unfinished ones."""
    run_start_time = paths.plan.stat().st_mtime
    logs = read_logs(Path(paths.log_directory))
    return [log for log in logs if log.is_finished or _get_file_time(log) >= run_start_time]


def _get_file_time(log: JobLog) -> float:
    """Return a time by the file server's clock, from which a node's may differ."""
    try:
        return get_event_path(log.path).stat().st_mtime
    except FileNotFoundError:  # The job is being submitted again.
        return 0


def describe_failures(logs: list[JobLog]) -> list[str]:
    """Describe each distinct error once, with the first job that it ended."""
    first_log_by_message: dict[str, JobLog] = {}
    for log in logs:
        if log.error:
            first_log_by_message.setdefault(log.error.message, log)
    return [
        f"{log.stage} failed: {message}\nIts log is {log.path}"
        for message, log in first_log_by_message.items()
    ]


def describe_status(results_directory: Path) -> str:
    paths = ResultPaths(results_directory)
    logs = read_recent_logs(paths)
    is_running = is_locked(paths)
    jobs, scheduler_note = query_cluster_jobs(results_directory)
    system_names = list(read_json(paths.plan)["config"]["systems"])

    def get_owner(log: JobLog) -> str:
        return next((name for name in system_names if log.belongs_to(name)), _SHARED_OWNER)

    logs_by_owner = defaultdict(list)
    for log in logs:
        logs_by_owner[get_owner(log)].append(log)
    jobs_by_owner = defaultdict(list)
    for job in jobs:
        jobs_by_owner[get_owner(job.log)].append(job)
    lines = [f"{results_directory}: {_describe_run(is_running, jobs)}{scheduler_note}"]
    owners = [_SHARED_OWNER, *system_names]
    column_width = max(map(len, owners))
    for owner in owners:
        state = (
            _describe_cluster_jobs(jobs_by_owner[owner])
            or _describe_unfinished_jobs(logs_by_owner[owner], is_running)
            or _describe_result(results_directory / owner, logs_by_owner[owner])
            # Deleted logs, or those of release 0.4.0, have no events.
            or ("done" if owner == _SHARED_OWNER and Path(paths.report).exists() else "waiting")
        )
        lines.append(f"  {owner:{column_width}}  {state}")
    lines += [f"\n{failure}" for failure in describe_failures(logs)]
    return "\n".join(lines)


def _describe_run(is_running: bool, jobs: list[ClusterJob]) -> str:
    if is_running:
        return "running"
    if active_count := sum(job.is_active for job in jobs):
        return (
            f"snakemake is not running, but {active_count} cluster job(s) continue. "
            "Run it again to reattach to them."
        )
    return "not running"


def _describe_cluster_jobs(jobs: list[ClusterJob]) -> str:
    if len(jobs) == 1:
        (job,) = jobs
        state = f"{job.log.stage}: {job.state}"
        if job.job_id:
            state += f" (job {job.job_id})"
        if job.log.progress and not job.log.error:
            state += f": {job.log.progress}"
        return state
    counts = Counter((job.log.stage, job.state) for job in jobs)
    return "; ".join(f"{stage}: {count} job(s) {state}" for (stage, state), count in counts.items())


def _describe_unfinished_jobs(logs: list[JobLog], is_running: bool) -> str:
    unfinished_logs = [log for log in logs if not log.is_finished]
    if not unfinished_logs:
        return ""
    for log in unfinished_logs:
        if log.error:
            return f"{log.stage}: failed"
    last_log = unfinished_logs[-1]
    stage = last_log.stage
    if not is_running:
        return f"{stage}: stopped without a message, as by Ctrl-C or a limit. See {last_log.path}"
    if last_log.progress:
        return f"{stage}: {last_log.progress}"
    return f"{stage}: {sum(log.stage == stage for log in unfinished_logs)} job(s) running"


def _describe_result(system_directory: Path, logs: list[JobLog]) -> str:
    scores = [
        f"{row['set']} {row['metric']} {row['value']}%"
        for row in read_tsv(*system_directory.glob("*/scores.tsv"))
        if row["metric"] in PRIMARY_METRIC_LABELS
    ]
    are_scores_stale = bool(logs) and logs[-1].stage in _STAGES_BEFORE_SCORING
    if scores and not are_scores_stale:
        return f"done: {', '.join(scores)}"
    return f"{logs[-1].stage}: done" if logs else ""
