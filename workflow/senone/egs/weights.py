"""Validate the user's per-frame and per-utterance loss weights, and convert them to a store."""

from collections.abc import Iterator, Sequence

import numpy as np

from senone.corpus.utterance import Utterance
from senone.egs.streams import describe_length_mismatch
from senone.formats import PathLike, open_frame_writer
from senone.formats.kaldi import read_archive, read_matrix
from senone.formats.kaldi.tables import read_unique_table_entries
from senone.utils.errors import InputError
from senone.utils.types import Array

_LENGTH_TOLERANCE_FRAMES = 4


def import_weights(
    store_path: PathLike,
    frame_weights_path: str | None,
    utterance_weights_path: str | None,
    utterances: Sequence[Utterance],
    stored_frame_shift: float | None,
    allow_commands: bool = False,
) -> dict[str, str]:
    """Write each frame's weight times its utterance's weight, for all but the test set.

    Without a path, those weights are 1. `stored_frame_shift` is that of precomputed features, or
    None for a corpus of audio. Returns the reason for each utterance without weights.
    """
    frame_counts = {
        utterance.id: utterance.count_frames(stored_frame_shift)
        for utterance in utterances
        if utterance.set != "test"
    }
    if utterance_weights_path:
        utterance_weights = _read_utterance_weights(utterance_weights_path)
    else:
        utterance_weights = dict.fromkeys(frame_counts, 1.0)
    entries: Iterator[tuple[str, Array]]
    if frame_weights_path:
        entries = read_archive(frame_weights_path, read_matrix, allow_commands=allow_commands)
    else:
        entries = ((key, np.ones(frame_count)) for key, frame_count in frame_counts.items())

    reasons = dict.fromkeys(frame_counts, "frame_weights has no entry for it.")
    with open_frame_writer(store_path, 1) as write_matrix:
        for utterance_id, matrix in entries:
            if utterance_id not in frame_counts:
                continue
            frame_weights = matrix.ravel()
            if not ((frame_weights >= 0) & (frame_weights < np.inf)).all():
                raise InputError(
                    f"{frame_weights_path}: {utterance_id!r} has a negative weight, or one that "
                    "is not finite."
                )
            frame_count = frame_counts[utterance_id]
            mismatch = describe_length_mismatch(
                len(frame_weights), frame_count, step=1, tolerance=_LENGTH_TOLERANCE_FRAMES
            )
            if mismatch:
                reasons[utterance_id] = f"Its entry in frame_weights {mismatch}"
            elif utterance_id not in utterance_weights:
                reasons[utterance_id] = "utterance_weights has no entry for it."
            else:
                weights = utterance_weights[utterance_id] * frame_weights[:frame_count, None]
                write_matrix(utterance_id, weights)
                del reasons[utterance_id]
        train_ids = [utterance.id for utterance in utterances if utterance.set == "train"]
        if all(utterance_id in reasons for utterance_id in train_ids):
            raise InputError(
                f"No training utterance has weights. {train_ids[0]}: {reasons[train_ids[0]]}"
            )
    return reasons


def _read_utterance_weights(path: str) -> dict[str, float]:
    """Read lines of an utterance id and a weight, which may be in Kaldi's vector brackets."""
    weights = {}
    for source_location, utterance_id, text in read_unique_table_entries(path):
        try:
            weight = float(text.strip("[ ]"))
            if not 0 <= weight < np.inf:
                raise ValueError
        except ValueError:
            raise InputError(
                f"{source_location}: expected a finite weight of at least 0, such as 0.5, after "
                f"the utterance id {utterance_id!r}, got {text!r}."
            ) from None
        weights[utterance_id] = weight
    return weights
