"""Error counts, error rates, confidence intervals and the tuning of decoding weights."""

import numpy as np
import pytest

from sclite import run_sclite
from senone.scoring import GridHypotheses, choose_weights, count_errors, make_weight_grid
from senone.scoring.edit_distance import align_words
from senone.scoring.frame_accuracy import compute_frame_metrics
from senone.scoring.metrics import compute_wer_interval, score_hypotheses
from senone.text.lexicon import Lexicon


def make_text(word_count):
    """Return a hypothesis that has `word_count` errors against an empty reference."""
    return " ".join("x" * word_count)


def test_count_errors_matches_sclite(tmp_path):
    rng = np.random.default_rng(0)
    references = [rng.choice(list("abcdeA"), rng.integers(0, 14)) for _ in range(3000)]
    hypotheses = [rng.choice(list("abcdeA"), rng.integers(0, 14)) for _ in range(3000)]
    expected = run_sclite(tmp_path, references, hypotheses)
    assert list(map(count_errors, references, hypotheses)) == expected


def test_align_words_agrees_with_count_errors():
    rng = np.random.default_rng(0)
    for _ in range(300):
        reference = rng.choice(list("abc"), rng.integers(8)).tolist()
        hypothesis = rng.choice(list("abc"), rng.integers(8)).tolist()
        pairs = align_words(reference, hypothesis)
        assert [word for word, _ in pairs if word] == reference
        assert [word for _, word in pairs if word] == hypothesis
        substitution_count = sum(all(pair) and pair[0] != pair[1] for pair in pairs)
        deletion_count = sum(not word for _, word in pairs)
        insertion_count = sum(not word for word, _ in pairs)
        expected = count_errors(reference, hypothesis)
        assert (substitution_count, deletion_count, insertion_count) == expected


def test_undecoded_utterance_counts_as_deletions():
    grid_hypotheses = GridHypotheses()
    grid_hypotheses.add_utterance("decoded", ["a x"])
    references = {"decoded": ["a", "b"], "undecoded": ["c", "d"]}
    hypotheses = {key: grid_hypotheses.get_words(key, 0) for key in references}
    metrics = score_hypotheses(references, hypotheses, {}, Lexicon({})).overall
    expected = {"wer": 75, "words": 4, "substitutions": 1, "deletions": 2, "insertions": 0}
    assert {name: metrics[name] for name in expected} == expected


def test_score_hypotheses_gives_sentence_character_phone_and_speaker_rates():
    entries = {"two": "t U", "too": "t U", "tu": "t u", "one": "w V n"}
    lexicon = Lexicon({word: {tuple(phones.split()): 1.0} for word, phones in entries.items()})
    references = {"a": ["one", "two"], "b": ["one"], "c": ["two"]}
    hypotheses = {"a": ["one", "too"], "b": ["one"], "c": ["tu"]}
    scores = score_hypotheses(references, hypotheses, {"a": "x", "b": "x", "c": "y"}, lexicon)
    assert [scores.overall[name] for name in ("wer", "ser", "cer", "per")] == [50, 66.67, 25, 10]
    speaker_wers = {speaker: metrics["wer"] for speaker, metrics in scores.by_speaker.items()}
    assert speaker_wers == {"x": 33.33, "y": 100}


def test_wer_interval_matches_normal_approximation_for_many_speakers():
    error_counts = np.random.default_rng(0).integers(0, 40, 400)
    speakers = [
        {"substitutions": count, "deletions": 0, "insertions": 0, "words": 100}
        for count in error_counts
    ]
    margin = 1.96 * error_counts.std() / np.sqrt(len(speakers))
    expected = {"wer_low": error_counts.mean() - margin, "wer_high": error_counts.mean() + margin}
    assert compute_wer_interval(speakers) == pytest.approx(expected, abs=0.1)


def test_frame_metrics_omit_accuracy_without_frames():
    rows = [{"frames": "2", "right": "2"}, {"frames": "1", "right": "0"}]
    assert compute_frame_metrics(rows) == {"frame_accuracy": 66.67, "frames": 3}
    assert compute_frame_metrics([]) == {"frames": 0}


def test_choose_weights_prefers_broad_minimum_to_outlier(tmp_path):
    grid = make_weight_grid(range(1, 9), [0, 1])
    error_counts = [9, 0, 9, 5, 2, 1, 2, 5]
    texts = [make_text(count + extra_count) for count in error_counts for extra_count in (1, 0)]
    hypotheses = GridHypotheses()
    hypotheses.add_utterance("u", texts)
    hypotheses.save(tmp_path / "hypotheses.tsv")
    grid_index = choose_weights(GridHypotheses(tmp_path / "hypotheses.tsv"), {"u": []}, grid)
    assert grid.reshape(-1, 2)[grid_index].tolist() == [6, 1]


@pytest.mark.parametrize(("gain_per_step", "expected_weight"), [(1, 3), (9, 5)])
def test_choose_weights_selects_grid_edge_only_for_large_gain(gain_per_step, expected_weight):
    lm_weights = range(1, 6)
    hypotheses = GridHypotheses()
    hypotheses.add_utterance("u", [make_text(60 - gain_per_step * w) for w in lm_weights])
    grid_index = choose_weights(hypotheses, {"u": []}, make_weight_grid(lm_weights, [0]))
    assert lm_weights[grid_index] == expected_weight
