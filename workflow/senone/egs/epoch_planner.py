"""Plan an epoch's chunks and minibatches from the utterance lengths, without reading any frames."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from senone.config.egs import WHOLE_UTTERANCE
from senone.egs.merger import Merger, MergeStatistics
from senone.egs.splitter import Chunks, SplitStatistics, Splitter
from senone.egs.streams import Stream, join_streams
from senone.utils.errors import InputError
from senone.utils.seeding import derive_seed
from senone.utils.types import Int64Array

log = logging.getLogger(__name__)

BLOCK_FRAMES = 90_000  # 15 minutes at a frame shift of 10 ms.
ExampleMode = Literal["frame", "sequence"] | Splitter


class WindowPlan(NamedTuple):
    """The utterances of one shuffle window, which are in memory together, and their minibatches."""

    keys: list[str]
    lengths: Int64Array
    chunks: Chunks
    minibatches: list[Int64Array]  # Indices into `chunks`.


class EpochPlanner:
    """Shuffles blocks of utterances, and then the examples within each window of blocks.

    A `seed` of None disables shuffling. `Loader` describes the other arguments.
    """

    def __init__(
        self,
        streams: Mapping[str, Stream],
        mode: ExampleMode,
        merger: Merger,
        utterances: Iterable[str] | None,
        tolerance: int,
        seed: int | None,
        blocks_per_window: int,
    ) -> None:
        self.splitter = _create_splitter(mode)
        self.streams = {
            name: stream.resolve_defaults(name, self.splitter.subsampling)
            for name, stream in streams.items()
        }
        self.merger = merger
        self.seed = seed
        self._has_single_shape = mode == "sequence"
        self._blocks_per_window = blocks_per_window
        self._primary_source = next(iter(self.streams.values())).frame_source

        requested_keys = self._primary_source if utterances is None else dict.fromkeys(utterances)
        keys, self.skipped = join_streams(self.streams, requested_keys, tolerance)
        if self.splitter.drop_short and not self.splitter.keeps_whole_utterances:
            min_chunk_size = min(self.splitter.chunk_sizes)
            for key in keys:
                if self._primary_source.rows(key) < min_chunk_size:
                    self.skipped[key] = f"is shorter than the smallest chunk ({min_chunk_size})."
            keys = [key for key in keys if key not in self.skipped]
        for key, reason in self.skipped.items():
            log.warning("Skipping %s: %s", key, reason)
        if not keys:
            message = "No utterance is left to create examples from."
            if self.skipped:
                key, reason = next(iter(self.skipped.items()))
                message += f" {key}: {reason}"
            raise InputError(message)
        self.blocks = self._group_into_blocks(keys)
        self.frame_count = sum(map(self._primary_source.rows, keys))

    @property
    def window_count(self) -> int:
        return -(-len(self.blocks) // self._blocks_per_window)

    def plan_window(self, epoch: int, window_index: int) -> WindowPlan:
        """Plan one window. Each epoch splits with another seed, so that the gaps move."""
        start = window_index * self._blocks_per_window
        block_order = self._draw_permutation(len(self.blocks), epoch)
        block_indices = sorted(block_order[start : start + self._blocks_per_window])
        keys = [key for block_index in block_indices for key in self.blocks[block_index]]
        lengths = [self._primary_source.rows(key) for key in keys]
        chunks = self.splitter.split_utterances(keys, lengths, (self.seed or 0) + epoch)
        chunk_order = self._draw_permutation(len(chunks.sizes), epoch, window_index)
        shape_ids, example_sizes = self._compute_shapes(chunks)
        merged = self.merger.merge_examples(shape_ids[chunk_order], example_sizes[chunk_order])
        minibatches = [chunk_order[indices] for indices in merged]
        return WindowPlan(keys, np.array(lengths), chunks, minibatches)

    def compute_statistics(self, epoch: int = 0) -> dict[str, Any]:
        """Return the split and merge statistics of `epoch`. Shapes are named `left+size+right`."""
        split_statistics = SplitStatistics()
        merge_statistics = MergeStatistics(self.merger)
        for window_index in range(self.window_count):
            plan = self.plan_window(epoch, window_index)
            split_statistics.add(plan.chunks, plan.lengths.tolist())
            shape_ids, example_sizes = self._compute_shapes(plan.chunks)
            _, indices, counts = np.unique(shape_ids, return_index=True, return_counts=True)
            merge_statistics.add(
                {
                    self._format_shape(plan.chunks, index): (int(example_sizes[index]), count)
                    for index, count in zip(indices.tolist(), counts.tolist(), strict=True)
                }
            )
        return {
            "chunks": split_statistics.get_summary(),
            "minibatches": merge_statistics.get_summary(),
        }

    def _group_into_blocks(self, keys: Iterable[str]) -> list[list[str]]:
        """Group consecutive utterances. A block ends once it exceeds `BLOCK_FRAMES`."""
        blocks: list[list[str]] = [[]]
        block_frame_count = 0
        for key in keys:
            if block_frame_count > BLOCK_FRAMES:
                blocks.append([])
                block_frame_count = 0
            blocks[-1].append(key)
            block_frame_count += self._primary_source.rows(key)
        return blocks

    def _draw_permutation(self, count: int, *seed_parts: int) -> Int64Array:
        if self.seed is None:
            return np.arange(count)
        return np.random.default_rng(derive_seed(self.seed, *seed_parts)).permutation(count)

    def _compute_shapes(self, chunks: Chunks) -> tuple[Int64Array, Int64Array]:
        """Return each example's shape id, and the size by which the merger selects its rule.

        Only examples with equal ids share a minibatch. The size is the row count of the longest
        stream, or a representative size if examples are padded.
        """
        stream_context = max(sum(stream.context_frames) for stream in self.streams.values())
        example_sizes = chunks.left_contexts + chunks.sizes + chunks.right_contexts + stream_context
        if self._has_single_shape:
            return np.zeros_like(example_sizes), np.full_like(example_sizes, example_sizes.mean())

        has_initial_context = chunks.left_contexts != self.splitter.left
        has_final_context = chunks.right_contexts != self.splitter.right
        context_ids = 2 * has_initial_context + has_final_context  # From 0 to 3.
        padding = self.merger.padding
        if not padding:
            return 4 * chunks.sizes + context_ids, example_sizes
        # The sizes within one bucket differ by a factor of less than 1 + padding.
        bucket_ids = (np.log(chunks.sizes) / np.log1p(padding)).astype(np.int64)
        bucket_sizes = np.ceil((1 + padding) ** (bucket_ids + 0.5)).astype(np.int64)
        return 4 * bucket_ids + context_ids, bucket_sizes

    def _format_shape(self, chunks: Chunks, index: int) -> str:
        if self._has_single_shape:
            return "any"
        return f"{chunks.left_contexts[index]}+{chunks.sizes[index]}+{chunks.right_contexts[index]}"


def _create_splitter(mode: ExampleMode) -> Splitter:
    if not isinstance(mode, str):
        return mode
    if mode == "frame":
        return Splitter([1])
    if mode == "sequence":
        return Splitter([WHOLE_UTTERANCE])
    raise InputError(f"mode: expected 'frame', 'sequence' or a Splitter, got {mode!r}.")
