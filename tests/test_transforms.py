"""LDA, MLLT and fMLLR."""

import numpy as np
import pytest

from senone.formats.kaldi import archive_writer, encode_matrix, read_archive, read_matrix
from senone.gmm import Gaussians, transforms
from senone.gmm.estimation import (
    accumulate_group_stats,
    estimate_single_gaussians,
    find_best_gaussians,
)
from senone.gmm.model import apply_affine_transform
from senone.gmm.transforms import FmllrEstimator, estimate_lda, estimate_mllt

FEATURE_DIM = 5
GAUSSIAN_COUNT = 12


@pytest.fixture
def mixture_sample():
    """One pdf of well-separated Gaussians, frames sampled from it, and each frame's Gaussian."""
    rng = np.random.default_rng(0)
    gaussians = Gaussians(
        pdf=np.zeros(GAUSSIAN_COUNT, int),
        weight=np.full(GAUSSIAN_COUNT, 1 / GAUSSIAN_COUNT),
        mean=rng.normal(0, 20, (GAUSSIAN_COUNT, FEATURE_DIM)),
        variance=rng.uniform(0.3, 3, (GAUSSIAN_COUNT, FEATURE_DIM)),
    )
    gaussian_ids = rng.integers(GAUSSIAN_COUNT, size=20_000)
    frames = rng.normal(gaussians.mean[gaussian_ids], gaussians.variance[gaussian_ids] ** 0.5)
    return gaussians, frames.astype(np.float32), gaussian_ids


def distort_frames(frames, scale):
    """Apply an affine transform that differs from the identity by noise of this `scale`."""
    shape = (FEATURE_DIM, FEATURE_DIM + 1)
    transform = np.eye(*shape) + np.random.default_rng(1).normal(0, scale, shape)
    return apply_affine_transform(frames, transform)


def accumulate_class_stats(frames, class_ids):
    return accumulate_group_stats(frames, class_ids, GAUSSIAN_COUNT)[:, : FEATURE_DIM + 1]


def write_kaldi_features(path, frames):
    with archive_writer(path) as write_entry:
        write_entry("u", encode_matrix(frames))


def test_lda_matches_kaldi_up_to_sign(kaldi, tmp_path, mixture_sample):
    _, frames, class_ids = mixture_sample
    frames = distort_frames(frames, 0.5)
    write_kaldi_features(tmp_path / "feats", frames)
    transition_ids = 2 * class_ids + 1
    (tmp_path / "ali").write_text(f"u {' '.join(map(str, transition_ids))}\n")
    states = (
        "<State> 0 <PdfClass> 0 <Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State>"
    )
    phones = f"<ForPhones> {' '.join(map(str, range(1, GAUSSIAN_COUNT + 1)))} </ForPhones>"
    (tmp_path / "topo").write_text(
        f"<Topology> <TopologyEntry> {phones} {states} </TopologyEntry> </Topology>"
    )
    kaldi(
        f"gmm-init-mono topo {FEATURE_DIM} mdl tree;"
        "ali-to-post ark:ali ark:- | acc-lda mdl ark:feats ark:- acc;"
        "est-lda --dim=3 lda acc; (printf 'm '; cat lda) >lda.ark",
        tmp_path,
    )
    expected = dict(read_archive(tmp_path / "lda.ark", read_matrix))["m"]
    scatter = frames.T.astype(float) @ frames
    actual = estimate_lda(scatter, accumulate_class_stats(frames, class_ids), output_dim=3)
    signs = np.sign(actual[:, :1] * expected[:, :1])
    np.testing.assert_allclose(actual * signs, expected, atol=1e-3)


def test_lda_is_finite_with_constant_dimension(mixture_sample):
    _, frames, class_ids = mixture_sample
    frames[:, 0] = 0
    lda = estimate_lda(frames.T @ frames, accumulate_class_stats(frames, class_ids), output_dim=9)
    assert np.isfinite(lda).all()


def test_mllt_restores_diagonal_covariances(mixture_sample):
    _, frames, gaussian_ids = mixture_sample
    frames = distort_frames(frames, 0.3)
    for _ in range(30):
        stats = accumulate_group_stats(frames, gaussian_ids, GAUSSIAN_COUNT)
        mllt = estimate_mllt(estimate_single_gaussians(stats), frames, gaussian_ids)
        frames = (frames @ mllt.T).astype(np.float32)
    for gaussian_id in range(GAUSSIAN_COUNT):
        correlations = np.corrcoef(frames[gaussian_ids == gaussian_id].T)
        np.testing.assert_allclose(correlations, np.eye(FEATURE_DIM), atol=0.1)


def test_fmllr_inverts_distortion_and_matches_kaldi(kaldi, tmp_path, mixture_sample, monkeypatch):
    monkeypatch.setattr(transforms, "FMLLR_PRIOR_FRAMES", 0)
    gaussians, frames, gaussian_ids = mixture_sample
    distorted = distort_frames(frames, 0.03)
    pdfs = np.zeros(len(frames), np.int32)
    assert (find_best_gaussians(gaussians.to_mixtures(), distorted, pdfs) == gaussian_ids).all()
    actual = FmllrEstimator(gaussians, np.array([True])).estimate_transform(distorted, pdfs)
    assert abs(distorted - frames).mean() > 0.5
    assert abs(apply_affine_transform(distorted, actual) - frames).mean() < 0.03

    parameters = {
        "WEIGHTS": gaussians.weight,
        "MEANS_INVVARS": gaussians.mean / gaussians.variance,
        "INV_VARS": 1 / gaussians.variance,
    }
    body = b"".join(
        f"<{name}> ".encode() + encode_matrix(values) for name, values in parameters.items()
    )
    (tmp_path / "gmm").write_bytes(b"\0B<DiagGMM> " + body + b"</DiagGMM> ")
    write_kaldi_features(tmp_path / "feats", distorted)
    kaldi("gmm-global-est-fmllr gmm ark:feats ark:transforms", tmp_path)
    expected = dict(read_archive(tmp_path / "transforms", read_matrix))["u"]
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_fmllr_returns_none_with_too_few_aligned_frames(mixture_sample):
    gaussians, frames, _ = mixture_sample
    estimator = FmllrEstimator(gaussians, np.array([True]))
    assert estimator.estimate_transform(frames[:499], np.zeros(499, np.int32)) is None
    assert estimator.estimate_transform(frames[:600], np.full(600, -1, np.int32)) is None


def test_fmllr_is_finite_with_constant_frames(mixture_sample):
    gaussians, frames, _ = mixture_sample
    estimator = FmllrEstimator(gaussians, np.array([True]))
    transform = estimator.estimate_transform(np.tile(frames[0], (600, 1)), np.zeros(600, np.int32))
    assert np.isfinite(transform).all()
