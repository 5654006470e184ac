"""Minibatches as a PyTorch dataset. See docs/examples.md."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed
from torch.utils.data import IterableDataset, get_worker_info

from senone.egs.epoch_planner import EpochPlanner, ExampleMode, WindowPlan
from senone.egs.merger import Merger
from senone.egs.streams import Stream, read_stream
from senone.utils.errors import InputError
from senone.utils.types import Array, Int64Array


@dataclass(frozen=True)
class Batch:
    """A minibatch. `batch[name]` is a stream's [examples, rows, columns] tensor.

    Times count input frames, relative to each example's first output frame.
    """

    streams: dict[str, Tensor]
    times: dict[str, range]  # The time of each row, by stream.
    output_times: range
    weights: Tensor  # [examples, outputs]; 0 on padding.
    utterances: Sequence[str]  # [examples], the utterance ids.
    start_frames: Int64Array  # [examples], the offset of time 0 within the utterance.
    name: str  # The key that Kaldi's `nnet3-merge-egs` would assign.
    progress: float  # The fraction of the epoch that precedes the middle of this minibatch.
    utterance_lengths: Int64Array  # [examples], in frames.

    def __getitem__(self, name: str) -> Tensor:
        return self.streams[name]

    def shifted(self, frames: int, fixed: Container[str] = ("ivector",)) -> "Batch":
        """Return a copy with `frames` added to the times of all streams that are not in `fixed`.

        The tensors are shared and unchanged.
        """
        shifted_times = dict(self.times)
        for name, times in self.times.items():
            if name not in fixed:
                shifted_times[name] = range(times.start + frames, times.stop + frames, times.step)
        return replace(self, times=shifted_times)

    def window(self, name: str, start: int, stop: int) -> Tensor:
        """Return a stream's rows from time `start` to before `stop`.

        Times outside the stream repeat its first or last row.
        """
        values = self.streams[name]
        times = self.times[name]
        if times.start <= start and stop <= times.stop:
            return values[:, start - times.start : stop - times.start]
        row_indices = _convert_range(range(start, stop), values.device) - times.start
        return values[:, row_indices.clamp(0, len(times) - 1)]

    def spliced(self, name: str, left: int, right: int) -> Tensor:
        """Return the rows around each output: [examples, outputs, left + 1 + right, columns].

        Times outside the stream repeat its first or last row.
        """
        values = self.streams[name]
        offsets = range(-left, right + 1)
        if len(self.output_times) == 1 and self.times[name] == offsets:
            return values[:, None]
        output_times = _convert_range(self.output_times, values.device)
        splice_times = output_times[:, None] + _convert_range(offsets, values.device)
        row_indices = splice_times - self.times[name].start
        return values[:, row_indices.clamp(0, values.shape[1] - 1)]


def copy_to_device(array: Array, device: torch.device) -> Tensor:
    """Copy `array` to `device` without synchronizing with it."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def _convert_range(times: range, device: torch.device) -> Tensor:
    return torch.arange(times.start, times.stop, times.step, device=device)


class _PackedStream(NamedTuple):
    """The concatenated matrices of one window's utterances."""

    values: Tensor  # [rows, columns]
    start_rows: Int64Array  # [utterances]
    row_counts: Int64Array  # [utterances]
    step: int  # Input frames per row.

    @classmethod
    def from_array(
        cls, values: Array, row_counts: Sequence[int] | Int64Array, step: int
    ) -> "_PackedStream":
        start_rows = np.cumsum(row_counts) - row_counts
        return cls(torch.from_numpy(values), start_rows, np.asarray(row_counts), step)

    def copy_to(self, device: torch.device) -> "_PackedStream":
        return self._replace(values=self.values.to(device))

    def gather_rows(
        self, utterance_indices: Int64Array, start_frames: Int64Array, times: range
    ) -> Tensor:
        """Return [examples, times, columns]. Rows outside an utterance repeat its edge rows."""
        rows = start_frames[:, None] + np.arange(times.start, times.stop, times.step)
        if self.step != 1:
            rows //= self.step
        last_rows = self.row_counts[utterance_indices, None] - 1
        rows = np.minimum(np.maximum(rows, 0), last_rows) + self.start_rows[utterance_indices, None]
        index = copy_to_device(rows.ravel(), self.values.device)
        return self.values.index_select(0, index).view(*rows.shape, -1)


