"""Cepstral mean and variance normalization (CMVN): per speaker, online, or in a sliding window."""

import sys
from collections.abc import Container, Iterable, Sequence
from typing import Self

import numpy as np

from senone.config.features import SlidingCmvnConfig, SpeakerCmvnMode
from senone.formats import PathLike, load_arrays, save_arrays
from senone.utils.jit import compile_kernel
from senone.utils.types import Array, Float32Array, Int64Array

_FIXED_POINT_SCALE = 65536
_SPEAKER_VARIANCE_FLOOR = 1e-4
_SLIDING_VARIANCE_FLOOR = 1e-10
# Trained models depend on these frame counts, so they do not scale with the frame shift.
_ONLINE_WINDOW_FRAMES = 600
_ONLINE_PRIOR_FRAMES = 200


class CmvnStats:
    """Each speaker's moments: [3, feature_dim] rows of count, sum and sum of squares.

    They are fixed-point integers, whose addition is associative. A speaker's statistics therefore
    do not depend on how the utterances are divided between jobs.
    """

    def __init__(self) -> None:
        self.moments_by_speaker: dict[str, Int64Array] = {}
        self.speaker_by_utterance: dict[str, str] = {}

    def add_utterance(self, utterance_id: str, speaker: str, frames: Float32Array) -> None:
        self.speaker_by_utterance[utterance_id] = speaker
        previous_moments = self.moments_by_speaker.get(speaker, 0)
        self.moments_by_speaker[speaker] = previous_moments + _compute_moments(frames)

    def remove_utterances(self, utterance_ids: Iterable[str]) -> None:
        """Hide these utterances from feature readers. Their speakers' moments are unchanged."""
        for utterance_id in list(utterance_ids):
            del self.speaker_by_utterance[utterance_id]

    def normalize_frames(
        self, utterance_id: str, frames: Float32Array, mode: SpeakerCmvnMode
    ) -> Float32Array:
        """Apply CMVN with the statistics of the utterance's speaker."""
        if mode == "none":
            return frames
        moments = self.moments_by_speaker[self.speaker_by_utterance[utterance_id]]
        return _apply_cmvn(frames, moments, mode == "mean_and_variance")

    def compute_global_mean(self, speakers: Iterable[str]) -> tuple[float, ...]:
        """Return the mean frame of those `speakers` that have statistics."""
        known_speakers = sorted(self.moments_by_speaker.keys() & speakers)
        moments = [self.moments_by_speaker[speaker] for speaker in known_speakers]
        counts, sums, _ = np.sum(moments, axis=0, dtype=float)
        return tuple(float(mean) for mean in sums / counts)

    def save(self, path: PathLike) -> None:
        speakers = sorted(self.moments_by_speaker)
        moments = np.array([self.moments_by_speaker[speaker] for speaker in speakers], np.int64)
        # Views of the stacked array replace the originals, so that memory holds one copy.
        self.moments_by_speaker = dict(zip(speakers, moments, strict=True))
        header = {"names": speakers, "speakers": self.speaker_by_utterance}
        save_arrays(path, "speakers", header, {"sums": moments})

    @classmethod
    def load(cls, *paths: PathLike, utterance_ids: Container[str] | None = None) -> Self:
        """Sum the statistics in `paths`. With `utterance_ids`, index only those utterances."""
        stats = cls()
        for path in paths:
            header, arrays = load_arrays(path, "speakers")
            # Interned ids are shared with the indices of feature stores.
            stats.speaker_by_utterance.update(
                (sys.intern(utterance_id), sys.intern(speaker))
                for utterance_id, speaker in header.pop("speakers").items()
                if utterance_ids is None or utterance_id in utterance_ids
            )
            for speaker, moments in zip(header["names"], arrays["sums"], strict=True):
                if speaker in stats.moments_by_speaker:
                    moments = stats.moments_by_speaker[speaker] + moments
                stats.moments_by_speaker[speaker] = moments
        return stats


