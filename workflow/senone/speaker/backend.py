"""The scoring back end: cosine similarity, or LDA and PLDA, with optional AS-norm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from senone.config.speaker import BackendConfig
from senone.formats import FrameSource, PathLike, load_arrays, save_arrays
from senone.formats.arrays import add_key_prefix, strip_key_prefix
from senone.scoring.trials import Trials
from senone.speaker.plda import Plda, compute_speaker_stats
from senone.utils.errors import InputError
from senone.utils.linear_algebra import diagonalize_covariances
from senone.utils.types import Array, Float32Array

_BATCH_SIZE = 1024  # Trials or vectors per matrix operation, which bounds the memory.
_MIN_COHORT_DEVIATION = 1e-6


@dataclass(frozen=True)
class ScoringBackend:
    """Scores pairs of vectors. A vector is an embedding, optionally followed by a supervector."""

    kind: Literal["cosine", "plda"]
    cohort_size: int  # The closest speakers of `cohort` that AS-norm uses. 0 disables AS-norm.
    embedding_dim: int  # Cosine scoring ignores all further columns.
    mean: Array  # [vector_dim]
    lda: Array  # [lda_dim, vector_dim]
    plda: Plda
    cohort: Array  # [speakers, vector_dim], the mean vector of each training speaker.

    @classmethod
    def fit(
        cls, vectors: Array, speakers: Sequence[str], config: BackendConfig, embedding_dim: int
    ) -> Self:
        """Estimate the LDA, the PLDA and the cohort. `speakers` has one element per vector."""
        _, labels = np.unique(speakers, return_inverse=True)
        mean = vectors.mean(0, float)
        column_scales = _compute_column_scales(vectors, embedding_dim, config.supervector_scale)
        lda = _estimate_lda(vectors - mean, labels, column_scales, config)
        plda = Plda.fit(_normalize_length((vectors - mean) @ lda.T), labels)
        cohort = compute_speaker_stats(vectors, labels).means
        cohort_size = min(config.cohort_size, len(cohort))
        return cls(config.kind, cohort_size, embedding_dim, mean, lda, plda, cohort)

    def project_vectors(self, vectors: Array) -> Array:
        """Subtract the mean, apply the LDA, and scale each row to a mean square of 1."""
        return _normalize_length((vectors - self.mean) @ self.lda.T)

    def score_pairs(self, vectors: Array, utterance_counts: Array, pairs: Array) -> Float32Array:
        """Score `pairs`: [trials, 2] indices into `vectors`, of the enrollment and the test.

        Each vector is a mean over its element of `utterance_counts`.
        """
        distinct_counts = np.union1d(utterance_counts, 1)  # A cohort speaker counts as 1.
        enrollment_rows, test_rows = self._compute_scoring_factors(
            vectors, utterance_counts, distinct_counts
        )
        scores = np.empty(len(pairs), np.float32)
        for start in range(0, len(pairs), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            enrollment_indices, test_indices = pairs[batch].T
            scores[batch] = np.vecdot(
                enrollment_rows.take(enrollment_indices, 0), test_rows.take(test_indices, 0)
            )
        if not self.cohort_size:
            return scores

        # AS-norm: the average of the scores standardized by either side's closest cohort scores.
        cohort_enrollment_rows, cohort_test_rows = self._compute_scoring_factors(
            self.cohort, np.ones(len(self.cohort)), distinct_counts
        )
        normalized_scores = np.zeros_like(scores)
        for rows, cohort_rows, indices in (
            (enrollment_rows, cohort_test_rows, pairs[:, 0]),
            (test_rows, cohort_enrollment_rows, pairs[:, 1]),
        ):
            means, deviations = self._compute_cohort_statistics(rows, cohort_rows)
            deviations = deviations.clip(_MIN_COHORT_DEVIATION)
            normalized_scores += (scores - means[indices]) / (2 * deviations)[indices]
        return normalized_scores

    def score_trials(self, trials: Trials, store: FrameSource) -> Float32Array:
        """Score `trials` with the vectors in `store`. A side without any vector scores NaN."""
        stored_ids = {key for side_ids in trials.members for key in side_ids if key in store}
        matrices = dict(store.items(stored_ids))
        vector_dim = len(self.mean)
        side_vectors = []
        utterance_counts = []
        for side_ids in trials.members:
            vectors = [matrices[key][0] for key in side_ids if key in matrices]
            side_vectors.append(np.mean(vectors, 0) if vectors else np.full(vector_dim, np.nan))
            utterance_counts.append(max(len(vectors), 1))
        return self.score_pairs(
            np.reshape(side_vectors, (-1, vector_dim)), np.array(utterance_counts), trials.pairs
        )

    def _compute_scoring_factors(
        self, vectors: Array, utterance_counts: Array, distinct_counts: Array
    ) -> tuple[Float32Array, Float32Array]:
        """Return enrollment rows and test rows, whose dot products are the scores."""
        if self.kind == "cosine":
            embeddings = (vectors - self.mean)[:, : self.embedding_dim]
            unit_rows = (_normalize_length(embeddings) / self.embedding_dim**0.5).astype(np.float32)
            return unit_rows, unit_rows
        enrollment_rows, test_rows = self.plda.compute_scoring_factors(
            self.project_vectors(vectors), utterance_counts, distinct_counts
        )
        return enrollment_rows.astype(np.float32), test_rows.astype(np.float32)

    def _compute_cohort_statistics(self, rows: Array, cohort_rows: Array) -> Array:
        """Return [2, rows]: the mean and standard deviation of each row's top cohort scores."""
        statistics = []
        for batch in np.split(rows, range(_BATCH_SIZE, len(rows), _BATCH_SIZE)):
            scores = np.partition(batch @ cohort_rows.T, -self.cohort_size)
            top_scores = scores[:, -self.cohort_size :]
            statistics.append([top_scores.mean(1), top_scores.std(1)])
        return np.hstack(statistics)

    def save(self, path: PathLike) -> None:
        header = {"kind": self.kind, "top": self.cohort_size, "size": self.embedding_dim}
        arrays = {"mean": self.mean, "lda": self.lda, "cohort": self.cohort}
        arrays |= add_key_prefix("plda", self.plda.to_arrays())
        save_arrays(path, "backend", header, arrays)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        header, arrays = load_arrays(path, "backend")
        return cls(
            kind=header["kind"],
            cohort_size=header["top"],
            embedding_dim=header["size"],
            mean=arrays["mean"],
            lda=arrays["lda"],
            plda=Plda.from_arrays(strip_key_prefix("plda", arrays)),
            cohort=arrays["cohort"],
        )


