"""A set's word, sentence, character and phone error rates, with bootstrap confidence intervals."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from senone.scoring.edit_distance import count_errors, count_token_errors
from senone.text.lexicon import Lexicon
from senone.text.normalization import fold_word
from senone.utils.types import Array, WordsByUtterance

METRICS = ("wer", "words", "substitutions", "deletions", "insertions", "ser", "cer", "per")
_UNIT_BY_RATE = {"wer": "words", "ser": "sentences", "cer": "characters", "per": "phones"}
_BOOTSTRAP_SAMPLE_COUNT = 2000


class RecognitionScores(NamedTuple):
    overall: dict[str, float]  # `METRICS`, then `wer_low` and `wer_high`.
    by_speaker: dict[str, dict[str, float]]  # `METRICS`.


def score_hypotheses(
    references: WordsByUtterance,
    hypotheses: WordsByUtterance,
    speakers: Mapping[str, str],
    lexicon: Lexicon,
) -> RecognitionScores:
    """Score one set. The WER's interval resamples speakers, or a single speaker's utterances."""
    utterance_counts = {
        key: count_utterance_errors(references[key], hypotheses[key], lexicon)
        for key in sorted(references)
    }
    by_speaker = compute_speaker_error_rates(utterance_counts, speakers)
    if len(by_speaker) > 1:
        interval = compute_wer_interval(list(by_speaker.values()))
    else:
        interval = compute_wer_interval(list(utterance_counts.values()))
    return RecognitionScores(compute_error_rates(utterance_counts.values()) | interval, by_speaker)


def count_utterance_errors(
    reference: Sequence[str], hypothesis: Sequence[str], lexicon: Lexicon
) -> Counter[str]:
    """Count one utterance's reference units and errors.

    A unit's key, such as `words`, has its count. A rate's key, such as `wer`, has its error count.
    """
    word_errors = count_errors(reference, hypothesis)
    reference_characters = _split_into_characters(reference)
    reference_phones = _split_into_phones(reference, lexicon)
    return Counter(
        words=len(reference),
        wer=sum(word_errors),
        substitutions=word_errors.substitutions,
        deletions=word_errors.deletions,
        insertions=word_errors.insertions,
        sentences=1,
        ser=int(any(word_errors)),
        characters=len(reference_characters),
        cer=sum(count_token_errors(reference_characters, _split_into_characters(hypothesis))),
        phones=len(reference_phones),
        per=sum(count_token_errors(reference_phones, _split_into_phones(hypothesis, lexicon))),
    )


def _split_into_characters(words: Sequence[str]) -> list[str]:
    """Return the case-folded characters, without spaces."""
    return [character for word in words for character in fold_word(word)]


def _split_into_phones(words: Sequence[str], lexicon: Lexicon) -> list[str]:
    """Concatenate each word's most likely pronunciation. An OOV word counts as one phone."""
    phones: list[str] = []
    for word in words:
        probabilities = lexicon.entries.get(word, {(word,): 1.0})
        phones += max(probabilities, key=probabilities.__getitem__)
    return phones


def compute_error_rates(utterance_counts: Iterable[Counter[str]]) -> dict[str, float]:
    """Return the `METRICS`. Rates are in percent, and NaN if the reference is empty."""
    totals: Counter[str] = Counter()
    for counts in utterance_counts:
        totals.update(counts)
    metrics: dict[str, float] = {name: totals[name] for name in METRICS}
    for rate, unit in _UNIT_BY_RATE.items():
        metrics[rate] = round(100 * totals[rate] / totals[unit], 2) if totals[unit] else np.nan
    return metrics


def compute_speaker_error_rates(
    utterance_counts: Mapping[str, Counter[str]], speakers: Mapping[str, str]
) -> dict[str, dict[str, float]]:
    """Return each speaker's `METRICS`.

    An utterance without audio is not in `speakers`, and counts as a speaker of its own.
    """
    speaker_counts = defaultdict(list)
    for key, counts in utterance_counts.items():
        speaker_counts[speakers.get(key, key)].append(counts)
    return {name: compute_error_rates(speaker_counts[name]) for name in sorted(speaker_counts)}


def compute_wer_interval(groups: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return the WER's 95% interval, from resampling `groups` such as speakers."""
    if not any(group["words"] for group in groups):
        return {"wer_low": np.nan, "wer_high": np.nan}
    counts = [
        (group["substitutions"] + group["deletions"] + group["insertions"], group["words"])
        for group in groups
    ]
    return compute_confidence_interval("wer", np.array(counts))


def compute_confidence_interval(metric: str, counts: Array) -> dict[str, float]:
    """Return `<metric>_low` and `<metric>_high`, the 95% interval of `bootstrap_error_rates`."""
    low, high = np.nanpercentile(bootstrap_error_rates(counts), [2.5, 97.5]).round(2)
    return {f"{metric}_low": low, f"{metric}_high": high}


def bootstrap_error_rates(counts: Array) -> Array:
    """Resample the rows of `counts` with replacement, and return each sample's rate in percent.

    The columns are pairs of an error count and a total. With several pairs, the rate is the mean
    of their rates. The seed is fixed, so tables with equal row counts give paired samples.
    """
    rng = np.random.default_rng(0)
    sums = np.array(
        [rng.choice(counts, len(counts)).sum(0) for _ in range(_BOOTSTRAP_SAMPLE_COUNT)]
    )
    error_counts = sums[:, ::2]
    totals = sums[:, 1::2]
    return np.asarray(100 * np.mean(error_counts / np.where(totals, totals, np.nan), 1))