@compile_kernel
def _compute_moments(frames: Float32Array) -> Int64Array:
    moments = np.zeros((3, frames.shape[1]))
    for frame in frames:
        for column in range(len(frame)):
            value = np.float64(frame[column])
            moments[0, column] += 1
            moments[1, column] += value
            moments[2, column] += value * value
    fixed_point_moments = np.empty(moments.shape, np.int64)
    for index in range(moments.size):
        fixed_point_moments.flat[index] = round(moments.flat[index] * _FIXED_POINT_SCALE)
    return fixed_point_moments


@compile_kernel
def _apply_cmvn(
    frames: Float32Array, moments: Int64Array, normalize_variance: bool
) -> Float32Array:
    frame_count, feature_dim = frames.shape
    mean = np.empty(feature_dim)
    scale = np.ones(feature_dim)
    for column in range(feature_dim):
        mean[column] = moments[1, column] / moments[0, column]
        if normalize_variance:
            variance = moments[2, column] / moments[0, column] - mean[column] ** 2
            scale[column] = max(variance, _SPEAKER_VARIANCE_FLOOR) ** -0.5
    normalized = np.empty(frames.shape, np.float32)
    for t in range(frame_count):
        for column in range(feature_dim):
            normalized[t, column] = (frames[t, column] - mean[column]) * scale[column]
    return normalized


def apply_online_cmvn(frames: Float32Array, global_mean: Sequence[float]) -> Float32Array:
    """Subtract from each frame the mean of a window that ends at that frame.

    While the window is incomplete, its mean is smoothed towards `global_mean`.
    """
    window_sums = np.cumsum(frames, 0, np.float64)
    window_sums[_ONLINE_WINDOW_FRAMES:] -= window_sums[:-_ONLINE_WINDOW_FRAMES].copy()
    counts = np.minimum(np.arange(1, len(frames) + 1), _ONLINE_WINDOW_FRAMES)[:, None]
    prior_counts = np.minimum(_ONLINE_WINDOW_FRAMES - counts, _ONLINE_PRIOR_FRAMES)
    means = (window_sums + prior_counts * np.array(global_mean)) / (counts + prior_counts)
    return np.asarray(frames - means, np.float32)


def apply_sliding_cmvn(
    frames: Float32Array, config: SlidingCmvnConfig, normalize_variance: bool = False
) -> Float32Array:
    """Apply CMVN in a sliding window, as Kaldi's `apply-cmvn-sliding` does.

    At the utterance's edges the window shifts inwards. A window that is not centered ends at its
    frame, but spans at least `config.min_window_frames`.
    """
    frame_indices = np.arange(len(frames))
    if config.centered:
        starts = (frame_indices - config.window_frames // 2).clip(0)
        stops = starts + config.window_frames
    else:
        starts = (frame_indices - config.window_frames).clip(0)
        stops = (frame_indices + 1).clip(config.min_window_frames)
    overshoot = (stops - len(frames)).clip(0)
    starts = (starts - overshoot).clip(0)
    stops = stops - overshoot
    counts = (stops - starts)[:, None]
    means = compute_window_sums(frames, starts, stops) / counts
    if not normalize_variance:
        return np.asarray(frames - means, np.float32)
    variances = compute_window_sums(frames.astype(float) ** 2, starts, stops) / counts - means**2
    deviations = np.sqrt(variances.clip(_SLIDING_VARIANCE_FLOOR))
    # A window of one frame gives zeros.
    return np.asarray((frames - means) * (counts > 1) / deviations, np.float32)


def compute_window_sums(values: Array, starts: Array, stops: Array) -> Array:
    """Return the float64 sum of `values[start:stop]` for each pair of `starts` and `stops`."""
    prefix_sums = np.zeros((len(values) + 1, *values.shape[1:]))
    np.cumsum(values, axis=0, dtype=np.float64, out=prefix_sums[1:])
    return np.asarray(prefix_sums[stops] - prefix_sums[starts])
