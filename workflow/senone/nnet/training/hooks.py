"""Regularisers and constraints, which the trainer calls at each epoch and after each step."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from torch import Tensor, nn

from senone.nnet.layers import Dropout


class TrainingHook:
    """The methods do nothing unless they are overridden. Checkpoints hold no state of a hook."""

    def prepare_epoch(self, epoch: int) -> None:
        """Run before the first minibatch of `epoch`, counted from 0, and again on resuming it."""

    def finish_step(self, step: int, learning_rate: float) -> None:
        """Run after the optimizer's update, without gradients. `step` counts within the epoch."""


@runtime_checkable
class ConstrainedModule(Protocol):
    """A module that projects its own weights after updates."""

    def apply_constraint(self, step: int) -> None: ...


class DropoutScheduleHook(TrainingHook):
    """Gives the network's `Dropout` modules one probability per epoch. The last one persists."""

    def __init__(self, network: nn.Module, probabilities: Sequence[float]) -> None:
        self._modules = [module for module in network.modules() if isinstance(module, Dropout)]
        self._probabilities = probabilities

    def prepare_epoch(self, epoch: int) -> None:
        for module in self._modules:
            module.p = self._probabilities[min(epoch, len(self._probabilities) - 1)]


class WeightPenaltyHook(TrainingHook):
    """Kaldi's L1 and L2 penalties per frame, which shrink the weights but not the biases."""

    def __init__(
        self, network: nn.Module, l1_penalty: float, l2_penalty: float, batch_size: int
    ) -> None:
        self._weights = _list_weight_matrices(network)
        self._l1_penalty = l1_penalty
        self._l2_penalty = l2_penalty
        self._batch_size = batch_size

    def finish_step(self, step: int, learning_rate: float) -> None:
        step_size = learning_rate * self._batch_size
        for weight in self._weights:
            decayed_weight = weight * (1 - step_size * self._l2_penalty)
            weight.copy_(nn.functional.softshrink(decayed_weight, step_size * self._l1_penalty))


class MaxNormHook(TrainingHook):
    """Limits the L2 norm of each unit's incoming weights."""

    def __init__(self, network: nn.Module, max_norm: float) -> None:
        self._weights = _list_weight_matrices(network)
        self._max_norm = max_norm

    def finish_step(self, step: int, learning_rate: float) -> None:
        for weight in self._weights:
            weight.renorm_(2, 0, self._max_norm)


class ConstraintHook(TrainingHook):
    """Calls each `ConstrainedModule` of the network."""

    def __init__(self, network: nn.Module) -> None:
        self._modules = [
            module for module in network.modules() if isinstance(module, ConstrainedModule)
        ]

    def finish_step(self, step: int, learning_rate: float) -> None:
        for module in self._modules:
            module.apply_constraint(step)


def _list_weight_matrices(network: nn.Module) -> list[Tensor]:
    return [parameter for parameter in network.parameters() if parameter.ndim > 1]
