"""Graph construction and search, compared with exhaustive enumeration of paths and with Kaldi."""

import os
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest

from ngrams import compute_log_probability
from senone.config.features import FeatureConfig
from senone.decoding import viterbi
from senone.decoding.beam_search import find_best_path, run_beam_search, run_viterbi_search
from senone.decoding.emissions import PRECOMPUTED_SCORES
from senone.decoding.lattice import BeamSearchConfig, DecoderBuffers, decode_utterance
from senone.decoding.viterbi import NoPathError, ViterbiAligner
from senone.formats.feature_metadata import FeatureMetadata
from senone.formats.kaldi import archive_writer, encode_matrix
from senone.gmm import Gaussians, Gmm
from senone.graphs import Graph, Phones
from senone.graphs.graph import load_graph, save_graph, serialize_graph
from senone.graphs.hclg import build_decoding_graph
from senone.graphs.phone_graph import PhoneGraphCompiler, estimate_pronunciation_probabilities
from senone.graphs.transcript_graph import TranscriptGraphCompiler
from senone.hmm.model import EXIT, Hmm, PronunciationProbabilities
from senone.hmm.phones import FIRST_SPEECH_ID, MAX_STATES_PER_PHONE, SILENCE_ID
from senone.hmm.tree import (
    CENTER,
    LEFT,
    RIGHT,
    STATE,
    DecisionTree,
    find_contexts,
    find_pdf,
    find_pdfs,
)
from senone.lm.arpa import read_arpa, write_arpa
from senone.lm.kneser_ney import estimate_kneser_ney
from senone.text.lexicon import Lexicon
from senone.utils.errors import InputError

LEXICON = Lexicon(
    {
        "a": {("x",): 1.0, ("y",): 0.5},
        "ab": {("x", "y"): 1.0},
        "same": {("x", "y"): 0.7},
        "bab": {("y", "x", "y"): 1.0},
    }
)
VOCABULARY = list(LEXICON.entries)
PHONES = Phones(LEXICON.phones)
PDF_COUNT = 40
QUESTION_COUNT = 20
UNPRUNED = BeamSearchConfig(acoustic_scale=0.1, beam=1e4, max_active=10**6, lattice_beam=1e4)
SEARCH_WEIGHTS = np.array([[10.0, 0]])  # The LM weight that matches an acoustic scale of 0.1.


def make_random_hmm(rng):
    """Return an HMM with a random tree, transitions and pronunciation probabilities."""
    nodes = []

    def add_subtree(depth, context_columns):
        if depth == 0:
            return -1 - rng.integers(PDF_COUNT)
        context_column = rng.choice(context_columns)
        question = rng.integers(QUESTION_COUNT)
        yes_child = add_subtree(depth - 1, context_columns)
        no_child = add_subtree(depth - 1, context_columns)
        nodes.append([context_column, question, yes_child, no_child])
        return len(nodes) - 1

    roots = []
    for phone in range(len(PHONES)):
        # Silence and noise are context-independent.
        context_columns = [STATE] if phone < FIRST_SPEECH_ID else [LEFT, CENTER, RIGHT, STATE]
        roots.append(add_subtree(4, context_columns))
    questions = rng.random((QUESTION_COUNT, len(PHONES))) < 0.5
    tree = DecisionTree(np.array(roots, np.int32), np.array(nodes, np.int32), questions)
    hmm = Hmm.create_untrained(PHONES, tree)
    transition_counts = rng.uniform(5, 99, hmm.transitions.shape) * (hmm.transitions > 0)
    entries = {
        name: [rng.integers(1, 9), *rng.uniform(0.1, 0.9, 3)]
        for name in ("", "a x", "a y", "ab x y")
    }
    return replace(
        hmm.reestimate_transitions(transition_counts),
        pronunciation_probabilities=PronunciationProbabilities(0.3, entries),
    )


def make_random_scores(rng, frame_count, standard_deviation):
    return rng.normal(0, standard_deviation, (frame_count, PDF_COUNT)).astype(np.float32)


def compile_phone_graph(words, probabilities=None):
    return PhoneGraphCompiler(LEXICON, PHONES, probabilities)(words)


