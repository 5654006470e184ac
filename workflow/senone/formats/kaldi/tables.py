"""Kaldi's tables: archives (`.ark`), script files (`.scp`) and text tables such as `utt2spk`.

The value in a script file is a "location" (Kaldi's rxfilename): either `path:offset[rows,columns]`,
in which the offset and the inclusive ranges are optional, or a shell command that ends in `|`.
"""

import gzip
import logging
import os
import re
import shlex
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import numpy as np

from senone.formats.binary import BinaryFile, ShellCommand
from senone.formats.files import PathLike, open_atomic, read_lines
from senone.formats.frame_source import (
    FileSource,
    TableEntry,
    make_path_resolver,
    require_unique_keys,
)
from senone.formats.kaldi.matrices import read_matrix, read_matrix_header, read_matrix_values
from senone.formats.kaldi.tokens import (
    BINARY_MARKER,
    LOOKAHEAD_BYTES,
    consume_binary_marker,
    read_token,
)
from senone.utils.errors import InputError
from senone.utils.types import Array

log = logging.getLogger(__name__)
KaldiObject = TypeVar("KaldiObject")

_LOCATION_PATTERN = re.compile(r"(.*?)(?::(\d+))?(?:\[(\d+:\d+|:)(?:,(\d+:\d+|:))?\])?")
# As in Kaldi, a row range may end this far after the last row, because segment times are rounded.
_MAX_EXCESS_ROWS = 3
_UTF8_BOM = "\ufeff".encode()


def read_table_entries(path: PathLike) -> Iterator[TableEntry]:
    """Yield the first field of each non-empty line as its key, and the rest as its value."""
    for line_number, line in read_lines(path):
        if fields := line.split(None, 1):
            value = fields[1].strip() if len(fields) > 1 else ""
            yield TableEntry(f"{path}:{line_number}", fields[0], value)


def read_unique_table_entries(path: PathLike) -> Iterator[TableEntry]:
    """Like `read_table_entries`, but a duplicate key or an empty file raises `InputError`."""
    return require_unique_keys(read_table_entries(path), path)


def _parse_location(location: str) -> tuple[str, ...]:
    """Return the path, byte offset, row range and column range. Absent fields are empty."""
    match = _LOCATION_PATTERN.fullmatch(location)
    return match.groups("") if match else (location, "", "", "")


def split_location(location: str) -> tuple[str, str]:
    """Split `location` into the path and the suffix with its offset and ranges."""
    path = _parse_location(location)[0]
    return path, location[len(path) :]


def list_search_directories(script_path: PathLike) -> list[Path]:
    """Return the directories against which a script file's relative paths are resolved, in order.

    The first is the recipe's directory, assuming that the script is in `data/<set>/` below it.
    """
    script_directory = Path(script_path).absolute().parent
    data_directory = script_directory.parent
    return [data_directory.parent, Path.cwd(), data_directory, script_directory]


def make_command_location(
    entry: TableEntry, working_directory: PathLike, allow_commands: bool
) -> str:
    """Return a location that runs the command of `entry` in `working_directory`."""
    if not allow_commands:
        raise InputError(
            f"{entry.source_location}: {entry.value!r} is a command. Name a file instead, or set "
            "corpus.allow_commands to true if you trust every command in this corpus."
        )
    return f"cd {shlex.quote(os.path.abspath(working_directory))} && {entry.value}"


def parse_data_source(location: str) -> str:
    """Return the file path, or the `ShellCommand`, of a location from `read_script`."""
    if location.endswith("|"):
        return ShellCommand(location.removesuffix("|"))
    return split_location(location)[0]


def is_script(path: PathLike) -> bool:
    return str(path).lower().endswith(".scp")


