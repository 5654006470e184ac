"""Estimate linear feature transforms: LDA, MLLT and fMLLR.

MLLT and fMLLR maximize the same auxiliary function row by row. Its `quadratic_stats` and
`linear_stats` are the G and k of the literature, one per row of the transform.
"""

import numpy as np

from senone.gmm.estimation import add_scaled, find_best_gaussians
from senone.gmm.model import Gaussians, apply_affine_transform
from senone.utils.jit import compile_kernel, map_in_threads
from senone.utils.linear_algebra import diagonalize_covariances
from senone.utils.types import Array, BoolArray, Float32Array, Float64Array, Int32Array

MIN_FMLLR_FRAMES = 500  # A speaker with fewer speech frames gets no transform.
FMLLR_PRIOR_FRAMES = 30
_BLOCK_FRAMES = 256  # The outer products of this many frames fit in the CPU cache.
_MLLT_PARTITION_COUNT = 16  # Fixed, so that the sums do not depend on the thread count.
_MLLT_ITERATIONS = 200
_FMLLR_ITERATIONS = 40
_INITIAL_FMLLR_PASSES = 2  # Of Gaussian selection and estimation, without a previous transform.


def estimate_lda(scatter: Float64Array, class_stats: Float64Array, output_dim: int) -> Float64Array:
    """Return the first `output_dim` discriminants, scaled to unit within-class variance.

    `scatter` is the sum of the frames' outer products. Each row of `class_stats` is a class's
    frame count, followed by the sum of its frames.
    """
    has_frames = class_stats[:, 0] > 0
    class_counts = class_stats[has_frames, :1]
    class_sums = class_stats[has_frames, 1:]
    frame_count = class_counts.sum()
    total_sum = class_sums.sum(0)
    mean_scatter = class_sums.T @ (class_sums / class_counts)
    between_covariance = (mean_scatter - np.outer(total_sum, total_sum) / frame_count) / frame_count
    within_covariance = (scatter - mean_scatter) / frame_count
    return diagonalize_covariances(within_covariance, between_covariance)[0][:output_dim]


def estimate_mllt(
    gaussians: Gaussians, frames: Float32Array, gaussian_ids: Array, thread_count: int = 1
) -> Float64Array:
    """Return the square matrix that maximizes each frame's likelihood under its Gaussian."""

    def accumulate_partition(frame_indices: Array) -> Float64Array:
        ids = gaussian_ids[frame_indices]
        residuals = frames[frame_indices] - gaussians.mean[ids]
        return _sum_weighted_outer_products(residuals, 1 / gaussians.variance[ids])

    partitions = np.array_split(np.arange(len(frames)), _MLLT_PARTITION_COUNT)
    quadratic_stats = np.sum(map_in_threads(accumulate_partition, partitions, thread_count), 0)
    # A prior of `feature_dim` frames with diagonal covariance keeps every G invertible.
    feature_dim = frames.shape[1]
    mean_variance = gaussians.variance.mean(0)
    quadratic_stats += feature_dim * np.diag(mean_variance) / mean_variance[:, None, None]
    linear_stats = np.zeros((feature_dim, feature_dim))
    frame_count = float(len(frames) + feature_dim)
    return _optimize_rows(
        np.linalg.inv(quadratic_stats), linear_stats, frame_count, _MLLT_ITERATIONS
    )


class FmllrEstimator:
    """Estimates speakers' fMLLR transforms for fixed Gaussians. It is thread-safe.

    The expected statistics of `FMLLR_PRIOR_FRAMES` frames from the model smooth each estimate
    towards the identity.
    """

    def __init__(self, gaussians: Gaussians, speech_pdf_mask: BoolArray) -> None:
        self.mixtures = gaussians.to_mixtures()
        self._speech_pdf_mask = speech_pdf_mask
        self._precisions = (1 / gaussians.variance).astype(np.float32)
        self._scaled_means = (gaussians.mean / gaussians.variance).astype(np.float32)

        speech_weights = gaussians.weight * speech_pdf_mask[gaussians.pdf]
        occupancies = speech_weights[:, None] * FMLLR_PRIOR_FRAMES / speech_weights.sum()
        weighted_precisions = occupancies * self._precisions
        extended_means = np.column_stack([gaussians.mean, np.ones(len(occupancies))])
        quadratic_stats = _sum_weighted_outer_products(extended_means, weighted_precisions)
        diagonal = range(gaussians.mean.shape[1])
        quadratic_stats[:, diagonal, diagonal] += weighted_precisions.T @ gaussians.variance
        self._prior_quadratic_stats = quadratic_stats
        self._prior_linear_stats = (occupancies * self._scaled_means).T @ extended_means

    def estimate_transform(
        self, frames: Float32Array, pdfs: Int32Array, previous_transform: Float64Array | None = None
    ) -> Float64Array | None:
        """Return a [feature_dim, feature_dim + 1] transform for the unadapted `frames`.

        Frames whose pdf is negative or not speech are ignored. If fewer than `MIN_FMLLR_FRAMES`
        remain, return None. `previous_transform` is used only to select each frame's Gaussian.
        """
        is_speech = (pdfs >= 0) & self._speech_pdf_mask[pdfs]
        if is_speech.sum() < MIN_FMLLR_FRAMES:
            return None
        frames = frames[is_speech]
        pdfs = pdfs[is_speech]
        extended_frames = np.column_stack([frames, np.ones(len(frames), np.float32)])
        frame_count = float(len(frames) + FMLLR_PRIOR_FRAMES)
        transform = previous_transform
        for _ in range(_INITIAL_FMLLR_PASSES if previous_transform is None else 1):
            adapted_frames = apply_affine_transform(frames, transform)
            gaussian_ids = find_best_gaussians(self.mixtures, adapted_frames, pdfs)
            quadratic_stats = self._prior_quadratic_stats + _sum_weighted_outer_products(
                extended_frames, self._precisions[gaussian_ids]
            )
            linear_stats = (
                self._prior_linear_stats + self._scaled_means[gaussian_ids].T @ extended_frames
            )
            inverse_stats = np.linalg.inv(quadratic_stats).astype(float)
            transform = _optimize_rows(inverse_stats, linear_stats, frame_count, _FMLLR_ITERATIONS)
        return transform