def build_transcript_graph(hmm, phone_graph):
    graph, _ = TranscriptGraphCompiler(hmm).build_graph(phone_graph)
    return graph


def compute_viterbi_cost(graph, frames, mixtures=PRECOMPUTED_SCORES, acoustic_scale=0.1):
    """Return the best path's cost from a search without pruning."""
    trellis = run_viterbi_search(
        graph, mixtures, frames, acoustic_scale, UNPRUNED.beam, UNPRUNED.max_active
    )
    _, cost = find_best_path(graph, trellis)
    return cost


def get_pronunciations(word):
    return LEXICON.entries.get(word, {("SPN",): 1})


def compute_pronunciation_cost(probabilities, words, pronunciations, silence_flags):
    """Return the cost of these pronunciations, given which word boundaries have silence."""

    def get_stats(word, pronunciation):
        default_stats = [0, probabilities.silence_probability, 1, 1]
        return probabilities.entries.get(" ".join([word, *pronunciation]), default_stats)

    variants = list(zip(words, pronunciations, strict=True))
    boundary = ("", ())
    probability = 1
    bigrams = pairwise([boundary, *variants, boundary])
    for (left, right), has_silence in zip(bigrams, silence_flags, strict=True):
        _, silence_after_probability, _, _ = get_stats(*left)
        _, _, nonsilence_factor, silence_factor = get_stats(*right)
        if has_silence:
            probability *= silence_after_probability * silence_factor
        else:
            probability *= (1 - silence_after_probability) * nonsilence_factor
    for word, pronunciation in variants:
        counts = {
            candidate: get_stats(word, candidate)[0] + lexicon_probability
            for candidate, lexicon_probability in get_pronunciations(word).items()
        }
        probability *= counts[pronunciation] / max(1, *counts.values())
    return -np.log(probability)


def compute_exhaustive_transcript_cost(hmm, words, scaled_scores):
    """Return the lowest cost over all pronunciations and silences."""
    best_cost = np.inf
    for pronunciations in product(*map(get_pronunciations, words)):
        for silence_flags in product([False, True], repeat=len(words) + 1):
            phones = [SILENCE_ID] if silence_flags[0] else []
            for pronunciation, has_silence in zip(pronunciations, silence_flags[1:], strict=True):
                phones += PHONES.encode(pronunciation)
                if has_silence:
                    phones.append(SILENCE_ID)
            if phones and 3 * len(phones) <= len(scaled_scores):
                cost = compute_pronunciation_cost(
                    hmm.pronunciation_probabilities, words, pronunciations, silence_flags
                )
                cost += compute_phone_sequence_cost(hmm, phones, scaled_scores)
                best_cost = min(best_cost, cost)
    return best_cost


def compute_phone_sequence_cost(hmm, phones, scaled_scores):
    """Return the Viterbi cost of one phone sequence, from a dense transition matrix."""
    states = [
        (position, state_index)
        for position, phone in enumerate(phones)
        for state_index in range(PHONES.state_counts[phone])
    ]
    padded_phones = [0, *phones, 0]
    transition_costs = np.full((len(states), len(states) + 1), np.inf)
    pdfs = []
    for state, (position, state_index) in enumerate(states):
        pdfs.append(find_pdf(hmm.tree, *padded_phones[position : position + 3], state_index))
        probabilities = hmm.transitions[phones[position], state_index]
        leave_probability = 1 - probabilities[state_index]
        for destination in np.flatnonzero(probabilities):
            if destination == state_index:
                cost = -0.1 * np.log(probabilities[state_index])
            else:
                cost = -0.1 * np.log(leave_probability)
                cost -= np.log(probabilities[destination] / leave_probability)
            target = state + 1 if destination == EXIT else state - state_index + destination
            transition_costs[state, target] = cost
    costs = np.full(len(states) + 1, np.inf)
    costs[0] = 0
    for frame_scores in scaled_scores:
        costs = ((costs[:-1] - frame_scores[pdfs])[:, None] + transition_costs).min(axis=0)
    return costs[-1]


