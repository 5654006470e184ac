"""HTK master label files (MLFs) and state lists."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from senone.formats.files import PathLike, read_lines
from senone.formats.frame_source import TableEntry, require_unique_keys
from senone.formats.htk.parameters import TICKS_PER_SECOND
from senone.formats.htk.scripts import parse_utterance_key
from senone.utils.errors import InputError
from senone.utils.types import Int32Array

_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# A score must have a decimal point, because a word can be an integer.
_SCORE_PATTERN = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
# These limits bound the memory that a corrupt file can request.
_FRAME_COUNT_LIMIT = 2**27
_MAX_CLASS_DIGITS = 7

_LabelLine = tuple[int, list[str]]  # The line's number and its fields.


class _MlfEntry(NamedTuple):
    """The labels of one utterance."""

    source_location: str
    name: str  # Without quotes and extension.
    lines: list[_LabelLine]


def read_state_list(path: PathLike) -> dict[str, int]:
    """Map each state name to its class id, which is its index among the non-empty lines."""
    entries = (
        TableEntry(f"{path}:{line_number}", line.strip(), "")
        for line_number, line in read_lines(path)
        if line.strip()
    )
    unique_entries = require_unique_keys(entries, path)
    return {entry.key: class_id for class_id, entry in enumerate(unique_entries)}


def read_frame_labels(
    paths: Sequence[PathLike],
    keys: Iterable[str],
    states: Mapping[str, int] | None = None,
    period: float = 0.01,
    skipped: dict[str, str] | None = None,
) -> Iterator[tuple[str, Int32Array]]:
    """Yield (key, class id of each frame) for those of `keys` that are in the MLFs `paths`.

    `states` maps label names to class ids. If it is None, lines must be `start end name class`.
    `period` is the frame shift in seconds. An entry that is empty, or has a gap or an overlap, is
    recorded in `skipped` with the reason. If `skipped` is None, it raises `InputError`.
    """
    matcher = _KeyMatcher(keys)
    for path in paths:
        units_per_frame = _detect_units_per_frame(path, period)
        for entry in _read_mlf_entries(path):
            key = matcher.match_entry(entry)
            if key is None:
                continue
            times = np.array([_parse_times(path, line) for line in entry.lines]).reshape(-1, 2)
            start_frames, end_frames = np.floor(times / units_per_frame + 0.5).astype(np.int64).T
            class_ids = [_parse_class_id(path, line, states) for line in entry.lines]
            expected_starts = np.append(0, end_frames[:-1])
            is_invalid = (start_frames != expected_starts) | (end_frames < start_frames)
            frame_count = end_frames.max(initial=0)
            if is_invalid.any():
                line_number, _ = entry.lines[int(is_invalid.argmax())]
                reason = (
                    f"{path}:{line_number}: the labels have a gap or an overlap. The first label "
                    "must start at 0, and each other label where the previous one ends."
                )
            elif not 0 < frame_count < _FRAME_COUNT_LIMIT:
                reason = (
                    f"{entry.source_location}: the entry labels {frame_count} frames; expected "
                    f"1 to {_FRAME_COUNT_LIMIT - 1}."
                )
            else:
                yield key, np.repeat(np.array(class_ids, np.int32), end_frames - start_frames)
                continue
            if skipped is None:
                raise InputError(reason)
            skipped[key] = reason


def read_word_labels(paths: Sequence[PathLike], keys: Iterable[str]) -> dict[str, list[str]]:
    """Return the words of those of `keys` that are in the MLFs `paths`.

    In an entry with several levels, such as states, phones and words, these are the highest level.
    """
    matcher = _KeyMatcher(keys)
    words_by_key = {}
    for path in paths:
        for entry in _read_mlf_entries(path):
            key = matcher.match_entry(entry)
            if key is None:
                continue
            line_names = [_parse_label_names(fields) for _, fields in entry.lines]
            level_count = max(map(len, line_names), default=0)
            words_by_key[key] = [names[-1] for names in line_names if len(names) == level_count]
    return words_by_key


def _detect_units_per_frame(path: PathLike, frame_shift: float) -> float:
    """Return the length of a frame in the MLF's unit of time, which is either ticks or frames.

    The unit is frames if every entry would be shorter than one frame when measured in ticks.
    """
    ticks_per_frame = frame_shift * TICKS_PER_SECOND
    for entry in _read_mlf_entries(path):
        if entry.lines:
            _, end_time = _parse_times(path, entry.lines[-1])
            if end_time >= ticks_per_frame:
                return ticks_per_frame
    return 1


def _parse_label_names(fields: list[str]) -> list[str]:
    """Return a line's label names, lowest level first, without times and scores."""
    while len(fields) > 1 and fields[0].isdigit():
        fields = fields[1:]
    higher_level_names = [field for field in fields[1:] if not _SCORE_PATTERN.match(field)]
    return [name.strip('"') for name in (fields[0], *higher_level_names)]


