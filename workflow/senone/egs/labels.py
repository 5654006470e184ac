"""Validate the user's frame labels, and convert them to a label store."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from senone.config.corpus import LabelConfig
from senone.config.features import SPECTRAL_FRAME_SHIFT_MS
from senone.corpus.precomputed import get_class_count, read_labels
from senone.corpus.utterance import Utterance
from senone.egs.archive import get_label_dtype
from senone.egs.label_provenance import read_label_provenance
from senone.egs.streams import describe_length_mismatch
from senone.formats import PathLike, open_frame_writer
from senone.formats.htk import read_state_list
from senone.formats.kaldi import SparseLabels
from senone.utils.errors import InputError
from senone.utils.types import Array

# Labels are imported once for all systems, so they must have the built-in extractors' frame shift.
_AUDIO_FRAME_SHIFT = SPECTRAL_FRAME_SHIFT_MS / 1000
# The accepted range of the median frames per label, relative to `label_subsampling`.
_MIN_RATE_RATIO = 0.8
_MAX_RATE_RATIO = 1.25


def import_labels(
    store_path: PathLike,
    config: LabelConfig,
    utterances: Sequence[Utterance],
    stored_frame_shift: float | None,
) -> dict[str, str]:
    """Write one row of labels per frame, and return the reason for each utterance without any.

    `stored_frame_shift` is that of precomputed features, or None for a corpus of audio. A row of
    soft labels holds classes and then their weights. Surplus labels are truncated.
    """
    frame_counts = {
        utterance.id: utterance.count_frames(stored_frame_shift) for utterance in utterances
    }
    frame_shift = stored_frame_shift or _AUDIO_FRAME_SHIFT
    subsampling = config.label_subsampling
    skip_reasons: dict[str, str] = {}
    # The labels are read twice, so that memory holds only one utterance's.
    metadata = _compute_label_metadata(
        read_labels(config, frame_counts, frame_shift, skip_reasons), frame_counts, config
    )
    column_count = metadata.get("soft", 1)
    dtype = get_label_dtype(metadata)
    reasons = dict.fromkeys(frame_counts, "corpus.labels has no entry for it.")
    with open_frame_writer(store_path, column_count, dtype, **metadata) as write_matrix:
        for utterance_id, labels in read_labels(config, frame_counts, frame_shift, skip_reasons):
            frame_count = frame_counts[utterance_id]
            mismatch = describe_length_mismatch(
                len(labels.classes), frame_count, subsampling, config.label_tolerance
            )
            if mismatch:
                skip_reasons[utterance_id] = f"Its entry in corpus.labels {mismatch}"
                continue
            if "soft" in metadata:
                matrix = _encode_soft_labels(labels, column_count)
            else:
                matrix = labels.classes
            write_matrix(utterance_id, matrix.repeat(subsampling, 0)[:frame_count])
            del reasons[utterance_id]
        reasons |= skip_reasons
        train_ids = [utterance.id for utterance in utterances if utterance.set == "train"]
        if all(utterance_id in reasons for utterance_id in train_ids):
            raise InputError(
                f"No training utterance has usable labels. {train_ids[0]}: {reasons[train_ids[0]]}"
            )
    return reasons


def _compute_label_metadata(
    entries: Iterable[tuple[str, SparseLabels]],
    frame_counts: Mapping[str, int],
    config: LabelConfig,
) -> dict[str, Any]:
    """Return the metadata of the label store. Raises `InputError` on a wrong frame rate."""
    provenance = read_label_provenance(config.label_paths, config.label_subsampling)
    frames_per_label = []
    max_labels_per_frame = 1
    max_class = 0
    has_weights = False
    for utterance_id, labels in entries:
        frames_per_label.append(frame_counts[utterance_id] / max(len(labels.classes), 1))
        max_labels_per_frame = max(max_labels_per_frame, labels.classes.shape[1])
        max_class = max(max_class, int(labels.classes.max(initial=0)))
        has_weights = has_weights or bool((labels.weights != 1).any())
    if frames_per_label:
        _check_label_rate(float(np.median(frames_per_label)), config.label_subsampling)

    class_count = get_class_count(config) or max_class + 1
    metadata: dict[str, Any] = {"pdfs": class_count, "origin": provenance}
    if has_weights or max_labels_per_frame > 1:
        metadata["soft"] = 2 * max_labels_per_frame  # The column count.
    if config.state_list_path:
        metadata["names"] = list(read_state_list(config.state_list_path))
    return metadata


def _check_label_rate(frames_per_label: float, subsampling: int) -> None:
    if not _MIN_RATE_RATIO < frames_per_label / subsampling < _MAX_RATE_RATIO:
        raise InputError(
            f"corpus.labels have another frame rate: a label for every {frames_per_label:.2g} "
            f"frames, not {subsampling}. Set corpus.label_subsampling, or create the labels with "
            "the features' frame shift."
        )


def _encode_soft_labels(labels: SparseLabels, column_count: int) -> Array:
    """Return [frames, column_count]: the classes and then the weights, each padded with zeros."""
    padding = [(0, 0), (0, column_count // 2 - labels.classes.shape[1])]
    return np.hstack([np.pad(labels.classes, padding), np.pad(labels.weights, padding)])