@pytest.mark.parametrize("seed", range(12))
def test_transcript_graph_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    hmm = make_random_hmm(rng)
    words = list(rng.choice(["a", "a", "ab", "bab", "unknown"], seed % 4))
    scores = make_random_scores(rng, 40, 20)
    phone_graph = compile_phone_graph(words, hmm.pronunciation_probabilities)

    cost = compute_viterbi_cost(build_transcript_graph(hmm, phone_graph), scores)
    expected_cost = compute_exhaustive_transcript_cost(hmm, words, 0.1 * scores)
    assert cost == pytest.approx(expected_cost, abs=1e-3)

    labels = ViterbiAligner(hmm, [1e4])(phone_graph, PRECOMPUTED_SCORES, scores)
    expected_pdfs = find_pdfs(hmm.tree, find_contexts(labels[:, 0].copy()))
    np.testing.assert_array_equal(labels[:, 1], expected_pdfs)


@pytest.mark.parametrize(("seed", "order"), list(product(range(3), [1, 2, 3])))
def test_decoding_graph_gives_the_best_sentence_for_each_lm_weight(seed, order):
    rng = np.random.default_rng(seed)
    hmm = make_random_hmm(rng)
    training_text = [rng.choice([*VOCABULARY, "unknown"], rng.integers(1, 4)) for _ in range(12)]
    language_model = estimate_kneser_ney(training_text, order)
    graph, words = build_decoding_graph(hmm, LEXICON, language_model)
    ngrams = dict(language_model.items())
    scores = make_random_scores(rng, 14, 30)
    weights = np.array([[10, 0], [4, 1], [30, -2.0]])

    def compute_sentence_cost(sentence, lm_weight, word_penalty):
        padded_sentence = ("<s>", *sentence, "</s>")
        log_probability = 0
        for position in range(1, len(padded_sentence)):
            history = padded_sentence[max(position - order + 1, 0) : position]
            log_probability += compute_log_probability(ngrams, history, padded_sentence[position])
        transcript_cost = compute_exhaustive_transcript_cost(hmm, sentence, scores / lm_weight)
        return transcript_cost - np.log(10) * log_probability + word_penalty * len(sentence)

    phone_counts = {word: len(next(iter(LEXICON.entries[word]))) for word in VOCABULARY}
    sentences = [
        sentence
        for length in range(5)
        for sentence in product(VOCABULARY, repeat=length)
        if sum(phone_counts[word] for word in sentence) < 5
    ]
    best_costs = [
        min(compute_sentence_cost(sentence, *weight_pair) for sentence in sentences)
        for weight_pair in weights
    ]
    # Back-off arcs also let a path reach an n-gram's word through a shorter history.
    tolerance = 0.01 if order < 3 else 0.3
    hypotheses = decode_utterance(graph, PRECOMPUTED_SCORES, scores, UNPRUNED, weights)
    for word_ids, weight_pair, best_cost in zip(hypotheses, weights, best_costs, strict=True):
        hypothesis = [words[word_id] for word_id in word_ids]
        assert compute_sentence_cost(hypothesis, *weight_pair) <= best_cost + tolerance
    if order < 3:
        assert compute_viterbi_cost(graph, scores) == pytest.approx(best_costs[0], abs=0.02)


def test_max_active_limits_the_tokens_per_frame():
    rng = np.random.default_rng(0)
    language_model = estimate_kneser_ney([VOCABULARY], 2)
    graph, _ = build_decoding_graph(make_random_hmm(rng), LEXICON, language_model)
    scores = make_random_scores(rng, 300, 10)

    tokens, first_token, _ = run_viterbi_search(graph, PRECOMPUTED_SCORES, scores, 0.1, 20.0, 12)
    is_emitting = tokens[: first_token[-1]]["state"] < len(graph.pdf)
    active_counts = np.add.reduceat(is_emitting, first_token[:-1], dtype=int)
    assert max(active_counts) == 12

    config = BeamSearchConfig(acoustic_scale=0.1, beam=20, max_active=12, lattice_beam=0)
    (word_ids,) = decode_utterance(graph, PRECOMPUTED_SCORES, scores, config, SEARCH_WEIGHTS)
    assert len(word_ids) > 3