def _parse_times(path: PathLike, line: _LabelLine) -> tuple[float, float]:
    """Return a line's start and end, in the file's unit of time."""
    line_number, fields = line
    if (
        len(fields) < 3
        or not _NUMBER_PATTERN.fullmatch(fields[0])
        or not _NUMBER_PATTERN.fullmatch(fields[1])
    ):
        raise InputError(
            f"{path}:{line_number}: expected `start end name`, got {' '.join(fields)!r}. "
            "Frame labels need times. Give an MLF that has only words as corpus.text."
        )
    return float(fields[0]), float(fields[1])


def _parse_class_id(path: PathLike, line: _LabelLine, states: Mapping[str, int] | None) -> int:
    """Return the class id of a line's label in `states`, or else the line's fourth field."""
    line_number, fields = line
    if states is None:
        if len(fields) == 4 and fields[3].isdecimal() and len(fields[3]) <= _MAX_CLASS_DIGITS:
            return int(fields[3])
        raise InputError(
            f"{path}:{line_number}: without a state list, expected `start end name class`, got "
            f"{' '.join(fields)!r}. Set corpus.states, or add the class ids."
        )
    name = fields[2]
    class_id = states.get(name, states.get(name.strip('"')))
    if class_id is None:
        raise InputError(f"{path}:{line_number}: {name!r} is not in the state list. Add it there.")
    return class_id


def _read_mlf_entries(path: PathLike) -> Iterator[_MlfEntry]:
    """Yield the entries of an MLF, or of several concatenated MLFs."""
    entry = None
    has_header = False
    for line_number, line in read_lines(path):
        fields = line.split()
        if not fields:
            continue
        if entry is None and line.strip().upper() == "#!MLF!#":
            has_header = True
        elif not has_header:
            raise InputError(
                f"{path}:{line_number}: a master label file must begin with #!MLF!#. Add that line."
            )
        elif fields[0] == "///" or (entry is None and re.search(r"\s[-=]>", line)):
            raise InputError(
                f"{path}:{line_number}: alternatives (///) and directory references (-> and =>) "
                "are not supported. Write one set of labels into the file, with HLEd."
            )
        elif entry is None:
            entry = _MlfEntry(f"{path}:{line_number}", parse_utterance_key(line), [])
        elif fields == ["."]:
            yield entry
            entry = None
        elif fields[-1].lower().endswith(('.lab"', '.rec"')):
            break  # The next entry begins before this one is terminated.
        else:
            entry.lines.append((line_number, fields))
    if entry is not None:
        raise InputError(
            f"{entry.source_location}: the entry is not terminated. End it with the line `.`."
        )


class _KeyMatcher:
    """Matches MLF entries to utterance keys. A leading `*/` matches zero or more directories."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = set(keys)
        self._matched_locations: dict[str, str] = {}
        self._keys_by_suffix: defaultdict[str, list[str]] = defaultdict(list)
        for key in sorted(self._keys):
            for separator in re.finditer("/", key):
                self._keys_by_suffix[key[separator.end() :]].append(key)

    def match_entry(self, entry: _MlfEntry) -> str | None:
        """Return the key of `entry`, if any. An ambiguous or repeated match is an error."""
        name = entry.name.removeprefix("*/")
        has_wildcard = name != entry.name
        if name in self._keys:
            key = name
        elif has_wildcard and name in self._keys_by_suffix:
            key, *other_keys = self._keys_by_suffix[name]
            if other_keys:
                raise InputError(
                    f"{entry.source_location}: {entry.name!r} matches both {key!r} and "
                    f"{other_keys[0]!r}. Replace `*` with the directory."
                )
        else:
            return None
        if key in self._matched_locations:
            raise InputError(
                f"{entry.source_location}: {key!r} is also at {self._matched_locations[key]}. "
                "Remove one."
            )
        self._matched_locations[key] = entry.source_location
        return key
