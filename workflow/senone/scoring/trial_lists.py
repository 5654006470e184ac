"""Read users' trial lists, in Kaldi's or VoxCeleb's format, and reject training speakers."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from functools import partial
from itertools import chain

import numpy as np

from senone.corpus import Utterance
from senone.corpus.listing import CorpusListing
from senone.formats import PathLike, read_lines
from senone.formats.files import read_text_blocks
from senone.scoring.trials import Trials, make_all_pair_trials
from senone.utils.errors import InputError
from senone.utils.types import Int32Array

_LABELS = dict.fromkeys(["target", "tgt", "true", "1"], 1)
_LABELS |= dict.fromkeys(["nontarget", "non-target", "imp", "false", "0"], 0)
_KALDI_LABEL_COLUMN = 2
_VOXCELEB_LABEL_COLUMN = 0
_HEADER_PATTERN = re.compile("enrol|test|model|speaker|utt|file", re.IGNORECASE)

FieldSplitter = Callable[[str], list[str]]


def add_unusable_utterances(
    usable_utterances: list[Utterance], listing: CorpusListing
) -> list[Utterance]:
    """Append the corpus's other utterances, so that their trials count as errors."""
    usable_ids = {utterance.id for utterance in usable_utterances}
    unusable_rows = (row for row in listing.iter_source_locations() if row.id not in usable_ids)
    return usable_utterances + [
        Utterance(row.id, row.speaker, row.set, row.audio) for row in unusable_rows
    ]


def make_held_out_trials(
    utterances: Sequence[Utterance],
    set_name: str,
    trial_path: PathLike | None,
    training_speakers: Container[str],
) -> Trials:
    """Return the trials in `trial_path`, or else all pairs of the set's unseen speakers.

    A list that contains one of `training_speakers` raises `InputError`.
    """
    if not trial_path:
        held_out_utterances = [
            utterance
            for utterance in utterances
            if utterance.set == set_name and utterance.speaker not in training_speakers
        ]
        trials = make_all_pair_trials(held_out_utterances)
        if set_name == "test" and not trials.has_both_classes:
            raise InputError(
                "Trials need two test speakers, one of them with two utterances. Specify each "
                "utterance's speaker, increase corpus.held_out, or use a larger test set."
            )
        return trials
    trials = read_trials(trial_path, utterances)
    trial_utterance_ids = set(chain.from_iterable(trials.members))
    for utterance in utterances:
        if utterance.id in trial_utterance_ids and utterance.speaker in training_speakers:
            raise InputError(
                f"{trial_path}: expected only held-out speakers, got utterance {utterance.id!r}, "
                f"whose speaker {utterance.speaker!r} the system learns from. Put the trials' "
                "speakers in the corpus's test set."
            )
    return trials


class _FieldCache(dict[str, int]):
    """Maps a field to its code, or to -1, and parses each distinct field only once."""

    def __init__(self, parse_field: Callable[[str], int | None]) -> None:
        self._parse_field = parse_field

    def __missing__(self, field: str) -> int:
        code = self._parse_field(field.strip().strip('"'))
        return self.setdefault(field, -1 if code is None else code)


