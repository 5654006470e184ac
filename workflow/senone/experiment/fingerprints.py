"""Fingerprint an experiment's input files, so that an edit causes reruns and a move does not."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from senone.config.corpus import CorpusConfig
from senone.config.experiment import ExperimentConfig
from senone.corpus.listing import format_listing_tables
from senone.corpus.loading import Corpus, read_corpus
from senone.corpus.parts import get_audio_directory, list_kaldi_directories
from senone.corpus.readers.kaldi import read_frame_shift
from senone.corpus.utterance import SETS
from senone.experiment.file_fingerprints import (
    FINGERPRINT_LENGTH,
    fingerprint_file,
    fingerprint_table,
    get_archive_path,
    get_size_and_mtime,
)
from senone.experiment.systems.base import System, prefix_errors
from senone.formats import PathLike
from senone.utils.errors import InputError
from senone.utils.hashing import hash_json

MB_PER_HOUR = 115  # Of 16 kHz WAV.
# Compression ratios against WAV, by the last four characters of a file's name.
_AUDIO_COMPRESSION_RATIOS = {"flac": 2, ".mp3": 5, ".m4a": 5, ".ogg": 8, "opus": 8}
_FEATURE_COMPRESSION_RATIO = 8
_GZIP_COMPRESSION_RATIO = 4
_ARPA_MB_PER_TEXT_MB = 5
_TABLE_BYTES_PER_UTTERANCE = 100  # Without the transcript.


class InputSizes(NamedTuple):
    """Estimated uncompressed sizes, for resource requests."""

    audio_mb: float  # As WAV.
    table_mb: float
    lexicon_mb: float
    lm_mb: float


class InputSummary(NamedTuple):
    fingerprints: dict[str, str]  # By set, and `audio`, `labels`, `states`, `lexicon`, `lm`...
    system_fingerprints: dict[str, dict[str, str]]
    sizes: InputSizes
    listing_tables: dict[str, str]  # The text of each file of the corpus listing, by name.


def fingerprint_inputs(experiment: ExperimentConfig, systems: Mapping[str, System]) -> InputSummary:
    """Read the corpus's index, and fingerprint all input files. A recording costs one `stat`."""
    corpus = read_corpus(experiment.corpus)
    _check_transcripts_exist(corpus, experiment.corpus, systems)
    tables = format_listing_tables(corpus)
    fingerprints = {
        set_name: hashlib.sha256(tables[set_name].encode()).hexdigest()[:FINGERPRINT_LENGTH]
        for set_name in SETS
    }
    fingerprints["audio"], audio_mb = _fingerprint_audio(corpus, experiment.corpus, tables["audio"])
    fingerprints |= _fingerprint_text_files(experiment)

    system_fingerprints = {}
    for name, system in systems.items():
        with prefix_errors(name):
            system_fingerprints[name] = system.fingerprint_files(experiment.corpus, systems)

    text_bytes = sum(len(tables[set_name]) for set_name in SETS)
    imported_lexicons = (system.imported_lexicon_path for system in systems.values())
    lm_text_mb = sum(map(_estimate_text_mb, experiment.lm_text_paths))
    sizes = InputSizes(
        audio_mb=audio_mb,
        table_mb=(_TABLE_BYTES_PER_UTTERANCE * len(corpus.utterances) + text_bytes) / 1e6,
        lexicon_mb=max(map(_estimate_text_mb, [experiment.lexicon_path, *imported_lexicons])),
        lm_mb=_estimate_text_mb(experiment.lm_path) + _ARPA_MB_PER_TEXT_MB * lm_text_mb,
    )
    return InputSummary(fingerprints, system_fingerprints, sizes, tables)


def _check_transcripts_exist(
    corpus: Corpus, config: CorpusConfig, systems: Mapping[str, System]
) -> None:
    names = [name for name, system in systems.items() if system.needs_transcripts]
    has_transcripts = any(
        utterance.text
        for utterance in corpus.utterances
        if utterance.set == "train" or not config.requires_all_sets
    )
    if names and not has_transcripts:
        raise InputError(
            f"systems.{names[0]} needs transcripts, but the training set has none. Add them, or "
            "set corpus.labels and train a `frame` system without `align_with`."
        )


def _fingerprint_audio(corpus: Corpus, config: CorpusConfig, audio_table: str) -> tuple[str, float]:
    """Return the fingerprint of the recordings or stored features, and their size in MB as WAV."""
    has_features = config.has_stored_features
    paths = (utterance.audio for utterance in corpus.utterances)
    if has_features:
        paths = (get_archive_path(location, config) for location in paths)
    directory = str(get_audio_directory(config))
    audio_hash = hashlib.sha256(audio_table.encode())
    file_mb = 0.0
    for path in dict.fromkeys(paths):
        size, mtime = get_size_and_mtime(os.path.join(directory, path))
        audio_hash.update(b"%d %d " % (size, mtime))
        if has_features:
            file_mb += size / 1e6 * _FEATURE_COMPRESSION_RATIO
        else:
            file_mb += size / 1e6 * _AUDIO_COMPRESSION_RATIOS.get(path[-4:].lower(), 1)

    frame_shift: float | bool = False
    if has_features and config.format == "kaldi":
        frame_shift = read_frame_shift(list_kaldi_directories(config))
    fingerprint = hash_json([audio_hash.hexdigest(), frame_shift, sorted(corpus.errors)])
    # A recording that several utterances use, as at other speeds, is processed once for each.
    segments = (utterance for utterance in corpus.utterances if utterance.end is not None)
    segment_mb = sum(utterance.duration for utterance in segments) / 3600 * MB_PER_HOUR
    return fingerprint, max(file_mb, segment_mb)


def _fingerprint_text_files(experiment: ExperimentConfig) -> dict[str, str]:
    corpus = experiment.corpus
    label_fingerprints = [
        fingerprint_table("corpus.labels", path, corpus) for path in corpus.label_paths
    ]
    lm_texts = [
        (fingerprint_file("lm_text", path), _estimate_text_mb(path))
        for path in experiment.lm_text_paths
    ]
    return {
        "lexicon": _fingerprint_optional_file("lexicon", experiment.lexicon_path),
        "lm": _fingerprint_optional_file("lm", experiment.lm_path),
        "states": _fingerprint_optional_file("corpus.states", corpus.state_list_path),
        "labels": hash_json(label_fingerprints),
        "lm_text": hash_json(lm_texts),
    }


def _fingerprint_optional_file(key: str, path: str | None) -> str:
    return fingerprint_file(key, path) if path else ""


def _estimate_text_mb(path: PathLike | None) -> float:
    if not path:
        return 0
    ratio = _GZIP_COMPRESSION_RATIO if Path(path).suffix == ".gz" else 1
    return os.path.getsize(path) / 1e6 * ratio
