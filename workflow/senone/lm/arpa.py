"""Read and write n-gram language models in the ARPA text format."""

import math
from array import array

import numpy as np

from senone.formats import PathLike, open_atomic, read_lines
from senone.lm.ngram import LOG10_ZERO, NgramModel, make_word_id_table
from senone.utils.errors import InputError


def read_arpa(path: PathLike) -> NgramModel:
    """Read an ARPA file. Text before its data section and the declared counts are ignored."""
    lines = read_lines(path)
    for _, line in lines:
        if line.lower().split() == ["\\data\\"]:
            break
    else:
        raise InputError(
            f"{path}: there is no \\data\\ line. Give a model in the ARPA text format."
        )

    word_ids = make_word_id_table()
    ngram_word_ids = array("i")
    ngram_lengths = array("i")
    log_probabilities = array("d")
    log_backoffs = array("d")
    order = 0  # Of the current section, or 0 before the first.
    for line_number, line in lines:
        fields = line.split()
        if not fields:
            continue
        try:
            if fields[0][0] == "\\":
                section_name = fields[0].lower()
                if section_name == "\\end\\":
                    break
                order = int(section_name[1:].removesuffix("-grams:"))
            elif order:
                log_probability = float(fields[0])
                log_backoff = 0.0 if len(fields) == order + 1 else float(fields[-1])
                has_valid_field_count = 0 < order < len(fields) <= order + 2
                # The comparison rejects NaN too.
                if not (has_valid_field_count and log_probability + log_backoff < math.inf):
                    raise ValueError
                ngram_word_ids.extend(map(word_ids.__getitem__, fields[1 : order + 1]))
                ngram_lengths.append(order)
                log_probabilities.append(log_probability)
                log_backoffs.append(log_backoff)
        except ValueError:
            raise InputError(
                f"{path}:{line_number}: expected a log probability, {order} word(s) and an "
                f"optional back-off weight, but found {' '.join(fields)!r}. Correct the line."
            ) from None
    else:
        raise InputError(
            f"{path}: the file stops before its \\end\\ line, so it is truncated. "
            "Copy or generate it again."
        )

    max_order = max(ngram_lengths, default=1)
    ngrams = np.zeros((len(ngram_lengths), max_order), np.int32)
    is_word_column = np.arange(max_order, 0, -1) <= np.array(ngram_lengths)[:, None]
    ngrams[is_word_column] = ngram_word_ids
    words = [word.lower() if word in ("<S>", "</S>") else word for word in word_ids]
    return NgramModel.from_unsorted(
        words,
        ngrams,
        np.maximum(log_probabilities, LOG10_ZERO),
        np.maximum(log_backoffs, LOG10_ZERO),
    )


def write_arpa(path: PathLike, model: NgramModel) -> None:
    """Write `model` with six decimals, omitting log back-off weights of 0."""
    ngram_counts = np.bincount(np.count_nonzero(model.ngrams, axis=1))
    with open_atomic(path, text=True) as file:
        file.write("\\data\\\n")
        for order, ngram_count in enumerate(ngram_counts):
            if ngram_count:
                file.write(f"ngram {order}={ngram_count}\n")
        section_order = 0
        for ngram, (log_probability, log_backoff) in model.items():
            if len(ngram) > section_order:
                section_order = len(ngram)
                file.write(f"\n\\{section_order}-grams:\n")
            backoff_field = f"\t{log_backoff:.6f}" if log_backoff else ""
            file.write(f"{log_probability:.6f}\t{' '.join(ngram)}{backoff_field}\n")
        file.write("\n\\end\\\n")
