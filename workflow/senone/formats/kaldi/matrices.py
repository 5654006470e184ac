"""Kaldi's matrices and vectors: binary, compressed and text.

A binary object starts with a token for its type. FM and DM are float and double matrices, and FV
and DV vectors. The compressed types quantize the range between the matrix's minimum and maximum:
CM2 uniformly to 16 bits, CM3 uniformly to 8 bits, and CM to 8 bits that interpolate between the
0th, 25th, 75th and 100th percentiles of each column.
"""

import struct
from typing import Literal, NamedTuple

import numpy as np

from senone.formats.binary import BinaryFile
from senone.formats.kaldi.tokens import consume_binary_marker, encode_ints, read_int, read_token
from senone.utils.types import Array, Float32Array

Compression = Literal["auto", "CM", "CM2", "CM3"]

_DTYPES_BY_TOKEN = {
    "FM": "<f4",
    "DM": "<f8",
    "FV": "<f4",
    "DV": "<f8",
    "CM": "u1",
    "CM2": "<u2",
    "CM3": "u1",
}
_VECTOR_TOKENS = ("FV", "DV")
_COMPRESSED_HEADER = struct.Struct("<ffii")  # The minimum, range, row count and column count.
_PERCENTILE_BYTES_PER_COLUMN = 8  # Four 16-bit codes.
_PERCENTILE_CODES = [0, 64, 192, 255]  # The 8-bit codes of a CM column's four percentiles.
# [4, 256]: the weight of each percentile in the value of each 8-bit code.
_INTERPOLATION_WEIGHTS = np.array(
    [np.interp(np.arange(256), _PERCENTILE_CODES, row) for row in np.eye(4)], np.float32
)


class MatrixHeader(NamedTuple):
    """The type and shape of a binary matrix. A vector has one row."""

    type_token: str
    row_count: int
    column_count: int
    minimum: float = 0  # This and `value_range` are set only for the compressed types.
    value_range: float = 0

    @property
    def row_bytes(self) -> int:
        return self.column_count * np.dtype(_DTYPES_BY_TOKEN[self.type_token]).itemsize

    @property
    def data_bytes(self) -> int:
        """The size of the object after its header."""
        value_bytes = self.row_count * self.row_bytes
        if self.type_token == "CM":
            return _PERCENTILE_BYTES_PER_COLUMN * self.column_count + value_bytes
        return value_bytes


def read_matrix_header(file: BinaryFile) -> MatrixHeader:
    """Read the header of a binary matrix or vector, and check that `file` holds all its values."""
    type_token = read_token(file, *_DTYPES_BY_TOKEN)
    if type_token.startswith("CM"):
        fields = _COMPRESSED_HEADER.unpack(file.read_bytes(_COMPRESSED_HEADER.size))
        minimum, value_range, row_count, column_count = fields
        header = MatrixHeader(type_token, row_count, column_count, minimum, value_range)
        # Kaldi writes four more zero bytes after an empty compressed matrix.
        if column_count == 0 and file.peek_bytes(4) == bytes(4):
            file.position += 4
    else:
        row_count = 1 if type_token in _VECTOR_TOKENS else read_int(file)
        column_count = read_int(file)
        header = MatrixHeader(type_token, row_count, column_count)
    if row_count < 0 or column_count < 0:
        raise file.make_error(
            f"the file is corrupt: the matrix has the shape ({row_count}, {column_count}). "
            "Copy or regenerate it."
        )
    file.require_bytes(header.data_bytes)
    return header


def read_matrix_values(
    file: BinaryFile, header: MatrixHeader, row_slice: slice = slice(None)
) -> Array:
    """Read the rows `row_slice` of the values after `header`, and seek to the object's end."""
    end_position = file.position + header.data_bytes
    rows = range(header.row_count)[row_slice]
    if header.type_token == "CM":
        values = _read_percentile_coded_rows(file, header, rows)
    else:
        file.position += rows.start * header.row_bytes
        dtype = _DTYPES_BY_TOKEN[header.type_token]
        stored_values = file.read_array(dtype, len(rows) * header.column_count)
        if header.type_token.startswith("CM"):
            values = _dequantize_codes(stored_values, header)
        else:
            values = stored_values.copy()
    file.position = end_position
    if header.type_token in _VECTOR_TOKENS:
        return values
    return values.reshape(len(rows), header.column_count)