class _NameResolver:
    """Resolves a field to an utterance or a speaker, and numbers those in order of first use."""

    def __init__(self, utterances: Sequence[Utterance]) -> None:
        self.index_by_name: dict[str, int] = {}
        self.speaker_by_utterance = {utterance.id: utterance.speaker for utterance in utterances}
        self.utterances_by_speaker: dict[str, list[str]] = {}
        self._utterances_by_stem: dict[str, list[Utterance]] = defaultdict(list)
        for utterance in utterances:
            self.utterances_by_speaker.setdefault(utterance.speaker, []).append(utterance.id)
            stem, _ = os.path.splitext(os.path.basename(utterance.audio))
            self._utterances_by_stem[stem].append(utterance)
        # By stem and path depth: the utterance ids under each sequence of parent directories.
        self._suffix_indices: dict[tuple[str, int], dict[tuple[str, ...], list[str]]] = {}

    def get_index(self, field: str) -> int | None:
        name = self._resolve_name(field)
        if name is None:
            return None
        return self.index_by_name.setdefault(name, len(self.index_by_name))

    def _resolve_name(self, field: str) -> str | None:
        """Try `field` as an utterance id, as a speaker id, and then as the end of a path."""
        if field in self.speaker_by_utterance:
            return field
        for form in "NFC", "NFD":
            normalized_id = unicodedata.normalize(form, "_".join(field.split()))
            if normalized_id in self.speaker_by_utterance:
                return normalized_id
        if field in self.utterances_by_speaker:
            return field
        path, _ = os.path.splitext(field.replace("\\", "/").removeprefix("./"))
        kaldi_id = path.replace("/", "-")  # As Kaldi's VoxCeleb recipe names utterances.
        if kaldi_id in self.speaker_by_utterance:
            return kaldi_id
        return self._find_by_path_suffix(path.split("/"))

    def _find_by_path_suffix(self, parts: list[str]) -> str | None:
        """Return the only utterance whose audio path, without its extension, ends in `parts`."""
        *directories, stem = parts
        depth = len(parts)
        if (stem, depth) not in self._suffix_indices:
            index: dict[tuple[str, ...], list[str]] = defaultdict(list)
            for utterance in self._utterances_by_stem[stem]:
                index[tuple(utterance.audio.split("/")[-depth:-1])].append(utterance.id)
            self._suffix_indices[stem, depth] = index
        matches = self._suffix_indices[stem, depth][tuple(directories)]
        return matches[0] if len(matches) == 1 else None


def _split_at_delimiter(delimiter: str, text: str) -> list[str]:
    """Return the non-blank fields of all lines in `text`."""
    return list(filter(str.strip, text.replace(delimiter, "\n").split("\n")))


_SPLITTERS: list[FieldSplitter] = [
    str.split,
    *(partial(_split_at_delimiter, delimiter) for delimiter in "\t,;|"),
]


