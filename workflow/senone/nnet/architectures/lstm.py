"""Unidirectional and bidirectional LSTM networks."""

import math

import torch
from torch import Tensor, nn

from senone.config.architectures import RecurrentConfig
from senone.nnet.architectures.layer_stack import LayerStack
from senone.nnet.layers import Dropout, Layer


class LstmLayer(Layer):
    """An LSTM with layer normalisation. It discards `warm_up_frames` outputs per direction.

    It ignores `lengths`. Padding repeats an utterance's last frame, as the right context does, so
    it only lengthens the backward direction's warm-up.
    """

    def __init__(
        self, input_dim: int, width: int, is_bidirectional: bool, warm_up_frames: int
    ) -> None:
        super().__init__()
        self.output_dim = 2 * width if is_bidirectional else width
        self.context = warm_up_frames, warm_up_frames if is_bidirectional else 0
        self.lstm = nn.LSTM(input_dim, width, batch_first=True, bidirectional=is_bidirectional)
        self.norm = nn.LayerNorm(self.output_dim)
        self.dropout = Dropout(0)
        for name, parameter in self.lstm.named_parameters():
            if name.startswith("bias_hh"):
                nn.init.ones_(parameter[width : 2 * width])  # The forget gate's bias.

    def forward(self, values: Tensor, lengths: Tensor | None = None) -> Tensor:
        left, right = (side // self.frame_step for side in self.context)
        # Not every back end has a bfloat16 LSTM.
        with torch.autocast(values.device.type, enabled=False):
            states, _ = self.lstm(values.to(self.norm.weight.dtype))
        return self.dropout.forward(self.norm(states[:, left : values.shape[1] - right]))


class Lstm(LayerStack[RecurrentConfig]):
    is_bidirectional = False

    def create_hidden_layers(self, input_dim: int) -> list[Layer]:
        architecture = self.architecture
        subsampling = self.config.subsampling
        warm_up_frames = math.ceil(architecture.warm_up_frames / subsampling) * subsampling
        layers: list[Layer] = []
        for index in range(architecture.layer_count):
            # Only the last layer discards the warm-up, so that every layer runs on it.
            is_last = index == architecture.layer_count - 1
            discarded_frames = warm_up_frames if is_last else 0
            layers.append(
                LstmLayer(input_dim, architecture.width, self.is_bidirectional, discarded_frames)
            )
            input_dim = layers[-1].output_dim
        return layers


class Blstm(Lstm):
    is_bidirectional = True
    infers_in_training_chunks = True  # Its error rate is higher on longer sequences.