def _sum_weighted_outer_products(vectors: Array, weights: Array) -> Float64Array:
    """Return, for each column of `weights`, the weighted sum of the vectors' outer products."""
    vectors = np.ascontiguousarray(vectors, np.float32)
    weights = np.ascontiguousarray(weights, np.float32)
    vector_dim = vectors.shape[1]
    rows, columns = np.tril_indices(vector_dim)
    packed_sums = np.zeros((weights.shape[1], len(rows)))
    packed_products = np.empty((_BLOCK_FRAMES, len(rows)), np.float32)
    for start in range(0, len(vectors), _BLOCK_FRAMES):
        block = vectors[start : start + _BLOCK_FRAMES]
        _pack_outer_products(block, packed_products)
        packed_sums += weights[start : start + _BLOCK_FRAMES].T @ packed_products[: len(block)]
    sums = np.empty((len(packed_sums), vector_dim, vector_dim))
    sums[:, rows, columns] = packed_sums
    sums[:, columns, rows] = packed_sums
    return sums


@compile_kernel
def _pack_outer_products(vectors: Float32Array, packed_products: Float32Array) -> None:
    """Write the lower triangle of each vector's outer product to a row of `packed_products`."""
    for vector_index, vector in enumerate(vectors):
        for i, value in enumerate(vector):
            row = packed_products[vector_index, i * (i + 1) // 2 :]
            for j in range(i + 1):
                row[j] = value * vector[j]


@compile_kernel
def _optimize_rows(
    inverse_quadratic_stats: Float64Array,
    linear_stats: Float64Array,
    frame_count: float,
    iteration_count: int,
) -> Float64Array:
    """Maximize frame_count * ln|det A| + Σ (w k - w G w / 2), starting from the identity.

    The sum is over the rows w of the returned transform, and A is its square part. Each update
    sets w = (alpha * c + k) G⁻¹, where c is that row's cofactors, up to a factor.
    """
    row_count, column_count = linear_stats.shape
    transform = np.zeros((row_count, column_count))
    inverse = np.zeros((row_count, row_count))  # A⁻¹
    solved_linear = np.zeros((row_count, column_count))  # k G⁻¹ for each row
    solved_cofactors = np.empty(column_count)  # c G⁻¹
    cofactors = np.empty(row_count)
    row_change = np.empty(row_count)  # (w_new - w_old) A⁻¹
    for i in range(row_count):
        transform[i, i] = 1
        inverse[i, i] = 1
        for j in range(column_count):
            add_scaled(solved_linear[i], linear_stats[i, j], inverse_quadratic_stats[i, j])
    for _ in range(iteration_count):
        for i in range(row_count):
            solved_cofactors[:] = 0.0
            for j in range(row_count):
                cofactors[j] = inverse[j, i]
                add_scaled(solved_cofactors, cofactors[j], inverse_quadratic_stats[i, j])

            # Solve quadratic * alpha² + linear * alpha = frame_count.
            quadratic = 0.0
            linear = 0.0
            for j in range(row_count):
                quadratic += cofactors[j] * solved_cofactors[j]
                linear += cofactors[j] * solved_linear[i, j]
            # Of the two solutions, the maximum is the one whose root has the sign of `linear`.
            root = np.copysign(np.sqrt(linear * linear + 4 * quadratic * frame_count), linear)
            alpha = (root - linear) / (2 * quadratic)
            for j in range(column_count):
                transform[i, j] = alpha * solved_cofactors[j] + solved_linear[i, j]

            # Update A⁻¹ by the Sherman-Morrison formula.
            row_change[:] = 0.0
            for j in range(row_count):
                add_scaled(row_change, transform[i, j], inverse[j])
            determinant_ratio = row_change[i]
            row_change[i] -= 1
            for j in range(row_count):
                add_scaled(inverse[j], -cofactors[j] / determinant_ratio, row_change)
    return transform
