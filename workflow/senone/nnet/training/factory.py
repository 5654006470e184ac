"""Assemble a trainer from the built-in optimizers, schedules and hooks that a config names."""

from collections.abc import Sequence
from dataclasses import replace

from torch import nn
from torch.optim import Optimizer

from senone.config.base import require_resolved
from senone.config.training import HalvingConfig, TrainerConfig
from senone.formats.checkpoint import Checkpoint
from senone.nnet.devices import DistributedContext
from senone.nnet.losses.interface import BatchLoss
from senone.nnet.training.hooks import (
    ConstraintHook,
    DropoutScheduleHook,
    MaxNormHook,
    TrainingHook,
    WeightPenaltyHook,
)
from senone.nnet.training.monitor import TrainingMonitor
from senone.nnet.training.optimizers import ParameterGroup, create_adamw, create_muon, create_sgd
from senone.nnet.training.schedules import HalvingSchedule, OneCycleSchedule, Schedule
from senone.nnet.training.trainer import Trainer

_OPTIMIZER_FACTORIES = {"adamw": create_adamw, "muon": create_muon}


def create_trainer(
    network: nn.Module,
    loss: BatchLoss,
    config: TrainerConfig,
    checkpoint: Checkpoint,
    distributed_context: DistributedContext,
    monitor: TrainingMonitor,
    *,
    portion_count: int = 1,
    halving: HalvingConfig | None = None,
    parameter_groups: Sequence[ParameterGroup] | None = None,
) -> Trainer:
    """Move `network` to its device, and return its trainer. `config` has no `auto` size.

    `halving` selects SGD with that schedule, instead of the config's optimizer with one cycle.
    By default, all parameters form one group.
    """
    network.to(distributed_context.device)
    if parameter_groups is None:
        parameter_groups = [ParameterGroup(dict(network.named_parameters()))]
    return Trainer(
        network=network,
        loss=loss,
        optimizer=create_optimizer(parameter_groups, config, halving),
        schedule=create_schedule(config, portion_count, halving),
        hooks=create_hooks(network, config, halving),
        config=config,
        checkpoint=checkpoint,
        distributed_context=distributed_context,
        monitor=monitor,
    )


def create_optimizer(
    groups: Sequence[ParameterGroup], config: TrainerConfig, halving: HalvingConfig | None = None
) -> Optimizer:
    if halving is not None:
        return create_sgd(groups, halving.momentum, require_resolved(config.batch_size))
    return _OPTIMIZER_FACTORIES[config.optimizer](groups, config.weight_decay)


def create_schedule(
    config: TrainerConfig, portion_count: int = 1, halving: HalvingConfig | None = None
) -> Schedule:
    """The trainer counts each portion of the training set as an epoch, so the limits are scaled."""
    epoch_count = require_resolved(config.epoch_count) * portion_count
    if halving is None:
        return OneCycleSchedule(epoch_count, config.learning_rate)
    scaled_halving = replace(
        halving,
        min_epochs=halving.min_epochs * portion_count,
        keep_rate_epochs=halving.keep_rate_epochs * portion_count,
    )
    return HalvingSchedule(epoch_count, config.learning_rate, scaled_halving)


def create_hooks(
    network: nn.Module, config: TrainerConfig, halving: HalvingConfig | None = None
) -> list[TrainingHook]:
    hooks: list[TrainingHook] = [DropoutScheduleHook(network, config.dropout_schedule)]
    if halving is not None and (halving.l1_penalty or halving.l2_penalty):
        batch_size = require_resolved(config.batch_size)
        hooks.append(WeightPenaltyHook(network, halving.l1_penalty, halving.l2_penalty, batch_size))
    if config.max_weight_norm:
        hooks.append(MaxNormHook(network, config.max_weight_norm))
    hooks.append(ConstraintHook(network))
    return hooks
