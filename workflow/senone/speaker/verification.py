"""Evaluate speaker verification on one set's trials."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from senone.formats import FrameSource
from senone.scoring.detection import DetectionScores
from senone.scoring.metrics import compute_confidence_interval
from senone.scoring.trials import Trials
from senone.speaker.backend import ScoringBackend
from senone.utils.types import Array

ERROR_COUNT_COLUMNS = ["misses", "targets", "false_alarms", "nontargets"]


class VerificationResult(NamedTuple):
    metrics: dict[str, float]  # The rows of `scores.tsv`.
    # The `ERROR_COUNT_COLUMNS` of each enrolled speaker, at the threshold of the EER.
    error_counts_by_speaker: dict[str, Array]
    det_curve: list[tuple[float, float]]  # Miss and false alarm rates.


def evaluate_trials(
    trials: Trials, scores: Array, backend: ScoringBackend, store: FrameSource
) -> VerificationResult:
    """Evaluate the `scores` that `backend` gave `trials`, which have targets and nontargets.

    For comparison, the metrics include the EER of plain cosine scoring of the vectors in `store`.
    """
    detection = DetectionScores(scores, trials.target)
    speakers, speaker_index_by_side = np.unique(trials.speakers, return_inverse=True)
    error_counts = detection.count_errors_by_group(speaker_index_by_side[trials.pairs[:, 0]])
    cosine_scores = replace(backend, kind="cosine", cohort_size=0).score_trials(trials, store)
    metrics = detection.compute_metrics() | compute_confidence_interval("eer", error_counts)
    metrics["eer_cosine"] = DetectionScores(cosine_scores, trials.target).compute_metrics()["eer"]
    # `error_counts` ends at the last speaker that is enrolled in any trial.
    error_counts_by_speaker = dict(zip(speakers.tolist(), error_counts, strict=False))
    return VerificationResult(metrics, error_counts_by_speaker, detection.sample_det_curve())