def read_script(
    path: PathLike, search_directories: Sequence[PathLike] = (), *, allow_commands: bool = False
) -> Iterator[TableEntry]:
    """Yield each key of a script file, and its location with an absolute path.

    A relative path is resolved against `search_directories`, and then against those of
    `list_search_directories`. A command raises `InputError` unless `allow_commands` is true.
    """
    default_directories = list_search_directories(path)
    resolve_path = make_path_resolver([*search_directories, *default_directories])
    for entry in read_unique_table_entries(path):
        if not entry.value:
            raise InputError(
                f"{entry.source_location}: the key {entry.key!r} has no value. "
                "Write the location of its data after it."
            )
        if entry.value.endswith("|"):
            location = make_command_location(entry, default_directories[0], allow_commands)
        else:
            file_path, suffix = split_location(entry.value)
            location = resolve_path(file_path) + suffix
        yield entry._replace(value=location)


def read_archive(
    path: PathLike,
    read: Callable[[BinaryFile], KaldiObject],
    *,
    allow_commands: bool = False,
    repeats: bool = False,
) -> Iterator[tuple[str, KaldiObject]]:
    """Yield (key, object) from an archive, which may be gzipped, or from an `.scp` file.

    `read` parses one object: `read_matrix`, `read_labels` or `nnet3.read_example`. If `repeats` is
    true, an archive may have duplicate keys, as an archive of speaker chunks can.
    """
    if is_script(path):
        entries = read_script(path, allow_commands=allow_commands)
        for file, entry in _seek_objects(entries):
            yield entry.key, read(file)
        return
    data = _read_gzip_file(path) if _is_gzip_path(path) else None
    with BinaryFile(path, data) as file:
        if file.peek_bytes(len(_UTF8_BOM)) == _UTF8_BOM:
            file.position = len(_UTF8_BOM)
        seen_keys = set()
        while file.peek_bytes(LOOKAHEAD_BYTES).strip():
            file.key = ""  # An error in this key must not name the previous one.
            key = read_token(file)
            file.key = key
            if not key.isprintable() or "\ufffd" in key:
                raise file.make_error(
                    "the key is not printable text. Check that the file is a Kaldi archive."
                )
            if key in seen_keys and not repeats:
                raise file.make_error("the key occurs twice. Remove one of its entries.")
            seen_keys.add(key)
            # A key that is followed by a newline has an empty object, which that newline ends.
            file.position -= 1
            if file.peek_bytes(1) not in b"\r\n":
                file.position += 1
            yield key, read(file)


def _is_gzip_path(path: PathLike) -> bool:
    return str(path).lower().endswith(".gz")


def _read_gzip_file(path: PathLike) -> bytes:
    with BinaryFile(path) as file:
        try:
            return gzip.decompress(file.read_bytes(file.size))
        except (OSError, EOFError, zlib.error) as error:
            raise file.make_error(
                f"the file is truncated or corrupt ({error}). Copy it again."
            ) from None


def _seek_objects(entries: Iterable[TableEntry]) -> Iterator[tuple[BinaryFile, TableEntry]]:
    """Yield each of `entries` with its file, positioned at the entry's object."""
    for source, source_entries in groupby(entries, lambda entry: parse_data_source(entry.value)):
        with BinaryFile(source) as file:
            for entry in source_entries:
                _, byte_offset, _, _ = _parse_location(entry.value)
                file.key = entry.key
                file.position = int(byte_offset or 0)
                file.require_bytes(1)
                yield file, entry


@contextmanager
def archive_writer(path: PathLike) -> Iterator[Callable[[str, bytes], str]]:
    """Yield a function `write_object(key, encoded_object)` that appends to a binary archive.

    That function returns the object's location, for a script file.
    """

    def write_object(key: str, encoded_object: bytes) -> str:
        if key.split() != [key]:
            raise ValueError(f"{path}: a Kaldi key must be one word, got {key!r}")
        file.write(f"{key} ".encode())
        byte_offset = file.tell()
        file.write(BINARY_MARKER + encoded_object)
        return f"{os.path.abspath(path)}:{byte_offset}"

    with open_atomic(path) as file:
        yield write_object


