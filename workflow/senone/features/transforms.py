"""The conversion of extracted features to a model's input, shared by the workflow and inference."""

import numpy as np

from senone.features.cmvn import CmvnStats, apply_online_cmvn
from senone.features.deltas import add_deltas
from senone.formats.feature_metadata import DEFAULT_DELTA_WINDOW, FeatureTransform
from senone.utils.types import Float32Array


def transform_features(
    utterance_id: str,
    frames: Float32Array,
    transform: FeatureTransform,
    cmvn_stats: CmvnStats,
    vectors: Float32Array | None = None,
) -> Float32Array:
    """Apply CMVN, add deltas, and append the columns of `vectors`.

    The last row of `vectors` repeats to the end of the utterance, so one row covers all frames.
    """
    if transform.cmvn == "online":
        if transform.global_mean is None:
            raise ValueError("online CMVN requires transform.global_mean, but it is None")
        frames = apply_online_cmvn(frames, transform.global_mean)
    else:
        frames = cmvn_stats.normalize_frames(utterance_id, frames, transform.cmvn)
    delta_window = transform.delta_window or DEFAULT_DELTA_WINDOW
    frames = add_deltas(frames, transform.delta_order, delta_window)
    if vectors is None:
        return frames
    return np.hstack([frames, vectors.take(np.arange(len(frames)), axis=0, mode="clip")])
