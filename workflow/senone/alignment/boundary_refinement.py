"""Refine phone boundaries on static features.

A model with temporal context responds to a word before it starts and after it ends, so its
alignments extend words into the surrounding silence.
"""

from collections.abc import Mapping

import numpy as np

from senone.alignment.phone_table import END_FRAME_COLUMN, PHONE_ID_COLUMN, START_FRAME_COLUMN
from senone.hmm.phones import SILENCE_ID
from senone.utils.types import Array, Float32Array

_MAX_SILENCE_GROWTH_SECONDS = 0.04
_MAD_TO_STANDARD_DEVIATION = 1.48  # For a Gaussian's median absolute deviation.
_VARIANCE_FLOOR = 1e-4


def refine_boundaries(
    phone_tables: Mapping[str, Float32Array],
    static_features: Mapping[str, Float32Array],
    frame_shift: float,
    max_speech_shift: int,
) -> None:
    """Move the boundaries in one speaker's `phone_tables`, in place.

    Each phone is a diagonal Gaussian, and a boundary moves to the position of maximum likelihood
    under its two phones. One between two speech phones moves by at most `max_speech_shift` frames.
    """
    frames = np.vstack([static_features[utterance_id] for utterance_id in phone_tables])
    all_phones = np.vstack(list(phone_tables.values()))
    phone_lengths = all_phones[:, END_FRAME_COLUMN] - all_phones[:, START_FRAME_COLUMN]
    is_silence = np.repeat(all_phones[:, PHONE_ID_COLUMN] == SILENCE_ID, phone_lengths.astype(int))
    if is_silence.all() or not is_silence.any():
        return
    # Medians are robust to the clicks and breaths that are aligned as silence.
    silence_mean = np.median(frames[is_silence], axis=0)
    silence_mad = np.median(abs(frames[is_silence] - silence_mean), axis=0)
    silence_variance = (_MAD_TO_STANDARD_DEVIATION * silence_mad) ** 2
    variances = np.array([frames[~is_silence].var(0), silence_variance]) + _VARIANCE_FLOOR
    max_silence_shift = max(round(_MAX_SILENCE_GROWTH_SECONDS / frame_shift), 1)
    for utterance_id, phone_table in phone_tables.items():
        _refine_utterance(
            phone_table,
            static_features[utterance_id],
            silence_mean,
            variances,
            max_silence_shift,
            max_speech_shift,
        )


def _refine_utterance(
    phone_table: Float32Array,
    frames: Float32Array,
    silence_mean: Array,
    variances: Array,
    max_silence_shift: int,
    max_speech_shift: int,
) -> None:
    """Refine one phone table. `variances` has a row for speech, and then one for silence."""
    is_silence = phone_table[:, PHONE_ID_COLUMN] == SILENCE_ID
    starts = phone_table[:, START_FRAME_COLUMN].astype(int)
    lengths = phone_table[:, END_FRAME_COLUMN].astype(int) - starts
    phone_means = np.add.reduceat(frames, starts) / lengths[:, None]
    means = np.where(is_silence[:, None], silence_mean, phone_means)
    phone_variances = variances[is_silence.astype(int)]

    boundaries = starts[1:]
    shifts = np.arange(-max_silence_shift, max_silence_shift + 1)
    # [boundaries, shifts - 1, feature_dim]: the frames that can change sides.
    nearby_frames = frames.take(boundaries[:, None] + shifts[:-1], axis=0, mode="clip")
    left_costs = _compute_gaussian_costs(nearby_frames, means[:-1], phone_variances[:-1])
    right_costs = _compute_gaussian_costs(nearby_frames, means[1:], phone_variances[1:])
    shift_costs = np.pad(np.cumsum(left_costs - right_costs, axis=1), [(0, 0), (1, 0)])

    # Silence can grow but not shrink.
    is_left_silence = is_silence[:-1]
    is_right_silence = is_silence[1:]
    speech_limits = np.where(is_left_silence | is_right_silence, 0, max_speech_shift)
    backward_limits = np.where(is_right_silence, max_silence_shift, speech_limits)
    forward_limits = np.where(is_left_silence, max_silence_shift, speech_limits)
    # A phone keeps at least one frame, even if both of its boundaries move inwards.
    max_shrinkage = (lengths - 1) // 2
    backward_limits = np.minimum(backward_limits, max_shrinkage[:-1])
    forward_limits = np.minimum(forward_limits, max_shrinkage[1:])
    shift_costs[(shifts < -backward_limits[:, None]) | (shifts > forward_limits[:, None])] = np.inf

    refined_boundaries = boundaries + shifts[shift_costs.argmin(1)]
    phone_table[1:, START_FRAME_COLUMN] = refined_boundaries
    phone_table[:-1, END_FRAME_COLUMN] = refined_boundaries


def _compute_gaussian_costs(frames: Array, means: Array, variances: Array) -> Array:
    """Return -2 log-likelihood, up to a constant, of each row of `frames` under its Gaussian."""
    distances = ((frames - means[:, None]) ** 2 / variances[:, None]).sum(2)
    return np.asarray(distances + np.log(variances[:, None]).sum(2))
