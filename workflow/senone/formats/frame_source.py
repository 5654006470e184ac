"""The common interface of per-utterance matrices in frame stores, Kaldi archives and HTK files."""

import os
import sys
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from senone.formats.binary import BinaryFile
from senone.formats.files import PathLike
from senone.utils.errors import InputError
from senone.utils.types import Array

# The frames in a nominal hour, the unit for model sizes and budgets. Those depend on the number of
# frames, so this is independent of the frame shift. It is an hour of audio at a shift of 10 ms.
FRAMES_PER_HOUR = 360_000
KeyedMatrices = Iterator[tuple[str, Array]]


class FrameSource(ABC):
    """Maps each utterance's key to a [frames, column_count] matrix. Only an index is in memory."""

    column_count = 0
    metadata: dict[str, Any]

    def __init__(self) -> None:
        # The entries of all utterances are concatenated in one array, to save memory. An entry is
        # the row count, followed by the fields that a subclass defines.
        self._index = array("q")
        self._entry_offsets: dict[str, int] = {}

    def __contains__(self, key: object) -> bool:
        return key in self._entry_offsets

    def __iter__(self) -> Iterator[str]:
        return iter(self._entry_offsets)

    def __len__(self) -> int:
        return len(self._entry_offsets)

    def __getitem__(self, key: str) -> Array:
        return dict(self.items([key]))[key]

    def retain_keys(self, keys: Container[str]) -> None:
        """Remove every utterance that is not in `keys` from the index."""
        removed_keys = [key for key in self._entry_offsets if key not in keys]
        for key in removed_keys:
            del self._entry_offsets[key]

    def rows(self, key: str) -> int:
        """Return the number of frames of `key`, without reading its matrix."""
        return self._index[self._entry_offsets[key]]

    def count_hours(self, keys: Iterable[str]) -> float:
        """Return the total length of `keys` in nominal hours of `FRAMES_PER_HOUR` frames."""
        return sum(map(self.rows, keys)) / FRAMES_PER_HOUR

    @abstractmethod
    def items(self, keys: Iterable[str] | None = None) -> KeyedMatrices:
        """Yield (key, matrix) for all utterances, or for `keys` in the fastest order to read."""

    def _add_index_entry(self, key: str, row_count: int, *fields: int) -> None:
        self._entry_offsets[sys.intern(key)] = len(self._index)
        self._index.extend((row_count, *fields))


class FileSource(FrameSource):
    """Matrices in the files `paths`. They are read in the order in which they were indexed.

    An index entry is (row count, index into `paths`, byte offset, *extra fields).
    """

    _EXTRA_FIELD_COUNT = 0  # A subclass that stores extra fields overrides this.

    def __init__(self) -> None:
        super().__init__()
        self.paths: list[PathLike] = []

    def items(self, keys: Iterable[str] | None = None) -> KeyedMatrices:
        if keys is None:
            ordered_keys: Iterable[str] = self._entry_offsets
        else:
            ordered_keys = sorted(keys, key=self._entry_offsets.__getitem__)
        for file, row_count, extra_fields in self._seek_matrices(ordered_keys):
            yield file.key, self._read_matrix(file, row_count, extra_fields)

    def _seek_matrices(
        self, keys: Iterable[str]
    ) -> Iterator[tuple[BinaryFile, int, Sequence[int]]]:
        """Yield (file positioned at the matrix, row count, extra fields) for each of `keys`."""
        entry_length = 3 + self._EXTRA_FIELD_COUNT

        def get_path_index(key: str) -> int:
            return self._index[self._entry_offsets[key] + 1]

        for path_index, file_keys in groupby(keys, get_path_index):
            with BinaryFile(self.paths[path_index], known_to_exist=True) as file:
                for key in file_keys:
                    entry_offset = self._entry_offsets[key]
                    entry = self._index[entry_offset : entry_offset + entry_length]
                    row_count, _, byte_offset, *extra_fields = entry
                    file.key = key
                    file.position = byte_offset
                    yield file, row_count, extra_fields

    def _add_file_entry(
        self, key: str, byte_offset: int, row_count: int, *extra_fields: int
    ) -> None:
        """Index a matrix that is in the last file of `paths`."""
        self._add_index_entry(key, row_count, len(self.paths) - 1, byte_offset, *extra_fields)

    @abstractmethod
    def _read_matrix(self, file: BinaryFile, row_count: int, extra_fields: Sequence[int]) -> Array:
        """Read the matrix at the position of `file`, given the values of its index entry."""


class InMemorySource(FrameSource):
    """A source backed by a mapping of arrays. A one-dimensional array becomes one column."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        super().__init__()
        self.metadata = {}
        self._matrices: dict[str, Array] = {}
        for key, values in arrays.items():
            matrix = values[:, None] if values.ndim == 1 else values
            if self.column_count == 0:
                self.column_count = matrix.shape[1]
            if matrix.shape[1] != self.column_count:
                raise InputError(f"{key!r} has {matrix.shape[1]} columns, not {self.column_count}.")
            self._matrices[key] = matrix
            self._add_index_entry(key, len(matrix))

    def items(self, keys: Iterable[str] | None = None) -> KeyedMatrices:
        selected_keys = self if keys is None else keys
        return ((key, self._matrices[key]) for key in selected_keys)


class TableEntry(NamedTuple):
    """One line of a script file, or of another table of keys and values."""

    source_location: str  # `path:line`, for error messages.
    key: str
    value: str


def require_unique_keys(entries: Iterable[TableEntry], path: PathLike) -> Iterator[TableEntry]:
    """Yield the `entries` of the file `path`, and raise `InputError` at a duplicate key.

    A file without entries is also an error, because it is usually the result of a failed export.
    """
    locations_by_key: dict[str, str] = {}
    for entry in entries:
        if entry.key in locations_by_key:
            raise InputError(
                f"{entry.source_location}: the key {entry.key!r} is also at "
                f"{locations_by_key[entry.key]}. Remove one."
            )
        locations_by_key[entry.key] = entry.source_location
        yield entry
    if not locations_by_key:
        raise InputError(f"{path}: the file is empty. Regenerate or remove it.")


def make_path_resolver(search_directories: Sequence[PathLike]) -> Callable[[str], str]:
    """Return a cached function that makes a path absolute.

    A relative path is resolved against the first of `search_directories` in which it exists, or
    against the first directory if it exists in none.
    """
    absolute_directories = [os.path.abspath(directory) for directory in search_directories]

    @cache
    def resolve_path(path: str) -> str:
        if os.path.isabs(path):
            return path
        candidates = [os.path.join(directory, path) for directory in absolute_directories]
        return next(filter(os.path.exists, candidates), candidates[0])

    return resolve_path
