"""The interfaces of losses: towards the trainer, and for an acoustic network's outputs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from senone.egs.loader import Batch
from senone.formats import FrameSource
from senone.hmm.model import Hmm
from senone.nnet.output_blocks import OutputBlock
from senone.utils.types import Float64Array

STATISTIC_COUNT = 4


class LossOutput(NamedTuple):
    objective: Tensor  # The scalar to minimise: a sum over the minibatch, not a mean.
    # Four sums over the frames: the reported loss, its weight, the correct frames, their weight.
    statistics: Tensor


# What the trainer calls, with its network, a minibatch and the index of the epoch.
BatchLoss = Callable[[Any, Batch, int], LossOutput]


class AcousticLoss(Protocol):
    """A loss on an acoustic network's outputs. It also defines what those outputs are."""

    hmm: Hmm | None
    class_names: list[str] | None  # Of the user's own classes.
    blocks: list[OutputBlock]
    subsampling: int  # The network's input frames per output frame.
    starts_from_zero_outputs: bool  # Whether a new output layer is initialised to zero.

    def find_unusable_utterances(
        self, features: FrameSource, utterance_ids: Sequence[str]
    ) -> dict[str, str]:
        """Return the reason for each utterance on which this loss is undefined."""

    def scan_targets(self, utterance_ids: Iterable[str]) -> None:
        """Validate the targets of the training utterances, and accumulate their statistics."""

    def estimate_class_counts(self, samples: Iterable[tuple[Tensor, Batch]]) -> Float64Array:
        """Return the occupancy of each class, from which decoding takes its priors.

        `samples` lazily yields the trained network's outputs for training minibatches.
        """

    def __call__(self, outputs: Tensor, batch: Batch) -> LossOutput:
        """`outputs` are the [examples, output frames, output_dim] logits."""
