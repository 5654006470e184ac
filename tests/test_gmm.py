"""Gaussian estimation, decision tree building and Viterbi training."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from interruption import InterruptingCheckpoint, TrainingInterrupted
from senone.config.gmm import (
    LdaTrainingConfig,
    MonophoneTrainingConfig,
    SatTrainingConfig,
    TriphoneTrainingConfig,
)
from senone.corpus import read_transcripts
from senone.features import FeatureReader
from senone.formats import FrameStore
from senone.formats.checkpoint import Checkpoint
from senone.formats.feature_metadata import FeatureTransform
from senone.gmm import Gaussians
from senone.gmm.estimation import (
    accumulate_stats,
    group_frames_by_pdf,
    split_gaussians,
    update_gaussians,
)
from senone.gmm.training import train_gmm
from senone.gmm.training_set import load_training_set
from senone.gmm.tree_building import build_decision_tree, build_monophone_tree
from senone.hmm.model import Hmm
from senone.hmm.phones import FIRST_SPEECH_ID, Phones
from senone.hmm.tree import CENTER, LEFT, STATE, find_pdf
from senone.text.lexicon import Lexicon


def test_accumulate_stats_matches_numpy():
    rng = np.random.default_rng(0)
    gaussians = Gaussians(
        pdf=np.repeat(np.arange(4), [1, 2, 5, 3]),
        weight=rng.uniform(0.1, 1, 11),
        mean=rng.normal(size=(11, 6)),
        variance=rng.uniform(0.5, 2, (11, 6)),
    )
    frames = rng.normal(size=(999, 6)).astype(np.float32)
    pdfs = rng.integers(-1, 3, 999, np.int32)
    frames_by_pdf = group_frames_by_pdf(pdfs, 4)
    stats, log_likelihood = accumulate_stats(gaussians, frames, frames_by_pdf, thread_count=2)

    aligned_frames = frames[pdfs >= 0].astype(float)
    is_in_frame_pdf = pdfs[pdfs >= 0, None] == gaussians.pdf
    exponents = -((aligned_frames[:, None] - gaussians.mean) ** 2) / (2 * gaussians.variance)
    densities = np.exp(exponents) / np.sqrt(2 * np.pi * gaussians.variance)
    likelihoods = gaussians.weight * densities.prod(2) * is_in_frame_pdf
    posteriors = likelihoods / likelihoods.sum(1, keepdims=True)
    frame_stats = np.column_stack([np.ones(len(aligned_frames)), aligned_frames, aligned_frames**2])
    np.testing.assert_allclose(stats, posteriors.T @ frame_stats, atol=0.05)
    assert log_likelihood == pytest.approx(np.log(likelihoods.sum(1)).sum(), rel=1e-6)


def test_split_and_update_recover_two_clusters_and_keep_unseen_pdf():
    rng = np.random.default_rng(0)
    clusters = [rng.normal(-3, 1, (3000, 2)), rng.normal(3, 0.5, (1000, 2))]
    frames = np.concatenate(clusters).astype(np.float32)
    frames_by_pdf = group_frames_by_pdf(np.zeros(len(frames), np.int32), 2)
    gaussians = Gaussians(np.arange(2), np.ones(2), np.zeros((2, 2)), np.full((2, 2), 9.0))
    gaussians = split_gaussians(gaussians, np.array([len(frames), 0]), 3, rng)
    for _ in range(40):
        stats, _ = accumulate_stats(gaussians, frames, frames_by_pdf, thread_count=1)
        gaussians = update_gaussians(gaussians, stats, variance_smoothing=0)
    gaussians = gaussians.select_rows(np.lexsort((gaussians.weight, gaussians.pdf)))
    assert gaussians.pdf.tolist() == [0, 0, 1]
    np.testing.assert_allclose(gaussians.weight, [0.25, 0.75, 1], atol=0.01)
    np.testing.assert_allclose(gaussians.mean[:, 0], [3, -3, 0], atol=0.1)
    np.testing.assert_allclose(gaussians.variance[:, 0], [0.25, 1, 9], atol=0.1)


def get_singleton_ids(phones):
    """Return the id of each phone as a one-phone word."""
    return [phones.encode((name,))[0] for name in phones.names]


def make_contexts(left_ids, center_ids, right_ids):
    return np.array(list(product(left_ids, center_ids, right_ids, range(3))), np.int32)


def build_tree_from_means(phones, contexts, means):
    """Build a tree from 200 one-dimensional frames of unit variance per context."""
    stats = 200 * np.column_stack([np.ones_like(means), means, means**2 + 1])
    return build_decision_tree(phones, contexts, stats, max_leaf_count=1000)


def test_tree_splits_only_on_informative_context():
    """Only the first state of `a` depends on its context: on whether `b` or `c` precedes it."""
    phones = Phones(list("abcde"))
    phone_ids = get_singleton_ids(phones)
    a, b, c, _, e = phone_ids
    contexts = make_contexts(phone_ids, phone_ids, phone_ids)
    center_masks = [contexts[:, CENTER] == phone_id for phone_id in phone_ids]
    means = np.select(center_masks, [0, 50, 52, 90, 93]) + 30.0 * contexts[:, STATE]
    is_first_state_of_a = (contexts[:, CENTER] == a) & (contexts[:, STATE] == 0)
    means[is_first_state_of_a & np.isin(contexts[:, LEFT], [b, c])] += 9
    tree = build_tree_from_means(phones, contexts, means)
    assert Hmm.create_untrained(phones, tree).pdf_count == 2 + 5 * 3 + 1
    after_a, after_b, after_c, after_d, after_e = (
        find_pdf(tree, left_id, a, e, 0) for left_id in phone_ids
    )
    assert after_b == after_c != after_a == after_d == after_e


def test_monophone_tree_has_one_pdf_per_hmm_state():
    phones = Phones(list("abcde"))
    assert Hmm.create_untrained(phones, build_monophone_tree(phones)).pdf_count == 2 * 5 + 5 * 3


def test_stress_and_tone_variants_share_pdfs_unless_their_stats_differ():
    variants = ["AH0", "AH1", "a˥", "a˩˧", "e", "ˈe"]
    phones = Phones([*variants, "2", "9", *(f"p{index}" for index in range(11))])
    phone_ids = get_singleton_ids(phones)
    speech_roots = phones.root_ids[phone_ids] - FIRST_SPEECH_ID
    assert speech_roots.tolist() == [0, 0, 1, 1, 2, 2, *range(3, 16)]
    contexts = make_contexts([0], phone_ids[:4], [0])
    means = 30.0 * contexts[:, STATE]
    means[contexts[:, CENTER] == phone_ids[1]] += 9
    tree = build_tree_from_means(phones, contexts, means)
    pdfs = [find_pdf(tree, 0, phone_id, 0, 1) for phone_id in phone_ids[:4]]
    assert pdfs[0] != pdfs[1]
    assert pdfs[2] == pdfs[3]


def test_stressed_phone_shares_root_when_it_sorts_last():
    phones = Phones(["a", "z", "ˈa"])
    phone_ids = get_singleton_ids(phones)
    contexts = make_contexts([0], phone_ids, [0])
    tree = build_tree_from_means(phones, contexts, 30.0 * contexts[:, STATE])
    unstressed_pdf, other_pdf, stressed_pdf = (
        find_pdf(tree, 0, phone_id, 0, 1) for phone_id in phone_ids
    )
    assert unstressed_pdf == stressed_pdf != other_pdf


@pytest.mark.parametrize(
    "config",
    [
        MonophoneTrainingConfig(),
        TriphoneTrainingConfig(align_with="mono"),
        LdaTrainingConfig(align_with="mono", transform_iterations=(2, 5)),
        SatTrainingConfig(align_with="mono", transform_iterations=(2, 5)),
    ],
    ids=lambda config: config.kind,
)
def test_training_is_independent_of_threads_and_interruption(reference_workspace, tmp_path, config):
    config = replace(
        config, iteration_count=8, realign_iterations=(2, 6), gaussian_count=200, max_hours=0.04
    )
    results = reference_workspace.results
    (feature_directory,) = results.glob("features/mfcc-*")
    features = FeatureReader(
        list(feature_directory.glob("*.frames")),
        feature_directory / "all.speakers",
        FeatureTransform.from_config(config),
    )
    lexicon = Lexicon.load(results / "lang/lexicon.txt")
    transcripts = read_transcripts(results / "corpus/train.tsv")
    alignments = None if config.kind == "mono" else FrameStore(*results.glob("mono/align/*.frames"))

    def train_to_bytes(checkpoint, thread_count, training_config=config):
        training_set = load_training_set(
            features, transcripts, lexicon, results / "corpus/audio.tsv", config, thread_count
        )
        assert 0.039 < training_set.hours <= 0.04
        model = train_gmm(training_set, alignments, training_config, checkpoint, thread_count)
        model.save(tmp_path / "model")
        return (tmp_path / "model").read_bytes()

    expected = train_to_bytes(Checkpoint(tmp_path / "unused", "key", 99), thread_count=1)
    with pytest.raises(TrainingInterrupted):
        train_to_bytes(InterruptingCheckpoint(tmp_path / "checkpoint", 4), thread_count=3)
    checkpoint = InterruptingCheckpoint(tmp_path / "checkpoint", 99)
    assert train_to_bytes(checkpoint, thread_count=2) == expected
    assert checkpoint.remaining_save_count == 99 - 4

    checkpoint = Checkpoint(tmp_path / "other", "key", 99)
    assert train_to_bytes(checkpoint, 1, replace(config, seed=2)) != expected
