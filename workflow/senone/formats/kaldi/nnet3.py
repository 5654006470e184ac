"""Kaldi's nnet3 training examples (egs). Read them with `read_archive(path, read_example)`.

Each row of an example has an index (n, t, x): its example within the minibatch, its frame, and an
extra index that is normally 0.
"""

import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from senone.formats.binary import BinaryFile
from senone.formats.kaldi.labels import SparseLabels, read_sparse
from senone.formats.kaldi.matrices import read_matrix_header, read_matrix_values
from senone.formats.kaldi.tokens import consume_binary_marker, encode_ints, read_int, read_token
from senone.utils.types import Array

# An index is stored as one byte with its difference in t from the previous index, if that is small
# and n and x are unchanged. Otherwise it is stored as a marker and three integers.
_MAX_TIME_DELTA = 124
_FULL_INDEX_MARKER = b"\x7f"


class NnetIo(NamedTuple):
    """One named input or output of an example or a minibatch."""

    indexes: list[tuple[int, int, int]]  # Each row's (n, t, x).
    values: Array | SparseLabels


def read_example(file: BinaryFile) -> dict[str, NnetIo]:
    """Read a binary example, and return its inputs and outputs by name."""
    if not consume_binary_marker(file):
        raise file.make_error("only binary examples can be read. Convert them with nnet3-copy-egs.")
    read_token(file, "<Nnet3Eg>")
    read_token(file, "<NumIo>")
    stream_count = read_int(file)
    streams = {}
    for _ in range(stream_count):
        read_token(file, "<NnetIo>")
        name = read_token(file)
        indexes = _read_indexes(file)
        if file.peek_bytes(1) == b"S":  # The token of a sparse matrix is SM.
            streams[name] = NnetIo(indexes, read_sparse(file))
        else:
            streams[name] = NnetIo(indexes, read_matrix_values(file, read_matrix_header(file)))
        read_token(file, "</NnetIo>")
    read_token(file, "</Nnet3Eg>")
    return streams


def _read_indexes(file: BinaryFile) -> list[tuple[int, int, int]]:
    read_token(file, "<I1V>")
    index_count = read_int(file)
    indexes = []
    n = 0
    t = 0
    x = 0
    for _ in range(index_count):
        first_byte = file.read_bytes(1)
        if first_byte == _FULL_INDEX_MARKER:
            n = read_int(file)
            t = read_int(file)
            x = read_int(file)
        else:
            t += int.from_bytes(first_byte, signed=True)
        indexes.append((n, t, x))
    return indexes


def encode_example(streams: Mapping[str, tuple[range, bytes]], example_count: int = 1) -> bytes:
    """Return a binary example, or a minibatch of `example_count` merged examples.

    `streams` maps each name to the frame indexes t of one example, and to an encoded matrix that
    holds the rows of all examples, one example after another.
    """
    chunks = [b"<Nnet3Eg> <NumIo> ", encode_ints(len(streams))]
    for name, (frame_indexes, encoded_matrix) in sorted(streams.items()):
        encoded_indexes = _encode_indexes(frame_indexes, example_count)
        chunks += [f"<NnetIo> {name} ".encode(), encoded_indexes, encoded_matrix, b"</NnetIo> "]
    chunks.append(b"</Nnet3Eg> ")
    return b"".join(chunks)


@lru_cache(256)
def _encode_indexes(frame_indexes: Sequence[int], example_count: int) -> bytes:
    chunks = [b"<I1V> ", encode_ints(example_count * len(frame_indexes))]
    previous_n = 0
    previous_t = 0
    for n in range(example_count):
        for t in frame_indexes:
            if n == previous_n and abs(t - previous_t) <= _MAX_TIME_DELTA:
                chunks.append(struct.pack("b", t - previous_t))
            else:
                chunks.append(_FULL_INDEX_MARKER + encode_ints(n, t, 0))
            previous_n = n
            previous_t = t
    return b"".join(chunks)
