"""The frame store: one matrix per utterance, with one row per frame. See docs/formats.md.

A file holds the concatenated matrices, then an index in the array file format, then a trailer
with the size of the index and a magic string.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from senone.formats.arrays import decode_arrays, encode_arrays, make_corrupt_file_error
from senone.formats.binary import BinaryFile
from senone.formats.files import PathLike, open_atomic
from senone.formats.frame_source import FileSource, KeyedMatrices
from senone.utils.errors import InputError
from senone.utils.types import Array, Float32Array, Int64Array

_MAGIC = b"SENONE:F"
_INDEX_SIZE_BYTES = 8
_TRAILER_BYTES = _INDEX_SIZE_BYTES + len(_MAGIC)
# A compressed matrix starts with two float32 values per column: its minimum and its step size.
_QUANTIZER_BYTES_PER_COLUMN = 8


@contextmanager
def open_frame_writer(
    path: PathLike, column_count: int, dtype: str = "float32", **metadata: Any
) -> Iterator[Callable[[str, Array], None]]:
    """Yield a function `write_matrix(key, matrix)` that appends a [frames, column_count] matrix.

    `dtype` is a NumPy type's name, or `compressed` for 8-bit quantization of each column.
    `metadata` must be serializable as JSON, and is read back as `FrameStore.metadata`.
    """
    row_counts: dict[str, int] = {}

    def write_matrix(key: str, matrix: Array) -> None:
        if key in row_counts:
            raise ValueError(f"{path}: the key {key!r} was already written")
        if matrix.shape[1:] != (column_count,):
            raise ValueError(
                f"{path}: {key!r}: expected {column_count} columns, got the shape {matrix.shape}"
            )
        row_counts[key] = len(matrix)
        if dtype == "compressed":
            file.write(_compress_matrix(matrix))
        else:
            file.write(np.ascontiguousarray(matrix, dtype))

    with open_atomic(path) as file:
        yield write_matrix
        header = {
            "keys": list(row_counts),
            "columns": column_count,
            "dtype": dtype,
            "about": metadata,
        }
        arrays = {"rows": np.array(list(row_counts.values()), np.int64)}
        index = encode_arrays("frames", header, arrays)
        file.write(index + len(index).to_bytes(_INDEX_SIZE_BYTES, "little") + _MAGIC)


def _compress_matrix(matrix: Float32Array) -> bytes:
    """Quantize each column uniformly to 256 levels between its minimum and its maximum."""
    if len(matrix):
        minimum = matrix.min(0)
        maximum = matrix.max(0)
    else:
        minimum = np.zeros(matrix.shape[1])
        maximum = minimum
    step_size = np.maximum((maximum - minimum) / 255, 1e-30)
    codes = np.rint((matrix - minimum) / step_size).astype(np.uint8)
    return b"".join([np.array([minimum, step_size], np.float32).tobytes(), codes.tobytes()])


class _MatrixLayout(NamedTuple):
    """The properties that must be equal in all files of one `FrameStore`."""

    column_count: int
    dtype: str
    metadata: dict[str, Any]

    def compute_byte_counts(self, row_counts: Int64Array) -> Int64Array:
        """Return the stored size of matrices with `row_counts` rows."""
        if self.dtype == "compressed":
            return (row_counts + _QUANTIZER_BYTES_PER_COLUMN) * self.column_count
        return row_counts * self.column_count * np.dtype(self.dtype).itemsize


def _read_index(path: PathLike) -> tuple[_MatrixLayout, list[str], Int64Array, Int64Array]:
    """Return a file's layout, and the key, byte offset and row count of each matrix."""
    with BinaryFile(path) as file:
        index_end = max(file.size - _TRAILER_BYTES, 0)
        file.position = index_end
        trailer = file.peek_bytes(_TRAILER_BYTES)
        index_size = int.from_bytes(trailer[:_INDEX_SIZE_BYTES], "little")
        if trailer[_INDEX_SIZE_BYTES:] != _MAGIC or index_size > index_end:
            raise make_corrupt_file_error(path)
        index_start = index_end - index_size
        file.position = index_start
        header, arrays = decode_arrays(file.read_bytes(index_size), "frames", path)
    try:
        layout = _MatrixLayout(header["columns"], header["dtype"], header["about"])
        keys = header["keys"]
        row_counts = arrays["rows"]
        byte_counts = layout.compute_byte_counts(row_counts)
    except (KeyError, TypeError):  # A field is missing, or `dtype` is not a type.
        raise make_corrupt_file_error(path) from None
    if len(keys) != len(row_counts) or byte_counts.sum() != index_start:
        raise make_corrupt_file_error(path)
    return layout, keys, np.cumsum(byte_counts) - byte_counts, row_counts


class FrameStore(FileSource):
    """The matrices of one or more frame store files, which must have equal settings."""

    def __init__(self, *paths: PathLike) -> None:
        super().__init__()
        for path in paths:
            layout, keys, byte_offsets, row_counts = _read_index(path)
            if not self.paths:
                self.column_count = layout.column_count
                self.dtype = layout.dtype
                self.metadata = layout.metadata
            elif layout != (self.column_count, self.dtype, self.metadata):
                raise InputError(
                    f"{path}: was written with other settings than {paths[0]}. "
                    "Open only the shards of one stage together."
                )
            self.paths.append(path)
            for key, byte_offset, row_count in zip(keys, byte_offsets, row_counts, strict=True):
                self._add_file_entry(key, byte_offset, row_count)

    @property
    def about(self) -> dict[str, Any]:
        """`metadata`, under the name that it has in the file's header."""
        return self.metadata

    def read_row_ranges(self, row_ranges: Mapping[str, tuple[str, int, int]]) -> KeyedMatrices:
        """Yield (name, rows) in file order. `row_ranges[name]` is (key, first row, row count)."""
        names = sorted(row_ranges, key=lambda name: self._entry_offsets[row_ranges[name][0]])
        matrices = self._seek_matrices(row_ranges[name][0] for name in names)
        for (file, _, _), name in zip(matrices, names, strict=True):
            _, first_row, row_count = row_ranges[name]
            yield name, self._read_rows(file, first_row, row_count)

    def _read_matrix(self, file: BinaryFile, row_count: int, extra_fields: Sequence[int]) -> Array:
        return self._read_rows(file, 0, row_count)

    def _read_rows(self, file: BinaryFile, first_row: int, row_count: int) -> Array:
        """Return a writable copy of a range of rows of the matrix at the position of `file`."""
        value_count = row_count * self.column_count
        shape = row_count, self.column_count
        if self.dtype != "compressed":
            file.position += first_row * self.column_count * np.dtype(self.dtype).itemsize
            return file.read_array(self.dtype, value_count).reshape(shape).copy()
        minimum, step_size = file.read_array(np.float32, 2 * self.column_count).reshape(2, -1)
        file.position += first_row * self.column_count
        matrix = file.read_array(np.uint8, value_count).reshape(shape).astype(np.float32)
        matrix *= step_size
        matrix += minimum
        return matrix
