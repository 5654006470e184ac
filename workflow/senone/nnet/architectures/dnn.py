"""The fully connected network."""

import math

from senone.config.architectures import DnnConfig
from senone.nnet.architectures.layer_stack import LayerStack
from senone.nnet.layers import Layer


class Dnn(LayerStack[DnnConfig]):
    def create_hidden_layers(self, input_dim: int) -> list[Layer]:
        # Normalised inputs have 12 times the variance of a sigmoid's outputs.
        return self.create_dense_layers(input_dim, first_layer_gain=1 / math.sqrt(12))
