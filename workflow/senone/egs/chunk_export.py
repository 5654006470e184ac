"""Export speaker-labelled chunks as the archives of Kaldi's `nnet3-xvector-get-egs`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from senone.egs.ranges import ARCHIVE_COLUMN, LABEL_COLUMN, LENGTH_COLUMN, ChunkSource, Ranges
from senone.formats import FrameStore
from senone.formats.kaldi import SparseLabels, archive_writer, encode_matrix, encode_sparse
from senone.formats.kaldi.matrices import Compression
from senone.formats.kaldi.nnet3 import encode_example


def encode_nnet3_chunks(
    store: FrameStore, ranges: Ranges, compression: Compression | None
) -> Iterator[tuple[str, bytes]]:
    """Yield each chunk's name and its encoding as an nnet3 example."""
    chunks = ChunkSource(store, ranges)
    unit_weight = np.ones((1, 1), np.float32)
    for key, name, row in zip(chunks, ranges.iter_chunk_names(), ranges.rows, strict=True):
        label = SparseLabels(row[None, [LABEL_COLUMN]], unit_weight)
        streams = {
            "input": (range(row[LENGTH_COLUMN]), encode_matrix(chunks[key], compression)),
            "output": (range(1), encode_sparse(label, ranges.class_count)),
        }
        yield name, encode_example(streams)


def write_nnet3_chunk_archives(
    output_directory: Path,
    store: FrameStore,
    ranges: Ranges,
    compression: Compression | None,
    *,
    shard_index: int,
    shard_count: int,
) -> None:
    """Write `egs.<number>.ark` for every `shard_count`-th archive, starting at `shard_index`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    archive_indices = ranges.rows[:, ARCHIVE_COLUMN]
    for archive_index in np.unique(archive_indices)[shard_index::shard_count]:
        archive_ranges = ranges.select_rows(archive_indices == archive_index)
        with archive_writer(output_directory / f"egs.{archive_index + 1}.ark") as write_entry:
            for name, example in encode_nnet3_chunks(store, archive_ranges, compression):
                write_entry(name, example)