def _read_percentile_coded_rows(file: BinaryFile, header: MatrixHeader, rows: range) -> Array:
    """Decode `rows` of a CM matrix, whose codes are stored in column-major order."""
    percentile_codes = file.read_array("<u2", 4 * header.column_count)
    percentiles = _dequantize_codes(percentile_codes, header).reshape(-1, 4)
    if len(rows) == header.row_count:
        data = file.read_bytes(header.row_count * header.column_count)
    else:
        data_start = file.position
        column_data = []
        for column_index in range(header.column_count):
            file.position = data_start + column_index * header.row_count + rows.start
            column_data.append(file.read_bytes(len(rows)))
        data = b"".join(column_data)
    codes = np.frombuffer(data, np.uint8).reshape(header.column_count, len(rows)).T
    lookup_table: Array = percentiles @ _INTERPOLATION_WEIGHTS  # [columns, 256]
    return lookup_table.take(codes + 256 * np.arange(header.column_count))


def _dequantize_codes(codes: Array, header: MatrixHeader) -> Float32Array:
    """Map unsigned integer `codes` linearly onto the value range of `header`."""
    step_size = np.float32(header.value_range / np.iinfo(codes.dtype).max)
    return np.asarray(np.float32(header.minimum) + step_size * codes)


def read_matrix(file: BinaryFile) -> Array:
    """Read a matrix or a vector, binary or text."""
    if consume_binary_marker(file):
        return read_matrix_values(file, read_matrix_header(file))
    lines = [file.read_line().strip()]
    if lines[0].startswith(b"["):
        while not lines[-1].endswith(b"]") and file.position < file.size:
            lines.append(file.read_line().strip())
    try:
        return _parse_text_matrix(lines)
    except ValueError:
        raise file.make_error(
            "expected a Kaldi matrix: binary, or rows of equal length between [ and ]. "
            "The file is truncated or holds another type of object, or the offset is wrong."
        ) from None


def _parse_text_matrix(lines: list[bytes]) -> Float32Array:
    """Parse `[ ... ]`, which is a vector if it is on a single line."""
    text = b"\n".join(lines)
    if not (text.startswith(b"[") and text.endswith(b"]")):
        raise ValueError("missing bracket")
    rows = [row.split() for row in text[1:-1].splitlines() if row.strip()]
    if not rows:
        return np.zeros((0, 0), np.float32)
    values = np.array(rows, np.float32)
    return values[0] if len(lines) == 1 else values


def encode_matrix(values: Array, compression: Compression | None = None) -> bytes:
    """Return a binary matrix or vector, without the binary marker that an archive puts before it.

    Vectors and empty matrices are never compressed. As in Kaldi, `auto` selects CM for more than
    8 rows, and otherwise CM2.
    """
    if compression is None or values.ndim == 1 or values.size == 0:
        return _encode_uncompressed(values)
    if not np.isfinite(values).all():
        raise ValueError("a matrix with NaN or infinite values cannot be compressed")
    type_token: str = compression
    if compression == "auto":
        type_token = "CM" if len(values) > 8 else "CM2"
    minimum = float(values.min())
    value_range = float(values.max()) - minimum
    if value_range == 0:
        value_range = 1 + abs(minimum)
    normalized_values = (values - minimum) / value_range
    if type_token == "CM":
        data = _encode_with_percentiles(normalized_values)
    else:
        dtype = _DTYPES_BY_TOKEN[type_token]
        data = np.rint(normalized_values * np.iinfo(dtype).max).astype(dtype).tobytes()
    header = _COMPRESSED_HEADER.pack(minimum, value_range, *values.shape)
    return f"{type_token} ".encode() + header + data


def _encode_uncompressed(values: Array) -> bytes:
    precision = "D" if values.dtype == np.float64 else "F"
    type_token = precision + ("V" if values.ndim == 1 else "M")
    # Kaldi requires both dimensions of an empty matrix to be 0.
    shape = values.shape if values.size else (0,) * values.ndim
    data = values.astype(_DTYPES_BY_TOKEN[type_token]).tobytes()
    return f"{type_token} ".encode() + encode_ints(*shape) + data


def _encode_with_percentiles(normalized_values: Array) -> bytes:
    """Return the percentiles and codes of a CM matrix, given its values scaled to [0, 1]."""
    row_count = len(normalized_values)
    columns = normalized_values.T * 65535.0
    if row_count > 4:
        quarter = row_count // 4
        ranks = [0, quarter, 3 * quarter, row_count - 1]
    else:
        ranks = [0, 1, 2, 3]
    percentiles = np.rint(np.sort(columns).take(ranks, 1, mode="clip"))
    # Percentiles must increase strictly: subtract 0 to 3, take the running maximum, add them back.
    increments = np.arange(4)
    percentiles = np.maximum.accumulate((percentiles - increments).clip(max=65532), 1) + increments
    codes = [
        np.interp(column, column_percentiles, _PERCENTILE_CODES)
        for column, column_percentiles in zip(columns, percentiles, strict=True)
    ]
    return bytes(percentiles.astype("<u2").tobytes() + np.rint(codes).astype(np.uint8).tobytes())
