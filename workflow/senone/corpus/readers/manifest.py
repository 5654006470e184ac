"""`format: manifest`: CSV, TSV or JSON Lines with a row per utterance.

Common Voice, NeMo and Lhotse manifests are read as they are.
"""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from senone.config.corpus import CorpusConfig
from senone.corpus.readers.lhotse import is_lhotse_record, read_lhotse
from senone.corpus.utterance import SET_ALIASES, CorpusEntry, Utterance
from senone.formats import read_lines
from senone.formats.files import read_json_records
from senone.utils.errors import InputError, InputErrorCollector

_Row = tuple[str, dict[str, Any]]  # The source location, and the values by column name.
_NumberedLines = Iterator[tuple[int, str]]

_MANIFEST_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
_DELIMITERS = "\t,;|"
# Files with these delimiters seldom escape quotes, so a quote never spans cells or lines.
_UNQUOTED_DELIMITERS = "\t|"
_MAX_HEADER_LINE_NUMBER = 99
_JSON_START = re.compile(r"\{|\[\s*(\{|$)")
# The accepted names of each column, in order of precedence.
_COLUMN_ALIASES = {
    "id": ("id", "utterance_id", "utt_id"),
    "speaker": ("speaker", "speaker_id", "client_id", "spk_id"),
    "set": ("set", "split"),
    "audio": (
        *("audio", "audio_filepath", "audio_path", "wav_filename", "file_name", "filename"),
        *("wav", "path", "file"),
    ),
    "channel": ("channel",),
    "start": ("start", "offset"),
    "end": ("end",),
    "duration": ("duration",),
    "text": ("text", "sentence", "transcript", "transcription"),
}


def read_manifest(path: Path, config: CorpusConfig) -> Iterator[CorpusEntry]:
    """Read one manifest, or a directory with one for each set."""
    if not path.is_dir():
        yield from _read_manifest_file(path)
        return
    for set_name, manifest_path in _find_set_manifests(path):
        for entry in _read_manifest_file(manifest_path):
            yield entry._replace(utterance=entry.utterance._replace(set=set_name))


def _find_set_manifests(directory: Path) -> list[tuple[str, Path]]:
    """Return the set and the path of each manifest that has a set's name in its file name."""
    words_by_path = {
        path: re.split(r"[^a-z]+", path.name.lower())
        for path in sorted(directory.glob("[!.]*"))
        if path.name.lower().removesuffix(".gz").endswith(_MANIFEST_SUFFIXES)
    }
    # Lhotse's cuts contain the same utterances as its supervisions.
    cut_manifests = {path: words for path, words in words_by_path.items() if "cuts" in words}
    manifests = [
        (SET_ALIASES[word], path)
        for path, words in (cut_manifests or words_by_path).items()
        for word in words
        if word in SET_ALIASES and "recordings" not in words
    ]
    if not manifests:
        raise InputError(
            f"{directory}: no manifest here is named for a set, as train.tsv is. Set corpus.path "
            "to the manifest itself."
        )
    return manifests


def _read_manifest_file(path: Path) -> Iterator[CorpusEntry]:
    input_errors = InputErrorCollector()
    first_line = next((line.strip() for _, line in read_lines(path) if line.strip()), "")
    if _JSON_START.match(first_line):
        records = read_json_records(path)
        first_row = next(records, None)
        if first_row is None:
            return
        _, first_record = first_row
        records = chain([first_row], records)
        if is_lhotse_record(first_record) and "audio" not in _find_columns(tuple(first_record)):
            yield from read_lhotse(path, records)
            return
        rows = _iter_json_rows(records)
    else:
        rows = _iter_delimited_rows(path, input_errors)
    for source_location, values in rows:
        try:
            yield CorpusEntry(source_location, _parse_row(source_location, values))
        except InputError as error:
            input_errors.add_error(str(error))
    input_errors.raise_if_any()


@lru_cache(64)
def _find_columns(header: tuple[str, ...]) -> dict[str, int]:
    """Return the index in `header` of each column of `_COLUMN_ALIASES` that it has."""
    names = [re.sub(r"[\s-]+", "_", name) for name in _normalize_header(header)]
    column_indices = {}
    for column, aliases in _COLUMN_ALIASES.items():
        for alias in aliases:
            if alias in names:
                column_indices[column] = names.index(alias)
                break
    # A duration without a start defines no segment, except in NeMo's manifests.
    if "start" not in column_indices and "audio_filepath" not in names:
        column_indices.pop("duration", None)
    return column_indices


def _normalize_header(cells: Iterable[str]) -> tuple[str, ...]:
    return tuple(cell.strip().strip("\"'").lower() for cell in cells)


def _iter_json_rows(records: Iterable[_Row]) -> Iterator[_Row]:
    for source_location, record in records:
        cells = list(record.values())
        values = {
            column: cells[index]
            for column, index in _find_columns(tuple(record)).items()
            if cells[index] is not None
        }
        yield source_location, values