def _compute_column_scales(vectors: Array, embedding_dim: int, supervector_scale: float) -> Array:
    """Return scales that give the supervector `supervector_scale` times the embedding's spread."""
    scales = np.ones(vectors.shape[1])
    deviations = vectors.std(0)
    embedding_deviations = deviations[:embedding_dim]
    supervector_deviations = deviations[embedding_dim:]
    if supervector_deviations.any():
        scales[embedding_dim:] = (
            supervector_scale * embedding_deviations.mean() / supervector_deviations.mean()
        )
    return scales


def _estimate_lda(
    centered_vectors: Array, labels: Array, column_scales: Array, config: BackendConfig
) -> Array:
    """Return the [lda_dim, vector_dim] LDA matrix, which includes `column_scales`."""
    stats = compute_speaker_stats(centered_vectors * column_scales, labels)
    if not stats.within_scatter.any():
        raise InputError(
            "No training speaker has two different utterances, so the within-speaker covariance "
            "cannot be estimated. Specify each utterance's speaker."
        )
    within_covariance = stats.within_scatter / len(labels)
    between_covariance = (stats.counts * stats.means.T) @ stats.means / len(labels)
    used_column_count = int(np.count_nonzero(column_scales))
    added_variance = config.lda_smoothing * np.trace(within_covariance) / used_column_count
    within_covariance += added_variance * np.eye(len(within_covariance))
    lda_dim = min(config.lda_dim, len(stats.counts) - 1, used_column_count)
    transform, _ = diagonalize_covariances(within_covariance, between_covariance)
    return np.asarray(transform[:lda_dim] * column_scales)


def _normalize_length(vectors: Array) -> Array:
    """Scale each row to a mean square of 1."""
    return np.asarray(vectors / np.sqrt(np.mean(vectors**2, 1, keepdims=True)).clip(1e-30))