@pytest.mark.parametrize("frame_count", [9, 16, 17, 70])
def test_lazy_gmm_scores_equal_precomputed_scores(frame_count):
    rng = np.random.default_rng(frame_count)
    gaussian_pdfs = np.repeat(np.arange(PDF_COUNT), rng.integers(1, 6, PDF_COUNT))
    weights = rng.uniform(0.1, 1, len(gaussian_pdfs))
    means = rng.normal(size=(len(gaussian_pdfs), 7))
    variances = rng.uniform(0.3, 3, means.shape)
    mixtures = Gaussians(gaussian_pdfs, weights, means, variances).to_mixtures()
    features = rng.normal(size=(frame_count, 7)).astype(np.float32)
    exponents = -((features[:, None] - means) ** 2) / (2 * variances)
    densities = (np.exp(exponents) / np.sqrt(2 * np.pi * variances)).prod(axis=2)
    likelihoods = (weights * densities) @ np.eye(PDF_COUNT)[gaussian_pdfs]
    log_likelihoods = np.log(likelihoods).astype(np.float32)
    graph = build_transcript_graph(make_random_hmm(rng), compile_phone_graph(["a", "ab"]))

    cost = compute_viterbi_cost(graph, features, mixtures, acoustic_scale=1.0)
    expected_cost = compute_viterbi_cost(graph, log_likelihoods, acoustic_scale=1.0)
    assert cost < np.inf
    assert cost == pytest.approx(expected_cost, abs=2e-3)


def test_aligner_retries_with_each_beam_before_it_fails():
    hmm = make_random_hmm(np.random.default_rng(0))
    phone_graph = compile_phone_graph(["bab", "bab"])
    scores = make_random_scores(np.random.default_rng(1), 18, 30)
    with pytest.raises(NoPathError, match="beam of 1"):
        ViterbiAligner(hmm, [1])(phone_graph, PRECOMPUTED_SCORES, scores)
    retrying_aligner = ViterbiAligner(hmm, [1, 400])
    hmm_states = retrying_aligner(phone_graph, PRECOMPUTED_SCORES, scores)[:, 0]
    assert (hmm_states % MAX_STATES_PER_PHONE).tolist() == [0, 1, 2] * 6
    with pytest.raises(NoPathError, match="17 frames"):
        retrying_aligner(phone_graph, PRECOMPUTED_SCORES, scores[:17])


def make_random_graph(rng, emitting_count, nonemitting_count):
    """Return a graph with unsorted arcs, negative costs and chains of non-emitting states."""
    state_count = emitting_count + nonemitting_count
    sources = np.sort(rng.integers(state_count, size=6 * state_count))
    targets = rng.integers(state_count, size=len(sources))
    is_allowed = (targets < emitting_count) | (targets > np.maximum(sources, emitting_count))
    sources = sources[is_allowed]
    targets = targets[is_allowed]
    pdfs = rng.integers(PDF_COUNT, size=emitting_count, dtype=np.int32)
    is_final = rng.random(state_count) < 0.5
    final_costs = np.where(is_final, rng.random(state_count), np.inf)
    arc_costs = rng.uniform(-0.5, 3, len(targets))
    # The product is often 0, which is no word.
    word_ids = rng.integers(3, size=len(targets), dtype=np.int32)
    word_ids *= rng.integers(9, size=len(targets), dtype=np.int32)
    return Graph(
        pdf=pdfs,
        hmm_state=np.zeros(emitting_count, np.int32),
        final=final_costs.astype(np.float32),
        first_arc=np.searchsorted(sources, np.arange(state_count + 1)).astype(np.int32),
        target=targets.astype(np.int32),
        cost=arc_costs.astype(np.float32),
        word=word_ids,
    )