class KaldiFeatures(FileSource):
    """The matrices of an `.scp` file, of entries from `read_script`, or of an archive.

    A vector is read as one row. All non-empty matrices must have the same number of columns.
    """

    _EXTRA_FIELD_COUNT = 2  # The first row and the first column.

    def __init__(
        self, table: PathLike | Iterable[TableEntry], *, allow_commands: bool = False
    ) -> None:
        super().__init__()
        if not isinstance(table, str | os.PathLike):
            entries = table
        elif is_script(table):
            entries = read_script(table, allow_commands=allow_commands)
        else:
            entries = _list_archive_entries(table)
        reference_matrix = ""  # Identifies the first non-empty matrix, for error messages.
        for file, entry in _seek_objects(entries):
            if not self.paths or self.paths[-1] != file.path:
                self.paths.append(file.path)
            byte_offset = file.position
            row_count, column_count = _skip_matrix(file)
            _, _, row_range, column_range = _parse_location(entry.value)
            rows = _parse_range(entry, "rows", row_range, row_count, _MAX_EXCESS_ROWS)
            columns = _parse_range(entry, "columns", column_range, column_count, 0)
            if rows and not reference_matrix:
                reference_matrix = f"{entry.key!r} in {file.path}"
                self.column_count = len(columns)
            if rows and len(columns) != self.column_count:
                raise file.make_error(
                    f"differs from {reference_matrix} in its dimension: {len(columns)} columns, "
                    f"not {self.column_count}. Compute all features with the same settings."
                )
            self._add_file_entry(entry.key, byte_offset, len(rows), rows.start, columns.start)
        self.metadata = {"columns": self.column_count}

    def _read_matrix(self, file: BinaryFile, row_count: int, extra_fields: Sequence[int]) -> Array:
        first_row, first_column = extra_fields
        row_slice = slice(first_row, first_row + row_count)
        column_slice = slice(first_column, first_column + self.column_count)
        if consume_binary_marker(file):
            values = np.atleast_2d(read_matrix_values(file, read_matrix_header(file), row_slice))
        else:
            values = np.atleast_2d(read_matrix(file))[row_slice]
        return values[:, column_slice].reshape(row_count, self.column_count)


def _skip_matrix(file: BinaryFile) -> tuple[int, ...]:
    """Seek past a matrix or a vector, and return its row count and column count."""
    if not consume_binary_marker(file):
        return np.atleast_2d(read_matrix(file)).shape
    header = read_matrix_header(file)
    file.position += header.data_bytes
    return header.row_count, header.column_count


def _list_archive_entries(path: PathLike) -> Iterator[TableEntry]:
    """Yield the script file entries that locate the matrices of the archive `path`."""
    if _is_gzip_path(path):
        raise InputError(f"{path}: features need random access. Decompress the file first.")

    def read_byte_offset(file: BinaryFile) -> int:
        byte_offset = file.position
        _skip_matrix(file)
        return byte_offset

    for key, byte_offset in read_archive(path, read_byte_offset):
        yield TableEntry(str(path), key, f"{path}:{byte_offset}")


def _parse_range(
    entry: TableEntry, axis_name: str, range_text: str, size: int, max_excess: int
) -> range:
    """Convert `first:last` to a range on an axis of length `size`. If blank, select all of it.

    `last` may exceed the last index by up to `max_excess`, and is then clamped with a warning.
    """
    if range_text in ("", ":"):
        return range(size)
    first, last = map(int, range_text.split(":"))
    message = (
        f"{entry.source_location}: selects {axis_name} {first} to {last}, but the matrix has "
        f"{axis_name} 0 to {size - 1}."
    )
    if first >= size or not first <= last < size + max_excess:
        raise InputError(f"{message} Correct the range; both ends are inclusive.")
    if last >= size:
        log.warning("%s The range is truncated.", message)
    return range(first, min(last + 1, size))