class _TrialListParser:
    """Detects a list's delimiter and column order, and converts its fields to integers."""

    def __init__(self, path: PathLike, resolver: _NameResolver) -> None:
        self._path = path
        self._name_indices = _FieldCache(resolver.get_index)
        self._label_codes = _FieldCache(lambda field: _LABELS.get(field.lower()))

    def parse_file(self) -> tuple[Int32Array, Int32Array]:
        """Return [trial_count, 2] name indices, and each trial's label as 0 or 1."""
        first_trial_line, split_fields, label_column = self._detect_format()
        blocks = []
        for first_line, text in read_text_blocks(self._path):
            if first_line < first_trial_line:
                text = text.split("\n", first_trial_line - first_line)[-1]
                first_line = first_trial_line
            block = self._encode_fields(split_fields(text), label_column)
            if block is None:  # Find the invalid line. Parsing line by line is slow.
                for line_number, line in enumerate(text.split("\n"), first_line):
                    fields = split_fields(line)
                    if self._encode_fields(fields, label_column) is None:
                        raise self._make_line_error(line_number, fields, label_column)
            assert block is not None
            blocks.append(block)
        columns = np.hstack(blocks)
        return np.delete(columns, label_column, 0).T, columns[label_column]

    def _encode_fields(self, fields: list[str], label_column: int) -> Int32Array | None:
        """Return the [3, trial_count] codes of `fields`, or None if any trial is invalid."""
        trial_count, remainder = divmod(len(fields), 3)
        if remainder:
            return None
        codes = np.empty((3, trial_count), np.int32)
        for column in range(3):
            cache = self._label_codes if column == label_column else self._name_indices
            column_codes = map(cache.__getitem__, fields[column::3])
            codes[column] = np.fromiter(column_codes, np.int32, trial_count)
        return None if (codes < 0).any() else codes

    def _detect_format(self) -> tuple[int, FieldSplitter, int]:
        """Return the first trial's line number, its splitter and its label's column."""
        for line_number, line in read_lines(self._path):
            for split_fields in _SPLITTERS:
                fields = split_fields(line)
                for label_column in _KALDI_LABEL_COLUMN, _VOXCELEB_LABEL_COLUMN:
                    if self._is_valid_trial(fields, label_column):
                        return line_number, split_fields, label_column
            self._require_header(line_number, line)
        raise InputError(
            f"{self._path}: no line is a trial of this corpus. Write `enrol test target`."
        )

    def _is_valid_trial(self, fields: list[str], label_column: int) -> bool:
        if len(fields) != 3 or self._label_codes[fields[label_column]] < 0:
            return False
        name_fields = _get_name_fields(fields, label_column)
        return min(self._name_indices[field] for field in name_fields) >= 0

    def _require_header(self, line_number: int, line: str) -> None:
        """Raise `InputError` if a line before the first trial has a label or a known name."""
        candidates = (split_fields(line) for split_fields in _SPLITTERS)
        fields = next((fields for fields in candidates if len(fields) == 3), line.split())
        has_column_names = _HEADER_PATTERN.search(line) is not None

        def is_label(field: str) -> bool:
            is_column_name = has_column_names and field.lower() == "target"
            return self._label_codes[field] >= 0 and not is_column_name

        has_name = any(self._name_indices[field] >= 0 for field in fields)
        has_label = len(fields) == 3 and (is_label(fields[0]) or is_label(fields[2]))
        if has_name or has_label:
            label_column = _VOXCELEB_LABEL_COLUMN if is_label(fields[0]) else _KALDI_LABEL_COLUMN
            raise self._make_line_error(line_number, fields, label_column)

    def _make_line_error(
        self, line_number: int, fields: list[str], label_column: int
    ) -> InputError:
        location = f"{self._path}:{line_number}"
        if len(fields) == 3:
            for field in _get_name_fields(fields, label_column):
                if self._name_indices[field] < 0:
                    return InputError(
                        f"{location}: {field!r} is no utterance, speaker or single recording of "
                        "the corpus. Correct it, or add it to the corpus."
                    )
        return InputError(
            f"{location}: found {' '.join(fields)[:200]!r}. Expected `enrol test target` or `enrol "
            "test nontarget`, or else `1 enrol test` or `0 enrol test`, in one format throughout."
        )


def _get_name_fields(fields: list[str], label_column: int) -> list[str]:
    return fields[:label_column] + fields[label_column + 1 :]


def read_trials(path: PathLike, utterances: Sequence[Utterance]) -> Trials:
    """Read Kaldi's `enrol test target` lines, or VoxCeleb's `1 enrol test`.

    A speaker id enrolls all of that speaker's utterances that no trial tests.
    """
    resolver = _NameResolver(utterances)
    pairs, labels = _TrialListParser(path, resolver).parse_file()
    names = list(resolver.index_by_name)
    test_names = {names[index] for index in np.flatnonzero(np.bincount(pairs[:, 1]))}
    members = []
    for name in names:
        if name in resolver.speaker_by_utterance:
            members.append([name])
            continue
        speaker_utterances = resolver.utterances_by_speaker[name]
        enrollment_ids = [key for key in speaker_utterances if key not in test_names]
        if name in test_names or not enrollment_ids:
            raise InputError(
                f"{path}: {name!r} is a speaker, so it can only be enrolled, and with utterances "
                "that no trial tests. Specify an utterance instead."
            )
        members.append(enrollment_ids)
    speakers = [resolver.speaker_by_utterance[utterance_ids[0]] for utterance_ids in members]
    trials = Trials(names, members, pairs, labels > 0, speakers)
    if not trials.has_both_classes:
        raise InputError(
            f"{path}: an EER needs trials of both kinds, target and nontarget, but all "
            f"{len(pairs)} are {'target' if labels[0] else 'nontarget'} trials. Add the other kind."
        )
    return trials
