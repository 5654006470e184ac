"""Script files of HTK and CNTK, and the features that they list.

A line is `path` or `name=path`, optionally followed by an inclusive frame range `[first,last]`.
A "location" is such a path with its range.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from senone.formats.binary import BinaryFile
from senone.formats.files import PathLike, read_lines
from senone.formats.frame_source import (
    FileSource,
    TableEntry,
    make_path_resolver,
    require_unique_keys,
)
from senone.formats.htk.parameters import TICKS_PER_SECOND, read_frames, read_parameter_header
from senone.utils.errors import InputError
from senone.utils.types import Array

_LOCATION_PATTERN = re.compile(r"(.*?)(\[\s*(-?\d+)\s*,\s*(-?\d+)\s*\])?")
_SCRIPT_DIRECTORY_PREFIX = ".../"


def parse_utterance_key(name: str) -> str:
    """Return a logical file name without quotes and extension. Directories and case are kept."""
    unquoted_name = name.strip().strip("\"'")
    return os.path.splitext(unquoted_name.replace("\\", "/"))[0]


def split_location(location: str) -> tuple[str, str]:
    """Split `location` into the path and the frame range, which is empty if there is none."""
    match = _LOCATION_PATTERN.fullmatch(location)
    if match is None:
        return location, ""
    return match[1], match[2] or ""


def read_script(path: PathLike, prefix: PathLike | None = None) -> Iterator[TableEntry]:
    """Yield each utterance's key, and its location with an absolute path.

    A relative path is resolved against the script's directory, or else the working directory. A
    leading `...` is the script's directory. If `prefix` is given, it precedes every path instead.
    """
    script_directory = Path(path).parent
    resolve_path = make_path_resolver([script_directory, "."])

    def parse_entries() -> Iterator[TableEntry]:
        for line_number, raw_line in read_lines(path):
            line = raw_line.strip().strip("\"'").replace("\\", "/")
            if not line:
                continue
            if "=" in line:
                name, location = line.split("=", 1)
            else:
                name = split_location(line)[0]
                location = line
            file_path, frame_range = split_location(location.strip(" \t\"'"))
            if prefix:
                file_path = os.path.abspath(f"{prefix}/{file_path}")
            elif file_path.startswith(_SCRIPT_DIRECTORY_PREFIX):
                relative_path = file_path.removeprefix(_SCRIPT_DIRECTORY_PREFIX)
                file_path = os.path.abspath(script_directory / relative_path)
            key = parse_utterance_key(name)
            yield TableEntry(f"{path}:{line_number}", key, resolve_path(file_path) + frame_range)

    return require_unique_keys(parse_entries(), path)


class HtkFeatures(FileSource):
    """The features of a script file, or of entries from `read_script`.

    `metadata` has the parameter `kind`, the number of `columns`, and the frame shift in seconds as
    `period`. They must be equal in all files.
    """

    _EXTRA_FIELD_COUNT = 1  # The first frame.

    def __init__(self, script: PathLike | Iterable[TableEntry]) -> None:
        super().__init__()
        self.metadata = {}
        entries = read_script(script) if isinstance(script, str | os.PathLike) else script
        for path, file_entries in groupby(entries, lambda entry: split_location(entry.value)[0]):
            with BinaryFile(path) as file:
                header = read_parameter_header(file)
            file_metadata = {
                "kind": header.kind_name,
                "columns": header.feature_dim,
                "period": header.frame_shift_ticks / TICKS_PER_SECOND,
            }
            if not self.paths:
                self.metadata = file_metadata
                self.column_count = header.feature_dim
            self.paths.append(path)
            for name, value in file_metadata.items():
                if value != self.metadata[name]:
                    raise InputError(
                        f"{path} differs from {self.paths[0]} in its {name}: {value}, "
                        f"not {self.metadata[name]}. Compute all features with the same settings."
                    )
            for entry in file_entries:
                frames = _parse_frame_range(entry, header.frame_count)
                self._add_file_entry(entry.key, 0, len(frames), frames.start)

    def _read_matrix(self, file: BinaryFile, row_count: int, extra_fields: Sequence[int]) -> Array:
        (first_frame,) = extra_fields
        return read_frames(file, first_frame, row_count)


def _parse_frame_range(entry: TableEntry, frame_count: int) -> range:
    """Return the frames that `entry` selects from a file of `frame_count` frames."""
    path, range_text = split_location(entry.value)
    if not range_text:
        return range(frame_count)
    first_frame, last_frame = map(int, re.findall(r"-?\d+", range_text))
    if not 0 <= first_frame <= last_frame < frame_count:
        raise InputError(
            f"{entry.source_location}: selects frames {first_frame} to {last_frame}, but {path} "
            f"has frames 0 to {frame_count - 1}. Correct the range; both ends are inclusive."
        )
    return range(first_frame, last_frame + 1)
