"""Learning rate schedules. A schedule also decides which epochs count, and when training ends."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from senone.config.training import HalvingConfig

_WARM_UP_FRACTION = 0.1


class SchedulerState(NamedTuple):
    """A schedule's decisions between two epochs."""

    is_finished: bool
    is_accepted: bool = True  # Whether the weights after the last epoch are kept.
    learning_rate: float = 0  # Of the next epoch, if it is constant within an epoch.


class Schedule(Protocol):
    """Its state is a function of the dev losses, so a checkpoint holds nothing else of it."""

    @property
    def max_epoch_count(self) -> int: ...

    @property
    def rejects_epochs(self) -> bool:
        """Whether it may undo an epoch. It then needs a dev set, and its loss before training."""

    def compute_state(self, dev_losses: Sequence[float]) -> SchedulerState:
        """`dev_losses` has the loss before training and after each epoch; NaN after divergence."""

    def get_learning_rate(self, state: SchedulerState, elapsed_epochs: float) -> float: ...


@dataclass(frozen=True)
class OneCycleSchedule:
    """A linear warm-up to the peak rate, and then a cosine decay to zero."""

    rejects_epochs: ClassVar[bool] = False
    max_epoch_count: int
    peak_learning_rate: float

    def compute_state(self, dev_losses: Sequence[float]) -> SchedulerState:
        return SchedulerState(is_finished=len(dev_losses) > self.max_epoch_count)

    def get_learning_rate(self, state: SchedulerState, elapsed_epochs: float) -> float:
        progress = elapsed_epochs / self.max_epoch_count
        if progress < _WARM_UP_FRACTION:
            return self.peak_learning_rate * progress / _WARM_UP_FRACTION
        decay_progress = (progress - _WARM_UP_FRACTION) / (1 - _WARM_UP_FRACTION)
        return self.peak_learning_rate * math.cos(decay_progress * math.pi / 2) ** 2


@dataclass(frozen=True)
class HalvingSchedule:
    """The newbob schedule of Kaldi's steps/nnet/train_scheduler.sh."""

    rejects_epochs: ClassVar[bool] = True
    max_epoch_count: int
    initial_learning_rate: float
    config: HalvingConfig

    def compute_state(self, dev_losses: Sequence[float]) -> SchedulerState:
        config = self.config
        best_loss = dev_losses[0]
        is_halving = False
        learning_rate = self.initial_learning_rate
        state = SchedulerState(is_finished=False, learning_rate=learning_rate)
        for epoch, loss in enumerate(dev_losses[1:], 1):
            is_finished = epoch >= self.max_epoch_count
            is_forced = epoch <= max(config.min_epochs, config.keep_rate_epochs)
            is_accepted = loss < best_loss or (is_forced and math.isfinite(loss))
            relative_improvement = 0.0
            if is_accepted:
                if best_loss:
                    relative_improvement = (best_loss - loss) / abs(best_loss)
                best_loss = loss
            if epoch > config.keep_rate_epochs:
                if is_halving and relative_improvement < config.stop_threshold:
                    is_finished = is_finished or epoch > config.min_epochs
                elif is_halving or relative_improvement < config.start_threshold:
                    is_halving = True
                    learning_rate *= config.factor
            state = SchedulerState(is_finished, is_accepted, learning_rate)
        return state

    def get_learning_rate(self, state: SchedulerState, elapsed_epochs: float) -> float:
        return state.learning_rate
