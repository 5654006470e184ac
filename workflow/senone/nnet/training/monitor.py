"""Reports of a training's progress: a bar on a terminal, log lines, and a table of metrics."""

import time
from collections.abc import Iterable, Iterator, Sequence

from tqdm import tqdm

from senone.egs.loader import Batch
from senone.formats import PathLike, write_tsv
from senone.utils.job_logs import log_progress

Metrics = dict[str, float]
_LOG_INTERVAL_SECONDS = 60
_BAR_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}"


class TrainingMonitor:
    """Without a `metrics_path`, as on every rank but the first, it only measures time."""

    def __init__(self, system_name: str = "", metrics_path: PathLike | None = None) -> None:
        self._system_name = system_name
        self._metrics_path = metrics_path
        self.epoch_seconds = 0.0
        self.loading_seconds = 0.0  # The part of the last epoch that waited for minibatches.

    def track_batches(
        self, batches: Iterable[Batch], epoch_number: int, epoch_count: int
    ) -> Iterator[Batch]:
        """Yield an epoch's minibatches, and time them. `epoch_number` counts from 1."""
        self.loading_seconds = 0.0
        start_time = time.perf_counter()
        request_time = start_time
        log_time = start_time
        with tqdm(
            desc=f"{self._system_name} epoch {epoch_number}/{epoch_count}",
            total=1.0,
            bar_format=_BAR_FORMAT,
            leave=False,
            disable=None if self._metrics_path else True,  # None shows it only on a terminal.
        ) as progress_bar:
            for batch in batches:
                arrival_time = time.perf_counter()
                self.loading_seconds += arrival_time - request_time
                progress_bar.update(batch.progress - progress_bar.n)
                if self._metrics_path and arrival_time - log_time > _LOG_INTERVAL_SECONDS:
                    log_progress(
                        f"Epoch {epoch_number} of {epoch_count} is {batch.progress:.0%} done"
                    )
                    log_time = arrival_time
                yield batch
                request_time = time.perf_counter()
        self.epoch_seconds = time.perf_counter() - start_time

    def report_metrics(self, history: Sequence[Metrics], epoch_count: int) -> None:
        """Log the last epoch's metrics, and rewrite the table."""
        if not self._metrics_path:
            return
        metric_names = sorted(history[-1].keys() - {"epoch"})
        summary = ", ".join(f"{name} {history[-1][name]:.5g}" for name in metric_names)
        log_progress(f"Epoch {len(history)} of {epoch_count}: {summary}")
        column_names = ["epoch", *metric_names]
        rows = ([f"{metrics[name]:.6g}" for name in column_names] for metrics in history)
        write_tsv(self._metrics_path, column_names, rows)
