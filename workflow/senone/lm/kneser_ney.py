"""Estimate an n-gram language model from text, with modified Kneser-Ney smoothing."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from senone.lm.ngram import (
    SENTENCE_END,
    SENTENCE_START,
    NgramModel,
    drop_first_word,
    find_rows,
    find_unique_rows,
    get_histories,
    make_word_id_table,
)
from senone.utils.types import Float64Array, Int32Array, Int64Array

_SENTENCE_START_PROBABILITY = 1e-99  # It is never predicted, but needs a row for its back-off.
_FALLBACK_DISCOUNTS = (0, 0.5, 1, 1.5)


class _NgramCounts(NamedTuple):
    """The n-grams of one order."""

    ngrams: Int32Array
    counts: Int64Array
    suffix_indices: Int64Array  # For each n-gram of the next higher order, the row it backs off to.


def estimate_kneser_ney(
    sentences: Iterable[Sequence[str]], order: int, vocabulary: Iterable[str] = ()
) -> NgramModel:
    """Estimate an interpolated, modified Kneser-Ney model (Chen and Goodman, 1998).

    Words of `vocabulary` that occur in no sentence get a share of the discounted unigram mass.
    """
    word_ids = make_word_id_table()
    counts_by_order = _count_ngrams(sentences, order, word_ids)

    unseen_ids = np.array([word_ids[word] for word in vocabulary if word not in word_ids], np.int32)
    unigrams = counts_by_order[0]
    counts_by_order[0] = _NgramCounts(
        np.vstack([unigrams.ngrams, _make_unigram_rows(unseen_ids, order)]),
        np.pad(unigrams.counts, (0, len(unseen_ids))),
        unigrams.suffix_indices,
    )

    ngram_tables = [_make_unigram_rows(np.array([word_ids[SENTENCE_START]], np.int32), order)]
    probability_tables = [np.array([_SENTENCE_START_PROBABILITY])]
    history_tables = []
    backoff_tables = []
    # Unigrams are interpolated with the uniform distribution.
    lower_order_probabilities: float | Float64Array = 1 / len(counts_by_order[0].ngrams)
    for ngrams, counts, suffix_indices in counts_by_order:
        discounts = _estimate_discounts(np.bincount(counts, minlength=5))[np.minimum(counts, 3)]
        histories, history_indices = find_unique_rows(get_histories(ngrams))
        history_counts = np.bincount(history_indices, counts)
        backoffs = np.bincount(history_indices, discounts) / history_counts
        discounted_probabilities = (counts - discounts) / history_counts[history_indices]
        probabilities = (
            discounted_probabilities + backoffs[history_indices] * lower_order_probabilities
        )
        lower_order_probabilities = probabilities[suffix_indices]
        ngram_tables.append(ngrams)
        probability_tables.append(probabilities)
        history_tables.append(histories)
        backoff_tables.append(backoffs)

    all_ngrams = np.vstack(ngram_tables).astype(np.int32)
    history_rows = find_rows(np.vstack(history_tables), all_ngrams)
    # An n-gram that is no history has row -1, which selects the appended weight of 1.
    all_backoffs = np.concatenate([*backoff_tables, [1]])[history_rows]
    return NgramModel.from_unsorted(
        list(word_ids),
        all_ngrams,
        np.log10(np.concatenate(probability_tables)),
        np.log10(all_backoffs),
    )


def _count_ngrams(
    sentences: Iterable[Sequence[str]], order: int, word_ids: defaultdict[str, int]
) -> list[_NgramCounts]:
    """Return the counts of each order, unigrams first, and add the words to `word_ids`.

    Below the highest order they are continuation counts: the number of unique preceding words.
    An n-gram that starts a sentence has no preceding word, and keeps its plain count.
    """
    padding = [""] * order
    text_ids = array("i", [0] * order)
    for sentence in sentences:
        padded_sentence = (SENTENCE_START, *sentence, SENTENCE_END, *padding)
        text_ids.extend(map(word_ids.__getitem__, padded_sentence))
    windows = np.lib.stride_tricks.sliding_window_view(np.array(text_ids), order)
    windows = windows[windows[:, -1] > word_ids[SENTENCE_START]]
    window_lengths = np.count_nonzero(windows, axis=1)

    counts_by_order = []
    suffixes = windows[:0]
    for length in range(order, 0, -1):
        ngrams, inverse = find_unique_rows(np.vstack([suffixes, windows[window_lengths == length]]))
        counts_by_order.append(_NgramCounts(ngrams, np.bincount(inverse), inverse[: len(suffixes)]))
        suffixes = drop_first_word(ngrams)
    return counts_by_order[::-1]


def _make_unigram_rows(word_ids: Int32Array, order: int) -> Int32Array:
    return np.pad(word_ids[:, None], [(0, 0), (order - 1, 0)])


def _estimate_discounts(counts_of_counts: Int64Array) -> Float64Array:
    """Return the discounts for counts of 0, 1, 2, and 3 or more.

    `counts_of_counts[k]` is the number of n-grams whose count is k. Fixed discounts are returned
    if the text is too small or too regular for an estimate.
    """
    if counts_of_counts[1:4].all():
        singletons, doubletons = counts_of_counts[1:3]
        discounts = []
        for count in (1, 2, 3):
            factor = (count + 1) * singletons / (singletons + 2 * doubletons)
            discounts.append(count - factor * counts_of_counts[count + 1] / counts_of_counts[count])
        if all(discount > 0 for discount in discounts):
            return np.array([0, *discounts])
    return np.array(_FALLBACK_DISCOUNTS)
