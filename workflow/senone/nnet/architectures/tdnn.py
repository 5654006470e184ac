"""Time-delay networks, with plain (TDNN) or factorised (TDNN-F) layers."""

import torch
from torch import Tensor

from senone.config.architectures import TdnnConfig
from senone.nnet.architectures.layer_stack import LayerStack
from senone.nnet.input_transform import splice_frames
from senone.nnet.layers import BatchNorm, Dropout, Layer
from senone.nnet.linear import Linear
from senone.nnet.masking import shorten_lengths

_BYPASS_SCALE = 0.66
_CONSTRAINT_INTERVAL_STEPS = 4


class TdnnLayer(Layer):
    """A convolution over three frames, `dilation` apart, with batch normalisation and ReLU.

    With a dilation of 0, it takes one frame.
    """

    def __init__(self, input_dim: int, width: int, dilation: int) -> None:
        super().__init__()
        self.output_dim = width
        self.context = (dilation, dilation)
        self.linear = Linear(3 * input_dim if dilation else input_dim, width)
        self.norm = BatchNorm(width)
        self.dropout = Dropout(0)

    def forward(self, values: Tensor, lengths: Tensor | None = None) -> Tensor:
        offset = self.context[0] // self.frame_step
        if offset:
            values = splice_frames(values, (-offset, 0, offset))
        normalized = self.norm(self.linear(values), shorten_lengths(lengths, 2 * offset))
        return self.dropout.forward(normalized.relu())


class TdnnfLayer(Layer):
    """The TDNN-F layer of Povey and others (2018).

    It has a semi-orthogonal convolution over two frames into a bottleneck of size `rank`, another
    over two frames out of it, and a scaled bypass connection.
    """

    def __init__(self, width: int, rank: int, dilation: int) -> None:
        super().__init__()
        self.output_dim = width
        self.context = (dilation, dilation)
        self._rank = rank
        spliced_rank = 2 * rank if dilation else rank
        self.down = Linear(width, spliced_rank, bias=False)
        self.up = Linear(spliced_rank, width)
        self.norm = BatchNorm(width)
        self.dropout = Dropout(0)

    def forward(self, values: Tensor, lengths: Tensor | None = None) -> Tensor:
        offset = self.context[0] // self.frame_step
        bottleneck = self.down(values)
        if offset:
            # One product gives the terms of both frames, so the wide input is never spliced.
            left_terms, right_terms = bottleneck.chunk(2, 2)
            bottleneck = left_terms[:, :-offset] + right_terms[:, offset:]
            bottleneck = splice_frames(bottleneck, (0, offset))
            values = values[:, offset:-offset]
        normalized = self.norm(self.up(bottleneck).relu(), shorten_lengths(lengths, 2 * offset))
        return self.dropout.forward(normalized).add(values, alpha=_BYPASS_SCALE)

    def get_semi_orthogonal_factor(self) -> Tensor:
        """Return a copy of the [rank, spliced input dimension] matrix into the bottleneck."""
        frame_count = len(self.down.weight) // self._rank
        return torch.cat(self.down.weight.chunk(frame_count), 1)

    @torch.no_grad()
    def apply_constraint(self, step: int) -> None:
        """Periodically move that factor towards orthogonal rows of equal, floating norm."""
        if step % _CONSTRAINT_INTERVAL_STEPS:
            return
        factor = self.get_semi_orthogonal_factor()
        gram = factor @ factor.T
        trace = gram.trace()
        squared_norm = gram.square().sum()
        # The ratio is 1 for a semi-orthogonal matrix. Further away, smaller updates are stable.
        ratio = len(factor) * squared_norm / trace**2
        update_rate = 0.5 ** (1 + (ratio > 1.02).int() + (ratio > 1.1).int())
        factor += update_rate * (factor - trace / squared_norm * gram @ factor)
        self.down.weight.copy_(torch.cat(factor.split(self.output_dim, 1)))


class Tdnn(LayerStack[TdnnConfig]):
    """A layer on the spliced input, then one layer for each dilation."""

    def create_hidden_layers(self, input_dim: int) -> list[Layer]:
        width = self.architecture.width
        rank = self.architecture.rank
        default_dilations = [
            1 if index == 1 else 3 for index in range(1, self.architecture.layer_count)
        ]
        layers: list[Layer] = [TdnnLayer(input_dim, width, 0)]
        for dilation in self.architecture.dilations or default_dilations:
            if rank:
                layers.append(TdnnfLayer(width, rank, dilation))
            else:
                layers.append(TdnnLayer(width, width, dilation))
        return layers
