"""Back-off n-gram language models, stored as tables of word ids."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from senone.utils.types import Float64Array, Int32Array, Int64Array

SENTENCE_START = "<s>"
SENTENCE_END = "</s>"
LOG10_ZERO = -99  # The ARPA format's value for a probability of 0.
_ITERATION_BLOCK_ROWS = 10_000

Ngram = tuple[str, ...]


@dataclass(frozen=True)
class NgramModel:
    """A table of unique n-grams, sorted by length and then by their words."""

    words: list[str]  # Sorted. Word 0 is the empty string.
    ngrams: Int32Array  # [n-grams, order] word ids. Shorter n-grams are left-padded with zeros.
    log_probabilities: Float64Array  # [n-grams], log10
    log_backoffs: Float64Array  # [n-grams], log10

    @classmethod
    def from_unsorted(
        cls,
        words: list[str],
        ngrams: Int32Array,
        log_probabilities: Float64Array,
        log_backoffs: Float64Array,
    ) -> "NgramModel":
        """Sort the words and the n-grams. Of duplicate n-grams, the last is kept."""
        sorted_words, new_word_ids = np.unique(np.array(words, object), return_inverse=True)
        unique_ngrams, inverse = find_unique_rows(new_word_ids.astype(np.int32)[ngrams])
        last_rows = np.zeros(len(unique_ngrams), np.int64)
        np.maximum.at(last_rows, inverse, np.arange(len(inverse)))
        return cls(
            sorted_words.tolist(),
            unique_ngrams,
            log_probabilities[last_rows],
            log_backoffs[last_rows],
        )

    def add_unigrams(self, words: Iterable[str]) -> "NgramModel":
        """Return a model with a unigram for each of `words` that is out of vocabulary.

        Each gets the lowest non-zero unigram probability. The model is not renormalized.
        """
        new_words = sorted(set(words) - set(self.words))
        new_ngrams = np.zeros((len(new_words), self.ngrams.shape[1]), np.int32)
        new_ngrams[:, -1] = len(self.words) + np.arange(len(new_words))
        is_unigram = np.count_nonzero(self.ngrams, axis=1) == 1
        is_possible = self.log_probabilities > LOG10_ZERO
        min_log_probability = self.log_probabilities[is_unigram & is_possible].min(initial=0)
        return self.from_unsorted(
            self.words + new_words,
            np.vstack([self.ngrams, new_ngrams]),
            np.append(self.log_probabilities, np.full(len(new_words), min_log_probability)),
            np.pad(self.log_backoffs, (0, len(new_words))),
        )

    def items(self) -> Iterator[tuple[Ngram, tuple[float, float]]]:
        """Yield each n-gram with its log10 probability and log10 back-off weight."""
        words = np.array(self.words, object)
        for first_row in range(0, len(self.ngrams), _ITERATION_BLOCK_ROWS):
            rows = slice(first_row, first_row + _ITERATION_BLOCK_ROWS)
            for padded_ngram, log_probability, log_backoff in zip(
                words[self.ngrams[rows]].tolist(),
                self.log_probabilities[rows].tolist(),
                self.log_backoffs[rows].tolist(),
                strict=True,
            ):
                yield tuple(filter(None, padded_ngram)), (log_probability, log_backoff)


def find_unique_rows(rows: Int32Array) -> tuple[Int32Array, Int64Array]:
    """Return the sorted unique rows of a non-negative matrix, and each row's index among them.

    Rows are packed into integer keys, which is several times faster than `np.unique(axis=0)`.
    """
    keys = np.zeros(len(rows), np.int64)
    for column in rows.T:
        radix = int(column.max(initial=0)) + 1
        would_overflow = (int(keys.max(initial=0)) + 1) * radix >= 2**63
        if would_overflow:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * radix + column
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return rows[first_indices], inverse


def find_rows(table: Int32Array, rows: Int32Array) -> Int64Array:
    """Return the index in `table` of each of `rows`, or -1. The rows of `table` are unique."""
    union, inverse = find_unique_rows(np.vstack([table, rows]))
    table_indices = np.full(len(union), -1)
    table_indices[inverse[: len(table)]] = np.arange(len(table))
    return table_indices[inverse[len(table) :]]


def drop_first_word(ngrams: Int32Array) -> Int32Array:
    """Return the n-grams that `ngrams` back off to, padded to the same width."""
    word_counts = np.cumsum(ngrams > 0, axis=1, dtype=np.int8)
    return np.where(word_counts > 1, ngrams, 0)


def get_histories(ngrams: Int32Array) -> Int32Array:
    """Return the n-grams without their last words, padded to the same width."""
    return np.pad(ngrams[:, :-1], [(0, 0), (1, 0)])


def make_word_id_table() -> defaultdict[str, int]:
    """Return a mapping that assigns the next free id to each word on its first look-up."""
    reserved_ids = {"": 0, SENTENCE_START: 1, SENTENCE_END: 2}
    return defaultdict(itertools.count(len(reserved_ids)).__next__, reserved_ids)
