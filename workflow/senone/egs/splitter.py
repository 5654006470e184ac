"""Split utterances into chunks, as Kaldi's `UtteranceSplitter` does."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, chain, combinations_with_replacement, count, pairwise
from operator import add
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from senone.config.egs import WHOLE_UTTERANCE, ChunkConfig
from senone.utils.errors import InputError
from senone.utils.seeding import derive_seed
from senone.utils.types import Float32Array, Int64Array

_MAX_ALTERNATIVE_CHUNKS = 2  # Per utterance. All other chunks have the primary size.
_COST_TOLERANCE = 1.9999  # As in Kaldi: splits within this cost of the best are candidates.

_FrameCount = TypeVar("_FrameCount", int, Int64Array)


class Chunks(NamedTuple):
    """One element per chunk, ordered by utterance and then by time. All units are input frames."""

    utterance_indices: Int64Array  # Into the list of utterances that was split.
    start_frames: Int64Array
    sizes: Int64Array
    left_contexts: Int64Array
    right_contexts: Int64Array


@dataclass(frozen=True)
class Splitter:
    """Splits utterances into chunks. The fields are the keys of a system's `chunks` section."""

    frames: Sequence[int] = (1,)  # The primary chunk size, then alternatives.
    overlap: int = 0  # The preferred overlap of two primary chunks.
    subsampling: int = 1  # Input frames per output frame.
    left: int = 0  # Context frames.
    right: int = 0
    left_initial: int = -1  # Replaces `left` in an utterance's first chunk, unless negative.
    right_final: int = -1  # Replaces `right` in an utterance's last chunk, unless negative.
    drop_short: bool = False  # Skip utterances shorter than every size, instead of padding them.
    _candidates_by_length: dict[int, list[list[int]]] = field(
        default_factory=dict, init=False, compare=False
    )

    def __post_init__(self) -> None:
        if not self.keeps_whole_utterances and min(self.frames, default=0) < 1:
            raise InputError(
                "frames: expected chunk sizes of at least 1, or -1 alone for whole utterances, "
                f"got {list(self.frames)}."
            )
        if self.subsampling < 1:
            raise InputError(f"subsampling: must be at least 1, got {self.subsampling}.")
        for name, value in ("left", self.left), ("right", self.right), ("overlap", self.overlap):
            if value < 0:
                raise InputError(f"{name}: must be at least 0, got {value}.")
        if not self.keeps_whole_utterances and self.overlap >= self.frames[0]:
            raise InputError(
                f"overlap: must be less than the primary chunk size ({self.frames[0]}), "
                f"got {self.overlap}."
            )

    @classmethod
    def from_config(cls, config: ChunkConfig, network_context: tuple[int, int]) -> Self:
        """Create a splitter whose default contexts cover `network_context` and any input shift."""
        max_shift = config.subsampling // 2 if config.shift_inputs else 0
        left = config.left_context
        if left is None:
            left = network_context[0] + max_shift
        right = config.right_context
        if right is None:
            right = network_context[1] + max_shift
        return cls(
            frames=config.sizes,
            overlap=config.overlap,
            subsampling=config.subsampling,
            left=left,
            right=right,
            left_initial=config.left_context_initial,
            right_final=config.right_context_final,
            drop_short=config.drop_short,
        )

    @cached_property
    def keeps_whole_utterances(self) -> bool:
        return list(self.frames) == [WHOLE_UTTERANCE]

    @cached_property
    def chunk_sizes(self) -> list[int]:
        """`frames`, each rounded up to a multiple of `subsampling`."""
        return [self.count_output_frames(size) * self.subsampling for size in self.frames]

    @cached_property
    def _max_searched_length(self) -> int:
        """Longer utterances first get primary chunks, until the remainder is at most this long."""
        return 2 * max(self.chunk_sizes) + self.chunk_sizes[0]

    def count_output_frames(self, input_frames: _FrameCount) -> _FrameCount:
        """Divide a length, or an array of lengths, by `subsampling` and round up."""
        return -(-input_frames // self.subsampling)

    def get_split_candidates(self, length: int) -> list[list[int]]:
        """Return the near-optimal lists of chunk sizes for `length` frames, each in rising order.

        `length` is at most twice the largest size plus the primary size. The result is empty if
        `length` is less than every size.
        """
        if length not in self._candidates_by_length:
            costs = self._compute_split_costs(length)
            max_cost = min(costs.values(), default=0) + _COST_TOLERANCE
            self._candidates_by_length[length] = sorted(
                list(sizes) for sizes, cost in costs.items() if cost < max_cost
            )
        return self._candidates_by_length[length]

    def _compute_split_costs(self, length: int) -> dict[tuple[int, ...], float]:
        """Return each split's cost: 1 per frame of extra overlap, or 2 per uncovered frame."""
        primary_size, *alternative_sizes = self.chunk_sizes
        alternative_combinations = chain.from_iterable(
            combinations_with_replacement(alternative_sizes, alternative_count)
            for alternative_count in range(_MAX_ALTERNATIVE_CHUNKS + 1)
        )
        costs = {}
        for alternatives in alternative_combinations:
            for primary_count in count(0 if alternatives else 1):
                sizes = tuple(sorted([*alternatives, *[primary_size] * primary_count]))
                duration = sum(sizes) - self.overlap / primary_size * sum(sizes[:-1])
                if duration > self._max_searched_length + primary_size or sizes[-1] > length:
                    break
                costs[sizes] = max(duration - length, 2 * (length - duration))
        return costs

    def split_utterances(
        self, keys: Sequence[str], lengths: Sequence[int], seed: int = 0
    ) -> Chunks:
        """Split utterances. An utterance's chunks depend only on `seed`, its key and its length."""
        if self.chunk_sizes == [1]:
            chunk_counts = np.array(lengths, np.int64)
            utterance_offsets = np.repeat(np.cumsum(chunk_counts) - chunk_counts, chunk_counts)
            start_frames = np.arange(chunk_counts.sum()) - utterance_offsets
            sizes = np.ones_like(start_frames)
        else:
            splits = [
                self._choose_chunks(key, length, seed)
                for key, length in zip(keys, lengths, strict=True)
            ]
            chunk_counts = np.array([len(starts) for starts, _ in splits], np.int64)
            output_starts = chain.from_iterable(starts for starts, _ in splits)
            output_sizes = chain.from_iterable(split_sizes for _, split_sizes in splits)
            start_frames = np.fromiter(output_starts, np.int64) * self.subsampling
            sizes = np.fromiter(output_sizes, np.int64) * self.subsampling

        left_contexts = np.full_like(start_frames, self.left)
        right_contexts = np.full_like(start_frames, self.right)
        end_indices = np.cumsum(chunk_counts)
        has_chunks = chunk_counts > 0
        if self.left_initial >= 0:
            left_contexts[(end_indices - chunk_counts)[has_chunks]] = self.left_initial
        if self.right_final >= 0:
            right_contexts[end_indices[has_chunks] - 1] = self.right_final
        utterance_indices = np.repeat(np.arange(len(chunk_counts)), chunk_counts)
        return Chunks(utterance_indices, start_frames, sizes, left_contexts, right_contexts)

    def _choose_chunks(self, key: str, length: int, seed: int) -> tuple[list[int], list[int]]:
        """Return the starts and the sizes of one utterance's chunks, in output frames."""
        if length == 0:
            return [], []
        output_count = self.count_output_frames(length)
        if self.keeps_whole_utterances:
            return [0], [output_count]

        primary_size = self.chunk_sizes[0]
        stride = primary_size - self.overlap
        primary_count = max(-(-(length - self._max_searched_length) // stride), 0)
        candidates = self.get_split_candidates(length - primary_count * stride)
        if not candidates:  # The utterance is shorter than every chunk size.
            if self.drop_short:
                return [], []
            return [0], [self.count_output_frames(min(self.chunk_sizes))]

        rng = random.Random(derive_seed(seed, "chunks", key))
        sizes = [self.count_output_frames(size) for size in rng.choice(candidates)]
        sizes += [self.count_output_frames(primary_size)] * primary_count
        sizes.sort(reverse=rng.random() < 0.5)
        gaps = _distribute_gaps(sizes, output_count - sum(sizes), rng)
        starts = list(accumulate(map(add, gaps, [0, *sizes[:-1]])))
        return starts, sizes

    def compute_output_weights(
        self, chunks: Chunks, lengths: Sequence[int] | Int64Array
    ) -> Float32Array:
        """Return a weight for each output frame of the concatenated utterances.

        The weight is 1 over the number of chunks that contain the frame, or 0 if none does.
        """
        output_counts = self.count_output_frames(np.array(lengths, np.int64))
        utterance_ends = np.cumsum(output_counts)
        utterance_starts = utterance_ends - output_counts
        chunk_starts = (
            utterance_starts[chunks.utterance_indices] + chunks.start_frames // self.subsampling
        )
        chunk_ends = np.minimum(
            chunk_starts + chunks.sizes // self.subsampling,
            utterance_ends[chunks.utterance_indices],
        )
        start_counts = np.bincount(chunk_starts, minlength=output_counts.sum() + 1)
        end_counts = np.bincount(chunk_ends, minlength=output_counts.sum() + 1)
        coverage = np.cumsum(start_counts - end_counts)[:-1]
        return np.divide(coverage > 0, np.maximum(coverage, 1), dtype=np.float32)


def _distribute_gaps(sizes: list[int], uncovered_count: int, rng: random.Random) -> list[int]:
    """Return the gap before each chunk. A negative `uncovered_count` gives overlaps instead.

    Gaps are even, and include one after the last chunk. Each overlap is proportional to the
    smaller of its two chunks.
    """
    if uncovered_count >= 0:
        gap_count = len(sizes) + 1
        gaps = [uncovered_count // gap_count] * gap_count
        for index in rng.sample(range(gap_count), uncovered_count % gap_count):
            gaps[index] += 1
        return gaps
    smaller_sizes = list(map(min, pairwise(sizes)))
    total_size = sum(smaller_sizes)
    total_overlap = -uncovered_count
    gaps = [0, *(-(total_overlap * size // total_size) for size in smaller_sizes)]
    for index in range(total_overlap + sum(gaps)):  # The frames that rounding left over.
        gaps[1 + index] -= 1
    return gaps


class TilingSplitter(Splitter):
    """Splits into consecutive chunks of the primary size, so that each frame is in exactly one."""

    def _choose_chunks(self, key: str, length: int, seed: int) -> tuple[list[int], list[int]]:
        size = self.count_output_frames(self.chunk_sizes[0])
        starts = list(range(0, self.count_output_frames(length), size))
        return starts, [size] * len(starts)


class SplitStatistics:
    """Accumulates chunk counts, sizes and overlaps over calls of `Splitter.split_utterances`."""

    def __init__(self) -> None:
        self._chunk_counts_by_size: Counter[int] = Counter()
        self._utterance_count = 0
        self._input_frame_count = 0
        self._overlap_frame_count = 0

    def add(self, chunks: Chunks, lengths: Sequence[int]) -> None:
        sizes, counts = np.unique(chunks.sizes, return_counts=True)
        self._chunk_counts_by_size.update(dict(zip(sizes.tolist(), counts.tolist(), strict=True)))
        overlaps = chunks.sizes[:-1] - np.diff(chunks.start_frames)
        is_same_utterance = np.diff(chunks.utterance_indices) == 0
        self._overlap_frame_count += int(overlaps[is_same_utterance].clip(0).sum())
        self._utterance_count += len(lengths)
        self._input_frame_count += sum(lengths)

    def get_summary(self) -> dict[str, Any]:
        """Return the `chunks` section of `examples.json`."""
        counts_by_size = sorted(self._chunk_counts_by_size.items())
        chunk_count = self._chunk_counts_by_size.total()
        chunk_frames = sum(size * size_count for size, size_count in counts_by_size)
        input_frames = self._input_frame_count
        overlap_frames = self._overlap_frame_count
        return {
            "utterances": self._utterance_count,
            "input_frames": input_frames,
            "chunks": chunk_count,
            "mean_chunk_size": chunk_frames / chunk_count,
            "percent_by_size": {
                size: 100 * size * size_count / chunk_frames for size, size_count in counts_by_size
            },
            "percent_overlap": 100 * overlap_frames / input_frames,
            "percent_chunk_frames": 100 * chunk_frames / input_frames,
            "percent_without_overlap": 100 * (chunk_frames - overlap_frames) / input_frames,
        }
