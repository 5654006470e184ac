"""Splicing, the TRAPs or matrix transform, and global CMVN, as a network's first module."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

_MIN_VARIANCE = 1e-10


class InputTransformConfig(NamedTuple):
    """The resolved form of a system's `splice` and `input` settings."""

    feature_dim: int  # Including deltas.
    offsets: Sequence[int]
    type: Literal["plain", "traps", "transf"] = "plain"
    matrix_row_count: int = 0  # DCT coefficients for `traps`, or the output dimension of `transf`.
    offsets_after: Sequence[int] = (0,)  # The splice after the `transf` matrix.


def get_splice_offsets(splice: int | Sequence[int]) -> list[int]:
    """Return the frame offsets of a `splice` setting: a count on each side, or a list."""
    if isinstance(splice, int):
        return list(range(-splice, splice + 1))
    return list(splice)


def get_splice_context(offsets: Sequence[int]) -> tuple[int, int]:
    """Return the left and right context, in frames, that `offsets` need."""
    return -min(0, *offsets), max(0, *offsets)


def splice_frames(frames: Tensor, offsets: Sequence[int]) -> Tensor:
    """Concatenate the frames at `offsets` of [examples, frames, dim], and consume the context."""
    left, right = get_splice_context(offsets)
    end = frames.shape[1] - right
    return torch.cat([frames[:, left + offset : end + offset] for offset in offsets], 2)


class InputTransform(nn.Module):
    """It has no trainable parameters, and runs without mixed precision."""

    matrix: Tensor  # For `transf`, the last column is a bias.
    mean: Tensor
    deviation: Tensor

    def __init__(self, config: InputTransformConfig) -> None:
        super().__init__()
        self.config = config
        left, right = get_splice_context(config.offsets)
        left_after, right_after = get_splice_context(config.offsets_after)
        self.context = left + left_after, right + right_after

        spliced_dim = len(config.offsets) * config.feature_dim
        if config.type == "traps":
            self.output_dim = config.matrix_row_count * config.feature_dim
            dct_matrix = _make_windowed_dct(config.matrix_row_count, len(config.offsets))
            self.register_buffer("matrix", dct_matrix)
        elif config.type == "transf":
            self.output_dim = config.matrix_row_count * len(config.offsets_after)
            self.register_buffer("matrix", torch.zeros(config.matrix_row_count, spliced_dim + 1))
        else:
            self.output_dim = spliced_dim
        self.register_buffer("mean", torch.zeros(self.output_dim))
        self.register_buffer("deviation", torch.ones(self.output_dim))

    def forward(self, frames: Tensor, utterance_bounds: Tensor | None = None) -> Tensor:
        """Map [examples, context + frames, feature_dim] to [examples, frames, output_dim].

        `utterance_bounds` is [examples, 2]: the indices in `frames` of each utterance's first and
        last frame. Only `transf` reads it. The default is the frames just inside the context.
        """
        with torch.autocast(frames.device.type, enabled=False):
            values = splice_frames(frames, self.config.offsets)
            if self.config.type == "traps":
                trajectories = values.unflatten(2, (-1, self.config.feature_dim))
                values = (self.matrix @ trajectories).flatten(2)
            elif self.config.type == "transf":
                if utterance_bounds is None:
                    last_index = frames.shape[1] - 1 - self.context[1]
                    utterance_bounds = torch.tensor([[self.context[0], last_index]])
                values = self._project_and_splice(values, utterance_bounds.to(frames.device))
            return (values - self.mean) / self.deviation

    def _project_and_splice(self, spliced: Tensor, utterance_bounds: Tensor) -> Tensor:
        projected = nn.functional.linear(spliced, self.matrix[:, :-1], self.matrix[:, -1])
        # As in Kaldi, the second splice repeats the utterance's first and last projected frames.
        left_context, _ = get_splice_context(self.config.offsets)
        first_indices, last_indices = (utterance_bounds - left_context).T[:, :, None]
        frame_count = projected.shape[1]
        indices = torch.arange(frame_count, device=spliced.device)
        indices = indices.clamp(first_indices, last_indices).clamp(0, frame_count - 1)
        projected = projected.take_along_dim(indices[:, :, None], 1)
        return splice_frames(projected, self.config.offsets_after)

    def estimate_cmvn(self, utterances: Iterable[Tensor], standard_deviation: float) -> None:
        """Give each output zero mean and `standard_deviation` over [frames, feature_dim] inputs."""
        frame_count = 0
        moments = torch.zeros(2, self.output_dim, dtype=torch.float64)
        for frames in utterances:
            indices = torch.arange(-self.context[0], len(frames) + self.context[1])
            values = self(frames[None, indices.clamp(0, len(frames) - 1)])[0].double()
            frame_count += len(values)
            moments += torch.stack([values.sum(0), values.square_().sum(0)])
        mean, mean_square = moments / frame_count
        variance = (mean_square - mean**2).clamp(min=_MIN_VARIANCE)
        self.mean.copy_(mean)
        self.deviation.copy_(variance.sqrt() / standard_deviation)


def _make_windowed_dct(coefficient_count: int, frame_count: int) -> Tensor:
    """Return the [coefficient_count, frame_count] DCT-II matrix, times a Hamming window."""
    orders = torch.arange(coefficient_count)[:, None]
    angles = math.pi * orders * (torch.arange(frame_count) + 0.5) / frame_count
    window = torch.hamming_window(frame_count, periodic=False)
    return math.sqrt(2 / frame_count) * window * angles.cos()
