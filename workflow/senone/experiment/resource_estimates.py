"""Estimate what each job first requests from a scheduler.

The estimates are generous: a job that exceeds one is killed, and continues from its checkpoint
only after another wait in the queue.
"""

import math
import os
from collections.abc import Mapping
from typing import NamedTuple

from senone.config.features import DeltaConfig, FeatureConfig
from senone.config.gmm import GmmConfig
from senone.config.speaker import SpeakerDataConfig
from senone.experiment.fingerprints import MB_PER_HOUR
from senone.experiment.plan import Plan
from senone.experiment.systems.base import System, TorchSystem, TrainedSystem
from senone.formats.frame_source import FRAMES_PER_HOUR

TORCH_MB = 2000
_SEARCH_MB = 500
_FLOPS_PER_WEIGHT = 6  # For each frame: a multiplication and an addition, forward and twice back.
_CPU_FLOPS_PER_THREAD = 15e9
_CPU_SECONDS_PER_FRAME = 20e-6  # Loading, augmentation and the loss.
_GPU_FLOPS = 4e12
_GPU_SECONDS_PER_STEP = 0.06  # The host bounds a small network's step.
_STARTUP_MINUTES = 15
_MAX_THREADS = 8
_BYTES_PER_WEIGHT = 32  # Gradients, optimizer state, and the copies for a checkpoint.
_BYTES_PER_ACTIVATION = 40  # Each layer stores several tensors, over context frames too.
_STORED_FEATURE_DIM = 120  # Assumed, because the plan does not open another toolkit's features.


class TrainingRequest(NamedTuple):
    threads: int
    memory_mb: int
    minutes: int
    gpu_count: int


class _Estimate(NamedTuple):
    threads: int
    memory_mb: float
    minutes: float


class ResourceEstimator:
    """Estimates from the sizes of a plan's input files. `name` is always a system's."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.hours = plan.sizes.audio_mb / MB_PER_HOUR
        self.shard_hours = self.hours / plan.job_count
        self.job_mb = 1000 + 10 * plan.sizes.table_mb  # Python, Numba and the corpus table.
        self.lexicon_mb = 30 * plan.sizes.lexicon_mb
        # Whether waiting in a queue would take longer than the light jobs do.
        self.is_small = self.hours < 2 and plan.sizes.lm_mb + plan.sizes.lexicon_mb < 1

    def cap_memory_mb(self, memory_mb: float, gpu_count: int = 0) -> int:
        site = self._plan.site
        return _round_up_and_cap(
            memory_mb, site.get_job_class(gpu_count).max_memory_mb if site else None
        )

    def cap_minutes(self, minutes: float, gpu_count: int = 0) -> int:
        site = self._plan.site
        return _round_up_and_cap(
            minutes, site.get_job_class(gpu_count).max_minutes if site else None
        )

    def get_torch_mb(self, name: str | None) -> int:
        return TORCH_MB if name in self._plan.networks else 0

    def estimate_aligner_mb(self, name: str) -> float:
        return self.lexicon_mb + _SEARCH_MB + self.get_torch_mb(name)

    def estimate_decoder_mb(self, name: str, graph_path: str, model_path: str) -> float:
        file_mb = get_file_mb(graph_path) + get_file_mb(model_path)
        return _SEARCH_MB + 3 * file_mb + self.get_torch_mb(name)

    def estimate_range_mb(self, name: str) -> float:
        """Estimate the memory of a speaker system's table of chunks."""
        system = self._plan.systems[name]
        assert isinstance(system, SpeakerDataConfig)
        return 3 * self.hours * system.copies_per_utterance

    def estimate_loader_mb(self, name: str) -> float:
        system = self._plan.systems[name]
        assert isinstance(system, TorchSystem)
        return TORCH_MB + _estimate_window_mb(system, self.hours)

    def estimate_forward_minutes(self, name: str) -> float:
        """Estimate the time of one thread's forward pass over one shard."""
        system = self._plan.systems[name]
        if not isinstance(system, TorchSystem):  # A GMM, or a pretrained model of unknown size.
            return 0
        weight_count = system.estimate_workload(self.hours, self._plan.systems).weight_count
        flops = 2 * weight_count * FRAMES_PER_HOUR * self.shard_hours
        return flops / _CPU_FLOPS_PER_THREAD / 60

    def get_training_request(self, name: str) -> TrainingRequest:
        """Return the system's own `resources`, and for the rest estimates within site limits."""
        system = self._plan.systems[name]
        assert isinstance(system, TrainedSystem)
        gpu_count = self._count_gpus(name)
        estimate = self._estimate_training(system, gpu_count)
        site = self._plan.site
        max_threads = site.get_job_class(gpu_count).max_threads if site else None
        overrides = system.resources
        return TrainingRequest(
            threads=overrides.thread_count or _round_up_and_cap(estimate.threads, max_threads),
            memory_mb=overrides.memory_mb or self.cap_memory_mb(estimate.memory_mb, gpu_count),
            minutes=int(overrides.runtime or self.cap_minutes(estimate.minutes, gpu_count)),
            gpu_count=gpu_count,
        )

    def _count_gpus(self, name: str) -> int:
        """On a cluster, the plan leaves `auto` only where a GPU is to be requested."""
        config = self._plan.get_execution_config(name)
        gpu_devices = ("cuda", "auto") if self._plan.site else ("cuda",)
        return config.device_count if config.device in gpu_devices else 0

    def _estimate_training(self, system: System, gpu_count: int) -> _Estimate:
        if isinstance(system, TorchSystem):
            estimate = _estimate_network(system, self._plan.systems, self.hours, gpu_count > 0)
            memory_mb = system.device_count * self.job_mb + estimate.memory_mb
            return estimate._replace(memory_mb=memory_mb)
        hours = min(self.hours, system.max_hours) if isinstance(system, GmmConfig) else self.hours
        return _Estimate(
            threads=min(2 + int(hours / 4), _MAX_THREADS),
            memory_mb=self.job_mb + self.lexicon_mb + _SEARCH_MB + 130 * hours,
            minutes=_STARTUP_MINUTES + 2 * hours,
        )


