"""The layer interface, and the layers that architectures share."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from senone.config.architectures import Activation
from senone.nnet.linear import Linear
from senone.nnet.masking import apply_masked_batch_norm

_ACTIVATION_FACTORIES: dict[Activation, Callable[[int], nn.Module]] = {
    "relu": lambda width: nn.ReLU(inplace=True),
    "sigmoid": lambda width: nn.Sigmoid(),
    "tanh": lambda width: nn.Tanh(),
    "prelu": nn.PReLU,
}


class InferenceWindow(NamedTuple):
    """How a network with unbounded context is run on a long utterance. Sizes are input frames."""

    frame_count: int  # Each forward pass gives the outputs of this many frames.
    margin: int = 0  # It also gets this many frames on each side, whose outputs are discarded.


class Layer(nn.Module):
    """Maps [examples, frames, input_dim] to [examples, frames - context, output_dim].

    A layer does not pad in time: it consumes its context instead.
    """

    output_dim: int
    context = (0, 0)  # The frames that it consumes on the left and the right, at the input rate.
    # Set if an output depends on all input frames, as under self-attention.
    inference_window: InferenceWindow | None = None
    accepts_subsampled_input = True
    frame_step = 1  # Input frames per frame of this layer. `Network` sets it.

    def forward(self, values: Tensor, lengths: Tensor | None = None) -> Tensor:
        """`lengths` counts each example's valid frames in `values`. None means no padding."""
        raise NotImplementedError


class Dropout(nn.Dropout):
    """Drops a unit for a whole example, because neighbouring frames are strongly correlated."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p):
            return values
        return values * super().forward(torch.ones_like(values[:, :1]))


class BatchNorm(nn.BatchNorm1d):
    """Batch normalisation of the last axis. With `lengths`, the statistics exclude padding."""

    def forward(self, values: Tensor, lengths: Tensor | None = None) -> Tensor:
        if self.training and lengths is not None:
            return apply_masked_batch_norm(self, values, lengths)
        rows = values.flatten(0, -2)
        if len(rows) == 1:  # One row has no variance, so it takes the running statistics.
            return nn.functional.batch_norm(
                rows, self.running_mean, self.running_var, self.weight, self.bias
            ).view_as(values)
        return super().forward(rows).view_as(values)


class DenseLayer(Layer):
    """A fully connected layer. `relu` has layer normalisation; the others, as in Kaldi, none."""

    def __init__(
        self, input_dim: int, width: int, activation: Activation, initial_gain: float = 1
    ) -> None:
        super().__init__()
        self.output_dim = width
        self.linear = Linear(input_dim, width)
        self.dropout = Dropout(0)
        self.norm = nn.LayerNorm(width) if activation == "relu" else nn.Identity()
        self.activation = _ACTIVATION_FACTORIES[activation](width)
        if activation == "sigmoid":
            initialize_for_sigmoid(self.linear, initial_gain)

    def forward(self, values: Tensor, lengths: Tensor | None = None) -> Tensor:
        rows = self.activation(self.norm(self.linear(values.flatten(0, 1))))
        return self.dropout.forward(rows.unflatten(0, values.shape[:2]))


def initialize_for_sigmoid(linear: nn.Linear, gain: float = 1, is_hidden: bool = True) -> None:
    """Apply the initialisation of Kaldi's nnet1: scaled Glorot weights, negative hidden biases."""
    fan_sum = sum(linear.weight.shape)
    nn.init.normal_(linear.weight, std=gain * 3.5 * math.sqrt(2 / fan_sum))
    if linear.bias is not None:
        nn.init.uniform_(linear.bias, -4 if is_hidden else 0, 0)
