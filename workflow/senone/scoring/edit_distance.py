"""Align a hypothesis with its reference as NIST's sclite does, and count the errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from senone.text.normalization import fold_word
from senone.utils.jit import compile_kernel
from senone.utils.types import Int64Array

_SUBSTITUTION_COST = 4
_GAP_COST = 3  # Of a deletion or an insertion.
_MATCH_OR_SUBSTITUTION, _DELETION, _INSERTION = range(3)


class ErrorCounts(NamedTuple):
    substitutions: int
    deletions: int
    insertions: int


def count_errors(reference: Sequence[str], hypothesis: Sequence[str]) -> ErrorCounts:
    """Count word errors, ignoring case, with sclite's costs and tie-breaking.

    With those costs, the total can exceed the Levenshtein distance.
    """
    return count_token_errors(list(map(fold_word, reference)), list(map(fold_word, hypothesis)))


def count_token_errors(reference: Sequence[str], hypothesis: Sequence[str]) -> ErrorCounts:
    """Count errors like `count_errors`, but compare the tokens exactly."""
    no_backpointers = np.empty((0, 0), np.int8)
    reference_ids, hypothesis_ids = _encode_tokens(reference, hypothesis)
    cost, substitution_count = _align_ids(reference_ids, hypothesis_ids, no_backpointers)
    gap_count = (cost - _SUBSTITUTION_COST * substitution_count) // _GAP_COST
    length_difference = len(hypothesis) - len(reference)
    return ErrorCounts(
        substitutions=substitution_count,
        deletions=(gap_count - length_difference) // 2,
        insertions=(gap_count + length_difference) // 2,
    )


def align_words(reference: Sequence[str], hypothesis: Sequence[str]) -> list[tuple[str, str]]:
    """Return the (reference, hypothesis) word pairs of the alignment that `count_errors` counts.

    A deleted or inserted word is paired with "".
    """
    backpointers = np.empty((len(reference), len(hypothesis)), np.int8)
    reference_ids, hypothesis_ids = _encode_tokens(
        list(map(fold_word, reference)), list(map(fold_word, hypothesis))
    )
    _align_ids(reference_ids, hypothesis_ids, backpointers)
    pairs = []
    i = len(reference) - 1
    j = len(hypothesis) - 1
    while i >= 0 or j >= 0:
        if j < 0 or (i >= 0 and backpointers[i, j] == _DELETION):
            pairs.append((reference[i], ""))
            i -= 1
        elif i < 0 or backpointers[i, j] == _INSERTION:
            pairs.append(("", hypothesis[j]))
            j -= 1
        else:
            pairs.append((reference[i], hypothesis[j]))
            i -= 1
            j -= 1
    return pairs[::-1]


def _encode_tokens(
    reference: Sequence[str], hypothesis: Sequence[str]
) -> tuple[Int64Array, Int64Array]:
    """Replace the tokens of both sequences by ids from one vocabulary."""
    vocabulary: dict[str, int] = {}
    tokens = (*reference, *hypothesis)
    ids = np.array([vocabulary.setdefault(token, len(vocabulary)) for token in tokens], np.int64)
    return ids[: len(reference)], ids[len(reference) :]


@compile_kernel
def _align_ids(
    reference: Int64Array, hypothesis: Int64Array, backpointers: NDArray[np.int8]
) -> tuple[int, int]:
    """Return the minimum cost and the substitution count of its path.

    `backpointers`, unless it is empty, receives the last edit of each cell's best path.
    """
    # One row of the dynamic programming table. A cell is a cost and a substitution count.
    row = [(_GAP_COST * j, 0) for j in range(len(hypothesis) + 1)]
    for i, reference_id in enumerate(reference):
        diagonal = row[0]
        row[0] = (_GAP_COST * (i + 1), 0)
        for j, hypothesis_id in enumerate(hypothesis):
            left = row[j]
            above = row[j + 1]
            best = diagonal
            if reference_id != hypothesis_id:
                best = (diagonal[0] + _SUBSTITUTION_COST, diagonal[1] + 1)
            edit = _MATCH_OR_SUBSTITUTION
            if left[0] + _GAP_COST < best[0]:
                best = (left[0] + _GAP_COST, left[1])
                edit = _INSERTION
            if above[0] + _GAP_COST < best[0]:
                best = (above[0] + _GAP_COST, above[1])
                edit = _DELETION
            row[j + 1] = best
            diagonal = above
            if backpointers.size:
                backpointers[i, j] = edit
    return row[-1]
