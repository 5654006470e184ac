"""Reads a corpus of any format into train, dev and test sets, without opening any audio."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from senone.config.corpus import CorpusConfig
from senone.corpus.parts import CorpusPart, list_corpus_parts
from senone.corpus.readers.directory import read_directory
from senone.corpus.readers.htk import read_htk
from senone.corpus.readers.kaldi import read_kaldi
from senone.corpus.readers.librispeech import read_librispeech
from senone.corpus.readers.manifest import read_manifest
from senone.corpus.readers.sphinx import read_sphinx
from senone.corpus.readers.tidigits import read_tidigits
from senone.corpus.splits import create_missing_sets, find_train_test_overlap
from senone.corpus.utterance import (
    MISSING_TRANSCRIPT_ERROR,
    CorpusEntry,
    Utterance,
    UtteranceError,
)
from senone.formats.kaldi.tables import read_unique_table_entries
from senone.utils.errors import InputError, InputErrorCollector

# By the value of `corpus.format`.
READERS: dict[str, Callable[[Path, CorpusConfig], Iterator[CorpusEntry]]] = {
    "folder": read_directory,
    "htk": read_htk,
    "kaldi": read_kaldi,
    "librispeech": read_librispeech,
    "manifest": read_manifest,
    "sphinx": read_sphinx,
    "tidigits": read_tidigits,
}


class Corpus(NamedTuple):
    utterances: list[Utterance]  # Sorted by id, including those with an error.
    set_origins: dict[str, str]  # By set: whether the corpus defines it, or how it was split off.
    source_locations: dict[str, str]  # By utterance id: the file and line that define it.
    errors: dict[str, UtteranceError]  # By utterance id, for the unusable utterances.


def read_corpus(config: CorpusConfig) -> Corpus:
    """Read all parts of the corpus, and split off the dev and test sets if it lacks them."""
    parts = list_corpus_parts(config)
    utterances, source_locations, errors = read_corpus_parts(parts, config)

    # An untranscribed utterance cannot be scored for WER, but speaker systems can still use it.
    has_transcripts = any(utterance.text for utterance in utterances.values())
    for utterance_id, error in list(errors.items()):
        needs_transcript = has_transcripts and utterances[utterance_id].set != "train"
        if error == MISSING_TRANSCRIPT_ERROR and not needs_transcript:
            del errors[utterance_id]

    set_names = {utterance.set for utterance in utterances.values()}
    if not set_names or (config.requires_all_sets and "train" not in set_names):
        raise InputError(
            f"{parts[0].path}: found no training utterances in the format {config.format!r}. "
            f"Check corpus.format and corpus.{'only' if config.utterance_list_path else 'path'}."
        )
    if "test" in set_names and not config.repartition:
        for train_id, test_id in find_train_test_overlap(utterances.values()):
            message = f"Its audio overlaps that of the test utterance {test_id!r}."
            errors.setdefault(train_id, UtteranceError("shared audio", message))

    unscorable_ids = set(errors)
    if has_transcripts:
        unscorable_ids.update(
            utterance.id for utterance in utterances.values() if not utterance.text
        )
    set_origins = create_missing_sets(utterances, unscorable_ids, config)
    sorted_utterances = [utterances[utterance_id] for utterance_id in sorted(utterances)]
    return Corpus(sorted_utterances, set_origins, source_locations, errors)


def read_corpus_parts(
    parts: Sequence[CorpusPart], config: CorpusConfig
) -> tuple[dict[str, Utterance], dict[str, str], dict[str, UtteranceError]]:
    """Return the utterances, their source locations and their errors, each by utterance id.

    No set is split off. `config` supplies the readers' options, and its paths are not used.
    """
    selected_ids = None
    if config.utterance_list_path:
        selected_ids = {
            entry.key for entry in read_unique_table_entries(config.utterance_list_path)
        }
    utterances: dict[str, Utterance] = {}
    source_locations: dict[str, str] = {}
    errors: dict[str, UtteranceError] = {}
    for source_location, utterance, error in _iter_entries(parts, config):
        if selected_ids is not None and utterance.id not in selected_ids:
            continue
        if original := utterances.get(utterance.id):
            error = UtteranceError(
                "duplicate",
                f"The id {original.id!r} is also at {source_locations[original.id]}. "
                "Make ids unique.",
            )
            # A distinct id keeps the duplicate in the audit, and its words in a test reference.
            # An exact copy adds no words.
            text = "" if utterance == original else utterance.text
            utterance = utterance._replace(id=f"{original.id}~{len(utterances)}", text=text)
        utterances[utterance.id] = utterance
        source_locations[utterance.id] = source_location
        if error:
            errors[utterance.id] = error
    return utterances, source_locations, errors


def _iter_entries(parts: Sequence[CorpusPart], config: CorpusConfig) -> Iterator[CorpusEntry]:
    """Yield the entries of all `parts`, each with its final utterance and speaker ids."""
    audio_directory = parts[0].directory
    input_errors = InputErrorCollector()
    for id_prefix in dict.fromkeys(part.id_prefix for part in parts):
        entries_without_id = []
        for part in parts:
            if part.id_prefix != id_prefix:
                continue
            for entry in _read_part(part, config, audio_directory, input_errors):
                if entry.utterance.id:
                    yield _assign_ids(entry, entry.utterance.id, id_prefix)
                else:
                    entries_without_id.append(entry)
        generated_ids = _generate_ids([entry.utterance for entry in entries_without_id])
        for entry, utterance_id in zip(entries_without_id, generated_ids, strict=True):
            yield _assign_ids(entry, utterance_id, id_prefix)
    input_errors.raise_if_any()


def _read_part(
    part: CorpusPart, config: CorpusConfig, audio_directory: Path, input_errors: InputErrorCollector
) -> Iterator[CorpusEntry]:
    """Yield a part's entries, with normalized white space and paths from `audio_directory`."""
    absolute_prefix = os.path.abspath(audio_directory) + "/"
    relative_directory = os.path.relpath(
        os.path.realpath(part.directory), os.path.realpath(audio_directory)
    )
    allow_commands = part.format == "kaldi" and config.allow_commands
    for source_location, utterance, error in READERS[part.format](part.path, config):
        audio = utterance.audio
        if utterance.is_command and not allow_commands:
            input_errors.add_error(
                f"{source_location}: {audio!r} is a command. Name a file instead."
            )
        elif part.format in ("htk", "kaldi") or utterance.recording:
            # These readers and Lhotse's return absolute paths.
            audio = audio.removeprefix(absolute_prefix)
        elif relative_directory != "." and audio:
            audio = os.path.join(relative_directory, audio)
        normalized_utterance = Utterance(
            utterance.id,
            utterance.speaker,
            part.set_name or utterance.set,
            audio,
            utterance.channel,
            utterance.start,
            utterance.end,
            " ".join(utterance.text.split()),
            part.id_prefix + utterance.recording if utterance.recording else "",
            utterance.speed,
        )
        yield CorpusEntry(source_location, normalized_utterance, error)


