"""A small GMM mean supervector: an utterance's spectral offset in each of a few acoustic classes.

Its estimation needs no speaker labels, so with few training speakers it discriminates better than
a network's embedding does.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from senone.utils.types import Array, Float32Array

_COMPONENT_COUNT = 8
_PCA_DIM = 12
_EM_ITERATION_COUNT = 15
_RELATIVE_VARIANCE_FLOOR = 1e-3  # Added to each variance, as a fraction of the global one.
# The MAP relevance factor. Each component's prior is the utterance's mean offset.
_PRIOR_FRAME_COUNT = 3


class GmmSupervector(NamedTuple):
    """A diagonal GMM on the principal components of frames after per-utterance mean subtraction."""

    pca_matrix: Array  # [feature_dim, pca_dim]
    weights: Array  # [components]
    means: Array  # [components, pca_dim]
    variances: Array  # [components, pca_dim]
    mean_frames: Array  # [components, feature_dim], without mean subtraction or PCA.

    @property
    def output_dim(self) -> int:
        return self.mean_frames.size

    @classmethod
    def fit(cls, utterances: Sequence[Float32Array], seed: int) -> "GmmSupervector":
        """Estimate the PCA, and then the GMM by EM from randomly chosen frames."""
        centered = np.vstack([frames - frames.mean(0) for frames in utterances], dtype=float)
        _, eigenvectors = np.linalg.eigh(centered.T @ centered)
        pca_matrix = eigenvectors[:, -_PCA_DIM:]
        projected = centered @ pca_matrix
        projected_squares = projected**2
        global_variance = projected.var(0) + 1e-6

        weights = np.ones(_COMPONENT_COUNT)
        means = np.random.default_rng(seed).choice(projected, _COMPONENT_COUNT)
        variances = np.tile(global_variance, (_COMPONENT_COUNT, 1))
        for _ in range(_EM_ITERATION_COUNT):
            posteriors = _compute_posteriors(projected, weights, means, variances) + 1e-10
            occupancies = posteriors.sum(0)
            frame_weights = (posteriors / occupancies).T  # Each component's row sums to 1.
            weights = occupancies / len(projected)
            means = frame_weights @ projected
            variances = frame_weights @ projected_squares - means**2
            variances += _RELATIVE_VARIANCE_FLOOR * global_variance
        return cls(pca_matrix, weights, means, variances, frame_weights @ np.vstack(utterances))

    def compute_supervector(self, frames: Float32Array) -> Array:
        """Return each component's MAP mean offset, times the root of its weight, concatenated."""
        projected = (frames - frames.mean(0)) @ self.pca_matrix
        posteriors = _compute_posteriors(projected, self.weights, self.means, self.variances)
        occupancies = posteriors.sum(0)[:, None]
        offset_sums = posteriors.T @ frames - occupancies * self.mean_frames
        prior_sum = _PRIOR_FRAME_COUNT * offset_sums.sum(0) / len(frames)
        offsets = (offset_sums + prior_sum) / (occupancies + _PRIOR_FRAME_COUNT)
        return np.ravel(offsets * np.sqrt(self.weights)[:, None])

    def to_arrays(self) -> dict[str, Array]:
        return {
            "components": self.pca_matrix,
            "weight": self.weights,
            "mean": self.means,
            "variance": self.variances,
            "usual": self.mean_frames,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "GmmSupervector":
        return cls(
            pca_matrix=arrays["components"],
            weights=arrays["weight"],
            means=arrays["mean"],
            variances=arrays["variance"],
            mean_frames=arrays["usual"],
        )


def _compute_posteriors(frames: Array, weights: Array, means: Array, variances: Array) -> Array:
    """Return the [frames, components] posteriors of a diagonal GMM."""
    scaled_means = means / variances
    log_constants = np.log(weights) - (means * scaled_means + np.log(variances)).sum(1) / 2
    log_scores = log_constants + frames @ scaled_means.T - frames**2 @ (0.5 / variances).T
    scores = np.exp(log_scores - log_scores.max(1, keepdims=True))
    return np.asarray(scores / scores.sum(1, keepdims=True))
