"""The base class of the architectures that take `activation` and `bottleneck`."""

from typing import TypeVar

from torch import nn

from senone.config.architectures import LayerStackConfig
from senone.nnet.layers import DenseLayer, Layer, initialize_for_sigmoid
from senone.nnet.linear import Linear
from senone.nnet.network import Network, OutputLayers

_BOTTLENECK_GAIN = 0.75  # Of Kaldi's initial weights into and out of a bottleneck.
_Architecture = TypeVar("_Architecture", bound=LayerStackConfig)


class LayerStack(Network[_Architecture]):
    """Hidden layers, then an optional linear bottleneck with a dense layer, then the output."""

    def create_dense_layers(self, input_dim: int, first_layer_gain: float = 1) -> list[Layer]:
        """Return `layer_count` fully connected layers."""
        architecture = self.architecture
        layers: list[Layer] = []
        for index in range(architecture.layer_count):
            gain = first_layer_gain if index == 0 else 1
            layers.append(DenseLayer(input_dim, architecture.width, architecture.activation, gain))
            input_dim = architecture.width
        return layers

    def create_output_layers(self, input_dim: int) -> OutputLayers:
        width = self.architecture.width
        activation = self.architecture.activation
        bottleneck_dim = self.architecture.bottleneck_dim

        output = Linear(width if bottleneck_dim else input_dim, self.config.output_dim)
        if activation == "sigmoid":
            initialize_for_sigmoid(output, is_hidden=False)
        if not bottleneck_dim:
            return OutputLayers(nn.Identity(), nn.Identity(), output)

        bottleneck = Linear(input_dim, bottleneck_dim, bias=False)
        if activation == "sigmoid":
            initialize_for_sigmoid(bottleneck, _BOTTLENECK_GAIN)
        post_bottleneck = DenseLayer(bottleneck_dim, width, activation, _BOTTLENECK_GAIN)
        return OutputLayers(bottleneck, post_bottleneck, output)
