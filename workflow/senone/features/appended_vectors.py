"""Import the vectors that a network appends to its input, such as i-vectors or x-vectors."""

from collections.abc import Sequence

import numpy as np

from senone.config.corpus import CorpusConfig
from senone.corpus import Utterance
from senone.formats import FrameSource, PathLike, open_frame_writer
from senone.formats.htk import HtkFeatures
from senone.formats.kaldi import KaldiFeatures
from senone.utils.errors import InputError

_FRAME_COUNT_TOLERANCE = 2


def open_vector_source(path: PathLike, corpus: CorpusConfig) -> FrameSource:
    """Open a file of vectors: an HTK script for an HTK corpus, and otherwise a Kaldi table."""
    if corpus.format == "htk":
        return HtkFeatures(path)
    return KaldiFeatures(path, allow_commands=corpus.allow_commands)


def import_vectors(
    output_path: PathLike,
    source: FrameSource,
    utterances: Sequence[Utterance],
    frame_shift: float | None,
) -> None:
    """Store each utterance's entry of `source`, or else its speaker's, under the utterance's id.

    Either all entries have one row, or all have a row per frame. `frame_shift` is that of
    precomputed features, or None for audio.
    """
    source_keys = _match_source_keys(source, utterances)
    has_row_per_frame = any(source.rows(key) != 1 for key in source_keys.values())
    with open_frame_writer(
        output_path, source.column_count, by_frame=has_row_per_frame
    ) as write_matrix:
        for utterance in utterances:
            if utterance.id not in source_keys:
                continue
            source_key = source_keys[utterance.id]
            vectors = source[source_key]
            frame_count = utterance.count_frames(frame_shift)
            is_length_wrong = abs(len(vectors) - frame_count) > _FRAME_COUNT_TOLERANCE
            if len(vectors) == 0 or (has_row_per_frame and is_length_wrong):
                raise InputError(
                    f"append: {source_key!r} has {len(vectors)} rows for {frame_count} frames. "
                    "Give every entry one row, or every entry a row for each frame."
                )
            if not np.isfinite(vectors).all():
                raise InputError(
                    f"append: {source_key!r} has NaN or infinite values. Compute it again."
                )
            write_matrix(utterance.id, vectors)


def _match_source_keys(source: FrameSource, utterances: Sequence[Utterance]) -> dict[str, str]:
    """Return the key in `source` of each utterance that has an entry.

    Only training utterances may lack one, because the loader records those that it skips.
    """
    source_keys = {}
    unmatched_utterances = []
    for utterance in utterances:
        if utterance.id in source:
            source_keys[utterance.id] = utterance.id
        elif utterance.speaker in source:
            source_keys[utterance.id] = utterance.speaker
        else:
            unmatched_utterances.append(utterance)
    for utterance in unmatched_utterances:
        if utterance.set != "train" or not source_keys:
            raise InputError(
                f"append: there is no vector for {utterance.id!r} or its speaker. Add one."
            )
    return source_keys
