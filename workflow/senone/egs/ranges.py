"""Speaker-labelled chunks, as listed in the ranges files of Kaldi's `nnet3-xvector-get-egs`.

A chunk is an index into a frame store. No frames are copied for it.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from senone.formats import FrameStore, PathLike, load_arrays, open_atomic, read_lines, save_arrays
from senone.formats.frame_source import FrameSource, KeyedMatrices
from senone.utils.errors import InputError
from senone.utils.seeding import derive_seed
from senone.utils.types import Array, Int64Array

# The columns of `Ranges.rows`.
UTTERANCE_COLUMN = 0  # An index into `Ranges.keys`.
ARCHIVE_COLUMN = 1  # The archive's index, counted over all ranges files.
START_COLUMN = 2
LENGTH_COLUMN = 3
LABEL_COLUMN = 4
SUFFIX_COLUMN = 5  # An index into `Ranges.name_suffixes`.
_COLUMN_COUNT = 6

_INDEX_LIMIT = 1 << 20  # For speaker labels, and for archive indices within one file.
_FRAME_LIMIT = 1 << 31


class Ranges(NamedTuple):
    """A table of chunks."""

    keys: list[str]  # Utterance ids.
    rows: Int64Array  # [chunks, 6]
    class_count: int
    # Kaldi names a chunk by the text of its numbers, which may be non-canonical, such as `007`.
    # The empty suffix stands for the canonical `<start>-<length>-<label>`.
    name_suffixes: Sequence[str] = ("",)

    def iter_chunk_names(self) -> Iterator[str]:
        """Yield each chunk's key in a Kaldi archive."""
        for utterance_index, _, start, length, label, suffix_index in self.rows.tolist():
            suffix = self.name_suffixes[suffix_index] or f"{start}-{length}-{label}"
            yield f"{self.keys[utterance_index]}-{suffix}"

    def select_rows(self, selection: Array | slice) -> "Ranges":
        return self._replace(rows=self.rows[selection])

    def save(self, path: PathLike) -> None:
        header = {"keys": self.keys, "classes": self.class_count, "spellings": self.name_suffixes}
        save_arrays(path, "ranges", header, {"rows": self.rows.astype(np.int32)})

    @classmethod
    def load(cls, path: PathLike) -> "Ranges":
        header, arrays = load_arrays(path, "ranges")
        rows = arrays["rows"].astype(np.int64)
        return cls(header["keys"], rows, header["classes"], header["spellings"])


class ChunkCounts(NamedTuple):
    """The outcome of matching ranges against features."""

    listed_utterances: int  # With features and at least one line. Kaldi's "done".
    unlisted_utterances: int  # With features and no line. Kaldi's "errors".
    valid_chunks: int
    unknown_chunks: int  # Their utterance has no features.
    oversized_chunks: int  # They are longer than their utterance.

    def to_json(self) -> dict[str, int]:
        """Return the contents of `counts.json`."""
        return {
            "done": self.listed_utterances,
            "errors": self.unlisted_utterances,
            "written": self.valid_chunks,
            "ignored": self.unknown_chunks,
            "too_long": self.oversized_chunks,
        }


def read_ranges(paths: Iterable[PathLike]) -> Ranges:
    """Read ranges files. The archives of each file are numbered after those of earlier files."""
    utterance_indices: dict[str, int] = {}
    suffix_indices = {"": 0}
    cells = array("q")
    archive_count = 0
    for path in paths:
        archive_offset = archive_count
        for line_number, line in read_lines(path):
            if not line.strip():
                continue
            try:
                key, archive_text, _, *chunk_fields = line.split()
                archive_index, start, length, label = map(int, [archive_text, *chunk_fields])
                has_valid_indices = 0 <= archive_index < _INDEX_LIMIT and 0 <= label < _INDEX_LIMIT
                has_valid_frames = 0 <= start < _FRAME_LIMIT and 0 < length < _FRAME_LIMIT
                if not (has_valid_indices and has_valid_frames):
                    raise ValueError
            except ValueError:
                raise InputError(
                    f"{path}:{line_number}: expected `<utterance id> <relative archive index> "
                    "<absolute archive index> <start frame> <frame count> <speaker label>`, got "
                    f"{line.strip()[:200]!r}. The frame count must be at least 1, and the other "
                    "numbers at least 0."
                ) from None
            archive_index += archive_offset
            archive_count = max(archive_count, archive_index + 1)
            suffix = "-".join(chunk_fields)
            if suffix == f"{start}-{length}-{label}":
                suffix = ""
            utterance_index = utterance_indices.setdefault(key, len(utterance_indices))
            suffix_index = suffix_indices.setdefault(suffix, len(suffix_indices))
            cells.extend((utterance_index, archive_index, start, length, label, suffix_index))
    rows = np.array(cells).reshape(-1, _COLUMN_COUNT)
    class_count = int(rows[:, LABEL_COLUMN].max(initial=0)) + 1
    return Ranges(list(utterance_indices), rows, class_count, list(suffix_indices))


