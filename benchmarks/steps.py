"""Time the training steps of a finished experiment's networks, and the loss's fraction of them.

It uses a GPU if there is one, and otherwise one thread. It reads the plan of the last run, so run
Snakemake once on an experiment that an earlier release trained.
"""

import argparse
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from senone.config.training import FrameTrainingConfig, SequenceTrainingConfig
from senone.egs.archive import Archives
from senone.egs.loader import Batch
from senone.egs.supervision import ChainSupervision
from senone.experiment.plan import Plan, read_plan
from senone.experiment.result_paths import ResultPaths, fill_path
from senone.formats import FrameStore
from senone.formats.checkpoint import Checkpoint
from senone.nnet.devices import DistributedContext, run_on_devices
from senone.nnet.losses.frame import FrameLoss
from senone.nnet.losses.interface import AcousticLoss, LossOutput
from senone.nnet.losses.sequence import SequenceLoss
from senone.nnet.training.acoustic_model import train_network
from senone.nnet.training.examples import ExampleDataset
from senone.nnet.training.monitor import TrainingMonitor

_WARM_UP_STEP_COUNT = 20
_TIMED_STEP_COUNT = 60


def get_synchronized_time() -> float:
    """Return the time in seconds, after any queued GPU work has finished."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class TimedLoss:
    """An `AcousticLoss` that sums the seconds of another's forward and backward passes."""

    def __init__(self, loss: AcousticLoss) -> None:
        self._loss = loss
        self.elapsed_seconds = 0.0
        self.hmm = loss.hmm
        self.class_names = loss.class_names
        self.blocks = loss.blocks
        self.subsampling = loss.subsampling
        self.starts_from_zero_outputs = loss.starts_from_zero_outputs
        self.find_unusable_utterances = loss.find_unusable_utterances
        self.scan_targets = loss.scan_targets
        self.estimate_class_counts = loss.estimate_class_counts

    def __call__(self, outputs: Tensor, batch: Batch) -> LossOutput:
        start_time = get_synchronized_time()
        detached_outputs = outputs.detach().requires_grad_()
        objective, statistics = self._loss(detached_outputs, batch)
        (gradient,) = torch.autograd.grad(objective, detached_outputs)
        self.elapsed_seconds += get_synchronized_time() - start_time
        # This objective has the same gradient with respect to `outputs`.
        return LossOutput((outputs * gradient).sum(), statistics)


class StepTimer(TrainingMonitor):
    """Ends the epoch after the warm-up steps and the timed steps."""

    def __init__(self, loss: TimedLoss) -> None:
        super().__init__()
        self._loss = loss
        self.summary = ""

    def track_batches(
        self, batches: Iterable[Batch], epoch_number: int, epoch_count: int
    ) -> Iterator[Batch]:
        batch_iterator = iter(batches)
        yield from islice(batch_iterator, _WARM_UP_STEP_COUNT)
        self._loss.elapsed_seconds = 0.0
        start_time = get_synchronized_time()
        step_count = 0
        for batch in islice(batch_iterator, _TIMED_STEP_COUNT):
            yield batch
            step_count += 1
        self.epoch_seconds = get_synchronized_time() - start_time
        if step_count == 0:
            raise SystemExit(
                f"An epoch must have more than {_WARM_UP_STEP_COUNT} steps. Use a larger corpus."
            )
        step_ms = 1000 * self.epoch_seconds / step_count
        loss_fraction = self._loss.elapsed_seconds / self.epoch_seconds
        self.summary = f"{step_ms:.1f} ms, {loss_fraction:.0%} loss"


def time_system(paths: ResultPaths, plan: Plan, name: str, context: DistributedContext) -> str:
    """Train the system `name` for a few steps, and return the summary of their times."""
    system = plan.systems.get(name)
    if not isinstance(system, FrameTrainingConfig | SequenceTrainingConfig):
        raise SystemExit(f"{name}: expected one of the networks {', '.join(plan.networks)}.")
    config = replace(system, epoch_count=1)
    egs_directory = plan.egs_directories[name]
    archives = Archives(
        [fill_path(paths.archive_frames, egs=egs_directory, part=shard) for shard in plan.shards],
        [fill_path(paths.archive_labels, egs=egs_directory, part=shard) for shard in plan.shards],
    )
    train_set = ExampleDataset.open(archives, config)
    if isinstance(config, SequenceTrainingConfig):
        supervision = ChainSupervision.load(fill_path(paths.supervision, egs=egs_directory))
        numerator_tables = FrameStore(*archives.labels)
        loss = TimedLoss(SequenceLoss(supervision, numerator_tables, config, context.device))
    else:
        loss = TimedLoss(FrameLoss(train_set.streams, None, config))

    timer = StepTimer(loss)
    empty_dev_set = train_set.select_utterances([])
    checkpoint_path = fill_path(paths.checkpoint, system=".steps")
    checkpoint = Checkpoint(checkpoint_path, key=str(time.time()), interval_seconds=1e9)
    train_network(train_set, empty_dev_set, loss, config, checkpoint, context, timer)
    checkpoint.path.unlink()
    return timer.summary


def print_step_times(paths: ResultPaths, names: Sequence[str], context: DistributedContext) -> None:
    plan = read_plan(paths.plan)
    for name in names:
        print(f"{name}: {time_system(paths, plan, name, context)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="such as results/an4")
    parser.add_argument("systems", nargs="+")
    arguments = parser.parse_args()
    function = partial(print_step_times, ResultPaths(arguments.results), arguments.systems)
    run_on_devices(function, use_gpus=torch.cuda.device_count() > 0, world_size=1, thread_count=1)


if __name__ == "__main__":
    main()