def run_exhaustive_search(graph, scaled_scores, word_penalty):
    """Return the cost and word ids of the best path, by relaxing every arc on every frame."""
    emitting_count = len(graph.pdf)
    no_path = (np.inf, [])

    def relax_arcs(paths):
        """Add the paths into non-emitting states to `paths`, and return those into the others."""
        next_paths = {}
        for state in range(len(graph.final)):
            cost, word_ids = paths.get(state, no_path)
            for arc in range(graph.first_arc[state], graph.first_arc[state + 1]):
                target = graph.target[arc]
                word_id = int(graph.word[arc])
                new_cost = cost + float(graph.cost[arc])
                if word_id:
                    new_path = (new_cost + word_penalty, [*word_ids, word_id])
                else:
                    new_path = (new_cost, word_ids)
                destination = next_paths if target < emitting_count else paths
                destination[target] = min(destination.get(target, no_path), new_path)
        return next_paths

    paths = {emitting_count: (0.0, [])}
    for frame_scores in scaled_scores:
        paths = {
            state: (cost - frame_scores[graph.pdf[state]], word_ids)
            for state, (cost, word_ids) in relax_arcs(paths).items()
        }
    relax_arcs(paths)
    return min((cost + graph.final[state], word_ids) for state, (cost, word_ids) in paths.items())


@pytest.mark.parametrize(
    ("seed", "emitting_count"), [(0, 6), (1, 6), (2, 20), (3, 20), (4, 20), (5, 500)]
)
def test_lattice_rescoring_matches_exhaustive_search_on_random_graphs(seed, emitting_count):
    rng = np.random.default_rng(seed)
    graph = make_random_graph(rng, emitting_count, emitting_count)
    weights = np.column_stack([rng.uniform(3, 30, 19), rng.uniform(-1, 2, 19)])
    # The buffers have to grow, and then hold stale data from earlier utterances.
    buffers = DecoderBuffers(graph)
    buffers.tokens = buffers.tokens[:1].copy()
    buffers.nodes = buffers.nodes[:1].copy()
    buffers.links = buffers.links[:1].copy()
    frame_counts = [12, 0, 5] if emitting_count < 100 else [4]
    compared_frame_counts = set()
    for frame_count in frame_counts:
        scores = make_random_scores(rng, frame_count, 10)
        hypotheses = decode_utterance(graph, PRECOMPUTED_SCORES, scores, UNPRUNED, weights, buffers)
        best_cost, best_word_ids = run_exhaustive_search(graph, 0.1 * scores, 0)
        assert compute_viterbi_cost(graph, scores) == pytest.approx(best_cost, abs=1e-3)
        if best_cost == np.inf:
            continue
        expected_hypotheses = [
            run_exhaustive_search(graph, scores / lm_weight, word_penalty)[1]
            for lm_weight, word_penalty in weights
        ]
        assert hypotheses == expected_hypotheses
        one_best_config = UNPRUNED._replace(lattice_beam=0)
        one_best = decode_utterance(
            graph, PRECOMPUTED_SCORES, scores, one_best_config, SEARCH_WEIGHTS, buffers
        )
        assert one_best == [best_word_ids]
        compared_frame_counts.add(frame_count)
    # Only the empty utterance may have no complete path, and so skip the comparison.
    assert compared_frame_counts >= set(frame_counts) - {0}


def test_beam_search_keeps_a_path_whose_arcs_cost_more_than_the_beam():
    graph = Graph(
        pdf=np.array([0, 0], np.int32),
        hmm_state=np.array([0, 0], np.int32),
        final=np.array([np.inf, 0, np.inf], np.float32),
        first_arc=np.array([0, 1, 1, 2], np.int32),
        target=np.array([1, 0], np.int32),
        cost=np.array([50, 50], np.float32),
        word=np.array([2, 1], np.int32),
    )
    config = BeamSearchConfig(acoustic_scale=0.1, beam=5, max_active=100, lattice_beam=1)

    def decode_frames(frame_count):
        scores = np.zeros((frame_count, 1), np.float32)
        return decode_utterance(graph, PRECOMPUTED_SCORES, scores, config, SEARCH_WEIGHTS)

    assert decode_frames(2) == [[1, 2]]
    assert decode_frames(4) == [[]]


