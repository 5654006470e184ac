"""Energy-based voice activity detection (VAD), and the frame selection of speaker models."""

import numpy as np

from senone.config.features import SpeechFrameConfig, VadConfig
from senone.features.cmvn import apply_sliding_cmvn, compute_window_sums
from senone.utils.types import BoolArray, Float32Array


def compute_energy_vad(log_energy: Float32Array, config: VadConfig) -> BoolArray:
    """Return whether each frame is speech, as Kaldi's `compute-vad` does.

    A frame is speech if enough frames in its context window exceed the energy threshold.
    """
    threshold = config.energy_threshold + config.energy_mean_scale * log_energy.mean(dtype=float)
    frame_indices = np.arange(len(log_energy))
    starts = (frame_indices - config.context_frames).clip(0)
    stops = (frame_indices + config.context_frames + 1).clip(max=len(log_energy))
    voiced_counts = compute_window_sums(log_energy > threshold, starts, stops)
    # Kaldi multiplies in float32, where 5 * 0.6 is exactly 3.
    min_voiced_counts = (stops - starts).astype(np.float32) * config.voiced_proportion
    return np.asarray(voiced_counts >= min_voiced_counts)


def select_voiced_frames(
    frames: Float32Array,
    config: SpeechFrameConfig,
    clean_frames: Float32Array | None = None,
) -> Float32Array:
    """Apply sliding CMVN to all frames, and return those that the VAD classifies as speech.

    The VAD reads column 0 of `clean_frames`, the features before augmentation, if they are given.
    """
    vad_frames = frames if clean_frames is None else clean_frames
    if config.cmvn != "none":
        normalize_variance = config.cmvn == "sliding_variance"
        frames = apply_sliding_cmvn(frames, config.sliding_cmvn, normalize_variance)
    if not config.vad.enabled:
        return frames
    return frames[compute_energy_vad(vad_frames[:, 0], config.vad)]
