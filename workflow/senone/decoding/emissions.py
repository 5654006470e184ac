"""Log-likelihoods of diagonal-covariance GMMs, computed for LANE_COUNT frames at once."""

from typing import NamedTuple

import numpy as np

from senone.utils.jit import compile_inline, compile_kernel
from senone.utils.simd import (
    LANE_COUNT,
    broadcast_scalar,
    compute_vector_exp,
    compute_vector_log,
    compute_vector_max,
    load_vector,
    store_vector,
)
from senone.utils.types import Float32Array, Int32Array


class Mixtures(NamedTuple):
    """The GMM of each pdf, in the form that the kernels evaluate.

    Gaussian g's weighted log density at x is constant[g] - |x * scale[g] + shift[g]|².
    """

    first_gaussian: Int32Array  # [pdfs + 1]
    scale: Float32Array  # [Gaussians, feature dim]
    shift: Float32Array  # [Gaussians, feature dim]
    constant: Float32Array  # [Gaussians]


# Tells a search that its frames are already [frames, pdfs] log-likelihoods, as from a network.
PRECOMPUTED_SCORES = Mixtures(
    first_gaussian=np.zeros(0, np.int32),
    scale=np.zeros((0, 0), np.float32),
    shift=np.zeros((0, 0), np.float32),
    constant=np.zeros(0, np.float32),
)


@compile_inline
def score_frame_block(
    mixtures: Mixtures,
    pdf: int,
    transposed_features: Float32Array,
    first_frame: int,
    gaussian_scores: Float32Array,
    log_likelihoods: Float32Array,
    row: int,
) -> None:
    """Write the log-likelihoods of LANE_COUNT frames from `first_frame` to `log_likelihoods[row]`.

    `transposed_features` is [feature dim, frames]. `gaussian_scores[g]` receives the unnormalized
    posteriors of the pdf's Gaussian g. It needs one row more than the pdf has Gaussians.
    """
    first_gaussian = mixtures.first_gaussian[pdf]
    end_gaussian = mixtures.first_gaussian[pdf + 1]
    scale = mixtures.scale
    shift = mixtures.shift
    stride = transposed_features.shape[1]
    max_score = broadcast_scalar(-np.inf)
    # Two Gaussians per iteration give two independent sums, which hides the latency of each.
    for gaussian in range(first_gaussian, end_gaussian, 2):
        next_gaussian = min(gaussian + 1, end_gaussian - 1)
        score = broadcast_scalar(mixtures.constant[gaussian])
        next_score = broadcast_scalar(mixtures.constant[next_gaussian])
        for dim in range(len(transposed_features)):
            values = load_vector(transposed_features, dim * stride + first_frame)
            distance = values * scale[gaussian, dim] + shift[gaussian, dim]
            next_distance = values * scale[next_gaussian, dim] + shift[next_gaussian, dim]
            score = score - distance * distance
            next_score = next_score - next_distance * next_distance
        store_vector(gaussian_scores, (gaussian - first_gaussian) * LANE_COUNT, score)
        store_vector(gaussian_scores, (gaussian - first_gaussian + 1) * LANE_COUNT, next_score)
        max_score = compute_vector_max(max_score, compute_vector_max(score, next_score))
    total = broadcast_scalar(0)
    for index in range(end_gaussian - first_gaussian):
        posterior = compute_vector_exp(load_vector(gaussian_scores, index * LANE_COUNT) - max_score)
        store_vector(gaussian_scores, index * LANE_COUNT, posterior)
        total = total + posterior
    store_vector(log_likelihoods, row * LANE_COUNT, max_score + compute_vector_log(total))


@compile_kernel
def compute_log_likelihoods(mixtures: Mixtures, features: Float32Array) -> Float32Array:
    """Return the [frames, pdfs] log-likelihoods of [frames, feature dim] features."""
    frame_count, feature_dim = features.shape
    pdf_count = len(mixtures.first_gaussian) - 1
    log_likelihoods = np.empty((frame_count, pdf_count), np.float32)
    block_features = np.zeros((feature_dim, LANE_COUNT), np.float32)
    gaussian_scores = np.empty((len(mixtures.constant) + 1, LANE_COUNT), np.float32)
    block_scores = np.empty((pdf_count, LANE_COUNT), np.float32)
    for first_frame in range(0, frame_count, LANE_COUNT):
        block_length = min(LANE_COUNT, frame_count - first_frame)
        for lane, dim in np.ndindex(block_length, feature_dim):
            block_features[dim, lane] = features[first_frame + lane, dim]
        for pdf in range(pdf_count):
            score_frame_block(mixtures, pdf, block_features, 0, gaussian_scores, block_scores, pdf)
        for lane, pdf in np.ndindex(block_length, pdf_count):
            log_likelihoods[first_frame + lane, pdf] = block_scores[pdf, lane]
    return log_likelihoods
