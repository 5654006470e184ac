"""Convolutional networks: a front end over the mel bins, then fully connected layers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from senone.config.architectures import CnnConfig
from senone.nnet.architectures.layer_stack import LayerStack
from senone.nnet.input_transform import get_splice_context, splice_frames
from senone.nnet.layers import Layer
from senone.nnet.masking import apply_masked_batch_norm, shorten_lengths
from senone.utils.errors import InputError


class ConvBlock(nn.Sequential):
    """Convolution, max pooling over frequency, batch normalisation and ReLU.

    Tensors are [examples, channels, frames, mel bins], and `kernel_size` is (frames, mel bins).
    """

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        kernel_size: tuple[int, int],
        *,
        time_dilation: int = 1,
        frequency_padding: int = 0,
        pool_size: int = 1,
    ) -> None:
        super().__init__(
            nn.Conv2d(
                input_channels,
                output_channels,
                kernel_size,
                padding=(0, frequency_padding),
                dilation=(time_dilation, 1),
                bias=False,
            ),
            nn.MaxPool2d((1, pool_size)) if pool_size > 1 else nn.Identity(),
            nn.BatchNorm2d(output_channels),
            nn.ReLU(inplace=True),
        )
        self.output_channels = output_channels
        self.context_per_side = (kernel_size[0] - 1) * time_dilation // 2

    def forward(self, values: Tensor, output_lengths: Tensor | None = None) -> Tensor:
        convolution, pooling, norm, activation = self
        values = pooling(convolution(values))
        if not self.training or output_lengths is None:
            outputs: Tensor = activation(norm(values))
            return outputs
        assert isinstance(norm, nn.BatchNorm2d)
        normalized = apply_masked_batch_norm(norm, values.permute(0, 2, 3, 1), output_lengths)
        return normalized.relu().permute(0, 3, 1, 2)


class ConvFrontend(Layer):
    """Convolution blocks, whose outputs are spliced at `offsets`.

    Each spliced input frame and each delta order is an input channel. The last `pitch_dim` of a
    channel's `static_dim` dimensions bypass the blocks.
    """

    def __init__(
        self,
        blocks: Sequence[ConvBlock],
        *,
        channel_count: int,
        static_dim: int,
        pitch_dim: int,
        output_bin_count: int,
        offsets: Sequence[int] = (0,),
    ) -> None:
        super().__init__()
        self._static_dim = static_dim
        self._mel_bin_count = static_dim - pitch_dim
        self._offsets = offsets
        self.stages = nn.ModuleList(blocks)
        self.stages.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

        block_context = sum(block.context_per_side for block in blocks)
        left, right = get_splice_context(offsets)
        self.context = block_context + left, block_context + right
        convolved_dim = blocks[-1].output_channels * output_bin_count * len(offsets)
        self.output_dim = convolved_dim + channel_count * pitch_dim

    def forward(self, values: Tensor, lengths: Tensor | None = None) -> Tensor:
        channels = values.unflatten(2, (-1, self._static_dim))  # [examples, frames, channels, dim]
        feature_maps = channels[..., : self._mel_bin_count].transpose(1, 2)
        feature_maps = feature_maps.contiguous(memory_format=torch.channels_last)
        for block in self.stages:
            assert isinstance(block, ConvBlock)
            lengths = shorten_lengths(lengths, 2 * block.context_per_side)
            feature_maps = block(feature_maps, lengths)

        outputs: Tensor = feature_maps.permute(0, 2, 3, 1).flatten(2)
        if len(self._offsets) > 1:
            outputs = splice_frames(outputs, self._offsets)
        if self._mel_bin_count == self._static_dim:
            return outputs
        start = self.context[0]
        pitch = channels[:, start : start + outputs.shape[1], :, self._mel_bin_count :]
        return torch.cat([outputs, pitch.flatten(2)], 2)


class Cnn(LayerStack[CnnConfig]):
    """The base class of `Cnn1d` and `Cnn2d`: a `ConvFrontend`, then dense layers."""

    frontend_offsets: tuple[int, ...] = (0,)

    def create_blocks(self, channel_count: int, filter_count: int) -> list[ConvBlock]:
        raise NotImplementedError

    def count_output_bins(self, mel_bin_count: int) -> int:
        """Return the size of the frequency axis after the blocks."""
        raise NotImplementedError

    def create_frontend(self, input_dim: int) -> ConvFrontend:
        architecture = self.architecture
        input_type = self.config.input_transform.type
        if input_type != "plain":
            raise InputError(
                f"network: {architecture.name} needs `input.type: plain`, got {input_type!r}. "
                "Change that setting, or use another network."
            )
        mel_bin_count = self.config.static_dim - architecture.pitch_dim
        if mel_bin_count < architecture.min_mel_bins:
            raise InputError(
                f"network: {architecture.name} needs at least {architecture.min_mel_bins} mel "
                f"bins, but the features have {mel_bin_count}. Raise `features.bands`, or use "
                "another network."
            )
        channel_count = input_dim // self.config.static_dim
        return ConvFrontend(
            self.create_blocks(channel_count, architecture.filter_count),
            channel_count=channel_count,
            static_dim=self.config.static_dim,
            pitch_dim=architecture.pitch_dim,
            output_bin_count=self.count_output_bins(mel_bin_count),
            offsets=self.frontend_offsets,
        )

    def create_hidden_layers(self, input_dim: int) -> list[Layer]:
        return self.create_dense_layers(input_dim)


class Cnn1d(Cnn):
    """Two convolutions over frequency."""

    def create_blocks(self, channel_count: int, filter_count: int) -> list[ConvBlock]:
        return [
            ConvBlock(channel_count, filter_count, (1, 8), pool_size=3),
            ConvBlock(filter_count, 2 * filter_count, (1, 4)),
        ]

    def count_output_bins(self, mel_bin_count: int) -> int:
        return (mel_bin_count - 7) // 3 - 3


class Cnn2d(Cnn):
    """Four 3x3 convolutions over time and frequency."""

    frontend_offsets = (-3, 0, 3)

    def create_blocks(self, channel_count: int, filter_count: int) -> list[ConvBlock]:
        wide_count = 2 * filter_count
        size = (3, 3)
        return [
            ConvBlock(channel_count, filter_count, size, frequency_padding=1),
            ConvBlock(filter_count, filter_count, size, frequency_padding=1, pool_size=2),
            ConvBlock(filter_count, wide_count, size, time_dilation=2, frequency_padding=1),
            ConvBlock(
                wide_count, wide_count, size, time_dilation=2, frequency_padding=1, pool_size=2
            ),
        ]

    def count_output_bins(self, mel_bin_count: int) -> int:
        return mel_bin_count // 4