def test_viterbi_search_removes_dead_tokens_and_keeps_the_best_path():
    rng = np.random.default_rng(0)
    phone_graph = compile_phone_graph(list(rng.choice(VOCABULARY, 40)))
    graph = build_transcript_graph(make_random_hmm(rng), phone_graph)
    scores = make_random_scores(rng, 4000, 10)
    arguments = (graph, PRECOMPUTED_SCORES, scores, 0.1, UNPRUNED.beam, UNPRUNED.max_active)
    buffers = DecoderBuffers(graph)

    compact_trellis = run_viterbi_search(*arguments)
    full_trellis = run_beam_search(
        *arguments, buffers.tokens, buffers.token_indices, keep_lattice=True
    )
    assert 10 * len(compact_trellis.tokens) < full_trellis.first_token[-1]
    path, cost = find_best_path(graph, compact_trellis)
    assert cost < np.inf
    np.testing.assert_equal((path, cost), find_best_path(graph, full_trellis))


@pytest.mark.usefixtures("kaldi")
@pytest.mark.parametrize("seed", range(2))
def test_decoding_matches_kaldi_with_its_hclg(tmp_path, monkeypatch, seed):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    from kaldi import Kaldi

    rng = np.random.default_rng(seed)
    hmm = replace(make_random_hmm(rng), pronunciation_probabilities=None)
    gaussian_pdfs = np.repeat(np.arange(PDF_COUNT), 2)
    means = rng.normal(0, 3, (len(gaussian_pdfs), 5))
    variances = rng.uniform(0.3, 1, means.shape)
    gaussians = Gaussians(gaussian_pdfs, np.full(len(gaussian_pdfs), 0.5), means, variances)
    model = Gmm(hmm, gaussians, FeatureMetadata(FeatureConfig()))
    sentences = [rng.choice([*VOCABULARY, "unknown"], rng.integers(1, 6)) for _ in range(40)]
    write_arpa(tmp_path / "full", estimate_kneser_ney(sentences, 4))
    # Pruning 4-grams leaves histories that have a back-off weight, but that no n-gram extends.
    lines = (tmp_path / "full").read_text().splitlines()
    kept_lines = [line for line in lines if line.count(" ") < 3 or rng.random() < 0.3]
    (tmp_path / "pruned").write_text("\n".join(kept_lines))
    write_arpa(tmp_path / "lm", read_arpa(tmp_path / "pruned"))
    utterances = {str(index): rng.normal(0, 3, (60, 5)).astype(np.float32) for index in range(20)}

    kaldi_recipe = Kaldi(tmp_path, Path(os.environ["KALDI_BIN"]))
    kaldi_recipe.prepare_language(LEXICON, {})
    kaldi_recipe.convert_model(model, "tri")
    kaldi_recipe.make_graph("tri", LEXICON, tmp_path / "lm")
    with archive_writer(tmp_path / "frames") as write_entry:
        for utterance_id, features in utterances.items():
            write_entry(utterance_id, encode_matrix(features))
    expected = kaldi_recipe.decode("tri", "ark:frames", "--beam=1000 --acoustic-scale=0.5")

    graph, words = build_decoding_graph(hmm, LEXICON, read_arpa(tmp_path / "lm"))
    config = BeamSearchConfig(acoustic_scale=0.5, beam=1000, max_active=10**6, lattice_beam=1)
    weights = np.array([[2.0, 0]])
    for utterance_id, features in utterances.items():
        (word_ids,) = decode_utterance(graph, gaussians.to_mixtures(), features, config, weights)
        assert [words[word_id] for word_id in word_ids] == expected[utterance_id]
    assert sum(map(len, expected.values())) > 60


def test_windowed_alignment_equals_unwindowed_alignment(monkeypatch):
    rng = np.random.default_rng(0)
    hmm = make_random_hmm(rng)
    phone_graph = compile_phone_graph(list(rng.choice(VOCABULARY, 150)))
    noise = make_random_scores(rng, 3000, 5)
    pdfs = ViterbiAligner(hmm, [1e5])(phone_graph, PRECOMPUTED_SCORES, noise)[:, 1]
    scores = noise + 40 * np.eye(PDF_COUNT, dtype=np.float32)[pdfs]
    aligner = ViterbiAligner(hmm, [60])
    expected = aligner(phone_graph, PRECOMPUTED_SCORES, scores)
    monkeypatch.setattr(viterbi, "WINDOW_FRAMES", 500)
    monkeypatch.setattr(viterbi, "_OVERLAP_FRAMES", 150)
    np.testing.assert_array_equal(aligner(phone_graph, PRECOMPUTED_SCORES, scores), expected)