class _LoadedWindow(NamedTuple):
    """A window's data, and those of its minibatches that are not skipped."""

    plan: WindowPlan
    keys: Array  # `plan.keys`, for indexing with an array.
    streams: dict[str, _PackedStream]
    output_weights: _PackedStream
    minibatch_indices: range  # Within the epoch.
    progress: list[float]

    def copy_to(self, device: torch.device) -> "_LoadedWindow":
        streams = {name: stream.copy_to(device) for name, stream in self.streams.items()}
        return self._replace(streams=streams, output_weights=self.output_weights.copy_to(device))


class Loader(IterableDataset[Batch]):
    """Iterates over one epoch's minibatches, while a thread prefetches the next shuffle window.

    `streams` are joined by utterance id, and the first one defines the utterances.
    `mode` creates one example per `frame`, per utterance (`sequence`, padded to the longest in
        its minibatch), or per chunk of a `Splitter`.
    `minibatch` is a size, a rule in Kaldi's `--minibatch-size` syntax, or a `Merger`.
    `utterances` selects utterances, and sets the order in which they fill blocks.
    `tolerance` is the number of rows by which another stream's length may differ. The attribute
        `skipped` gives the reason for each utterance that exceeds it or that a stream lacks.
    `window` is the number of 15-minute blocks that are shuffled together, if `shuffle` is true.
    `rank` and `ranks` split every minibatch evenly between processes. They default to the rank
        and the world size of `torch.distributed`.
    """

    def __init__(
        self,
        streams: Mapping[str, Stream],
        mode: ExampleMode = "frame",
        minibatch: int | str | Merger = 256,
        *,
        utterances: Iterable[str] | None = None,
        tolerance: int = 0,
        shuffle: bool = True,
        window: int = 12,
        seed: int = 0,
        precision: Literal["float32", "float64"] = "float32",
        device: torch.device | str = "cpu",
        rank: int | None = None,
        ranks: int | None = None,
    ) -> None:
        merger = minibatch if isinstance(minibatch, Merger) else Merger(minibatch)
        shuffle_seed = seed if shuffle else None
        self.planner = EpochPlanner(
            streams, mode, merger, utterances, tolerance, shuffle_seed, window
        )
        self.skipped = self.planner.skipped
        self.device = torch.device(device)
        self._float_dtype = np.dtype(precision).type

        is_distributed = distributed.is_initialized()
        if rank is None:
            rank = distributed.get_rank() if is_distributed else 0
        if not ranks:
            ranks = distributed.get_world_size() if is_distributed else 1
        if not 0 <= rank < ranks:
            raise InputError(f"rank must be at least 0 and less than ranks ({ranks}), got {rank}.")
        self.rank = rank
        self.ranks = ranks

        self._cached_streams: dict[str, _PackedStream] = {}  # Used if there is only one window.
        self.set_epoch(0)

    def set_epoch(self, epoch: int, skip: int = 0) -> None:
        """Set the epoch of the next iteration. To resume, `skip` the minibatches already used."""
        self.epoch = epoch
        self.skip = skip

    def compute_statistics(self, epoch: int = 0) -> dict[str, Any]:
        """Return how `epoch` is split into chunks and merged into minibatches."""
        return self.planner.compute_statistics(epoch)

    def __len__(self) -> int:
        minibatch_count = sum(
            len(self.planner.plan_window(self.epoch, window_index).minibatches)
            for window_index in range(self.planner.window_count)
        )
        return max(minibatch_count - self.skip, 0)

    def __iter__(self) -> Iterator[Batch]:
        # The workers of a `DataLoader` take minibatches round-robin.
        worker = get_worker_info()
        first_index = self.skip + worker.id if worker else 0
        worker_count = worker.num_workers if worker else 1

        windows = self._load_windows(self.epoch, self.skip)
        with ThreadPoolExecutor(1) as executor:
            prefetch = executor.submit(next, windows, None)
            while window := prefetch.result():
                prefetch = executor.submit(next, windows, None)
                window = window.copy_to(self.device)
                for minibatch_index, chunk_indices, progress in zip(
                    window.minibatch_indices, window.plan.minibatches, window.progress, strict=True
                ):
                    if (minibatch_index - first_index) % worker_count == 0:
                        yield self._build_batch(window, chunk_indices, minibatch_index, progress)
                del window  # At most two windows are in memory.

    def _load_windows(self, epoch: int, skip: int) -> Iterator[_LoadedWindow]:
        """Read each window that has minibatches after the first `skip` of the epoch."""
        minibatch_offset = 0
        frame_offset = 0
        for window_index in range(self.planner.window_count):
            plan = self.planner.plan_window(epoch, window_index)
            minibatch_count = len(plan.minibatches)
            frame_count = plan.lengths.sum()
            skipped_count = max(skip - minibatch_offset, 0)
            if skipped_count < minibatch_count:
                midpoints = np.arange(skipped_count, minibatch_count) + 0.5
                preceding_frames = frame_offset + frame_count * midpoints / minibatch_count
                yield _LoadedWindow(
                    plan=plan._replace(minibatches=plan.minibatches[skipped_count:]),
                    keys=np.array(plan.keys, object),
                    streams=self._read_streams(plan.keys),
                    output_weights=self._compute_output_weights(plan),
                    minibatch_indices=range(
                        minibatch_offset + skipped_count, minibatch_offset + minibatch_count
                    ),
                    progress=(preceding_frames / self.planner.frame_count).tolist(),
                )
            minibatch_offset += minibatch_count
            frame_offset += frame_count
        if minibatch_offset == 0:
            raise InputError(
                "No minibatch reaches an allowed size. Allow smaller minibatches, or set "
                "drop_left_over to false."
            )

    def _read_streams(self, keys: Sequence[str]) -> dict[str, _PackedStream]:
        if self._cached_streams:
            return self._cached_streams
        packed_streams = {}
        for name, stream in self.planner.streams.items():
            values = read_stream(stream, keys, self._float_dtype)
            row_counts = [stream.frame_source.rows(key) for key in keys]
            packed_streams[name] = _PackedStream.from_array(values, row_counts, stream.step or 1)
        if self.planner.window_count == 1:
            self._cached_streams = packed_streams
        return packed_streams

    def _compute_output_weights(self, plan: WindowPlan) -> _PackedStream:
        """Return the splitter's output weights, with 0 where an output stream lacks a label."""
        splitter = self.planner.splitter
        output_counts = splitter.count_output_frames(plan.lengths)
        label_counts = output_counts
        for stream in self.planner.streams.values():
            if stream.role == "output":
                row_counts = np.array([stream.frame_source.rows(key) for key in plan.keys])
                stream_label_counts = splitter.count_output_frames(row_counts * (stream.step or 1))
                label_counts = np.minimum(label_counts, stream_label_counts)

        weights = splitter.compute_output_weights(plan.chunks, plan.lengths)
        end_indices = np.cumsum(output_counts)
        for end_index, missing_count in zip(end_indices, output_counts - label_counts, strict=True):
            weights[end_index - missing_count : end_index] = 0
        # Padding repeats an utterance's last row, so append a weight of 0 to each utterance.
        weights = np.insert(weights, end_indices, 0).astype(self._float_dtype)
        return _PackedStream.from_array(weights[:, None], output_counts + 1, splitter.subsampling)

    def _build_batch(
        self,
        window: _LoadedWindow,
        chunk_indices: Int64Array,
        minibatch_index: int,
        progress: float,
    ) -> Batch:
        """Gather this rank's examples of the minibatch `chunk_indices`."""
        rank_indices = chunk_indices[self.rank :: self.ranks]
        # A rank without examples takes one at weight 0, to stay synchronized with the others.
        is_idle_rank = len(rank_indices) == 0
        if is_idle_rank:
            rank_indices = chunk_indices[:1]

        chunks = window.plan.chunks
        utterance_indices = chunks.utterance_indices[rank_indices]
        start_frames = chunks.start_frames[rank_indices]
        chunk_size = int(chunks.sizes[rank_indices].max())
        start_time = -chunks.left_contexts[rank_indices[0]]
        stop_time = chunk_size + chunks.right_contexts[rank_indices[0]]
        output_times = range(0, chunk_size, self.planner.splitter.subsampling)

        times = {}
        tensors = {}
        for name, stream in self.planner.streams.items():
            if stream.role == "output":
                times[name] = output_times
            elif stream.role == "utterance":
                times[name] = range(1)
            else:
                left_context, right_context = stream.context_frames
                times[name] = range(start_time - left_context, stop_time + right_context)
            packed_stream = window.streams[name]
            tensors[name] = packed_stream.gather_rows(utterance_indices, start_frames, times[name])

        weights = window.output_weights.gather_rows(utterance_indices, start_frames, output_times)
        if is_idle_rank:
            weights = torch.zeros_like(weights)
        return Batch(
            streams=tensors,
            times=times,
            output_times=output_times,
            weights=weights[:, :, 0],
            utterances=window.keys[utterance_indices].tolist(),
            start_frames=start_frames,
            name=f"merged-{minibatch_index}-{len(chunk_indices)}",
            progress=progress,
            utterance_lengths=window.plan.lengths[utterance_indices],
        )
