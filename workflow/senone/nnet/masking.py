"""Length masks, and batch normalisation that ignores padding.

Padding follows an example's valid frames. `lengths` is an integer tensor with each example's count
of valid frames, or None if no example is padded. No tensor shape depends on its values, so a GPU
never synchronises with the host for it.
"""

from typing import Any

import torch
from torch import Tensor, nn


def make_length_mask(lengths: Tensor, frame_count: int) -> Tensor:
    """Return an [examples, frame_count] mask that is true on valid frames."""
    return torch.arange(frame_count, device=lengths.device) < lengths[:, None]


def shorten_lengths(lengths: Tensor | None, consumed_frames: int) -> Tensor | None:
    """Return the lengths after an operation that consumes this many context frames."""
    if lengths is None or not consumed_frames:
        return lengths
    return lengths - consumed_frames


def apply_masked_batch_norm(
    norm: nn.BatchNorm1d | nn.BatchNorm2d, values: Tensor, lengths: Tensor
) -> Tensor:
    """Apply `norm` in training mode to [examples, frames, ..., channels] `values`.

    The minibatch's and the running statistics are those of the valid frames. Padding frames are
    normalised with them too.
    """
    mask = make_length_mask(lengths, values.shape[1])
    rows = values.flatten(0, -2).to(torch.promote_types(values.dtype, torch.float32))
    row_mask = mask[:, :, None].expand(-1, -1, len(rows) // mask.numel()).flatten().to(rows.dtype)
    valid_count = row_mask.sum()
    outputs, mean, variance = _WeightedBatchNorm.apply(  # type: ignore[no-untyped-call]
        rows, row_mask / valid_count, norm.weight, norm.bias, norm.eps
    )
    unbiased_variance = variance * valid_count / (valid_count - 1).clamp(min=1)
    _update_running_statistics(norm, mean, unbiased_variance)
    normalized: Tensor = outputs.to(values.dtype).view(values.shape)
    return normalized


def _update_running_statistics(
    norm: nn.BatchNorm1d | nn.BatchNorm2d, mean: Tensor, variance: Tensor
) -> None:
    """Follow PyTorch's rule, in which a `momentum` of None means a cumulative average."""
    assert norm.running_mean is not None and norm.running_var is not None
    assert norm.num_batches_tracked is not None
    norm.num_batches_tracked += 1
    rate = 1 / norm.num_batches_tracked.to(mean.dtype) if norm.momentum is None else norm.momentum
    norm.running_mean.lerp_(mean, rate)
    norm.running_var.lerp_(variance, rate)


class _WeightedBatchNorm(torch.autograd.Function):
    """Batch normalisation of [rows, channels], with statistics under row weights that sum to 1.

    Memory traffic dominates its time, so each direction allocates only one [rows, channels] tensor.
    """

    @staticmethod
    def forward(
        context: Any,
        rows: Tensor,
        row_weights: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        epsilon: float,
    ) -> tuple[Tensor, Tensor, Tensor]:
        with torch.autocast(rows.device.type, enabled=False):
            mean = row_weights @ rows
            squares = (rows - mean).square_()
            variance = row_weights @ squares
        inverse_deviation = (variance + epsilon).rsqrt()
        scale = inverse_deviation if weight is None else inverse_deviation * weight
        shift = -mean * scale if bias is None else bias - mean * scale
        outputs = torch.addcmul(shift, rows, scale, out=squares)
        context.save_for_backward(rows, row_weights, mean, inverse_deviation, scale)
        context.mark_non_differentiable(mean, variance)
        return outputs, mean, variance

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        rows, row_weights, mean, inverse_deviation, scale = context.saved_tensors
        gradient = gradients[0].contiguous()
        # These two sums do not depend on the row weights, so PyTorch's fused kernel applies.
        _, weight_gradient, bias_gradient = torch.ops.aten.native_batch_norm_backward(
            gradient,
            rows,
            weight=scale,  # Its values are unused, but CUDA needs it to allocate the results.
            running_mean=None,
            running_var=None,
            save_mean=mean,
            save_invstd=inverse_deviation,
            train=True,
            eps=0.0,
            output_mask=[False, True, True],
        )
        # The gradient through the mean and the variance, to which only weighted rows contribute.
        slope = weight_gradient * inverse_deviation
        buffer = torch.addcmul(bias_gradient - mean * slope, rows, slope)
        torch.addcmul(gradient, buffer, row_weights[:, None], value=-1, out=buffer)
        return (
            buffer.mul_(scale),
            None,
            weight_gradient if context.needs_input_grad[2] else None,
            bias_gradient if context.needs_input_grad[3] else None,
            None,
        )
