"""ECAPA-TDNN, of Desplanques et al. (2020)."""

import torch
from torch import Tensor, nn

from senone.nnet.layers import BatchNorm
from senone.nnet.linear import Linear
from senone.speaker.layers import (
    SpeakerEncoder,
    TdnnBlock,
    compute_time_average,
    make_frame_mask,
    make_mean_weights,
    pool_statistics,
)

_DILATIONS = (2, 3, 4)
_MAX_AGGREGATED_DIM = 1536


class SeRes2Block(nn.Module):
    """A residual Res2Net block with squeeze-and-excitation. It keeps the frame count.

    The channels are split into groups. Each group also takes the previous group's output, so the
    receptive field grows from group to group.
    """

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        group_count = 8 if width >= 512 else 4
        group_dim = -(-width // group_count)
        self._dilation = dilation
        self.input_projection = TdnnBlock(width, group_dim * group_count, affine=True)
        self.group_layers = nn.ModuleList(
            TdnnBlock(group_dim, group_dim, dilation, affine=True) for _ in range(group_count - 1)
        )
        self.output_projection = TdnnBlock(group_dim * group_count, width, affine=True)
        self.squeeze_excitation = _create_bottleneck(width, nn.ReLU())

    def forward(self, values: Tensor, lengths: Tensor | None = None) -> Tensor:
        group_count = len(self.group_layers) + 1
        groups = list(self.input_projection(values, lengths).chunk(group_count, 2))
        for index, layer in enumerate(self.group_layers, 1):  # The first group is unchanged.
            group = groups[index]
            if index > 1:
                group = group + groups[index - 1]
            groups[index] = layer(*self._pad_with_zeros(group, lengths))
        residual = self.output_projection(torch.cat(groups, 2), lengths)
        channel_means = compute_time_average(residual, make_mean_weights(residual, lengths))
        channel_scales = self.squeeze_excitation(channel_means[:, None]).sigmoid()
        return values.addcmul(residual, channel_scales)

    def _pad_with_zeros(
        self, values: Tensor, lengths: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Surround each example's valid frames with the context that a group's layer consumes."""
        if lengths is not None:
            values = values.masked_fill(~make_frame_mask(values, lengths), 0)
            lengths = lengths + 2 * self._dilation
        return nn.functional.pad(values, (0, 0, self._dilation, self._dilation)), lengths


class EcapaEncoder(SpeakerEncoder):
    """The SE-Res2 blocks, multi-layer feature aggregation and attentive statistics pooling."""

    def __init__(self, input_dim: int, width: int) -> None:
        super().__init__()
        concatenated_dim = len(_DILATIONS) * width
        aggregated_dim = min(concatenated_dim, _MAX_AGGREGATED_DIM)
        self.output_dim = 2 * aggregated_dim
        self.input_layer = TdnnBlock(input_dim, width, affine=True)
        self.blocks = nn.ModuleList(SeRes2Block(width, dilation) for dilation in _DILATIONS)
        self.aggregation = Linear(concatenated_dim, aggregated_dim)
        self.attention = _create_bottleneck(aggregated_dim, nn.Tanh())
        # The paper appends the example's statistics to each frame. Projecting them separately is
        # equivalent, and takes one product per example instead of one per frame.
        self.global_context = Linear(
            self.output_dim, _get_bottleneck_dim(aggregated_dim), bias=False
        )
        self.norm = BatchNorm(self.output_dim)

    def forward(self, values: Tensor, lengths: Tensor | None = None) -> Tensor:
        values = self.input_layer(values, lengths)
        block_outputs = []
        for block in self.blocks:
            values = block(values, lengths)
            block_outputs.append(values)
        values = self.aggregation(torch.cat(block_outputs, 2)).relu_()
        weights = self._compute_attention_weights(values, lengths)
        return self.norm.forward(pool_statistics(values, weights))

    def _compute_attention_weights(self, values: Tensor, lengths: Tensor | None) -> Tensor:
        """Return [examples, frames, channels] weights that sum to 1 over the valid frames."""
        hidden = self.attention[0](values)
        statistics = pool_statistics(values, make_mean_weights(values, lengths))
        logits: Tensor = self.attention[1:](hidden + self.global_context(statistics)[:, None])
        if lengths is not None:
            logits = logits.masked_fill(~make_frame_mask(logits, lengths), -torch.inf)
        return logits.softmax(1)


def _get_bottleneck_dim(width: int) -> int:
    return min(max(width // 8, 8), 128)


def _create_bottleneck(width: int, activation: nn.Module) -> nn.Sequential:
    bottleneck_dim = _get_bottleneck_dim(width)
    return nn.Sequential(Linear(width, bottleneck_dim), activation, Linear(bottleneck_dim, width))
