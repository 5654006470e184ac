"""Kaldi's alignments (integer vectors), posteriors and sparse matrices."""

import re
from typing import NamedTuple

import numpy as np

from senone.formats.binary import BinaryFile
from senone.formats.kaldi.tokens import (
    INT_BYTES,
    consume_binary_marker,
    encode_ints,
    read_int,
    read_token,
)
from senone.utils.types import Array, Float32Array, Int32Array

_INT_DTYPE = np.dtype([("size", "i1"), ("value", "<i4")])
_FLOAT_PAIR_DTYPE = np.dtype([("index", _INT_DTYPE), ("size", "i1"), ("weight", "<f4")])
_DOUBLE_PAIR_DTYPE = np.dtype([("index", _INT_DTYPE), ("size", "i1"), ("weight", "<f8")])
# The size bytes that precede a 32-bit and a 64-bit number.
_SIZE_32_BIT = b"\x04"
_SIZE_64_BIT = b"\x08"


class SparseLabels(NamedTuple):
    """The (class, weight) pairs of each frame. Shorter rows are padded with weight 0."""

    classes: Int32Array  # [frames, maximum pair count]
    weights: Float32Array  # [frames, maximum pair count]

    @classmethod
    def from_pairs(cls, pair_counts: list[int], classes: Array, weights: Array) -> "SparseLabels":
        """Pad the concatenated `classes` and `weights`, given each frame's number of pairs."""
        column_count = max([1, *pair_counts])
        mask = np.arange(column_count) < np.array(pair_counts, np.int64)[:, None]
        labels = cls(np.zeros(mask.shape, np.int32), np.zeros(mask.shape, np.float32))
        labels.classes[mask] = classes
        labels.weights[mask] = weights
        return labels


def read_labels(file: BinaryFile) -> Int32Array | SparseLabels:
    """Read an alignment as one class per frame, or a posterior as `SparseLabels`.

    Either may be binary or text.
    """
    if not consume_binary_marker(file):
        return _read_text_labels(file)
    frame_count = read_int(file)
    data_start = file.position
    integers = file.read_array(_INT_DTYPE, frame_count)
    # Both types hold at least one number per frame, but only a posterior has more after those.
    is_all_int32 = (integers["size"] == INT_BYTES).all()
    if is_all_int32 and file.peek_bytes(1) not in (_SIZE_32_BIT, _SIZE_64_BIT):
        return integers["value"].astype(np.int32)
    file.position = data_start
    return _read_sparse_rows(file, frame_count, has_row_headers=False)


def read_sparse(file: BinaryFile) -> SparseLabels:
    """Read a binary sparse matrix."""
    read_token(file, "SM")
    row_count = read_int(file)
    return _read_sparse_rows(file, row_count, has_row_headers=True)


def _read_sparse_rows(file: BinaryFile, row_count: int, *, has_row_headers: bool) -> SparseLabels:
    """Read the rows of a posterior, or of a sparse matrix, whose rows have headers."""
    pair_counts = []
    row_data: list[bytes] = []
    pair_dtype = _FLOAT_PAIR_DTYPE
    for _ in range(row_count):
        if has_row_headers:
            read_token(file, "SV")
            read_int(file)  # The row's dimension.
        pair_count = read_int(file)
        pair_counts.append(pair_count)
        if pair_count == 0:
            continue
        # The size byte of the first weight gives the precision of all weights.
        if not row_data and file.peek_bytes(6)[5:] == _SIZE_64_BIT:
            pair_dtype = _DOUBLE_PAIR_DTYPE
        row_data.append(file.read_bytes(pair_count * pair_dtype.itemsize))
    pairs = np.frombuffer(b"".join(row_data), pair_dtype)
    if (pairs["index"]["size"] != INT_BYTES).any():
        raise file.make_error("this is neither an alignment nor a posterior. Regenerate the file.")
    return SparseLabels.from_pairs(pair_counts, pairs["index"]["value"], pairs["weight"])


def _read_text_labels(file: BinaryFile) -> Int32Array | SparseLabels:
    line = file.read_line().strip()
    try:
        if line.startswith(b"["):
            return _parse_text_posterior(line)
        return np.array(line.split(), np.int32)
    except (ValueError, OverflowError):
        raise file.make_error(
            "expected labels such as `7 7 8`, or a posterior such as `[ 7 0.5 9 0.5 ] [ 8 1 ]`, "
            f"got {line[:40].decode(errors='replace')!r}. Correct the entry."
        ) from None


def _parse_text_posterior(line: bytes) -> SparseLabels:
    if not re.fullmatch(rb"(\[[^][]*\]\s*)+", line):
        raise ValueError("unbalanced brackets")
    rows = [row.split() for row in re.findall(rb"\[(.*?)\]", line)]
    if any(len(row) % 2 for row in rows):
        raise ValueError("a class has no weight")
    fields = [field for row in rows for field in row]
    classes = np.array(fields[::2], np.int32)
    weights = np.array(fields[1::2], np.float32)
    return SparseLabels.from_pairs([len(row) // 2 for row in rows], classes, weights)


def encode_sparse(labels: SparseLabels, class_count: int) -> bytes:
    """Return a binary sparse matrix with `class_count` columns. Pairs of weight 0 are omitted."""
    order = np.argsort(labels.classes, kind="stable")  # Kaldi requires increasing indices.
    classes = np.take_along_axis(labels.classes, order, 1)
    weights = np.take_along_axis(labels.weights, order, 1)
    pairs = np.empty(classes.shape, _FLOAT_PAIR_DTYPE)
    pairs["index"]["size"] = INT_BYTES
    pairs["index"]["value"] = classes
    pairs["size"] = np.dtype(np.float32).itemsize
    pairs["weight"] = weights
    encoded_rows = []
    for padded_row, is_nonzero in zip(pairs, weights != 0, strict=True):
        row = padded_row[is_nonzero]
        encoded_rows.append(b"SV " + encode_ints(class_count, len(row)) + row.tobytes())
    return b"SM " + encode_ints(len(pairs)) + b"".join(encoded_rows)
