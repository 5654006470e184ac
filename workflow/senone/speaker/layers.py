"""The encoder interface, and the layers that speaker encoders share.

`lengths` holds each example's count of valid frames, or is None if no example is padded.
"""

import torch
from torch import Tensor, nn

from senone.nnet.input_transform import splice_frames
from senone.nnet.layers import BatchNorm
from senone.nnet.linear import Linear
from senone.nnet.masking import make_length_mask, shorten_lengths

_MIN_VARIANCE = 1e-10


class SpeakerEncoder(nn.Module):
    """Pools [examples, frames, input_dim] to [examples, output_dim].

    A subclass is constructed with `(input_dim, width)`, and is listed in
    `senone.config.speaker.SPEAKER_ARCHITECTURES`.
    """

    output_dim: int

    def forward(self, values: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Frames after `lengths` must affect neither the result nor any running statistics."""
        raise NotImplementedError


class TdnnBlock(nn.Module):
    """An affine layer, ReLU and batch normalization.

    With a `dilation`, it splices three frames that far apart, and consumes that context on each
    side. `affine` gives the batch normalization a trainable scale and bias.
    """

    def __init__(
        self, input_dim: int, output_dim: int, dilation: int = 0, affine: bool = False
    ) -> None:
        super().__init__()
        self.dilation = dilation
        self.linear = Linear(3 * input_dim if dilation else input_dim, output_dim)
        self.norm = BatchNorm(output_dim, affine=affine)

    def forward(self, values: Tensor, lengths: Tensor | None = None) -> Tensor:
        if self.dilation:
            values = splice_frames(values, (-self.dilation, 0, self.dilation))
        return self.norm.forward(self.linear(values).relu_(), self.get_output_lengths(lengths))

    def get_output_lengths(self, input_lengths: Tensor | None) -> Tensor | None:
        return shorten_lengths(input_lengths, 2 * self.dilation)


def make_frame_mask(values: Tensor, lengths: Tensor) -> Tensor:
    """Return an [examples, frames, 1] mask that is true on the valid frames of `values`."""
    return make_length_mask(lengths, values.shape[1])[:, :, None]


def make_mean_weights(values: Tensor, lengths: Tensor | None) -> Tensor | None:
    """Return the weights with which `compute_time_average` averages the valid frames."""
    if lengths is None:
        return None
    return make_frame_mask(values, lengths) / lengths[:, None, None]


def compute_time_average(values: Tensor, weights: Tensor | None) -> Tensor:
    """Average [examples, frames, dim] over time. Each example's `weights` sum to 1."""
    if weights is None:
        return values.mean(1)
    return (values * weights).sum(1)


def pool_statistics(values: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return [examples, 2 * dim]: the weighted mean and standard deviation over time."""
    values = values.float()
    mean = compute_time_average(values, weights)[:, None]
    variance = compute_time_average((values - mean).square(), weights)
    return torch.cat([mean[:, 0], variance.clamp(min=_MIN_VARIANCE).sqrt()], 1)