def write_ranges(paths: Sequence[PathLike], ranges: Ranges) -> None:
    """Divide the archives evenly between `paths`, sorted by utterance id, archive and start."""
    rows = ranges.rows
    utterance_ranks = np.argsort(np.argsort(ranges.keys))[rows[:, UTTERANCE_COLUMN]]
    rows = rows[np.lexsort([rows[:, START_COLUMN], rows[:, ARCHIVE_COLUMN], utterance_ranks])]
    archive_count = rows[:, ARCHIVE_COLUMN].max(initial=0) + 1
    archives_by_file = np.array_split(np.arange(archive_count), len(paths))
    for path, archive_indices in zip(paths, archives_by_file, strict=True):
        offset = int(archive_indices[0]) if len(archive_indices) else 0
        file_rows = rows[np.isin(rows[:, ARCHIVE_COLUMN], archive_indices)].tolist()
        with open_atomic(path, text=True) as file:
            file.writelines(
                f"{ranges.keys[utterance_index]} {archive_index - offset} {archive_index + 1} "
                f"{start} {length} {label}\n"
                for utterance_index, archive_index, start, length, label, _ in file_rows
            )


def select_valid_chunks(
    ranges: Ranges, features: FrameSource, seed: int
) -> tuple[Ranges, ChunkCounts]:
    """Return the chunks that `nnet3-xvector-get-egs` would write, and their counts.

    The chunks are sorted by archive, and shuffled within each archive.
    """
    # -1 marks an utterance without features.
    frame_counts = np.array(
        [features.rows(key) if key in features else -1 for key in ranges.keys], int
    )
    utterance_indices = ranges.rows[:, UTTERANCE_COLUMN]
    available_frames = frame_counts[utterance_indices]
    valid_chunks = ranges.select_rows(ranges.rows[:, LENGTH_COLUMN] <= available_frames)
    valid_count = len(valid_chunks.rows)
    listed_count = int((frame_counts[np.unique(utterance_indices)] >= 0).sum())
    unknown_count = int((available_frames < 0).sum())
    counts = ChunkCounts(
        listed_utterances=listed_count,
        unlisted_utterances=len(features) - listed_count,
        valid_chunks=valid_count,
        unknown_chunks=unknown_count,
        oversized_chunks=len(ranges.rows) - valid_count - unknown_count,
    )
    shuffle_values = np.random.default_rng(derive_seed(seed, "ranges")).random(valid_count)
    order = np.lexsort([shuffle_values, valid_chunks.rows[:, ARCHIVE_COLUMN]])
    return valid_chunks.select_rows(order), counts


def check_chunk_counts(counts: ChunkCounts) -> None:
    """Raise `InputError` where Kaldi fails: with no valid chunk, or most utterances unlisted."""
    if counts.valid_chunks == 0 or counts.unlisted_utterances > counts.listed_utterances:
        raise InputError(
            f"ranges: the files give {counts.valid_chunks} valid chunks. "
            f"{counts.listed_utterances} training utterances have a line, and "
            f"{counts.unlisted_utterances} have none; {counts.unknown_chunks} lines name no "
            f"training utterance, and {counts.oversized_chunks} exceed their utterance's length. "
            "Use ranges files for this corpus, or select their utterances with corpus.only."
        )


class ChunkSource(FrameSource):
    """The frames of each chunk in `ranges`, keyed by its row index as a string.

    As in Kaldi, a chunk that extends past the end of its utterance is shifted left to fit.
    """

    def __init__(self, store: FrameStore, ranges: Ranges) -> None:
        super().__init__()
        self._store = store
        self._ranges = ranges
        self.column_count = store.column_count
        self.metadata = {}
        for row_index, length in enumerate(ranges.rows[:, LENGTH_COLUMN].tolist()):
            self._add_index_entry(str(row_index), length)

    def items(self, keys: Iterable[str] | None = None) -> KeyedMatrices:
        row_ranges = {}
        for key in self if keys is None else keys:
            utterance_index, _, start, length, _, _ = self._ranges.rows[int(key)].tolist()
            utterance_id = self._ranges.keys[utterance_index]
            start = min(start, self._store.rows(utterance_id) - length)
            row_ranges[key] = utterance_id, start, length
        return self._store.read_row_ranges(row_ranges)
