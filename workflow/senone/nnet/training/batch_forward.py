"""The forward pass of an acoustic network on a loader's minibatch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from senone.egs.loader import Batch, copy_to_device
from senone.nnet.network import Network
from senone.nnet.training.augmentation import FeatureAugmenter


@dataclass(frozen=True)
class BatchForward:
    """In training mode, it augments the inputs and shifts them in time."""

    augmenter: FeatureAugmenter | None = None
    shift_count: int = 1  # The epochs cycle through this many time shifts, centred on 0.

    def __call__(self, network: Network[Any], batch: Batch, epoch: int) -> Tensor:
        """Return the [examples, output frames, output_dim] logits."""
        left_context, right_context = network.context
        chunk_size = batch.output_times.stop
        shift = self._get_time_shift(epoch) if network.training else 0
        frames = batch.window("input", shift - left_context, shift + chunk_size + right_context)
        if network.training and self.augmenter is not None:
            frames = self.augmenter(frames)

        utterance_bounds = None
        if network.config.input_transform.type == "transf":
            bounds = np.column_stack(
                [-batch.start_frames, batch.utterance_lengths - 1 - batch.start_frames]
            )
            utterance_bounds = copy_to_device(bounds + left_context - shift, frames.device)

        logits: Tensor = network(
            frames, _get_lengths(batch, frames), _get_vectors(network, batch), utterance_bounds
        )
        return logits[:, :: batch.output_times.step // network.config.subsampling]

    def _get_time_shift(self, epoch: int) -> int:
        max_left_shift = self.shift_count // 2
        return (epoch + max_left_shift) % self.shift_count - max_left_shift


def _get_lengths(batch: Batch, frames: Tensor) -> Tensor | None:
    """Return each example's valid frames with its context, or None if no example is padded.

    Padding is what only the output frames beyond the end of the utterance need.
    """
    output_times = batch.output_times
    remaining_frames = batch.utterance_lengths - batch.start_frames
    if remaining_frames.min() > output_times[-1]:
        return None
    valid_output_counts = np.minimum(-(-remaining_frames // output_times.step), len(output_times))
    padding_frames = (len(output_times) - valid_output_counts) * output_times.step
    return copy_to_device(frames.shape[1] - padding_frames, frames.device)


def _get_vectors(network: Network[Any], batch: Batch) -> Tensor | None:
    if "ivector" not in batch.streams:
        return None
    if batch.times["ivector"] == range(1):  # One row per example.
        return batch["ivector"]
    left_context, right_context = network.vector_context
    return batch.window("ivector", -left_context, batch.output_times.stop + right_context)
