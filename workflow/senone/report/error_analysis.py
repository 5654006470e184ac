"""A recognizer's word errors on a set, and significance tests between systems."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

from senone.scoring.edit_distance import align_words
from senone.scoring.metrics import bootstrap_error_rates
from senone.text.normalization import fold_word
from senone.utils.types import Array, WordsByUtterance

_MAX_UTTERANCES = 8
_MAX_WORD_PAIRS = 60  # Per utterance.
_MAX_CONFUSIONS = 12
_MAX_SPEAKERS = 15
_MIN_BOOTSTRAP_SPEAKERS = 5  # With fewer, utterances are resampled.


class WordPair(NamedTuple):
    reference: str  # Empty for an insertion.
    hypothesis: str  # Empty for a deletion.
    is_correct: bool


class UtteranceErrors(NamedTuple):
    id: str
    error_count: int
    word_count: int
    word_pairs: list[WordPair]  # At most `_MAX_WORD_PAIRS`.
    is_truncated: bool


class ErrorAnalysis(NamedTuple):
    bootstrap_counts: Array  # The errors and words of each speaker, or else of each utterance.
    worst_utterances: list[UtteranceErrors]
    confusions: pd.DataFrame  # `reference`, `hypothesis`, `frequency`; the most frequent first.
    worst_speakers: pd.DataFrame  # `speaker`, `errors`, `words`, `wer`; the highest WER first.
    speaker_count: int


def analyze_word_errors(
    references: WordsByUtterance, hypotheses: WordsByUtterance, speakers: Mapping[str, str]
) -> ErrorAnalysis:
    """Analyze one system. An utterance that is not in `speakers` is a speaker of its own."""
    alignments = {
        key: _align_utterance(references[key], hypotheses.get(key, []))
        for key in sorted(references)
    }
    errors = pd.DataFrame(
        [
            (key, pair.reference, pair.hypothesis)
            for key, pairs in alignments.items()
            for pair in pairs
            if not pair.is_correct
        ],
        columns=["id", "reference", "hypothesis"],
    )
    utterance_ids = list(alignments)
    by_utterance = pd.DataFrame(
        {
            "speaker": [speakers.get(key, key) for key in utterance_ids],
            "errors": errors["id"].value_counts().reindex(utterance_ids, fill_value=0),
            "words": [len(references[key]) for key in utterance_ids],
        },
        index=utterance_ids,
    )
    by_speaker = by_utterance.groupby("speaker", sort=False, as_index=False).sum()
    resampled_units = by_speaker if len(by_speaker) >= _MIN_BOOTSTRAP_SPEAKERS else by_utterance

    worst_utterances = []
    for key, error_count in by_utterance["errors"].nlargest(_MAX_UTTERANCES).items():
        if error_count:
            key = str(key)
            word_pairs = alignments[key][:_MAX_WORD_PAIRS]
            is_truncated = len(word_pairs) < len(alignments[key])
            worst_utterances.append(
                UtteranceErrors(key, error_count, len(references[key]), word_pairs, is_truncated)
            )
    frequencies = errors.groupby(["reference", "hypothesis"], sort=False).size()
    speaker_rates = by_speaker[by_speaker["words"] > 0]
    speaker_rates = speaker_rates.assign(wer=100 * speaker_rates["errors"] / speaker_rates["words"])
    return ErrorAnalysis(
        bootstrap_counts=resampled_units[["errors", "words"]].to_numpy(),
        worst_utterances=worst_utterances,
        confusions=frequencies.nlargest(_MAX_CONFUSIONS).reset_index(name="frequency"),
        worst_speakers=speaker_rates.nlargest(_MAX_SPEAKERS, "wer"),
        speaker_count=len(speaker_rates),
    )


def _align_utterance(reference: Sequence[str], hypothesis: Sequence[str]) -> list[WordPair]:
    return [
        WordPair(expected, actual, is_correct=fold_word(expected) == fold_word(actual))
        for expected, actual in align_words(reference, hypothesis)
    ]


def compute_p_values(counts: Mapping[str, Array]) -> dict[tuple[str, str], float]:
    """Return the two-sided p-value of each pair of systems, from a paired bootstrap.

    `counts` has each system's table for `bootstrap_error_rates`. Systems whose tables have
    different totals were tested on different data, and are not compared.
    """
    sampled_rates = {name: bootstrap_error_rates(table) for name, table in counts.items()}
    p_values = {}
    for first, second in permutations(counts, 2):
        if np.array_equal(counts[first][:, 1::2], counts[second][:, 1::2]):
            differences = sampled_rates[first] - sampled_rates[second]
            tail_probability = min(np.mean(differences <= 0), np.mean(differences >= 0))
            p_values[first, second] = min(2 * float(tail_probability), 1.0)
    return p_values
