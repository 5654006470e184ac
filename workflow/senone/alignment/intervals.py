"""Convert a phone table to labelled intervals, in seconds of the original recording."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from senone.alignment.phone_table import (
    END_FRAME_COLUMN,
    FIT_COLUMN,
    PHONE_ID_COLUMN,
    START_FRAME_COLUMN,
    WORD_INDEX_COLUMN,
)
from senone.corpus import Utterance
from senone.graphs.phone_graph import NO_WORD
from senone.hmm.phones import NOISE_ID, SILENCE_ID, Phones
from senone.text.lexicon import Lexicon
from senone.utils.types import Float32Array

# A frame's window starts at its time stamp, so the midpoint between the centers of two frames lies
# (window - shift) / 2 after the second one's time stamp. Precomputed features do not record their
# window, so it is taken as 2.5 frame shifts, and the offset as at most that of 25 ms at 10 ms.
_BOUNDARY_OFFSET_FRAMES = 0.75
_MAX_BOUNDARY_OFFSET_SECONDS = 0.0075
_MAX_PHONE_SECONDS = 0.6
_MIN_WORD_SECONDS = 0.065  # A shorter noise is a click, or the edge of an adjacent word.
_TIME_DECIMALS = 4


class Interval(NamedTuple):
    start: float
    end: float
    label: str


class Tiers(NamedTuple):
    """The intervals of the four TextGrid tiers."""

    utterances: list[Interval]
    words: list[Interval]
    phones: list[Interval]
    flags: list[Interval]  # Probable transcript errors.


def build_tiers(
    utterance: Utterance,
    phone_table: Float32Array | None,
    lexicon: Lexicon,
    phones: Phones,
    frame_shift: float,
) -> Tiers:
    """Return an utterance's tiers, without silences. `phone_table` is None if alignment failed."""
    start, end = utterance.recording_interval
    tiers = Tiers(utterances=[Interval(start, end, utterance.text)], words=[], phones=[], flags=[])
    if phone_table is None:
        tiers.flags.append(Interval(start, end, "not aligned"))
        return tiers

    times = [start, *_compute_boundary_times(utterance, phone_table, frame_shift), end]
    phone_ids = phone_table[:, PHONE_ID_COLUMN].astype(int).tolist()
    word_indices = phone_table[:, WORD_INDEX_COLUMN].astype(int).tolist()
    matched_tokens = lexicon.match_tokens(utterance.text.split())
    for word_index, row_group in groupby(range(len(phone_table)), word_indices.__getitem__):
        rows = list(row_group)
        if word_index == NO_WORD:
            for row in rows:
                if phone_ids[row] == NOISE_ID and times[row + 1] - times[row] > _MIN_WORD_SECONDS:
                    tiers.flags.append(Interval(times[row], times[row + 1], "untranscribed speech"))
            continue
        token, lexicon_word = matched_tokens[word_index]
        word = Interval(times[rows[0]], times[rows[-1] + 1], token)
        tiers.words.append(word)
        for row in rows:
            if phone_ids[row] != SILENCE_ID:
                phone_name = phones.get_name(phone_ids[row])
                tiers.phones.append(Interval(times[row], times[row + 1], phone_name))
        is_oov = lexicon_word not in lexicon.entries
        flag = "unknown word" if is_oov else _get_word_flag(phone_table[rows], frame_shift)
        if flag:
            tiers.flags.append(Interval(word.start, word.end, flag))
    return tiers


def _compute_boundary_times(
    utterance: Utterance, phone_table: Float32Array, frame_shift: float
) -> list[float]:
    """Return the times between consecutive phones, undoing any speed perturbation."""
    offset = min(_MAX_BOUNDARY_OFFSET_SECONDS, _BOUNDARY_OFFSET_FRAMES * frame_shift)
    boundary_frames = phone_table[1:, START_FRAME_COLUMN].astype(float)
    times = (utterance.start + boundary_frames * frame_shift + offset) * utterance.speed
    rounded_times: list[float] = times.round(_TIME_DECIMALS).tolist()
    return rounded_times


def _get_word_flag(word_phones: Float32Array, frame_shift: float) -> str | None:
    """Return the flag for a word with these rows of a phone table, or None if it is plausible."""
    lengths = word_phones[:, END_FRAME_COLUMN] - word_phones[:, START_FRAME_COLUMN]
    if np.average(word_phones[:, FIT_COLUMN], weights=lengths) < 0:
        return "poor fit"
    is_speech = word_phones[:, PHONE_ID_COLUMN] > NOISE_ID
    if (lengths[is_speech] * frame_shift > _MAX_PHONE_SECONDS).any():
        return "stretched"
    return None
