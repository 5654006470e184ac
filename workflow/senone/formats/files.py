"""File access for all formats: atomic writes, validated UTF-8 input and directory traversal."""

import gzip
import json
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from senone.utils.errors import InputError
from senone.utils.hashing import hash_json

PathLike = str | os.PathLike[str]

PARTIAL_FILE_SUFFIX = ".senone-partial"
MAX_LINE_LENGTH = 1 << 24
# These are not in `senone.audio`, so that corpus readers need not import libsndfile.
_SNDFILE_EXTENSIONS = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".sph", ".aif", ".aiff", ".au")
FFMPEG_EXTENSIONS = (".m4a", ".mp4", ".aac", ".webm")
AUDIO_EXTENSIONS = (*_SNDFILE_EXTENSIONS, *FFMPEG_EXTENSIONS)

_WRITE_BUFFER_BYTES = 1 << 20
_TEXT_BLOCK_CHARACTERS = 1 << 16
_MAX_FILE_NAME_BYTES = 200
# Python decodes the bytes of a file name that are not UTF-8 as lone surrogates.
_NON_UTF8_NAME_PATTERN = re.compile("[^/]*[\udc80-\udcff][^/]*")
_JSON_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


def _open_for_writing(path: Path, *, text: bool) -> IO[Any]:
    if text:
        return open(path, "w", encoding="utf-8", newline="")
    return open(path, "wb", buffering=_WRITE_BUFFER_BYTES)


@contextmanager
def open_atomic(path: PathLike, *, text: bool = False) -> Iterator[IO[Any]]:
    """Open a temporary file that is synced and renamed to `path` if the block succeeds.

    Parent directories are created. After an exception, an existing file at `path` is unchanged.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_FILE_SUFFIX}")
    try:
        with _open_for_writing(partial_path, text=text) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    except OSError as error:
        # Report the final path, which the user knows, instead of the temporary one.
        if error.errno and error.filename in (None, str(partial_path)):
            error.filename = str(path)
        raise
    finally:
        partial_path.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Write `text` atomically as UTF-8."""
    with open_atomic(path, text=True) as file:
        file.write(text)


def copy_file(source_path: PathLike, destination_path: PathLike) -> None:
    """Copy a file's content atomically."""
    with open(source_path, "rb") as source, open_atomic(destination_path) as destination:
        shutil.copyfileobj(source, destination)


def write_json(path: PathLike, value: object) -> None:
    """Write `value` atomically as indented JSON."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: PathLike) -> Any:
    return json.loads(Path(path).read_bytes())


def escape_file_name(key: str) -> str:
    """Return a file name that is unique to `key`, is not hidden and has no path separator.

    Unsafe characters are percent-encoded. A long name is truncated and gets a hash of `key`.
    """
    file_name = re.sub(r"^\.|[/\\%\0]", lambda match: f"%{ord(match[0]):02X}", key)
    if len(file_name.encode()) <= _MAX_FILE_NAME_BYTES:
        return file_name
    return f"{file_name[:40]}%{hash_json(key)}"


def read_text_blocks(path: PathLike) -> Iterator[tuple[int, str]]:
    """Yield blocks of complete lines as (number of the first line, text).

    The file must be UTF-8, and is gzipped if its name ends in `.gz`. A byte order mark is removed,
    and line endings are normalized.
    """
    open_file: Any = gzip.open if str(path).lower().endswith(".gz") else open
    line_number = 1
    try:
        with open_file(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            while block := file.read(_TEXT_BLOCK_CHARACTERS):
                rest_of_line = file.readline(MAX_LINE_LENGTH)
                block += rest_of_line
                # U+FFFD replaces invalid bytes, and NUL indicates UTF-16 or binary data.
                if "\ufffd" in block or "\0" in block:
                    valid_text = re.split("[\ufffd\0]", block, maxsplit=1)[0]
                    line_number += valid_text.count("\n")
                    raise InputError(
                        f"{path}:{line_number}: this is not UTF-8 text. Save it as UTF-8."
                    )
                next_line_number = line_number + block.count("\n")
                if len(rest_of_line) == MAX_LINE_LENGTH:
                    raise InputError(
                        f"{path}:{next_line_number}: the line has over {MAX_LINE_LENGTH:,} "
                        "characters. Write one entry per line."
                    )
                yield line_number, block
                line_number = next_line_number
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read ({reason}). Check the path and file.") from None


def read_lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """Yield each line's number, from 1, and its text without the newline."""
    for first_line_number, block in read_text_blocks(path):
        yield from enumerate(block.removesuffix("\n").split("\n"), first_line_number)


def read_json_records(path: PathLike) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield (source location, object) from a JSON Lines file, or from a JSON list of objects.

    Numbers are returned as their source text, so that an id such as 1.10 is preserved.
    """
    is_first_record = True
    for line_number, line in read_lines(path):
        if not line.strip():
            continue
        if is_first_record and line.lstrip().startswith("["):
            for entry_number, record in enumerate(_read_json_list(path, line_number), 1):
                yield f"{path}, entry {entry_number}", record
            return
        is_first_record = False
        try:
            record = _JSON_DECODER.decode(line)
        except (ValueError, RecursionError):
            raise _make_json_record_error(path, line_number) from None
        if not isinstance(record, dict):
            raise _make_json_record_error(path, line_number)
        yield f"{path}:{line_number}", record


def _read_json_list(path: PathLike, first_line_number: int) -> list[dict[str, Any]]:
    text = "".join(block for _, block in read_text_blocks(path))
    try:
        records: list[Any] = _JSON_DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise _make_json_record_error(path, getattr(error, "lineno", first_line_number)) from None
    if not all(isinstance(record, dict) for record in records):
        raise _make_json_record_error(path, first_line_number)
    return records


def _make_json_record_error(path: PathLike, line_number: int) -> InputError:
    return InputError(f"{path}:{line_number}: write one whole JSON object on each line.")


def walk_directory(root: PathLike) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Yield (path components below `root`, file names) for each directory, in sorted order.

    Symbolic links are followed. Hidden files, hidden directories and `__MACOSX` are skipped.
    """

    def raise_input_error(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be listed ({error.strerror}). Check the path.")

    for directory, subdirectories, file_names in os.walk(
        root, onerror=raise_input_error, followlinks=True
    ):
        real_directory = os.path.realpath(directory) + "/"
        # `os.walk` descends only into the names that remain in this list.
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if not name.startswith((".", "__MACOSX")) and not _is_cyclic_link(real_directory, name)
        )
        if match := _NON_UTF8_NAME_PATTERN.search("/".join([directory, *file_names])):
            raise InputError(f"{directory!a}: the name {match[0]!a} is not UTF-8. Rename it.")
        visible_names = sorted(name for name in file_names if name[0] != ".")
        yield Path(directory).relative_to(root).parts, visible_names


def _is_cyclic_link(real_directory: str, name: str) -> bool:
    """Return whether `name` resolves to `real_directory`, which ends in `/`, or to an ancestor."""
    return real_directory.startswith(os.path.realpath(real_directory + name) + "/")