def test_pronunciation_probabilities_match_a_worked_example():
    probabilities = estimate_pronunciation_probabilities(
        [[None, "a x", "b y", None], ["a x", None, "a y"]]
    )
    assert probabilities.silence_probability == 0.5
    silence_after = {name: stats[1] for name, stats in probabilities.entries.items()}
    expected = {"": (1 + 1) / 4, "a x": (1 + 1) / 4, "b y": (1 + 1) / 3, "a y": (0 + 1) / 3}
    assert silence_after == pytest.approx(expected, abs=1e-4)
    assert probabilities.entries["a x"][0] == 2
    assert probabilities.entries["a y"][2:] == pytest.approx([2 / 2.5, 3 / 2.5])


def test_get_aligned_variants_lists_pronunciations_and_silences():
    compiler = PhoneGraphCompiler(LEXICON, PHONES)
    words = ["A", "ab", "a"]
    # Nodes 0 to 11: boundary, silence, a as x, a as y, silence, the two of ab, silence, a as x,
    # a as y, silence, boundary.
    frame_nodes = np.array([1, 1, 3, 3, 5, 6, 7, 7, 8])
    variants = compiler.get_aligned_variants(words, compiler(words), frame_nodes)
    assert variants == [None, "a y", "ab x y", None, "a x"]


@pytest.mark.parametrize(
    ("arpa_sections", "message"),
    [("", "share no word"), ("\\1-grams:\n-1 a\n\\2-grams:\n-1 bab </s>\n", "no sentence")],
)
def test_decoding_graph_rejects_a_language_model_without_sentences(
    tmp_path, arpa_sections, message
):
    (tmp_path / "lm").write_text(f"\\data\\\n{arpa_sections}\\end\\\n")
    hmm = make_random_hmm(np.random.default_rng(0))
    with pytest.raises(InputError, match=message):
        build_decoding_graph(hmm, LEXICON, read_arpa(tmp_path / "lm"))


def test_hmm_serialization_uses_the_released_keys():
    hmm = make_random_hmm(np.random.default_rng(0))
    header, arrays = hmm.serialize()
    assert header == {
        "phones": ["x", "y"],
        "habits": [0.3, hmm.pronunciation_probabilities.entries],
    }
    assert list(arrays) == ["transitions", "tree.root", "tree.nodes", "tree.questions"]
    restored_hmm = Hmm.deserialize(header, arrays)
    assert restored_hmm.pronunciation_probabilities == hmm.pronunciation_probabilities
    np.testing.assert_equal(restored_hmm.tree, hmm.tree)

    chain_hmm = Hmm.create_for_sequence_training(Phones(["x", "y"], 2), hmm.tree, "chain")
    header, arrays = chain_hmm.serialize()
    assert header == {"phones": ["x", "y"], "habits": None, "states": 2, "scale": 1.0}
    assert Hmm.deserialize(header, arrays).self_loop_scale == 1.0


def test_graph_file_keeps_a_separate_adaptation_graph(tmp_path):
    rng = np.random.default_rng(0)
    graph = make_random_graph(rng, 6, 6)
    adaptation_graph = make_random_graph(rng, 4, 4)
    words = ["", *"abcdefghijklmnop"]  # One for each word id of a random graph.
    stored_keys = ["pdf", "hmm_state", "final", "first_arc", "target", "cost", "word"]
    assert list(serialize_graph(graph)) == stored_keys

    save_graph(tmp_path / "graph", graph, words, adaptation_graph)
    np.testing.assert_equal(load_graph(tmp_path / "graph"), (graph, words, adaptation_graph))
    save_graph(tmp_path / "graph", graph, words)
    loaded_graph, _, loaded_adaptation_graph = load_graph(tmp_path / "graph")
    assert loaded_adaptation_graph is loaded_graph
