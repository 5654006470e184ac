"""Kneser-Ney estimation and ARPA files."""

import gzip

import numpy as np
import pytest

from ngrams import ARPA, compute_log_probability
from senone.lm.arpa import read_arpa, write_arpa
from senone.lm.kneser_ney import estimate_kneser_ney
from senone.lm.ngram import find_unique_rows
from senone.utils.errors import InputError


def compute_probabilities(ngrams, history, words):
    return [10 ** compute_log_probability(ngrams, history, word) for word in words]


def test_kneser_ney_gives_unseen_vocabulary_words_a_probability():
    ngrams = dict(estimate_kneser_ney([["a", "b"], ["b"]], 2, ["a", "c"]).items())
    for history in (), ("a",), ("c",):
        unseen_probability, *other_probabilities = compute_probabilities(
            ngrams, history, ["c", "a", "b", "</s>"]
        )
        assert unseen_probability + sum(other_probabilities) == pytest.approx(1)
        assert 0 < unseen_probability <= min(other_probabilities)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("sentence_count", [2, 300])
def test_kneser_ney_distributions_sum_to_one(tmp_path, order, sentence_count):
    rng = np.random.default_rng(order)
    sentences = [
        [str(rank % 9) for rank in rng.zipf(1.6, rng.integers(0, 7))] for _ in range(sentence_count)
    ]
    write_arpa(tmp_path / "lm", estimate_kneser_ney(sentences, order))
    ngrams = dict(read_arpa(tmp_path / "lm").items())
    assert max(map(len, ngrams)) == order
    vocabulary = [ngram[0] for ngram in ngrams if len(ngram) == 1]
    histories = [(), *(ngram for ngram in ngrams if len(ngram) < order)]
    for history in histories:
        assert sum(compute_probabilities(ngrams, history, vocabulary)) == pytest.approx(1, abs=1e-4)


def test_kneser_ney_unigrams_use_continuation_counts():
    sentences = [["san", "francisco"]] * 9 + [[word, "glasses"] for word in "abc"]
    ngrams = dict(estimate_kneser_ney(sentences, 2).items())
    assert ngrams["glasses",][0] > ngrams["francisco",][0]


def test_kneser_ney_matches_a_closed_form_estimate():
    # With too few counts to estimate discounts, those of counts 1 and 2 default to 0.5 and 1.
    ngrams = dict(estimate_kneser_ney([["a", "b"], ["a"]], 2).items())
    word_unigram = 0.5 / 4 + 0.5 / 3
    end_unigram = 1 / 4 + 0.5 / 3
    expected = {  # The probability and the backoff weight.
        ("<s>",): (1e-99, 0.5),
        ("a",): (word_unigram, 0.5),
        ("b",): (word_unigram, 0.5),
        ("</s>",): (end_unigram, 1),
        ("<s>", "a"): (0.5 + word_unigram / 2, 1),
        ("a", "b"): (0.25 + word_unigram / 2, 1),
        ("a", "</s>"): (0.25 + end_unigram / 2, 1),
        ("b", "</s>"): (0.5 + end_unigram / 2, 1),
    }
    assert ngrams == {ngram: pytest.approx(np.log10(values)) for ngram, values in expected.items()}


def test_read_arpa_accepts_gzip_crlf_and_a_preamble(tmp_path):
    preamble = "It starts at \\data\\\n\\1-grams:\np_1 wd_1\n"
    text = (preamble + ARPA).replace("\n", "\r\n")
    (tmp_path / "lm.gz").write_bytes(gzip.compress(text.encode()))
    expected = {("</s>",): (-0.5, 0), ("a",): (-0.25, -0.1)}
    assert dict(read_arpa(tmp_path / "lm.gz").items()) == expected


def test_read_arpa_accepts_upper_case_markers_infinities_and_duplicates(tmp_path):
    (tmp_path / "lm").write_text(ARPA.replace("</s>", "</S>\n-inf <S> -1\n-3 a"))
    expected = {("</s>",): (-0.5, 0), ("<s>",): (-99, -1), ("a",): (-0.25, -0.1)}
    assert dict(read_arpa(tmp_path / "lm").items()) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\end\\", "", "stops before"),
        ("-0.25", "x", "lm:6:"),
        ("-0.25", "nan", "lm:6:"),
        (" a -0.1", "", "lm:6:"),
        ("-0.1", "-0.1 -0.2", "lm:6:"),
        ("\\data\\", "", "ARPA"),
    ],
)
def test_read_arpa_rejects_malformed_files(tmp_path, old, new, message):
    (tmp_path / "lm").write_text(ARPA.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_arpa(tmp_path / "lm")


def test_find_unique_rows_handles_rows_wider_than_64_bits():
    rows = np.random.default_rng(0).choice([0, 1, 2**31 - 1], (300, 5)).astype(np.int32)
    np.testing.assert_equal(find_unique_rows(rows), np.unique(rows, axis=0, return_inverse=True))