def _assign_ids(entry: CorpusEntry, utterance_id: str, id_prefix: str) -> CorpusEntry:
    """Set the prefixed ids. An utterance without a speaker is its own speaker."""
    utterance = entry.utterance
    # White space would end the id in files of `id word word …` lines.
    utterance_id = "_".join((id_prefix + utterance_id).split())
    speaker = id_prefix + utterance.speaker if utterance.speaker else utterance_id
    if utterance_id == utterance.id and speaker == utterance.speaker:
        return entry
    utterance = Utterance(utterance_id, speaker, *utterance[2:])
    return CorpusEntry(entry.source_location, utterance, entry.error)


def _generate_ids(utterances: Sequence[Utterance]) -> Iterator[str]:
    """Derive ids from the audio file names, or from the whole paths if file names repeat."""
    path_stems = {utterance.audio: os.path.splitext(utterance.audio)[0] for utterance in utterances}
    base_ids = {audio: os.path.basename(stem) for audio, stem in path_stems.items()}
    if len(set(base_ids.values())) < len(set(path_stems.values())):
        base_ids = {audio: stem.strip("./").replace("/", "-") for audio, stem in path_stems.items()}
    segment_counts = Counter(utterance.audio for utterance in utterances)
    utterance_ids = [
        base_ids[utterance.audio] + _format_id_suffix(utterance, segment_counts[utterance.audio])
        for utterance in utterances
    ]
    id_counts = Counter(utterance_ids)
    for utterance_id, utterance in zip(utterance_ids, utterances, strict=True):
        # Two speakers in one recording may start at the same time.
        if id_counts[utterance_id] > 1 and utterance.end and utterance.speaker:
            yield f"{utterance_id}-{utterance.speaker}"
        else:
            yield utterance_id


def _format_id_suffix(utterance: Utterance, segment_count: int) -> str:
    """Return the channel, and for a segment of a recording its start in milliseconds."""
    channel_suffix = "" if utterance.channel is None else f"-{utterance.channel}"
    if not utterance.start and (segment_count == 1 or utterance.end is None):
        return channel_suffix
    return f"{channel_suffix}-{round(utterance.start * 1000):08d}"
