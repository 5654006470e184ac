"""Run a network on an utterance of any length, one window at a time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from senone.nnet.layers import InferenceWindow
from senone.nnet.network import Network
from senone.utils.errors import InputError
from senone.utils.types import Float32Array

# For a network with bounded context, the window limits memory and does not change the outputs.
_DEFAULT_WINDOW_OUTPUTS = 2048


def get_inference_window(network: Network[Any]) -> InferenceWindow:
    """Return the network's window, with both sizes rounded up to multiples of its subsampling."""
    subsampling = network.config.subsampling
    if network.inference_window is None:
        return InferenceWindow(_DEFAULT_WINDOW_OUTPUTS * subsampling)
    frame_count, margin = (
        math.ceil(size / subsampling) * subsampling for size in network.inference_window
    )
    return InferenceWindow(frame_count, margin)


@torch.inference_mode()
def run_in_windows(
    network: Network[Any], function: Callable[..., Tensor], frames: Float32Array, output_dim: int
) -> Tensor:
    """Apply `function`, which takes the arguments of `network.forward`, in evaluation mode.

    `frames` is [frames, feature_dim + appended_dim], and the result is [frames / subsampling,
    output_dim]. Context beyond the utterance repeats its first or last frame.
    """
    network.eval()
    config = network.config
    feature_dim = config.input_transform.feature_dim
    frame_count = len(frames)
    expected_dim = feature_dim + config.appended_dim
    if frame_count and frames.shape[1] != expected_dim:
        raise InputError(
            f"The network expects features of dimension {expected_dim}, got {frames.shape[1]}. "
            "Use the features, and any appended vector, that it was trained on."
        )

    def slice_with_context(start: int, end: int, context: tuple[int, int]) -> Tensor:
        indices = np.arange(start - context[0], end + context[1])
        return torch.from_numpy(frames.take(indices, 0, mode="clip"))[None]

    window = get_inference_window(network)
    window_outputs = [torch.zeros(0, output_dim)]
    for window_start in range(0, frame_count, window.frame_count):
        start = max(window_start - window.margin, 0)
        end = min(window_start + window.frame_count + window.margin, frame_count)
        inputs = slice_with_context(start, end, network.context)[..., :feature_dim]
        vectors = None
        if config.appended_dim:
            vectors = slice_with_context(start, end, network.vector_context)[..., feature_dim:]
        utterance_bounds = torch.tensor([[0, frame_count - 1]]) - start + network.context[0]
        outputs = function(inputs, vectors=vectors, utterance_bounds=utterance_bounds)[0]
        first_output = (window_start - start) // config.subsampling
        window_outputs.append(outputs[first_output:][: window.frame_count // config.subsampling])
    return torch.cat(window_outputs)
