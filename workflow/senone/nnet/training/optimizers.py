"""Optimizers over parameter groups.

The trainer takes any `torch.optim.Optimizer`. It sets each group's `lr` to the schedule's learning
rate times the group's `lr_scale`, which defaults to 1.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer

from senone.nnet.training.muon import Muon, is_muon_parameter


class ParameterGroup(NamedTuple):
    """Parameters that share a learning rate and a weight decay."""

    parameters: dict[str, nn.Parameter]  # By their names in the network.
    learning_rate_scale: float = 1
    weight_decay: float | None = None  # None means the optimizer's.


def create_adamw(groups: Sequence[ParameterGroup], weight_decay: float) -> Optimizer:
    return torch.optim.AdamW(_convert_groups(groups), weight_decay=weight_decay, fused=True)


def create_muon(groups: Sequence[ParameterGroup], weight_decay: float) -> Optimizer:
    hidden_matrices = {
        parameter
        for group in groups
        for name, parameter in group.parameters.items()
        if is_muon_parameter(name, parameter)
    }
    return Muon(_convert_groups(groups), hidden_matrices, weight_decay)


def create_sgd(groups: Sequence[ParameterGroup], momentum: float, batch_size: int) -> Optimizer:
    """As in Kaldi, the learning rate applies to gradients that are summed over the minibatch."""
    summed_groups = [
        group._replace(learning_rate_scale=batch_size * group.learning_rate_scale)
        for group in groups
    ]
    return torch.optim.SGD(_convert_groups(summed_groups), momentum=momentum)


def set_learning_rate(optimizer: Optimizer, learning_rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate * group.get("lr_scale", 1)


def _convert_groups(groups: Sequence[ParameterGroup]) -> list[dict[str, Any]]:
    torch_groups = []
    for group in groups:
        torch_group = {
            "params": list(group.parameters.values()),
            "lr_scale": group.learning_rate_scale,
        }
        if group.weight_decay is not None:
            torch_group["weight_decay"] = group.weight_decay
        torch_groups.append(torch_group)
    return torch_groups