def get_file_mb(path: str) -> float:
    """Return 0 for a missing file. Snakemake asks again once a job's inputs exist."""
    return os.path.getsize(path) / 1e6 if os.path.exists(path) else 0


def _round_up_and_cap(amount: float, limit: int | None) -> int:
    return min(math.ceil(amount), limit) if limit else math.ceil(amount)


def _estimate_network(
    system: TorchSystem, systems: Mapping[str, System], hours: float, on_gpu: bool
) -> _Estimate:
    workload = system.estimate_workload(hours, systems)
    process_count = system.device_count
    flops = _FLOPS_PER_WEIGHT * workload.weight_count * workload.frame_count
    process_bytes = _BYTES_PER_WEIGHT * workload.weight_count
    if on_gpu:
        threads = 2 * process_count
        step_count = workload.frame_count / workload.minibatch_frames
        seconds = flops / _GPU_FLOPS / process_count + _GPU_SECONDS_PER_STEP * step_count
    else:
        cpu_seconds = flops / _CPU_FLOPS_PER_THREAD + _CPU_SECONDS_PER_FRAME * workload.frame_count
        threads = min(2 + 2 * int(hours) + int(cpu_seconds / 3600), _MAX_THREADS)
        threads = max(threads, process_count)
        seconds = cpu_seconds / math.sqrt(system.resources.thread_count or threads)
        activation_count = workload.minibatch_frames * workload.activations_per_frame
        process_bytes += _BYTES_PER_ACTIVATION * activation_count / process_count
    libraries_mb = 2 * TORCH_MB if on_gpu else TORCH_MB
    process_mb = libraries_mb + process_bytes / 1e6 + _estimate_window_mb(system, hours)
    return _Estimate(threads, process_count * process_mb, _STARTUP_MINUTES + seconds / 60)


def _estimate_window_mb(system: TorchSystem, hours: float) -> float:
    """A loader holds two windows of `shuffle_blocks`, each block a quarter of an hour."""
    feature_dim = _STORED_FEATURE_DIM
    if isinstance(system.features, FeatureConfig):
        feature_dim = max(system.features.cepstral_count, 40)
    if isinstance(system, DeltaConfig):
        feature_dim *= system.delta_order + 1
    window_hours = min(hours * len(system.speeds), (system.shuffle_blocks or 12) / 4)
    return 2 * window_hours * (40 + 1.5 * feature_dim)
