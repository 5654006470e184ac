"""The trainer's state, and its stored form. The string keys in this module are the file format."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from senone.formats.checkpoint import Checkpoint
from senone.nnet.losses.interface import STATISTIC_COUNT
from senone.nnet.tensors import convert_to_arrays, convert_to_tensors
from senone.nnet.training.monitor import Metrics


@dataclass
class TrainerState:
    """What a checkpoint holds besides the network and the optimizer."""

    dev_losses: list[float] = field(default_factory=list)  # Before training, and after each epoch.
    history: list[Metrics] = field(default_factory=list)
    step: int = 0  # Within the epoch.
    # The sum of `LossOutput.statistics` over those steps.
    statistics: list[float] = field(default_factory=lambda: [0.0] * STATISTIC_COUNT)
    # The last accepted weights, or else the average so far.
    retained_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def epoch(self) -> int:
        """The index of the current epoch."""
        return len(self.history)


def save_checkpoint(
    checkpoint: Checkpoint, state: TrainerState, network: nn.Module, optimizer: Optimizer
) -> None:
    header = {
        "losses": state.dev_losses,
        "history": state.history,
        "step": state.step,
        "sums": state.statistics,
    }
    arrays = convert_to_arrays("network", network.state_dict())
    arrays |= convert_to_arrays("kept", state.retained_weights)
    for index, parameter_state in optimizer.state_dict()["state"].items():
        arrays |= convert_to_arrays(f"optimiser.{index}", parameter_state)
    checkpoint.save(header, arrays)


def load_checkpoint(
    checkpoint: Checkpoint, network: nn.Module, optimizer: Optimizer, device: torch.device
) -> TrainerState | None:
    """Restore `network` and `optimizer` in place. Return None if there is nothing to resume."""
    contents = checkpoint.load()
    if contents is None:
        return None
    header, arrays = contents
    network.load_state_dict(convert_to_tensors("network", arrays))

    parameter_states = {}
    for index in range(sum(len(group["params"]) for group in optimizer.param_groups)):
        if parameter_state := convert_to_tensors(f"optimiser.{index}", arrays):
            parameter_states[index] = parameter_state
    optimizer.load_state_dict(optimizer.state_dict() | {"state": parameter_states})
    # A fused step needs the state in its parameter's memory layout, which may be channels-last.
    for parameter, parameter_state in optimizer.state.items():
        for name, values in parameter_state.items():
            if name != "step" and values.shape == parameter.shape:
                parameter_state[name] = torch.empty_like(parameter).copy_(values)

    retained_weights = convert_to_tensors("kept", arrays)
    return TrainerState(
        dev_losses=header["losses"],
        history=header["history"],
        step=header["step"],
        statistics=header["sums"],
        retained_weights={name: values.to(device) for name, values in retained_weights.items()},
    )
