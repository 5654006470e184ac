"""Features and frame labels that Kaldi or HTK has computed for the corpus."""

import os
from collections.abc import Iterable, Iterator

import numpy as np

from senone.config.corpus import CorpusConfig, LabelConfig
from senone.corpus.parts import get_audio_directory, list_kaldi_directories
from senone.corpus.readers.kaldi import read_frame_shift
from senone.corpus.utterance import Utterance
from senone.formats import FrameSource, FrameStore, htk, kaldi
from senone.formats.frame_source import TableEntry
from senone.formats.kaldi import SparseLabels
from senone.utils.errors import InputError
from senone.utils.types import Int32Array

_MAX_CLASS_COUNT = 1 << 20
_LabelsByUtterance = Iterable[tuple[str, Int32Array | SparseLabels]]


def open_precomputed_features(utterances: Iterable[Utterance], config: CorpusConfig) -> FrameSource:
    """Index the features of `utterances`. `metadata["period"]` is the frame shift in seconds."""
    entries = _iter_feature_entries(utterances, config)
    if config.format == "htk":
        return htk.HtkFeatures(entries)
    features = kaldi.KaldiFeatures(entries)
    features.metadata["period"] = read_frame_shift(list_kaldi_directories(config))
    return features


def _iter_feature_entries(
    utterances: Iterable[Utterance], config: CorpusConfig
) -> Iterator[TableEntry]:
    directory = get_audio_directory(config)
    for utterance in utterances:
        if utterance.is_command:
            yield TableEntry(utterance.id, utterance.id, utterance.audio)
        elif utterance.audio:
            yield TableEntry(utterance.id, utterance.id, os.path.join(directory, utterance.audio))


def read_labels(
    config: LabelConfig, utterance_ids: Iterable[str], frame_shift: float, skipped: dict[str, str]
) -> Iterator[tuple[str, SparseLabels]]:
    """Yield the id and the frame labels of each of `utterance_ids` that has labels.

    `skipped` receives the reason, by id, for each utterance whose HTK labels are unusable.
    """
    selected_ids = set(utterance_ids)
    class_limit = get_class_count(config) or _MAX_CLASS_COUNT
    all_labels: _LabelsByUtterance
    if config.format == "htk":
        states = htk.read_state_list(config.state_list_path) if config.state_list_path else None
        label_shift = frame_shift * config.label_subsampling
        all_labels = htk.read_frame_labels(
            config.label_paths, selected_ids, states, label_shift, skipped
        )
    else:
        all_labels = _read_label_archives(config)
    for utterance_id, labels in all_labels:
        if utterance_id not in selected_ids:
            continue
        if not isinstance(labels, SparseLabels):
            labels = SparseLabels(labels[:, None], np.ones((len(labels), 1), np.float32))
        _check_labels(utterance_id, labels, class_limit)
        yield utterance_id, labels


def get_class_count(config: LabelConfig) -> int | None:
    """Return `corpus.classes`, else the length of the state list, else None."""
    state_count = None
    if config.state_list_path:
        state_count = len(htk.read_state_list(config.state_list_path))
    return config.class_count or state_count


def _check_labels(utterance_id: str, labels: SparseLabels, class_limit: int) -> None:
    classes = labels.classes[labels.weights != 0]
    if not np.isfinite(labels.weights).all() or (classes < 0).any():
        raise InputError(
            f"corpus.labels: {utterance_id!r} has a negative class, or a NaN or infinite weight. "
            "Regenerate the labels."
        )
    if classes.max(initial=0) >= class_limit:
        raise InputError(
            f"corpus.labels: {utterance_id!r} has class {classes.max()}, which is too high: "
            f"expected at most {class_limit - 1}. Check corpus.classes, and convert transition "
            "ids with Kaldi's ali-to-pdf."
        )


def _read_label_archives(config: LabelConfig) -> _LabelsByUtterance:
    """Yield the labels in Kaldi archives, or in another experiment's alignment stores."""
    paths_by_id: dict[str, str] = {}
    for path in config.label_paths:
        entries: _LabelsByUtterance
        if path.endswith(".frames"):  # The last column of an alignment holds the pdf ids.
            entries = ((key, alignment[:, -1]) for key, alignment in FrameStore(path).items())
        else:
            entries = kaldi.read_archive(
                path, kaldi.read_labels, allow_commands=config.allow_commands
            )
        for utterance_id, labels in entries:
            if utterance_id in paths_by_id:
                raise InputError(
                    f"{path}: {utterance_id!r} is also in {paths_by_id[utterance_id]}. Remove one."
                )
            paths_by_id[utterance_id] = path
            yield utterance_id, labels