def _iter_delimited_rows(path: Path, input_errors: InputErrorCollector) -> Iterator[_Row]:
    """Yield the rows after the header, except empty rows and repetitions of the header."""
    lines = read_lines(path)
    header_line_number, delimiter, header = _find_header(path, lines)
    column_indices = _find_columns(header)
    for index in column_indices.values():
        if header.count(header[index]) > 1:
            raise InputError(
                f"{path}:{header_line_number}: two columns are named {header[index]!r}. Remove one."
            )
    column_count = max(index for index, name in enumerate(header) if name) + 1
    min_cell_count = max(column_indices["audio"], column_indices.get("text", 0)) + 1
    is_common_voice = "client_id" in header and (path.parent / "clips").is_dir()
    if delimiter in _UNQUOTED_DELIMITERS:
        rows = _split_unquoted_lines(lines, delimiter)
        remedy = "remove it"
    else:
        rows = _split_csv_lines(path, lines, delimiter, header_line_number)
        remedy = "put the cell in double quotes"
    for line_number, cells in rows:
        if not any(cells):
            continue
        if cells[0].lower() == header[0] and _normalize_header(cells) == header:
            continue
        if any(cells[column_count:]) or len(cells) < min_cell_count:
            input_errors.add_error(
                f"{path}:{line_number}: the row has {len(cells)} cells, but the header has "
                f"{column_count}. Write one cell per column. If a cell contains {delimiter!r} or "
                f"a line break, {remedy}."
            )
            continue
        values = {
            column: cells[index] for column, index in column_indices.items() if index < len(cells)
        }
        if delimiter == ";":  # Spreadsheets use it in locales with a decimal comma.
            for column in values.keys() & {"start", "end", "duration"}:
                values[column] = values[column].replace(",", ".")
        if is_common_voice and "/" not in values["audio"]:
            values["audio"] = "clips/" + values["audio"]
        yield f"{path}:{line_number}", values


def _find_header(path: Path, lines: _NumberedLines) -> tuple[int, str, tuple[str, ...]]:
    """Consume `lines` through the header. Return its line number, delimiter and column names."""
    for line_number, line in lines:
        if line_number > _MAX_HEADER_LINE_NUMBER:
            break
        for delimiter in _DELIMITERS:
            header = _normalize_header(line.split(delimiter))
            columns = _find_columns(header)
            if "audio" in columns and ("text" in columns or "speaker" in columns):
                return line_number, delimiter, header
    raise InputError(
        f"{path}: no header names the columns `audio` and `text`. Add one, "
        "or write one JSON object on each line."
    )


def _split_unquoted_lines(lines: _NumberedLines, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    for line_number, line in lines:
        cells = list(map(str.strip, line.split(delimiter)))
        if '"' in line:
            cells = list(map(_unquote_cell, cells))
        yield line_number, cells


def _unquote_cell(cell: str) -> str:
    """Remove the quoting from a cell that is quoted as CSV is. Return any other cell as it is."""
    content = cell[1:-1]
    if len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in content.replace('""', ""):
        return content.replace('""', '"')
    return cell


def _split_csv_lines(
    path: Path, lines: _NumberedLines, delimiter: str, header_line_number: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's first line number and its cells. A quoted cell may span lines."""
    reader = csv.reader(
        (line + "\n" for _, line in lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line_number = header_line_number + 1
    try:
        for cells in reader:
            yield line_number, list(map(str.strip, cells))
            line_number = header_line_number + reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}:{line_number}: a double quote is unbalanced or inside a cell. "
            'Put the whole cell in quotes, and write a quote inside it as "".'
        ) from None


def _parse_row(source_location: str, values: dict[str, Any]) -> Utterance:
    for column, value in values.items():
        if not isinstance(value, str):  # `read_json_records` returns numbers as strings.
            raise InputError(
                f'{source_location}: "{column}" must be a string or a number, got {value!r:.40}.'
            )
    audio = values.get("audio", "").strip().replace("\\", "/")
    if not audio:
        raise InputError(f"{source_location}: `audio` is empty. Write the recording's path.")
    set_name = SET_ALIASES.get(values.get("set", "train").strip().lower())
    if not set_name:
        raise InputError(
            f"{source_location}: the set is {values['set']!r}. Write train, dev or test."
        )
    start = _parse_number(source_location, values, "start") or 0.0
    end = _parse_number(source_location, values, "end")
    if end is None and (duration := _parse_number(source_location, values, "duration")):
        end = round(start + duration, 8)
    channel = _parse_number(source_location, values, "channel")
    if channel is not None and not channel.is_integer():
        raise InputError(
            f"{source_location}: the channel is {channel}. Write an integer, counting from 0."
        )
    return Utterance(
        values.get("id", "").strip(),
        values.get("speaker", "").strip(),
        set_name,
        audio,
        None if channel is None else int(channel),
        start,
        end,
        values.get("text", ""),
    )


def _parse_number(source_location: str, values: dict[str, str], column: str) -> float | None:
    """Return the finite, non-negative number in `column`, or None if it is absent or empty."""
    text = values.get(column)
    if not text:
        return None
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        example = "0" if column == "channel" else "12.5, in seconds"
        raise InputError(
            f"{source_location}: {column} is {text!r}. Write a number such as {example}."
        )
    return number
