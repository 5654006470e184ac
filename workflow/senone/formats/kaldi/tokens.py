"""The primitives of Kaldi's binary format: the binary marker, tokens and integers."""

import struct

from senone.formats.binary import BinaryFile

BINARY_MARKER = b"\0B"
LOOKAHEAD_BYTES = 4096  # The limit on a token's length, including the whitespace before it.
INT_BYTES = 4  # Each number is preceded by one byte that gives its size.


def consume_binary_marker(file: BinaryFile) -> bool:
    """Return whether a binary object starts at the position of `file`. If so, skip its marker."""
    if file.peek_bytes(len(BINARY_MARKER)) != BINARY_MARKER:
        return False
    file.position += len(BINARY_MARKER)
    return True


def read_token(file: BinaryFile, *expected_tokens: str) -> str:
    """Read a token and one whitespace character after it.

    If `expected_tokens` are given, any other token raises `InputError`.
    """
    lookahead = file.peek_bytes(LOOKAHEAD_BYTES)
    whitespace_length = len(lookahead) - len(lookahead.lstrip())
    words = lookahead.split(None, 1)
    token_length = len(words[0]) if words else 0
    token = file.read_bytes(whitespace_length + token_length + 1).decode(errors="replace").strip()
    if expected_tokens and token not in expected_tokens:
        raise file.make_error(
            f"expected {' or '.join(expected_tokens)} before byte {file.position}, got "
            f"{token[:20]!r}. The file is corrupt, or holds another type of object."
        )
    return token


def read_int(file: BinaryFile) -> int:
    size, value = struct.unpack("<bi", file.read_bytes(1 + INT_BYTES))
    if size != INT_BYTES:
        raise file.make_error(
            f"expected a 32-bit integer before byte {file.position}. Regenerate the file."
        )
    return int(value)


def encode_ints(*values: int) -> bytes:
    return b"".join(struct.pack("<bi", INT_BYTES, value) for value in values)
