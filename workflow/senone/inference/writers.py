"""Write results as text, JSON, CTM, TextGrids or arrays, without overwriting the user's files."""

import hashlib
import io
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from senone.alignment.intervals import Interval, Tiers
from senone.alignment.writers import format_ctm_lines, group_by_recording, write_textgrid
from senone.audio.reader import read_audio_header
from senone.corpus.readers.directory import GENERATED_FILE_MARKER
from senone.formats import open_atomic
from senone.formats.files import escape_file_name
from senone.inference.results import Result

FILE_SUFFIXES = {"text": ".txt", "json": ".jsonl", "ctm": ".ctm", "numpy": ".npz"}
_DIGEST_FILENAME = ".senone-made"
_DIGEST_LENGTH = 24


def encode_results(results: Sequence[Result], output_format: str) -> bytes:
    """Return the contents of one file for all results. Only JSON includes failed utterances."""
    if output_format == "json":
        return "".join(_format_json_line(result) for result in results).encode()
    successful_results = [result for result in results if not result.error]
    if output_format == "numpy":
        buffer = io.BytesIO()
        embeddings = np.array([result.embedding for result in successful_results])
        np.savez(buffer, ids=[result.id for result in successful_results], embeddings=embeddings)
        return buffer.getvalue()
    if output_format == "ctm":
        return "".join(
            format_ctm_lines(recording, result.utterance, result.words)
            for recording, recording_results in _group_results_by_recording(successful_results)
            for result in recording_results
        ).encode()
    return "".join(_format_text_line(result) for result in successful_results).encode()


def _format_text_line(result: Result) -> str:
    """Return the id and the words, or the embedding as in a Kaldi text archive."""
    if result.embedding is None:
        fields = result.text.split()
    else:
        fields = ["[", *(str(value) for value in result.embedding), "]"]
    return " ".join([result.id, *fields]) + "\n"


def _format_json_line(result: Result) -> str:
    record: dict[str, object] = {"id": result.id, "audio": str(result.audio)}
    if result.error:
        record["error"] = result.error
    elif result.embedding is not None:
        record["embedding"] = result.embedding.tolist()
    else:
        record["text"] = result.text
        record["words"] = _serialize_intervals(result.words)
        record["phones"] = _serialize_intervals(result.phones)
        record["flags"] = _serialize_intervals(result.flags)
    return json.dumps(record, ensure_ascii=False) + "\n"


def _serialize_intervals(intervals: Iterable[Interval]) -> list[dict[str, object]]:
    return [{"start": start, "end": end, "label": label} for start, end, label in intervals]


def _group_results_by_recording(results: Sequence[Result]) -> Iterator[tuple[str, list[Result]]]:
    results_by_id = {result.id: result for result in results}
    utterances = [result.utterance for result in results]
    for recording, segments in group_by_recording(utterances, has_stored_features=False).items():
        yield recording, [results_by_id[segment.id] for segment in segments]


def encode_textgrids(results: Sequence[Result]) -> Iterator[tuple[Path, bytes]]:
    """Yield the relative path and the contents of each recording's TextGrid.

    The path mirrors the recording's, unless that is a duplicate or leaves the output directory.
    """
    used_paths: set[Path] = set()
    successful_results = [result for result in results if not result.error]
    for recording, recording_results in _group_results_by_recording(successful_results):
        first_result = recording_results[0]
        if first_result.audio is None:
            raise ValueError(f"a TextGrid needs an audio file, but {first_result.id} is an array")
        path = Path(first_result.utterance.audio).with_suffix(".TextGrid")
        if path.is_absolute() or ".." in path.parts or path in used_paths:
            path = Path(f"{escape_file_name(recording)}.TextGrid")
        used_paths.add(path)
        aligned_utterances = [
            (result.utterance, _get_tiers(result)) for result in recording_results
        ]
        recording_seconds = read_audio_header(first_result.audio).duration_seconds
        with tempfile.NamedTemporaryFile() as temporary_file:  # praatio writes only to a path.
            temporary_path = Path(temporary_file.name)
            write_textgrid(temporary_path, aligned_utterances, recording_seconds)
            yield path, temporary_path.read_bytes()


def _get_tiers(result: Result) -> Tiers:
    start, end = result.utterance.recording_interval
    return Tiers([Interval(start, end, result.text)], result.words, result.phones, result.flags)


class OutputDirectory:
    """A directory in which only unmodified outputs of earlier commands are overwritten.

    A hidden file in it has the digest of each such output.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._digest_path = path / _DIGEST_FILENAME
        self._generated_digests: set[str] = set()
        if self._digest_path.exists():
            self._generated_digests = set(self._digest_path.read_text().split())

    def write_file(self, relative_path: Path, contents: bytes) -> Path:
        """Write a file, under another name if the user has one of this name. Return its path."""
        relative_path = self._find_writable_path(relative_path)
        self._path.mkdir(parents=True, exist_ok=True)
        with open(self._digest_path, "a") as digest_file:
            print(_compute_digest(relative_path, contents), file=digest_file)
        with open_atomic(self._path / relative_path) as file:
            file.write(contents)
        return self._path / relative_path

    def _find_writable_path(self, relative_path: Path) -> Path:
        """Try `a.txt`, `a.senone.txt`, `a.senone2.txt` and so on."""
        candidate = relative_path
        attempt = 0
        while not self._is_writable(candidate):
            attempt += 1
            number = str(attempt) if attempt > 1 else ""
            candidate = relative_path.with_stem(relative_path.stem + GENERATED_FILE_MARKER + number)
        return candidate

    def _is_writable(self, relative_path: Path) -> bool:
        path = self._path / relative_path
        if not os.path.lexists(path):
            return True
        if not path.is_file():
            return False
        return _compute_digest(relative_path, path.read_bytes()) in self._generated_digests


def _compute_digest(relative_path: Path, contents: bytes) -> str:
    digest = hashlib.sha256(os.fsencode(relative_path) + b"\0" + contents)
    return digest.hexdigest()[:_DIGEST_LENGTH]
