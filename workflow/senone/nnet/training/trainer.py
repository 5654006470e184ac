"""The training loop, which handles precision, checkpoints, metrics and `torch.distributed`.

It knows a network, a loss, an optimizer, a schedule and hooks only by their interfaces.
"""

import math
from collections.abc import Callable, Sequence
from itertools import islice

import torch
from torch import Tensor, distributed, nn
from torch.optim import Optimizer

from senone.config.base import require_resolved
from senone.config.training import TrainerConfig
from senone.egs.loader import Batch, Loader
from senone.formats.checkpoint import Checkpoint
from senone.nnet.devices import DistributedContext, is_bfloat16_faster
from senone.nnet.losses.interface import STATISTIC_COUNT, BatchLoss, LossOutput
from senone.nnet.training.checkpointing import TrainerState, load_checkpoint, save_checkpoint
from senone.nnet.training.hooks import TrainingHook
from senone.nnet.training.monitor import Metrics, TrainingMonitor
from senone.nnet.training.optimizers import set_learning_rate
from senone.nnet.training.schedules import Schedule, SchedulerState
from senone.utils.errors import InputError
from senone.utils.seeding import derive_seed

_BATCH_NORM_ESTIMATION_STEPS = 200


class Trainer:
    """`network` is on the context's device, and `config` has no `auto` size."""

    def __init__(
        self,
        *,
        network: nn.Module,
        loss: BatchLoss,
        optimizer: Optimizer,
        schedule: Schedule,
        hooks: Sequence[TrainingHook],
        config: TrainerConfig,
        checkpoint: Checkpoint,
        distributed_context: DistributedContext,
        monitor: TrainingMonitor,
    ) -> None:
        self._network = network
        self._loss = loss
        self._optimizer = optimizer
        self._schedule = schedule
        self._hooks = hooks
        self._config = config
        self._checkpoint = checkpoint
        self._context = distributed_context
        self._monitor = monitor
        self._parameters = list(network.parameters())
        self._state = TrainerState()

        device = distributed_context.device
        if device.type == "cuda":
            self._generator = torch.cuda.default_generators[distributed_context.rank]
        else:
            self._generator = torch.default_generator
        use_bfloat16 = config.precision == "bfloat16"
        if config.precision == "auto":
            parameter_count = sum(parameter.numel() for parameter in self._parameters)
            use_bfloat16 = is_bfloat16_faster(device, parameter_count)
        self._autocast = torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16)

    def train(
        self, get_train_loader: Callable[[int], Loader], dev_loader: Loader | None
    ) -> list[Metrics]:
        """Train, or resume, to the end of the schedule, and return each epoch's metrics.

        `get_train_loader` takes the index of an epoch.
        """
        schedule = self._schedule
        if schedule.rejects_epochs and dev_loader is None:
            raise InputError(
                "schedule: it needs a dev loss, but no dev utterance has targets. Add dev "
                "utterances, or use `schedule: one_cycle`."
            )
        self._resume_or_initialize(dev_loader)
        state = self._state
        while not (scheduler_state := schedule.compute_state(state.dev_losses)).is_finished:
            metrics = self._train_epoch(get_train_loader(state.epoch), scheduler_state)
            self._finish_epoch(metrics | self._compute_dev_metrics(dev_loader))

        if schedule.rejects_epochs:
            if not any(metrics["accepted"] for metrics in state.history):
                raise InputError("No epoch lowered the dev loss. Lower `learning_rate`.")
        elif state.retained_weights:
            self._network.load_state_dict(state.retained_weights)
            self._reestimate_batch_norm(get_train_loader(state.epoch))
        return state.history

    def _resume_or_initialize(self, dev_loader: Loader | None) -> None:
        saved_state = load_checkpoint(
            self._checkpoint, self._network, self._optimizer, self._context.device
        )
        if saved_state is not None:
            self._state = saved_state
            if saved_state.history:
                self._monitor.report_metrics(saved_state.history, self._schedule.max_epoch_count)
        elif self._schedule.rejects_epochs:
            self._accept_or_revert_weights(is_accepted=True)
            self._state.dev_losses.append(self._compute_dev_metrics(dev_loader)["dev_loss"])
        else:
            self._state.dev_losses.append(0)  # Such a schedule does not read it.

    def _train_epoch(self, loader: Loader, scheduler_state: SchedulerState) -> Metrics:
        state = self._state
        schedule = self._schedule
        monitor = self._monitor
        resumed_weight = state.statistics[1]
        # The statistics stay on the device, so that no step synchronises with it.
        statistics = torch.tensor(
            state.statistics, dtype=torch.float64, device=self._context.device
        )
        self._network.train()
        for hook in self._hooks:
            hook.prepare_epoch(state.epoch)

        loader.set_epoch(state.epoch, state.step)
        for batch in monitor.track_batches(loader, state.epoch + 1, schedule.max_epoch_count):
            elapsed_epochs = state.epoch + batch.progress
            learning_rate = schedule.get_learning_rate(scheduler_state, elapsed_epochs)
            statistics += self._train_step(batch, learning_rate)
            state.step += 1
            if self._context.is_main_process and self._checkpoint.is_due():
                state.statistics = statistics.tolist()
                self._save_checkpoint()

        output_frame_count = (statistics[1].item() - resumed_weight) * self._context.world_size
        input_frame_count = output_frame_count * loader.planner.splitter.subsampling
        return _compute_metrics(statistics) | {
            "epoch": state.epoch + 1,
            "learning_rate": schedule.get_learning_rate(scheduler_state, state.epoch + 0.5),
            "frames_per_second": round(input_frame_count / monitor.epoch_seconds),
            "percent_waiting": round(100 * monitor.loading_seconds / monitor.epoch_seconds, 1),
        }

    def _train_step(self, batch: Batch, learning_rate: float) -> Tensor:
        """Update the weights, and return the minibatch's statistics."""
        objective, statistics = self._compute_training_loss(batch, self._state.step)
        set_learning_rate(self._optimizer, learning_rate)
        self._optimizer.zero_grad()
        # With the nominal batch size, a frame has the same weight in a small final minibatch.
        (objective / require_resolved(self._config.batch_size)).backward()
        if self._context.world_size > 1:
            self._all_reduce_gradients()
        if self._config.max_gradient_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._config.max_gradient_norm)
        with self._autocast:  # For an optimizer with matrix products, such as Muon.
            self._optimizer.step()
        with torch.no_grad():
            for hook in self._hooks:
                hook.finish_step(self._state.step, learning_rate)
        return statistics.detach()

    def _compute_training_loss(self, batch: Batch, step: int) -> LossOutput:
        # Each step has its own seed, so a checkpoint needs no random state.
        epoch = self._state.epoch
        self._generator.manual_seed(derive_seed(self._config.seed, epoch, step, self._context.rank))
        with self._autocast:
            return self._loss(self._network, batch, epoch)

    def _all_reduce_gradients(self) -> None:
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        flat_gradients = torch.cat([gradient.flatten() for gradient in gradients])
        distributed.all_reduce(flat_gradients)
        gradient_sums = flat_gradients.split([gradient.numel() for gradient in gradients])
        for gradient, gradient_sum in zip(gradients, gradient_sums, strict=True):
            gradient.copy_(gradient_sum.view_as(gradient))

    @torch.no_grad()
    def _compute_dev_metrics(self, dev_loader: Loader | None) -> Metrics:
        if dev_loader is None:
            return {}
        is_distributed = self._context.world_size > 1
        self._network.eval()
        if is_distributed:  # Each rank has its own batch normalisation statistics.
            for buffer in self._network.buffers():
                distributed.broadcast(buffer, 0)
        statistics = torch.zeros(STATISTIC_COUNT, dtype=torch.float64, device=self._context.device)
        for batch in dev_loader:
            with self._autocast:
                _, batch_statistics = self._loss(self._network, batch, 0)
            statistics += batch_statistics
        if is_distributed:
            distributed.all_reduce(statistics)
        return {f"dev_{name}": value for name, value in _compute_metrics(statistics).items()}

    def _finish_epoch(self, metrics: Metrics) -> None:
        state = self._state
        has_diverged = not (self._has_finite_weights() and math.isfinite(metrics["loss"]))
        dev_loss = math.nan if has_diverged else metrics.get("dev_loss", 0)
        state.dev_losses.append(dev_loss)
        if self._schedule.rejects_epochs:
            is_accepted = self._schedule.compute_state(state.dev_losses).is_accepted
            metrics["accepted"] = int(is_accepted)
            self._accept_or_revert_weights(is_accepted)
        elif math.isfinite(dev_loss):
            self._update_weight_average(state.epoch + 1)
        else:
            raise InputError(
                f"Training diverged in epoch {state.epoch + 1}: a loss or a weight is not finite. "
                "Lower `learning_rate`."
            )
        state.history.append(metrics)
        state.step = 0
        state.statistics = [0.0] * STATISTIC_COUNT
        self._save_checkpoint()
        self._monitor.report_metrics(state.history, self._schedule.max_epoch_count)

    def _accept_or_revert_weights(self, is_accepted: bool) -> None:
        """Retain the weights, or restore the last retained ones. Either resets the optimizer."""
        if is_accepted:
            weights = self._network.state_dict()
            self._state.retained_weights = {name: value.clone() for name, value in weights.items()}
        else:
            self._network.load_state_dict(self._state.retained_weights)
        self._optimizer.state.clear()

    def _update_weight_average(self, finished_epoch_count: int) -> None:
        """Add the weights to the running average, if this is one of the averaged final epochs."""
        epoch_count = self._schedule.max_epoch_count
        averaged_epoch_count = min(self._config.averaged_epoch_count, epoch_count)
        term_count = finished_epoch_count - (epoch_count - averaged_epoch_count)
        if averaged_epoch_count < 2 or term_count < 1:
            return
        average = self._state.retained_weights
        for name, value in self._network.state_dict().items():
            if term_count > 1 and value.is_floating_point():
                average[name] = average[name].lerp(value, 1 / term_count)
            else:
                average[name] = value.clone()

    @torch.no_grad()
    def _reestimate_batch_norm(self, loader: Loader) -> None:
        """Re-estimate the running statistics for the averaged weights."""
        norms = [
            module
            for module in self._network.modules()
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d)
        ]
        if not norms:
            return
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None  # A cumulative average.
        self._network.train()
        # A run that resumes after its last epoch has not called the hooks yet.
        for hook in self._hooks:
            hook.prepare_epoch(self._state.epoch - 1)
        loader.set_epoch(self._state.epoch)
        for step, batch in enumerate(islice(loader, _BATCH_NORM_ESTIMATION_STEPS)):
            self._compute_training_loss(batch, step)

    def _has_finite_weights(self) -> bool:
        return all(value.isfinite().all() for value in self._network.state_dict().values())

    def _save_checkpoint(self) -> None:
        if self._context.is_main_process and self._has_finite_weights():
            save_checkpoint(self._checkpoint, self._state, self._network, self._optimizer)


def _compute_metrics(statistics: Tensor) -> Metrics:
    """Divide the sums of `LossOutput.statistics` by their weights."""
    loss, accuracy = (statistics[::2] / statistics[1::2].clamp(min=1e-30)).tolist()
    return {"loss": loss, "accuracy": 100 * accuracy}
