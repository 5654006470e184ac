"""Two-covariance probabilistic linear discriminant analysis (PLDA), as Kaldi defines it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from senone.utils.linear_algebra import diagonalize_covariances
from senone.utils.types import Array

_EM_ITERATION_COUNT = 10


class SpeakerStats(NamedTuple):
    """The sufficient statistics of speaker-labelled vectors."""

    means: Array  # [speakers, dim]
    counts: Array  # [speakers]
    within_scatter: Array  # [dim, dim], of the vectors around their speakers' means.


def compute_speaker_stats(vectors: Array, labels: Array) -> SpeakerStats:
    """`labels` are consecutive speaker indices, one per row of `vectors`."""
    counts = np.bincount(labels)
    means = np.array([np.bincount(labels, column) / counts for column in vectors.T]).T
    residuals = vectors - means[labels]
    return SpeakerStats(means, counts, residuals.T @ residuals)


class Plda(NamedTuple):
    """`transform` makes the within-speaker covariance I, and the between-speaker one diagonal."""

    mean: Array
    transform: Array
    between_variances: Array  # That diagonal; Kaldi's psi.

    @classmethod
    def fit(cls, vectors: Array, labels: Array) -> "Plda":
        """Estimate both covariances by EM, as Kaldi's `ivector-compute-plda` does."""
        stats = compute_speaker_stats(vectors, labels)
        global_mean = stats.means.mean(0)
        centered_means = stats.means - global_mean
        counts = stats.counts[:, None]
        within_covariance = np.eye(vectors.shape[1])
        between_covariance = np.eye(vectors.shape[1])
        for _ in range(_EM_ITERATION_COUNT):
            # In the space where both covariances are diagonal, no speaker needs a matrix inverse.
            transform, between_variances = diagonalize_covariances(
                within_covariance, between_covariance
            )
            inverse = np.linalg.inv(transform)
            speaker_means = centered_means @ transform.T
            posterior_variances = between_variances / (counts * between_variances + 1)
            posterior_means = counts * posterior_variances * speaker_means
            residuals = speaker_means - posterior_means

            between_stats = (
                np.diag(posterior_variances.sum(0)) + posterior_means.T @ posterior_means
            )
            between_covariance = inverse @ between_stats @ inverse.T / len(counts)
            within_stats = np.diag(stats.counts @ posterior_variances)
            within_stats += (counts * residuals).T @ residuals
            within_covariance = stats.within_scatter + inverse @ within_stats @ inverse.T
            within_covariance /= len(vectors)
        return cls(global_mean, *diagonalize_covariances(within_covariance, between_covariance))

    def compute_scoring_factors(
        self, vectors: Array, utterance_counts: Array, distinct_counts: Array
    ) -> tuple[Array, Array]:
        """Return an enrollment row and a test row per vector.

        The dot product of an enrollment row and a test row is their trial's log-likelihood ratio.
        Each vector is a mean over its element of `utterance_counts`. The term that is quadratic in
        the test vector depends on that count, so it has a column for each of `distinct_counts`.
        """
        counts = utterance_counts[:, None]
        psi = self.between_variances
        transformed = (vectors - self.mean) @ self.transform.T
        # Kaldi's length normalization, to the norm that the model expects.
        mean_squares = np.mean(transformed**2 / (psi + 1 / counts), 1, keepdims=True)
        transformed /= np.sqrt(mean_squares).clip(1e-30)

        # The predictive distribution of a test vector of the enrolled speaker.
        means = transformed * counts * psi / (counts * psi + 1)
        variances = 1 + psi / (counts * psi + 1)
        constants = np.sum(np.log((1 + psi) / variances) - means**2 / variances, 1) / 2
        enrollment_rows = np.column_stack([means / variances, counts == distinct_counts, constants])

        variances_by_count = 1 + psi / (distinct_counts[:, None] * psi + 1)
        precision_differences = 1 / (1 + psi) - 1 / variances_by_count
        quadratic_terms = transformed**2 @ precision_differences.T / 2
        test_rows = np.column_stack([transformed, quadratic_terms, np.ones(len(transformed))])
        return enrollment_rows, test_rows

    def to_arrays(self) -> dict[str, Array]:
        return {"mean": self.mean, "transform": self.transform, "between": self.between_variances}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Plda":
        return cls(arrays["mean"], arrays["transform"], arrays["between"])
