"""The loss of a `frame` system: cross-entropy or squared error against per-frame targets."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from senone.config.training import FrameTrainingConfig
from senone.egs import Stream
from senone.egs.archive import decode_sparse_labels
from senone.egs.label_provenance import check_label_provenance
from senone.egs.loader import Batch
from senone.formats import FrameSource
from senone.hmm.model import Hmm
from senone.nnet.losses.interface import LossOutput
from senone.nnet.output_blocks import OutputBlock
from senone.utils.errors import InputError
from senone.utils.types import Float64Array


class FrameLosses(NamedTuple):
    """Each field has one value per frame. The accuracy is that of the first block."""

    losses: Tensor
    loss_weights: Tensor
    correct_weights: Tensor
    accuracy_weights: Tensor


class FrameLoss:
    """An `AcousticLoss`. `streams` are the training set's: `output`, and optionally `weight`."""

    subsampling = 1
    starts_from_zero_outputs = False

    def __init__(
        self, streams: Mapping[str, Stream], hmm: Hmm | None, config: FrameTrainingConfig
    ) -> None:
        self.hmm = hmm
        self._streams = streams
        label_metadata = streams["output"].frame_source.metadata
        if hmm and config.tree and not config.align_with:  # The user's labels are its pdf ids.
            check_label_provenance(label_metadata, hmm, config.tree)
        class_count = hmm.pdf_count if hmm else label_metadata["pdfs"]
        self.class_names = label_metadata.get("names")
        self.blocks = _create_output_blocks(config, class_count)

        block_dims = [block.output_dim for block in self.blocks]
        if sum(block_dims) < class_count or (hmm and block_dims[0] != class_count):
            raise InputError(
                f"blocks: they have {' + '.join(map(str, block_dims))} outputs, but the labels "
                f"have {class_count} classes. Correct each block's `outputs`."
            )
        self._class_counts = np.zeros(sum(block_dims))

    def find_unusable_utterances(
        self, features: FrameSource, utterance_ids: Sequence[str]
    ) -> dict[str, str]:
        return {}

    def scan_targets(self, utterance_ids: Iterable[str]) -> None:
        """Sum the weighted targets of each class."""
        allows_negative_targets = np.repeat(
            [block.loss == "squared_error" for block in self.blocks],
            [block.output_dim for block in self.blocks],
        )
        counts = np.zeros_like(self._class_counts)
        for utterance_id, labels in self._streams["output"].frame_source.items(utterance_ids):
            classes, targets = decode_sparse_labels(labels)
            if (targets < 0).any() and not allows_negative_targets[classes[targets < 0]].all():
                raise InputError(
                    f"corpus.labels: utterance {utterance_id!r} has a negative target, which only "
                    "squared_error allows. Check `loss` and `blocks`."
                )
            if "weight" in self._streams:
                frame_weights = self._streams["weight"].frame_source[utterance_id][: len(targets)]
                classes = classes[: len(frame_weights)]
                targets = targets[: len(frame_weights)] * frame_weights
            counts += np.bincount(classes.ravel(), targets.ravel(), len(counts))
        if not counts.any():
            raise InputError("Every training frame has the weight 0. Check the weights and labels.")
        self._class_counts = counts

    def estimate_class_counts(self, samples: Iterable[tuple[Tensor, Batch]]) -> Float64Array:
        return self._class_counts

    def __call__(self, outputs: Tensor, batch: Batch) -> LossOutput:
        weights = batch.weights
        if "weight" in batch.streams:
            weights = weights * batch["weight"][:, :, 0]
        weights = weights.flatten()
        losses, *frame_statistics = compute_frame_losses(
            outputs.flatten(0, 1).to(weights.dtype), batch["output"].flatten(0, 1), self.blocks
        )
        objective = losses @ weights
        other_statistics = torch.stack(frame_statistics).to(weights.dtype) @ weights
        return LossOutput(objective, torch.cat([objective.detach()[None], other_statistics]))


def compute_frame_losses(
    outputs: Tensor, labels: Tensor, blocks: Sequence[OutputBlock]
) -> FrameLosses:
    """Compare [frames, output_dim] logits with their labels.

    Hard labels are one integer column. Soft labels are floats: n columns of classes, and then n of
    their targets. The targets' entropy is subtracted from the cross-entropy, so its minimum is 0.
    """
    ones = torch.ones_like(outputs[:, 0])
    is_single_softmax = len(blocks) == 1 and blocks[0].loss != "squared_error"
    if is_single_softmax and not labels.is_floating_point():
        losses = nn.functional.cross_entropy(outputs, labels[:, 0], reduction="none")
        # Comparing the label's logit with the maximum is much faster than an argmax.
        is_correct = outputs.detach().gather(1, labels)[:, 0] >= outputs.detach().amax(1)
        return FrameLosses(losses * blocks[0].loss_weight, ones, is_correct, ones)

    if labels.is_floating_point():
        classes, target_values = labels.chunk(2, 1)
    else:
        classes = labels
        target_values = ones[:, None]
    dense_targets = torch.zeros_like(outputs).scatter_add_(1, classes.long(), target_values)
    block_dims = [block.output_dim for block in blocks]
    block_logits = torch.split(outputs, block_dims, 1)
    block_targets = torch.split(dense_targets, block_dims, 1)

    losses = torch.zeros_like(ones)
    for block, logits, targets in zip(blocks, block_logits, block_targets, strict=True):
        if block.loss == "squared_error":
            output_losses = (logits - targets).square() / 2
        else:
            output_losses = targets.xlogy(targets) - targets * logits.log_softmax(1)
        losses = losses + block.loss_weight * output_losses.sum(1)

    is_correct = block_logits[0].argmax(1) == block_targets[0].argmax(1)
    if is_single_softmax:
        accuracy_weights = block_targets[0].sum(1)
        loss_weights = accuracy_weights
    else:
        accuracy_weights = block_targets[0].any(1).to(ones.dtype)
        loss_weights = ones
    return FrameLosses(losses, loss_weights, accuracy_weights * is_correct, accuracy_weights)


def _create_output_blocks(config: FrameTrainingConfig, class_count: int) -> list[OutputBlock]:
    if not config.blocks:
        return [OutputBlock(class_count, config.loss)]
    return [
        OutputBlock(
            block.output_count,
            block.loss or config.loss,
            loss_weight=1 if block.weight is None else block.weight,
        )
        for block in config.blocks
    ]
