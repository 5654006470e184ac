"""Temporal context for features: deltas and frame splicing."""

from functools import cache

import numpy as np

from senone.formats.feature_metadata import DEFAULT_DELTA_WINDOW
from senone.utils.jit import compile_kernel
from senone.utils.types import Float32Array


def add_deltas(
    frames: Float32Array, order: int, window: int = DEFAULT_DELTA_WINDOW
) -> Float32Array:
    """Append deltas up to `order` to one utterance's [frames, feature_dim] matrix.

    As in Kaldi, every order filters the static features, whose edge frames are repeated.
    """
    if order == 0:
        return frames
    return _apply_fir_filters(frames, _build_delta_filters(order, window))


@cache
def _build_delta_filters(order: int, window: int) -> Float32Array:
    """Return [order + 1, taps] FIR filters. The first is the identity."""
    offsets = np.arange(-window, window + 1)
    regression_filter = offsets / (offsets @ offsets)
    filters = [np.ones(1)]
    for _ in range(order):
        filters.append(np.convolve(filters[-1], regression_filter))
    padded_filters = [np.pad(taps, window * order - len(taps) // 2) for taps in filters]
    return np.array(padded_filters, np.float32)


@compile_kernel
def _apply_fir_filters(frames: Float32Array, filters: Float32Array) -> Float32Array:
    """Filter `frames` along time with each row of `filters`, and concatenate the outputs."""
    frame_count, feature_dim = frames.shape
    filter_count, tap_count = filters.shape
    outputs = np.empty((frame_count, filter_count * feature_dim), np.float32)
    if frame_count == 0:
        return outputs
    padded_frame_count = frame_count + tap_count - 1
    padded = np.empty(padded_frame_count * feature_dim, np.float32)
    for t in range(padded_frame_count):
        source_index = min(max(t - tap_count // 2, 0), frame_count - 1)
        for column in range(feature_dim):
            padded[t * feature_dim + column] = frames[source_index, column]
    for filter_index in range(filter_count):
        filtered = np.zeros(frame_count * feature_dim, np.float32)
        for tap in range(tap_count):
            weight = filters[filter_index, tap]
            if weight == 0:
                continue
            shifted = padded[tap * feature_dim :]
            for index in range(len(filtered)):
                filtered[index] += weight * shifted[index]
        for t in range(frame_count):
            for column in range(feature_dim):
                outputs[t, filter_index * feature_dim + column] = filtered[t * feature_dim + column]
    return outputs


@compile_kernel
def splice_frames(frames: Float32Array, context: int) -> Float32Array:
    """Concatenate each frame with `context` frames on each side, in time order.

    The edge frames are repeated.
    """
    frame_count, feature_dim = frames.shape
    window_size = 2 * context + 1
    spliced = np.empty((frame_count, window_size, feature_dim), np.float32)
    for t, offset in np.ndindex(frame_count, window_size):
        source_frame = frames[min(max(t + offset - context, 0), frame_count - 1)]
        for column in range(feature_dim):
            spliced[t, offset, column] = source_frame[column]
    return spliced.reshape(frame_count, window_size * feature_dim)
