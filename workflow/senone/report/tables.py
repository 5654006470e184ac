"""The report's tables of scores and of resource usage."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from senone.experiment.result_paths import ResultPaths, fill_path
from senone.experiment.result_tables import pivot_metric
from senone.utils.job_logs import read_logs

_METRIC_TITLES = {
    "wer": "Word error rate",
    "eer": "Equal error rate",
    "frame_accuracy": "Frame accuracy",
}


class ScoreTable(NamedTuple):
    title: str
    is_error_rate: bool
    rows: pd.DataFrame  # By system: `dev`, `test`, and the `low` and `high` of test's interval.
    best_system: str | None  # On dev. None if no system has a dev score.
    axis_maximum: float  # Of the bars that show the test scores and intervals.


def make_score_tables(scores: pd.DataFrame) -> Iterator[ScoreTable]:
    """Yield a table for each primary metric that a system has for the test set."""
    for metric, title in _METRIC_TITLES.items():
        is_tested = (scores["set"] == "test") & (scores["metric"] == metric)
        if not is_tested.any():
            continue
        rows = pivot_metric(scores, metric).loc[scores["system"][is_tested]]
        for bound in "low", "high":
            rows[bound] = pivot_metric(scores, f"{metric}_{bound}")["test"]
        is_error_rate = metric != "frame_accuracy"
        dev_scores = rows["dev"].dropna()
        best_system = None
        if not dev_scores.empty:
            best_system = str(dev_scores.idxmin() if is_error_rate else dev_scores.idxmax())
        axis_maximum = float(rows[["test", "high"]].fillna(0).to_numpy().max()) or 1.0
        yield ScoreTable(title, is_error_rate, rows, best_system, axis_maximum)


def make_cost_table(paths: ResultPaths) -> pd.DataFrame:
    """Return, by stage, the job count, total seconds, largest peak memory and output size."""
    jobs = pd.DataFrame(
        [
            (log.stage, usage.cpu_seconds, usage.wall_seconds, usage.peak_memory_mb)
            for log in read_logs(Path(paths.log_directory))
            if (usage := log.usage)
        ],
        columns=["stage", "cpu_seconds", "wall_seconds", "peak_memory_mb"],
    )
    stages = jobs.groupby("stage", sort=False).agg(
        job_count=("cpu_seconds", "size"),
        cpu_seconds=("cpu_seconds", "sum"),
        wall_seconds=("wall_seconds", "sum"),
        peak_memory_mb=("peak_memory_mb", "max"),
    )
    stages["disk_mb"] = [_measure_output_bytes(paths, stage) / 1e6 for stage in stages.index]
    return stages


def _measure_output_bytes(paths: ResultPaths, stage: str) -> int:
    """Return the size of a stage's outputs, or 0 for a stage whose outputs are negligible."""
    templates: dict[str, list[Path | str]] = {
        "audit": [Path(paths.utterance_table).parent],
        "features": [Path(paths.feature_shard).parent],
        "egs": [Path(paths.archive_frames).parent],
        "train": [paths.acoustic_model, paths.speaker_model],
        "graph": [paths.decoding_graph],
        "bundle": [paths.bundled_graph, paths.bundled_lexicon, paths.bundled_language_model],
        "align": [Path(paths.alignments).parent],
        "decode": [Path(paths.hypotheses).parent],
        "embed": [Path(paths.embeddings).parent],
        "export": [Path(paths.export_directory).parent],
        "ranges": [Path(paths.training_ranges).parent],
        "trials": [Path(paths.trials).parent],
    }
    byte_count = 0
    for template in templates.get(stage, []):
        relative_template = str(Path(template).relative_to(paths.root))
        pattern = fill_path(relative_template, system="*", features="*", egs="*")
        for output in Path(paths.root).glob(pattern):
            if not output.is_relative_to(paths.log_directory):  # `*` matches `logs` too.
                files = (path for path in [output, *output.rglob("*")] if path.is_file())
                byte_count += sum(path.stat().st_size for path in files)
    return byte_count
