"""Modules of the kind that users name as `network: module:Class`."""

import torch


class CausalConvolution(torch.nn.Module):
    """It follows the contract of release 0.4.0: a `context`, and a one-argument `forward`."""

    context = 3, 0

    def __init__(self, inputs, outputs, kernel_size=4):
        super().__init__()
        self.convolution = torch.nn.Conv1d(inputs, outputs, kernel_size)

    def forward(self, values):
        return self.convolution(values.mT).mT


class SelfAttention(torch.nn.Module):
    """It has unbounded context, and masks padding."""

    def __init__(self, inputs, outputs, window=(40, 10)):
        super().__init__()
        self.inference_window = window
        self.attention = torch.nn.MultiheadAttention(inputs, 1, batch_first=True)
        self.output = torch.nn.Linear(inputs, outputs)

    def forward(self, values, lengths):
        is_padding = torch.arange(values.shape[1], device=values.device) >= lengths[:, None]
        attended, _ = self.attention(values, values, values, key_padding_mask=is_padding)
        return self.output(values + attended)
